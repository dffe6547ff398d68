//! The temporary folder through which models and tensors pass between us and the child.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;

use crate::{
    format::onnx::proto::{GraphProto, TensorProto},
    tensor::NamedTensors,
};

const INPUTS: &str = "inputs";
const OUTPUTS: &str = "outputs";

#[derive(Clone, Copy)]
pub struct Folder<'a>(pub &'a Path);

impl Folder<'_> {
    pub fn model(self) -> PathBuf {
        self.0.join("model")
    }

    pub fn optimised_model(self) -> PathBuf {
        self.0.join("optimised.onnx")
    }

    pub fn write_inputs(self, inputs: &NamedTensors) -> io::Result<()> {
        write_tensors(&self.0.join(INPUTS), inputs)
    }

    pub fn read_inputs(self) -> io::Result<NamedTensors> {
        read_tensors(&self.0.join(INPUTS))
    }

    pub fn write_outputs(self, outputs: &NamedTensors) -> io::Result<()> {
        write_tensors(&self.0.join(OUTPUTS), outputs)
    }

    pub fn read_outputs(self) -> io::Result<NamedTensors> {
        read_tensors(&self.0.join(OUTPUTS))
    }
}

/// As the initializers of a graph with no nodes.
fn write_tensors(path: &Path, tensors: &NamedTensors) -> io::Result<()> {
    let initializer = tensors.iter().map(|(name, tensor)| TensorProto::of(name, tensor)).collect();
    fs::write(path, GraphProto { initializer, ..Default::default() }.encode_to_vec())
}

fn read_tensors(path: &Path) -> io::Result<NamedTensors> {
    let graph = GraphProto::decode(Bytes::from(fs::read(path)?))?;
    let read = |proto: &TensorProto| Ok((proto.name().into(), proto.read_beside(path).map_err(io::Error::other)?));
    graph.initializer.iter().map(read).collect()
}
