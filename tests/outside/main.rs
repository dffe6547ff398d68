//! The real binary from outside. One test program, so that it is linked once.

mod checking;
mod demo;
mod interface;
mod lineage;
mod running;
mod support;
mod terminal;
mod weights;
