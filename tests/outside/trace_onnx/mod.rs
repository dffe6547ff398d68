//! `trace` of an ONNX export. Each test has a sound export, and then the same with one fault.

mod export;
mod folders;
mod folds;
mod lacking;
mod orientation;
mod placement;
mod precision;
