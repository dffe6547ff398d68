//! What the pipelines of pictures, sentences and sound share: a folder's settings, preparing, and decoding.

pub mod alphabet;
pub mod classes;
pub mod detection;
pub mod error;
pub mod folder;
pub mod mel;
pub mod pictures;
pub mod planner;
pub mod settings;
pub mod sounds;
