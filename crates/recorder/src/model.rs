//! What the recorder must know of a model before it is loaded: its name, its digests and its external data.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io,
    path::Path,
    sync::{Arc, Mutex},
};

use lineage_journal::frames::key_of;
use memmap2::Mmap;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::guard::lock;

#[derive(Default)]
pub struct Facts {
    pub sha256: String,
    pub graph_name: String,
    /// Of its files of external data.
    pub locations: BTreeSet<String>,
}

/// A server may load one model again and again, and SHA-256 takes a second for each gigabyte or two.
#[derive(Default)]
pub struct Models(Mutex<HashMap<String, Arc<Facts>>>);

impl Models {
    /// `key` is that of the bytes. Of a model that is damaged, or in the `.ort` format, only the digest is known.
    pub fn facts(&self, key: &str, bytes: &[u8]) -> Arc<Facts> {
        if let Some(known) = lock(&self.0).get(key) {
            return known.clone();
        }
        let model = ModelProto::decode(bytes).unwrap_or_default();
        let graph = model.graph.unwrap_or_default();
        let mut locations = BTreeSet::new();
        graph.add_locations(&mut locations);
        let in_functions = model.functions.iter().flat_map(|function| &function.node);
        in_functions.for_each(|node| node.add_locations(&mut locations));
        let facts = Arc::new(Facts {
            sha256: hex::encode(Sha256::digest(bytes)),
            graph_name: graph.name,
            locations,
        });
        lock(&self.0).insert(key.into(), facts.clone());
        facts
    }
}

/// Only a regular file, since reading a pipe would take its bytes from the program.
pub fn map(path: &Path) -> io::Result<Mmap> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: the map is only read, and ONNX Runtime is about to rely on the same file.
    unsafe { Mmap::map(&File::open(path)?) }
}

/// Empty for a file that cannot be read.
pub fn key_of_file(path: &Path) -> String {
    map(path).map(|bytes| key_of(&bytes)).unwrap_or_default()
}

// The few fields of ONNX's schema that lead to external data. Decoding steps over the others, and so over the weights.

#[derive(Message)]
struct ModelProto {
    #[prost(message, optional, tag = "7")]
    graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "25")]
    functions: Vec<FunctionProto>,
}

#[derive(Message)]
struct FunctionProto {
    #[prost(message, repeated, tag = "7")]
    node: Vec<NodeProto>,
}

#[derive(Message)]
struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    node: Vec<NodeProto>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "15")]
    sparse_initializer: Vec<SparseTensorProto>,
}

#[derive(Message)]
struct NodeProto {
    #[prost(message, repeated, tag = "5")]
    attribute: Vec<AttributeProto>,
}

#[derive(Message)]
struct AttributeProto {
    #[prost(message, optional, tag = "5")]
    t: Option<TensorProto>,
    #[prost(message, optional, tag = "6")]
    g: Option<GraphProto>,
}

#[derive(Message)]
struct SparseTensorProto {
    #[prost(message, optional, tag = "1")]
    values: Option<TensorProto>,
    #[prost(message, optional, tag = "2")]
    indices: Option<TensorProto>,
}

#[derive(Message)]
struct TensorProto {
    #[prost(message, repeated, tag = "13")]
    external_data: Vec<StringStringEntryProto>,
}

#[derive(Message)]
struct StringStringEntryProto {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

impl GraphProto {
    fn add_locations(&self, locations: &mut BTreeSet<String>) {
        let sparse = self.sparse_initializer.iter();
        let sparse = sparse.flat_map(|sparse| sparse.values.iter().chain(&sparse.indices));
        locations.extend(self.initializer.iter().chain(sparse).filter_map(TensorProto::location));
        self.node.iter().for_each(|node| node.add_locations(locations));
    }
}

impl NodeProto {
    fn add_locations(&self, locations: &mut BTreeSet<String>) {
        for attribute in &self.attribute {
            locations.extend(attribute.t.as_ref().and_then(TensorProto::location));
            attribute.g.iter().for_each(|body| body.add_locations(locations));
        }
    }
}

impl TensorProto {
    fn location(&self) -> Option<String> {
        let entry = self.external_data.iter().find(|entry| entry.key == "location")?;
        Some(entry.value.clone())
    }
}
