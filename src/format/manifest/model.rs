//! A tensor execution manifest, schema 1. Its text is borrowed from the file.
//!
//! The derives follow hf2q's, so that we take and refuse the same files. Lists keep the file's order, which findings
//! refer to, and are sorted as they are written; the fields stand in the order of the canonical text.

use std::{borrow::Cow, collections::BTreeMap, fmt, ops::Deref};

use serde::{Deserialize, Serialize};

use super::order::{Keyed, sorted};
use crate::{
    format::words::words,
    tensor::{self, DType},
};

#[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Manifest<'a> {
    pub schema_version: u32,
    pub source_manifest_sha256: Text<'a>,
    pub source_tensor_inventory_sha256: Text<'a>,
    pub tensor_partition_manifest_sha256: Text<'a>,
    pub conversion_receipt_sha256: Text<'a>,
    pub logical_hash_encoding: Text<'a>,
    pub runtime: Runtime<'a>,
    pub scope: Scope<'a>,
    #[serde(serialize_with = "sorted")]
    pub artifacts: Box<[Artifact<'a>]>,
    #[serde(serialize_with = "sorted")]
    pub nodes: Box<[Node<'a>]>,
    #[serde(serialize_with = "sorted")]
    pub transforms: Box<[Edge<'a>]>,
    #[serde(serialize_with = "sorted")]
    pub operations: Box<[Binding<'a>]>,
    #[serde(serialize_with = "sorted")]
    pub dispositions: Box<[Disposition<'a>]>,
    /// Whoever writes the manifest adds this, blank or true.
    #[serde(skip_serializing)]
    pub manifest_sha256: Text<'a>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Runtime<'a> {
    pub hf2q_revision: Text<'a>,
    pub mlx_native_version: Text<'a>,
    pub mlx_native_capability_schema_version: u32,
    pub routing_policy_sha256: Text<'a>,
    pub graph_configuration_sha256: Text<'a>,
    pub capability_profile_sha256: Text<'a>,
    pub hardware_profile_sha256: Text<'a>,
    pub dwq_overlay_sha256: Option<Text<'a>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Scope<'a> {
    pub model_family: Text<'a>,
    pub profile: Text<'a>,
    #[serde(serialize_with = "sorted")]
    pub included_paths: Box<[Text<'a>]>,
    pub excluded_paths: BTreeMap<Text<'a>, Text<'a>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Artifact<'a> {
    pub artifact_id: Text<'a>,
    pub role: Text<'a>,
    pub byte_len: u64,
    pub sha256: Text<'a>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Node<'a> {
    pub node_id: Text<'a>,
    pub stage: Stage,
    pub semantic_name: Text<'a>,
    pub shape: Box<[u64]>,
    pub layout: Text<'a>,
    pub codec: Codec<'a>,
    pub byte_len: u64,
    pub byte_sha256: Text<'a>,
    pub logical_f32_sha256: Text<'a>,
    pub artifact_region: Option<Region<'a>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Region<'a> {
    pub artifact_id: Text<'a>,
    pub byte_offset: u64,
    pub byte_len: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Edge<'a> {
    pub edge_id: Text<'a>,
    #[serde(serialize_with = "sorted")]
    pub inputs: Box<[Port<'a>]>,
    #[serde(serialize_with = "sorted")]
    pub outputs: Box<[Port<'a>]>,
    pub operation: Transform<'a>,
    pub implementation_revision: Text<'a>,
    pub receipt_sha256: Text<'a>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Port<'a> {
    pub role: Text<'a>,
    pub node_id: Text<'a>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Binding<'a> {
    pub binding_id: Text<'a>,
    pub operation_id: Text<'a>,
    pub graph_path: Text<'a>,
    pub entrypoint: Text<'a>,
    pub workload_regime: Regime,
    pub invocation_count: u64,
    #[serde(serialize_with = "sorted")]
    pub source_tensor_names: Box<[Text<'a>]>,
    #[serde(serialize_with = "sorted")]
    pub inputs: Box<[Port<'a>]>,
    pub capability: Capability<'a>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Evidence<'a> {
    pub canonical_json: Text<'a>,
    pub sha256: Text<'a>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Disposition<'a> {
    pub source_node_id: Text<'a>,
    pub disposition: Fate,
    pub reason: Text<'a>,
    #[serde(serialize_with = "sorted")]
    pub terminal_node_ids: Box<[Text<'a>]>,
}

words!(Stage { Source "source" Converted "converted" Stored "stored" Loaded "loaded" Executed "executed" });
words!(Fate { Variable "variable" Fixed "fixed" Protected "protected" Excluded "excluded" });
words!(Regime {
    TextPrefill "text_prefill" TextDecodeM1 "text_decode_m1" TextDecodeWidthN "text_decode_width_n"
    LongContextDecode "long_context_decode" MultimodalPrefill "multimodal_prefill"
});

words!(Float { F16 "f16" Bf16 "bf16" F32 "f32" });

#[derive(Deserialize, Serialize, PartialEq)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub enum Codec<'a> {
    Dense {
        dtype: Float,
    },
    Ggml {
        wire_type_id: u32,
        type_name: Text<'a>,
    },
    MlxAffine {
        bits: u8,
        group_size: u16,
        scale_dtype: Float,
        bias_dtype: Float,
        layout_abi: Text<'a>,
    },
}

#[derive(Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub enum Capability<'a> {
    Ggml {
        request: Evidence<'a>,
        decision: Evidence<'a>,
        requires_device_probe: bool,
        resolved_runtime_trace: Option<Evidence<'a>>,
    },
    NonGgml {
        implementation_id: Text<'a>,
        contract_sha256: Text<'a>,
        resolved_runtime_trace: Option<Evidence<'a>>,
    },
}

#[derive(Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub enum Transform<'a> {
    SourceDecode,
    ArchitectureBake {
        operation: Text<'a>,
        parameters_sha256: Text<'a>,
    },
    Concatenate {
        axis: u32,
    },
    F16Roundtrip,
    GgufQuantize {
        implementation_id: Text<'a>,
        calibration_receipt_sha256: Option<Text<'a>>,
    },
    GgufDenseStore {
        implementation_id: Text<'a>,
    },
    GgufDequantize {
        implementation_id: Text<'a>,
    },
    SplitInterleavedQGate {
        implementation_id: Text<'a>,
        heads: u32,
        head_dim: u32,
        hidden_size: u32,
    },
    Transpose {
        permutation: Box<[u32]>,
    },
    Squeeze {
        axis: u32,
    },
    ZeroPad {
        axis: u32,
        before: u64,
        after: u64,
    },
    Qwen35LoadQ4Amax7V1,
    DirectBlockLoad,
    RuntimeBind,
}

/// The GGML types that the schema knows, by `wire_type_id`.
const GGML_TYPES: [(u32, &str); 15] = [
    (0, "F32"),
    (1, "F16"),
    (30, "BF16"),
    (2, "Q4_0"),
    (3, "Q4_1"),
    (6, "Q5_0"),
    (7, "Q5_1"),
    (8, "Q8_0"),
    (10, "Q2_K"),
    (11, "Q3_K"),
    (12, "Q4_K"),
    (13, "Q5_K"),
    (14, "Q6_K"),
    (20, "IQ4_NL"),
    (23, "IQ4_XS"),
];

pub fn ggml_wire_id(type_name: &str) -> Option<u32> {
    GGML_TYPES.iter().find(|(_, name)| *name == type_name).map(|&(id, _)| id)
}

impl Codec<'_> {
    /// `None` for a codec that is never accepted.
    pub fn layout(&self) -> Option<tensor::Codec> {
        match self {
            Self::Dense { dtype: Float::F16 } => Some(tensor::Codec::Dense(DType::F16)),
            Self::Dense { dtype: Float::Bf16 } => Some(tensor::Codec::Dense(DType::BF16)),
            Self::Dense { dtype: Float::F32 } => Some(tensor::Codec::F32),
            Self::Ggml { wire_type_id, type_name } if GGML_TYPES.contains(&(*wire_type_id, type_name)) => {
                tensor::Codec::from_wire_id(*wire_type_id)
            }
            Self::Ggml { .. } | Self::MlxAffine { .. } => None,
        }
    }

    pub fn wire_id(&self) -> Option<u32> {
        if let Self::Ggml { wire_type_id, .. } = *self {
            Some(wire_type_id)
        } else {
            None
        }
    }

    /// Lower case for the dense codecs and upper case for GGML's, as in the file.
    pub fn name(&self) -> &str {
        match self {
            Self::Dense { dtype } => dtype.word(),
            Self::Ggml { type_name, .. } => type_name,
            Self::MlxAffine { .. } => "mlx_affine",
        }
    }
}

impl<'a> Capability<'a> {
    /// Each piece of evidence, with the name of its field.
    pub fn evidence(&self) -> impl Iterator<Item = (&'static str, &Evidence<'a>)> {
        let (pair, trace) = match self {
            Self::Ggml { request, decision, resolved_runtime_trace, .. } => {
                (Some([("request", request), ("decision", decision)]), resolved_runtime_trace)
            }
            Self::NonGgml { resolved_runtime_trace, .. } => (None, resolved_runtime_trace),
        };
        pair.into_iter()
            .flatten()
            .chain(trace.iter().map(|trace| ("resolved_runtime_trace", trace)))
    }
}

impl Transform<'_> {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::SourceDecode => "source_decode",
            Self::ArchitectureBake { .. } => "architecture_bake",
            Self::Concatenate { .. } => "concatenate",
            Self::F16Roundtrip => "f16_roundtrip",
            Self::GgufQuantize { .. } => "gguf_quantize",
            Self::GgufDenseStore { .. } => "gguf_dense_store",
            Self::GgufDequantize { .. } => "gguf_dequantize",
            Self::SplitInterleavedQGate { .. } => "split_interleaved_q_gate",
            Self::Transpose { .. } => "transpose",
            Self::Squeeze { .. } => "squeeze",
            Self::ZeroPad { .. } => "zero_pad",
            Self::Qwen35LoadQ4Amax7V1 => "qwen35_load_q4_amax7_v1",
            Self::DirectBlockLoad => "direct_block_load",
            Self::RuntimeBind => "runtime_bind",
        }
    }
}

impl Node<'_> {
    /// `Q8_0[64,32]`
    pub fn type_text(&self) -> String {
        format!("{}{}", self.codec.name(), tensor::dims(&self.shape))
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

macro_rules! keyed {
    ($($item:ident $field:ident),*) => {
        $(impl Keyed for $item<'_> {
            fn key(&self) -> &str {
                &self.$field
            }
        })*
    };
}

keyed!(Artifact artifact_id, Node node_id, Edge edge_id, Binding binding_id, Disposition source_node_id, Port role);

impl Keyed for Text<'_> {
    fn key(&self) -> &str {
        self
    }
}
