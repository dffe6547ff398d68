//! Taking a tensor's name apart, in a checkpoint or a GGUF, and what some names mean.

use crate::engine::diagnose::trace::names::{PACKED_ENDS, PACKED_TAILS, modern_leaf};

/// Modules that only hold the model, and that the converter strips.
const WRAPPERS: [&str; 12] = [
    "model",
    "language_model",
    "text_model",
    "thinker",
    "llm",
    "transformer",
    "gpt_neox",
    "backbone",
    "encoder",
    "bert",
    "roberta",
    "distilbert",
];
/// What comes before a layer's number.
const LAYER_LISTS: [&str; 6] = ["blk", "layers", "layer", "h", "blocks", "block"];
const EXPERT_LISTS: [&str; 1] = ["experts"];

/// Buffers, and the scales of activations and of the KV cache.
const DROPPED_ENDS: [&str; 17] = [
    "rotary_emb.inv_freq",
    ".attn.bias",
    ".attention.bias",
    ".masked_bias",
    ".position_ids",
    ".k_scale",
    ".v_scale",
    ".q_scale",
    ".kv_scale",
    ".prob_scale",
    ".k_zero_point",
    ".v_zero_point",
    ".input_scale",
    ".input_global_scale",
    ".input_zero_point",
    "activation_scale",
    ".qscale_act",
];
/// Towers for other senses, and their projectors.
const DROPPED_PARTS: [&str; 11] = [
    "vision",
    "visual.",
    "audio",
    "talker.",
    "token2wav.",
    "code2wav.",
    "projector",
    "patch_embed",
    "patch_merge",
    "image_newline",
    "view_seperator",
];
/// Other such towers, and heads that llama.cpp does not run. They come right after the wrappers.
const DROPPED_STARTS: [&str; 15] = [
    "mlp1.",
    "vit.",
    "vpm.",
    "siglip2.",
    "conformer.",
    "connector.",
    "merger.",
    "resampler.",
    "sound_",
    "speech_embeddings.",
    "mtp.",
    "pooler.",
    "cls.predictions.",
    "cls.seq_relationship.",
    "vocab_",
];

pub const ROPE_FREQS: &str = "rope_freqs.weight";
pub const LONG_ROPE_FACTORS: [&str; 2] = ["rope_factors_long.weight", "rope_factors_short.weight"];

/// `model.layers.3.mlp.up_proj.weight` is layer 3, the local name `mlp.up_proj`, and [`Role::Weight`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name {
    /// Which list of layers: empty for the main one, `enc` or `dec` in T5, or the path of a tower.
    pub stack: String,
    pub layer: Option<usize>,
    /// With `E` in place of an expert's number.
    pub local: String,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Weight,
    Bias,
    KeyScale,
    ValueScale,
}

impl Name {
    pub fn parse(name: &str) -> Self {
        let (path, role) = split_role(name);
        let mut parts: Vec<_> = path.split('.').collect();
        // A GGUF has its own names for the two halves of T5.
        match parts[..] {
            ["encoder", "block" | "final_layer_norm", ..] => parts[0] = "enc",
            ["decoder", "block" | "final_layer_norm", ..] => parts[0] = "dec",
            _ => {}
        }
        let layer = numbered(&parts, &LAYER_LISTS);
        let (stack, local) = match layer {
            Some((at, _)) => (without_wrappers(&parts[..at]), &parts[at + 2..]),
            None if matches!(parts[..], ["enc" | "dec", _, ..]) => parts.split_at(1),
            None => (&parts[..0], without_wrappers(&parts)),
        };
        let mut local = local.to_vec();
        if let Some((at, _)) = numbered(&local, &EXPERT_LISTS) {
            local[at + 1] = "E";
        }
        Self {
            stack: stack.join("."),
            layer: layer.map(|(_, number)| number),
            local: local.join("."),
            role,
        }
    }

    /// Another tensor of the same layer.
    pub fn with_local(&self, local: &str) -> Self {
        Self { local: local.to_owned(), ..self.clone() }
    }

    /// What this tensor has in common with its counterparts in the other layers.
    pub fn kind(&self) -> Self {
        Self { layer: self.layer.map(|_| 0), ..self.clone() }
    }

    /// The embedding or the output layer of a GGUF, which have a row for each token.
    pub fn is_vocabulary(&self) -> bool {
        self.layer.is_none() && matches!(&*self.local, "token_embd" | "output")
    }
}

fn split_role(name: &str) -> (&str, Role) {
    let (path, end) = name.rsplit_once('.').unwrap_or((name, ""));
    match modern_leaf(end) {
        "weight" => (path, Role::Weight),
        "bias" => (path, Role::Bias),
        "k_scale" => (path, Role::KeyScale),
        "v_scale" => (path, Role::ValueScale),
        _ if PACKED_ENDS.contains(&end) => (path, Role::Weight),
        _ if let Some(path) = name.strip_suffix("_bias") => (path, Role::Bias),
        _ => (PACKED_TAILS.iter().find_map(|tail| name.strip_suffix(tail)).unwrap_or(name), Role::Weight),
    }
}

fn without_wrappers<'a, 'b>(parts: &'a [&'b str]) -> &'a [&'b str] {
    let wrappers = parts.iter().take_while(|part| WRAPPERS.contains(part)).count();
    &parts[wrappers..]
}

/// The position of the first list that is followed by a number, and that number.
fn numbered(parts: &[&str], lists: &[&str]) -> Option<(usize, usize)> {
    let mut in_lists = parts.windows(2).enumerate().filter(|(_, pair)| lists.contains(&pair[0]));
    in_lists.find_map(|(at, pair)| Some((at, pair[1].parse().ok()?)))
}

pub fn expert_of(name: &str) -> Option<usize> {
    let parts: Vec<_> = name.split('.').collect();
    numbered(&parts, &EXPERT_LISTS).map(|(_, expert)| expert)
}

/// The first number among the parts of a name.
pub fn layer_of(name: &str) -> Option<usize> {
    name.split('.').find_map(|part| part.parse().ok())
}

/// Whether the converter computes this table from the configuration.
pub fn is_rope_table(name: &str) -> bool {
    name == ROPE_FREQS || LONG_ROPE_FACTORS.contains(&name)
}

/// Whether the converter may leave this tensor of a checkpoint out of a language model.
pub fn is_dropped(name: &str) -> bool {
    let parts: Vec<_> = name.split('.').collect();
    let unwrapped = without_wrappers(&parts).join(".");
    DROPPED_ENDS.iter().any(|end| name.ends_with(end))
        || DROPPED_PARTS.iter().any(|part| name.contains(part))
        || DROPPED_STARTS.iter().any(|start| unwrapped.starts_with(start))
}
