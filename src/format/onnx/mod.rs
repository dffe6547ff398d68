//! ONNX models, binary or in protobuf text format.

mod bounds;
mod error;
mod limits;
mod node;
pub mod rules;
mod save;
mod signature;
mod tensor;
mod text;
mod trail;

#[allow(clippy::all, dead_code)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

use std::{
    collections::BTreeSet,
    ops::Range,
    path::{Path, PathBuf},
};

use bytes::Bytes;
pub use error::{ModelError, ValuesError};
pub use node::{at_any_depth, plain_domain};
use prost::Message;
use proto::{
    AttributeProto, GraphProto, ModelProto, SparseTensorProto, StringStringEntryProto, TensorProto,
    tensor_proto::DataLocation,
};
pub use save::{DataFile, INLINE_BYTES};
pub use signature::{GraphDim, Signature};
pub use tensor::read_tensor;

use trail::{Reader, Trail};

use super::files::{self, Mapped};

#[derive(Clone)]
pub struct Model {
    pub path: PathBuf,
    /// Without its graph, which is kept apart because a model always has one.
    pub header: ModelProto,
    pub graph: GraphProto,
    /// The binary form of a model in text form or in memory, which ONNX Runtime cannot read from its path.
    pub encoded: Option<Bytes>,
    /// The addresses at which its own file is mapped.
    pub mapped: Range<usize>,
}

/// Where a tensor's bytes lie in another file.
pub struct External<'a> {
    /// Relative to the model's folder.
    pub location: &'a str,
    pub offset: u64,
    pub length: Option<u64>,
}

impl Model {
    pub fn open(path: &Path) -> Result<Self, ModelError> {
        let file = Mapped::open(path)?;
        let bytes = Bytes::from_owner(file.clone());
        if let Some(impostor) = files::impostor(&bytes) {
            return Err(ModelError::Impostor(impostor));
        }
        if files::has_extension(path, "textproto") {
            return Self::from_bytes(path, text::encode(&bytes)?);
        }
        Self::decode(path, bytes, Some(&file))
    }

    /// External data are looked for beside `path`, which need not exist.
    pub fn from_bytes(path: &Path, binary: Bytes) -> Result<Self, ModelError> {
        Ok(Self {
            encoded: Some(binary.clone()),
            ..Self::decode(path, binary, None)?
        })
    }

    /// A changed copy, in memory, whose external data stay where they are.
    pub fn derived(&self, mut proto: ModelProto) -> Self {
        let encoded = Some(proto.encode_to_vec().into());
        Self {
            path: self.path.clone(),
            graph: proto.graph.take().unwrap_or_default(),
            header: proto,
            encoded,
            mapped: 0..0,
        }
    }

    pub fn to_proto(&self) -> ModelProto {
        ModelProto {
            graph: Some(self.graph.clone()),
            ..self.header.clone()
        }
    }

    /// Its bytes, if it came from memory.
    pub fn without_file(&self) -> Option<&Bytes> {
        let encoded = self.encoded.as_ref()?;
        (!self.path.is_file()).then_some(encoded)
    }

    fn decode(path: &Path, binary: Bytes, file: Option<&Mapped>) -> Result<Self, ModelError> {
        bounds::check(&binary, &Trail::through(file))?;
        let mapped = binary.as_ptr().addr()..binary.as_ptr().addr() + binary.len();
        let mut header = ModelProto::decode(Reader { rest: binary, trail: Trail::through(file) }).map_err(|error| {
            // prost gives the cause only as text, after a chain of fields that is long in a deeply nested model.
            match error.to_string().rsplit(": ").next().unwrap_or_default() {
                "buffer underflow" => ModelError::CutShort,
                "recursion limit reached" => ModelError::DeepSubgraphs,
                cause => ModelError::Damaged(cause.into()),
            }
        })?;
        let graph = header.graph.take().ok_or(ModelError::NoGraph)?;
        Ok(Self {
            path: path.to_owned(),
            header,
            graph,
            encoded: None,
            mapped,
        })
    }

    pub fn opset(&self, domain: &str) -> Option<i64> {
        let imports = &self.header.opset_import;
        imports
            .iter()
            .rfind(|import| plain_domain(import.domain()) == plain_domain(domain))
            .map(|import| import.version())
    }

    /// Below version 4 of the format, every initializer had to be listed as an input too.
    pub fn lists_weights_as_inputs(&self) -> bool {
        (1..4).contains(&self.header.ir_version())
    }

    /// Every tensor that the model holds, in subgraphs, attributes and functions too.
    pub fn tensors(&self) -> Vec<&TensorProto> {
        let functions = &self.header.functions;
        let mut tensors = Vec::new();
        let mut graphs = vec![&self.graph];
        let nodes = functions.iter().flat_map(|function| &function.node);
        let defaults = functions.iter().flat_map(|function| &function.attribute_proto);
        let mut attributes: Vec<_> = nodes.flat_map(|node| &node.attribute).chain(defaults).collect();
        while !graphs.is_empty() {
            for graph in graphs.drain(..) {
                tensors.extend(&graph.initializer);
                tensors.extend(graph.sparse_initializer.iter().flat_map(sparse_parts));
                attributes.extend(graph.node.iter().flat_map(|node| &node.attribute));
            }
            for attribute in attributes.drain(..) {
                tensors.extend(attribute.t.as_deref().into_iter().chain(&attribute.tensors));
                tensors.extend(attribute.sparse_tensor.as_deref().into_iter().flat_map(sparse_parts));
                graphs.extend(attribute.bodies());
            }
        }
        tensors
    }

    /// The file that holds a tensor's bytes, with their offset and length. `None` if it is written as a list of numbers.
    pub fn place_of(&self, tensor: &TensorProto) -> Option<(String, u64, usize)> {
        if let Some(external) = tensor.external() {
            return Some((external.location.into(), external.offset, tensor.external_len()?));
        }
        let raw = tensor.raw_data.as_ref()?;
        let address = raw.as_ptr().addr();
        if self.encoded.is_some() || !self.mapped.contains(&address) {
            return None;
        }
        let file = self.path.file_name()?.to_string_lossy().into();
        Some((file, (address - self.mapped.start) as u64, raw.len()))
    }

    /// Of all the tensors that it stores.
    pub fn stored_bytes(&self) -> usize {
        self.tensors().into_iter().filter_map(TensorProto::byte_len).sum()
    }

    /// Whether it stores more than a few constants.
    pub fn has_weights(&self) -> bool {
        self.stored_bytes() > 4 * INLINE_BYTES
    }

    /// The files of external data, by their locations relative to the model's folder.
    pub fn data_files(&self) -> BTreeSet<&str> {
        self.external_tensors().map(|(place, _)| place.location).collect()
    }

    fn external_tensors(&self) -> impl Iterator<Item = (External<'_>, &TensorProto)> {
        let tensors = self.tensors().into_iter();
        tensors.filter_map(|tensor| Some((tensor.external()?, tensor)))
    }
}

fn sparse_parts(sparse: &SparseTensorProto) -> impl Iterator<Item = &TensorProto> {
    sparse.values.iter().chain(&sparse.indices)
}

type TensorVisitor<'a> = &'a mut dyn FnMut(&mut TensorProto);

impl ModelProto {
    /// Visits every tensor that [`Model::tensors`] lists.
    pub fn visit_tensors(&mut self, visit: TensorVisitor) {
        self.graph.iter_mut().for_each(|graph| visit_graph(graph, visit));
        for function in &mut self.functions {
            let in_nodes = function.node.iter_mut().flat_map(|node| &mut node.attribute);
            in_nodes
                .chain(&mut function.attribute_proto)
                .for_each(|attribute| visit_attribute(attribute, visit));
        }
    }
}

fn visit_graph(graph: &mut GraphProto, visit: TensorVisitor) {
    let sparse = graph.sparse_initializer.iter_mut().flat_map(sparse_parts_mut);
    graph.initializer.iter_mut().chain(sparse).for_each(&mut *visit);
    for attribute in graph.node.iter_mut().flat_map(|node| &mut node.attribute) {
        visit_attribute(attribute, visit);
    }
}

fn sparse_parts_mut(sparse: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}

fn visit_attribute(attribute: &mut AttributeProto, visit: TensorVisitor) {
    let dense = attribute.t.as_deref_mut().into_iter().chain(&mut attribute.tensors);
    let sparse = attribute.sparse_tensor.as_deref_mut().into_iter().flat_map(sparse_parts_mut);
    dense.chain(sparse).for_each(&mut *visit);
    for body in attribute.bodies_mut() {
        visit_graph(body, visit);
    }
}

fn value_of<'a>(entries: &'a [StringStringEntryProto], key: &str) -> Option<&'a str> {
    Some(entries.iter().find(|entry| entry.key() == key)?.value())
}

impl TensorProto {
    pub fn external(&self) -> Option<External<'_>> {
        let entry = |key| value_of(&self.external_data, key);
        let number = |key| entry(key).and_then(|digits| digits.parse().ok());
        (self.data_location() == DataLocation::External).then(|| External {
            location: entry("location").unwrap_or_default(),
            offset: number("offset").unwrap_or(0),
            length: number("length"),
        })
    }

    /// The bytes that it takes in another file. An entry that gives no length has that of its shape.
    pub fn external_len(&self) -> Option<usize> {
        self.external()?.length.map(|length| length as usize).or(self.byte_len())
    }
}

/// Whether the file is named like a model, in binary or in text form.
pub fn is_model_name(path: &Path) -> bool {
    files::has_any_extension(path, &files::ONNX_EXTENSIONS)
}
