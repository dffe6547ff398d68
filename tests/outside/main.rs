//! The real binary from outside. One test program, so that it is linked once.

mod arrays;
mod census;
mod checking;
mod demo;
mod diffing;
mod exports;
mod faults;
mod graphs;
mod interface;
mod kernels;
mod limits;
mod lineage;
mod manual;
mod monkey;
mod nested;
mod records;
mod running;
mod setups;
mod stopping;
mod support;
mod terminal;
mod trace;
mod travel;
mod values;
mod weights;
mod writing;
