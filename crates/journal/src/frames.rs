//! The JSON of each kind of frame. `docs/records.md` describes the fields, and every later release must read them.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use twox_hash::{XxHash3_64, XxHash3_128};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame<'a> {
    Header(Header),
    /// It is the second frame. Its room is set aside at the start, so that a full disk cannot keep it out.
    End(End),
    Kept(Kept),
    Session(Box<Session>),
    Loaded(Loaded),
    Call(Call<'a>),
    Return(Return<'a>),
    /// What later calls need of the calls that `--last` has dropped.
    Tensors(Vec<Stored<'a>>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub written_by: String,
    /// Its name, without its arguments.
    pub program: String,
    /// Only so many calls at the end belong to the record.
    pub last: Option<usize>,
    /// Set if the calls are those of a PyTorch module's parts: the graph that was exported from it.
    pub export: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct End {
    /// Where the last whole frame ends. A shorter file is a cut copy.
    pub length: u64,
    /// The bytes before that which are in no whole frame, as a process leaves them that is killed as it writes.
    pub gaps: u64,
    /// How the program ended, unless it ended well.
    pub failure: Option<String>,
    /// Why the recording ended before the program, if it did.
    pub stopped: Option<String>,
}

/// The frame's data are a model, an adapter or a weight, which other frames name by this key.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    pub key: String,
    pub bytes: usize,
}

/// The XXH3-128 of the bytes, in hex.
pub fn key_of(bytes: &[u8]) -> String {
    format!("{:032x}", XxHash3_128::oneshot(bytes))
}

/// Written before the model is loaded, in case that never returns.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Session {
    pub id: u64,
    pub component: String,
    pub process: u32,
    pub site: String,
    /// `None` for a part of a PyTorch module.
    pub model: Option<Model>,
    pub setup: Setup,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Model {
    /// `None` if it was given as bytes.
    pub path: Option<String>,
    /// Where its external data lie.
    pub folder: String,
    /// Empty if the model could not be read.
    pub sha256: String,
    /// Under which its bytes are kept, if they are.
    pub key: String,
    /// The key of each file of external data, by its location.
    pub external: BTreeMap<String, String>,
    /// A copy or a hard link that lasts as long as the recording, in case the program deletes the file.
    pub spare: Option<String>,
}

/// The options that decide what a session computes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// As ONNX Runtime numbers it. `None` if it is not known.
    pub optimization_level: Option<u32>,
    pub disabled_optimizers: Vec<String>,
    pub config: BTreeMap<String, String>,
    pub dimensions_by_name: BTreeMap<String, i64>,
    pub dimensions_by_denotation: BTreeMap<String, i64>,
    pub initializers: Vec<Initializer>,
    /// Files of external data that were given as bytes: the key of each, by its location.
    pub files: BTreeMap<String, String>,
    /// The libraries, or the functions, that registered custom operators.
    pub custom_ops: Vec<String>,
    /// Set if some of its options are not known, as when the session is older than the recording.
    pub is_partly_known: bool,
}

/// A weight that the program gave in place of the model's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Initializer {
    pub name: String,
    /// Whether it stands for external data, and was not given by `AddInitializer`.
    pub is_external: bool,
    pub dtype: String,
    pub shape: Vec<usize>,
    /// `None` if the recorder could not read it.
    pub key: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Loaded {
    pub session: u64,
    pub error: Option<String>,
    /// The first choice comes first. Empty if they are not known.
    pub providers: Vec<String>,
    /// What is only shown: threads, the providers' options and the runtime's version.
    pub options: BTreeMap<String, String>,
}

pub type Ports<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

/// Written before the call is made, in case it never returns.
#[derive(Serialize, Deserialize)]
pub struct Call<'a> {
    pub id: u64,
    pub session: u64,
    pub iteration: u64,
    pub process: u32,
    pub thread: Cow<'a, str>,
    pub site: Cow<'a, str>,
    pub inputs: Ports<'a>,
    pub wanted: Cow<'a, [Cow<'a, str>]>,
    /// The keys of the active LoRA adapters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adapters: Vec<String>,
    /// Whether the processor took subnormal numbers for zero on the calling thread.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flushes_subnormals: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Return<'a> {
    pub call: u64,
    pub microseconds: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// In the order of the call's `wanted`.
    pub outputs: Vec<Value<'a>>,
    /// Pairs of an output and the input that it was written over, each by its index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_place: Vec<(usize, usize)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value<'a> {
    Tensor(Stored<'a>),
    /// The earlier tensor with this id.
    Same(u64),
    Strings {
        shape: Vec<usize>,
        strings: Vec<String>,
    },
    /// `dtype` is that of the items of an empty one.
    Sequence {
        items: Vec<Self>,
        dtype: Option<String>,
    },
    /// The keys and the values.
    Map(Box<[Self; 2]>),
    Absent,
    /// The recorder could not read it.
    Unseen {
        dtype: String,
        shape: Vec<usize>,
    },
}

/// A tensor of numbers. Its bytes are the next of the frame's data, padded to a multiple of 8.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stored<'a> {
    pub id: u64,
    pub dtype: Cow<'a, str>,
    pub shape: Cow<'a, [usize]>,
    pub bytes: usize,
    /// `None` if the bytes are the whole tensor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// How many NaN and how many infinities the bytes hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonfinite: Option<(usize, usize)>,
}

/// How a tensor is made of an earlier one, its base.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// The bytes are more rows along the axis.
    Extends { base: u64, axis: usize },
    /// The bytes go in place of those in the ranges, each an offset and a length.
    Patches { base: u64, ranges: Vec<(usize, usize)> },
}

impl Change {
    pub fn base(&self) -> u64 {
        let (Self::Extends { base, .. } | Self::Patches { base, .. }) = self;
        *base
    }
}

impl Stored<'_> {
    /// What its id is if these are its bytes. So the id is a checksum too.
    pub fn id_with(&self, bytes: &[u8]) -> u64 {
        let mut description = Vec::with_capacity(64);
        description.extend(self.dtype.as_bytes());
        let mut add = |number: u64| description.extend(number.to_le_bytes());
        add(self.shape.len() as u64);
        self.shape.iter().for_each(|&extent| add(extent as u64));
        match &self.change {
            None => {}
            Some(Change::Extends { base, axis }) => [*base, *axis as u64].into_iter().for_each(add),
            Some(Change::Patches { base, ranges }) => {
                add(*base);
                ranges
                    .iter()
                    .flat_map(|&(offset, len)| [offset as u64, len as u64])
                    .for_each(add);
            }
        }
        XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(bytes), &description)
    }
}

impl<'a> Value<'a> {
    /// Visits it, or each value that it is made of, in the order of their bytes.
    fn visit_leaves<'b>(&'b self, visit: &mut impl FnMut(&'b Self)) {
        match self {
            Self::Sequence { items, .. } => items.iter().for_each(|item| item.visit_leaves(visit)),
            Self::Map(parts) => parts.iter().for_each(|part| part.visit_leaves(visit)),
            _ => visit(self),
        }
    }
}

impl<'a> Frame<'a> {
    fn visit_leaves<'b>(&'b self, mut visit: impl FnMut(&'b Value<'a>)) {
        match self {
            Self::Call(call) => call.inputs.iter().for_each(|(_, value)| value.visit_leaves(&mut visit)),
            Self::Return(returned) => returned.outputs.iter().for_each(|value| value.visit_leaves(&mut visit)),
            _ => {}
        }
    }

    /// How many of its values the recorder could not read.
    pub fn unseen(&self) -> usize {
        let mut count = 0;
        self.visit_leaves(|leaf| count += usize::from(matches!(leaf, Value::Unseen { .. })));
        count
    }

    /// The tensors whose bytes are its data, in their order.
    pub fn tensors(&self) -> Vec<&Stored<'a>> {
        if let Self::Tensors(tensors) = self {
            return tensors.iter().collect();
        }
        let mut tensors = Vec::new();
        self.visit_leaves(|leaf| {
            if let Value::Tensor(stored) = leaf {
                tensors.push(stored);
            }
        });
        tensors
    }

    /// The ids of the earlier tensors that it refers to.
    pub fn references(&self) -> Vec<u64> {
        let changes = self.tensors().into_iter().filter_map(|stored| stored.change.as_ref());
        let mut ids: Vec<_> = changes.map(Change::base).collect();
        self.visit_leaves(|leaf| {
            if let Value::Same(id) = leaf {
                ids.push(*id);
            }
        });
        ids
    }
}
