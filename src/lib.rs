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

/// What `benches/speed` measures from inside. It is no promise, and changes with the code.
/// The tests are built without it, so that what it reaches is still searched for dead code.
#[cfg(not(test))]
#[doc(hidden)]
pub mod measured {
    pub use crate::{
        engine::{
            context::{Context, Progress, Settings},
            debugger::{Debugger, Goal, Stop, Stride},
            pipeline::{Request, flag_named, open},
            weights::file_digest,
        },
        format::{
            files::Mapped,
            onnx::{
                GraphDim, Model, Signature,
                proto::{GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto},
            },
            record::Record,
        },
        graph::workflow::ComponentId,
        tensor::{DType, Tensor, brief, byte_size, duration},
    };
}
