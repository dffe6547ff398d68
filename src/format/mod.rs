//! Files to typed data and back. Nothing here judges more than whether a file can be read.

pub mod config;
pub mod diffusers;
pub mod files;
pub mod json;
pub mod manifest;
pub mod media;
pub mod npy;
pub mod onnx;
pub mod picture;
pub mod record;
pub mod sound;
pub mod text;
pub mod tokenizer;
pub mod weights;
mod words;
pub mod workflow;
pub mod yaml;
