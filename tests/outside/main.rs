//! The real binary from outside. One test program, so that it is linked once.

mod census;
mod checking;
mod demo;
mod graphs;
mod interface;
mod kernels;
mod lineage;
mod records;
mod running;
mod support;
mod terminal;
mod travel;
mod weights;
