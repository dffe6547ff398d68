//! The digests of an ONNX model's initializers, which compare with those of a weight file's tensors.

use std::collections::{HashSet, VecDeque};

use bytes::Bytes;
use rayon::prelude::*;
use sha2::{Digest as _, Sha256};

use crate::engine::weights::{Digests, manifest::logical_hash};
use crate::{
    engine::task::{Cancelled, Progress},
    format::onnx::{
        Model, ValuesError,
        proto::{GraphProto, NodeProto, SparseTensorProto, TensorProto},
    },
    tensor::{Digest, Tensor},
};

const CHUNK_BYTES: usize = 4 << 20;

pub struct HashedInitializer {
    /// Its own, or `node/attribute/name` where an earlier graph has that name too.
    pub name: String,
    pub shape: Vec<i64>,
    /// As safetensors spells it.
    pub type_name: String,
    /// Or why its bytes cannot be had.
    pub digests: Result<Digests, ValuesError>,
}

struct Initializer<'a> {
    name: String,
    tensor: &'a TensorProto,
    /// Then `tensor` holds only the values that are not zero.
    sparse: Option<&'a SparseTensorProto>,
}

/// With the nodes and attributes that hold it, as the start of a name.
struct Scope<'a> {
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

/// The bytes, and the values too if we decode their type.
fn contents(model: &Model, initializer: &Initializer) -> Result<(Bytes, Option<Tensor>), ValuesError> {
    let Initializer { tensor, sparse, .. } = *initializer;
    let values = match sparse {
        Some(sparse) => model
            .densified(sparse, crate::tensor::MAX_BUILT_BYTES)
            .ok_or(ValuesError::Sparse)?,
        None if tensor.dtype().is_some() => model.values(tensor)?,
        None if tensor.external().is_some() => return Ok((model.external_bytes(tensor)?, None)),
        None => {
            return Ok((tensor.raw_data.clone().ok_or(ValuesError::UnknownType(tensor.data_type()))?, None));
        }
    };
    Ok((values.bytes().clone(), Some(values)))
}

fn hash(bytes: &[u8], values: Option<&Tensor>, progress: &Progress) -> Result<Digests, Cancelled> {
    let mut hasher = Sha256::new();
    for chunk in bytes.chunks(CHUNK_BYTES) {
        hasher.update(chunk);
        progress.check_cancelled()?;
    }
    let logical = values.map(|values| logical_hash(values, progress)).transpose()?.flatten();
    Ok(Digests { bytes: Digest(hasher.finalize().into()), logical })
}

pub fn hash_initializers(model: &Model, progress: &Progress) -> Result<Vec<HashedInitializer>, Cancelled> {
    let initializers = initializers(model);
    for initializer in &initializers {
        progress.expect(
            initializer
                .tensor
                .dims
                .iter()
                .fold(1, |count: u64, &extent| count.saturating_mul(extent as u64)),
        );
    }
    let hashed = |initializer: Initializer| {
        let digests = match contents(model, &initializer) {
            Ok((bytes, values)) => Ok(hash(&bytes, values.as_ref(), progress)?),
            Err(why) => Err(why),
        };
        let Initializer { name, tensor, sparse } = initializer;
        let shape = sparse.map_or(&tensor.dims, |sparse| &sparse.dims).clone();
        Ok(HashedInitializer {
            name,
            shape,
            type_name: tensor.type_name().to_uppercase(),
            digests,
        })
    };
    initializers.into_par_iter().map(hashed).collect()
}
