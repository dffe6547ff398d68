//! The temporary files through which models and tensors pass between us and the child.

use std::{fs, io, path::Path};

use bytes::Bytes;
use prost::Message;

use crate::{
    format::onnx::proto::{GraphProto, TensorProto},
    tensor::NamedTensors,
};

pub const MODEL: &str = "model";
pub const OPTIMISED_MODEL: &str = "optimised.onnx";
pub const INPUTS: &str = "inputs";
pub const OUTPUTS: &str = "outputs";

/// As the initializers of a graph with no nodes.
pub fn write_tensors(path: &Path, tensors: &NamedTensors) -> io::Result<()> {
    let initializer = tensors.iter().map(|(name, tensor)| TensorProto::of(name, tensor)).collect();
    fs::write(path, GraphProto { initializer, ..Default::default() }.encode_to_vec())
}

pub fn read_tensors(path: &Path) -> io::Result<NamedTensors> {
    let graph = GraphProto::decode(Bytes::from(fs::read(path)?))?;
    let read = |proto: &TensorProto| Ok((proto.name().into(), proto.read_beside(path).map_err(io::Error::other)?));
    graph.initializer.iter().map(read).collect()
}
