//! The digests of an ONNX model's initializers, which compare with those of a weight file's tensors.

use std::collections::{HashSet, VecDeque};

use bytes::Bytes;
use rayon::prelude::*;
use sha2::{Digest as _, Sha256};

use crate::{
    engine::{
        context::{Cancelled, Progress},
        weights::{Digests, Values, digests, digests::CHUNK_BYTES},
    },
    format::onnx::{
        Model, ValuesError,
        proto::{GraphProto, NodeProto, SparseTensorProto, TensorProto},
    },
    tensor::{Codec, Digest, MAX_BUILT_BYTES, Tensor},
};

pub struct HashedInitializer {
    /// Its own, or `node/attribute/name` where an earlier graph has that name too.
    pub name: String,
    pub shape: Vec<i64>,
    /// As safetensors spells it.
    pub type_name: String,
    /// The error says why its bytes cannot be had.
    pub digests: Result<Digests, ValuesError>,
}

struct Initializer<'a> {
    name: String,
    tensor: &'a TensorProto,
    /// If there is one, `tensor` holds only the values that are not zero.
    sparse: Option<&'a SparseTensorProto>,
}

enum Contents {
    Decoded(Tensor),
    /// Of a type that we do not decode.
    Undecoded(Bytes),
}

struct Scope<'a> {
    /// The nodes and attributes that hold the graph, as the start of a name.
    prefix: String,
    graph: &'a GraphProto,
}

fn subgraphs<'a>(prefix: &str, nodes: &'a [NodeProto]) -> Vec<Scope<'a>> {
    let mut scopes = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        for attribute in &node.attribute {
            for graph in attribute.g.as_deref().into_iter().chain(&attribute.graphs) {
                let holder = if node.name().is_empty() {
                    format!("{}#{index}", node.op_type())
                } else {
                    node.name().into()
                };
                scopes.push(Scope {
                    prefix: format!("{prefix}{holder}/{}/", attribute.name()),
                    graph,
                });
            }
        }
    }
    scopes
}

/// Outer graphs first, so that theirs keep the plain names.
fn initializers(model: &Model) -> Vec<Initializer<'_>> {
    let mut scopes = VecDeque::from([Scope { prefix: String::new(), graph: &model.graph }]);
    for function in &model.header.functions {
        scopes.extend(subgraphs(&format!("{}/", function.name()), &function.node));
    }
    let mut names = HashSet::new();
    let mut found = Vec::new();
    while let Some(Scope { prefix, graph }) = scopes.pop_front() {
        let dense = graph.initializer.iter().map(|tensor| (tensor, None));
        let sparse = graph
            .sparse_initializer
            .iter()
            .filter_map(|sparse| Some((sparse.values.as_ref()?, Some(sparse))));
        for (tensor, sparse) in dense.chain(sparse) {
            let qualified = format!("{prefix}{}", tensor.name());
            let numbered = format!("{qualified}#{}", found.len());
            let name = [tensor.name().to_owned(), qualified]
                .into_iter()
                .find(|name| !names.contains(name))
                .unwrap_or(numbered);
            names.insert(name.clone());
            found.push(Initializer { name, tensor, sparse });
        }
        scopes.extend(subgraphs(&prefix, &graph.node));
    }
    found
}

impl Initializer<'_> {
    fn contents(&self, model: &Model) -> Result<Contents, ValuesError> {
        let tensor = self.tensor;
        if let Some(sparse) = self.sparse {
            let dense = model.densified(sparse, MAX_BUILT_BYTES);
            dense.map(Contents::Decoded).ok_or(ValuesError::Sparse)
        } else if tensor.dtype().is_some() {
            model.values(tensor).map(Contents::Decoded)
        } else if tensor.external().is_some() {
            model.external_bytes(tensor).map(Contents::Undecoded)
        } else {
            let raw = tensor.raw_data.clone().map(Contents::Undecoded);
            raw.ok_or(ValuesError::UnknownType(tensor.data_type()))
        }
    }

    fn hashed(self, model: &Model, progress: &Progress) -> Result<HashedInitializer, Cancelled> {
        let digests = match self.contents(model) {
            Ok(contents) => Ok(contents.digests(progress)?),
            Err(why) => Err(why),
        };
        Ok(HashedInitializer {
            name: self.name,
            shape: self.sparse.map_or(&self.tensor.dims, |sparse| &sparse.dims).clone(),
            type_name: self.tensor.type_name().to_uppercase(),
            digests,
        })
    }
}

impl Contents {
    fn digests(&self, progress: &Progress) -> Result<Digests, Cancelled> {
        match self {
            Self::Decoded(tensor) => {
                digests(&Values::of_tensor(tensor), Codec::Dense(tensor.dtype()), &hashed_shape(tensor), progress)
            }
            Self::Undecoded(bytes) => {
                let mut hasher = Sha256::new();
                for chunk in bytes.chunks(CHUNK_BYTES) {
                    hasher.update(chunk);
                    progress.check_cancelled()?;
                }
                Ok(Digests {
                    bytes: Digest(hasher.finalize().into()),
                    logical: None,
                })
            }
        }
    }
}

/// As a logical hash takes it.
pub fn hashed_shape(tensor: &Tensor) -> Vec<u64> {
    tensor.shape().iter().map(|&extent| extent as u64).collect()
}

/// How many values its shape says that it has, before any is read.
pub fn claimed_len(tensor: &TensorProto) -> u64 {
    tensor.dims.iter().fold(1, |count, &extent| count.saturating_mul(extent as u64))
}

pub fn hash_initializers(model: &Model, progress: &Progress) -> Result<Vec<HashedInitializer>, Cancelled> {
    let initializers = initializers(model);
    for initializer in &initializers {
        progress.expect(claimed_len(initializer.tensor));
    }
    initializers
        .into_par_iter()
        .map(|initializer| initializer.hashed(model, progress))
        .collect()
}
