//! A terminal debugger for the life of a tensor. `docs/architecture.md` describes the layers below.
//!
//! The stable interface is the command line and its JSON; the library offers only [`main`].

mod app;
mod cli;
mod engine;
mod finding;
mod format;
mod graph;
mod tensor;
mod views;

pub use cli::main;
