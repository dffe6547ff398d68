//! The architectures whose keys we know, and the value that llama.cpp takes for each.

use crate::format::weights::Keys;

pub const ARCHITECTURE: &str = "general.architecture";

/// The names of the keys that follow the architecture's own.
pub mod key {
    pub const BLOCKS: &str = "block_count";
    pub const CONTEXT: &str = "context_length";
    pub const EMBEDDING: &str = "embedding_length";
    pub const FEED_FORWARD: &str = "feed_forward_length";
    pub const HEADS: &str = "attention.head_count";
    pub const KV_HEADS: &str = "attention.head_count_kv";
    pub const KEY_LENGTH: &str = "attention.key_length";
    pub const VALUE_LENGTH: &str = "attention.value_length";
    pub const RMS_EPSILON: &str = "attention.layer_norm_rms_epsilon";
    pub const EPSILON: &str = "attention.layer_norm_epsilon";
    pub const CAUSAL: &str = "attention.causal";
    pub const WINDOW: &str = "attention.sliding_window";
    pub const WINDOW_PATTERN: &str = "attention.sliding_window_pattern";
    pub const ATTENTION_CAP: &str = "attn_logit_softcapping";
    pub const FINAL_CAP: &str = "final_logit_softcapping";
    pub const ROPE_BASE: &str = "rope.freq_base";
    pub const ROPE_BASE_IN_WINDOW: &str = "rope.freq_base_swa";
    pub const ROPE_WIDTH: &str = "rope.dimension_count";
    pub const ROPE_SCALING: &str = "rope.scaling.type";
    pub const ROPE_FACTOR: &str = "rope.scaling.factor";
    /// What older files have in place of the factor.
    pub const ROPE_SCALE_LINEAR: &str = "rope.scale_linear";
    pub const ROPE_ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";
    pub const ROPE_ATTENTION_FACTOR: &str = "rope.scaling.attn_factor";
    pub const EXPERTS: &str = "expert_count";
    pub const EXPERTS_USED: &str = "expert_used_count";
    pub const EXPERT_FEED_FORWARD: &str = "expert_feed_forward_length";
    pub const SHARED_FEED_FORWARD: &str = "expert_shared_feed_forward_length";
    /// The list of tokens decides, whatever this says.
    pub const VOCABULARY_SIZE: &str = "vocab_size";
    /// It is only printed.
    pub const ROPE_FINETUNED: &str = "rope.scaling.finetuned";

    pub const ALL: [&str; 29] = [
        BLOCKS,
        CONTEXT,
        EMBEDDING,
        FEED_FORWARD,
        HEADS,
        KV_HEADS,
        KEY_LENGTH,
        VALUE_LENGTH,
        RMS_EPSILON,
        EPSILON,
        CAUSAL,
        WINDOW,
        WINDOW_PATTERN,
        ATTENTION_CAP,
        FINAL_CAP,
        ROPE_BASE,
        ROPE_BASE_IN_WINDOW,
        ROPE_WIDTH,
        ROPE_SCALING,
        ROPE_FACTOR,
        ROPE_SCALE_LINEAR,
        ROPE_ORIGINAL_CONTEXT,
        ROPE_ATTENTION_FACTOR,
        EXPERTS,
        EXPERTS_USED,
        EXPERT_FEED_FORWARD,
        SHARED_FEED_FORWARD,
        VOCABULARY_SIZE,
        ROPE_FINETUNED,
    ];
}

pub struct Architecture {
    pub name: &'static str,
    /// The values of `model_type` in the checkpoints that become it.
    pub model_types: &'static [&'static str],
    pub epsilon_key: &'static str,
    pub has_rope: bool,
    /// Whether llama.cpp demands that rope turns all of each head.
    pub turns_whole_heads: bool,
    /// Whether the queries of all heads together are as wide as the embedding, whatever the keys say.
    pub has_square_queries: bool,
    /// `None` if llama.cpp applies none, whatever the key says.
    pub window: Option<Window>,
    /// The defaults, where the cap is applied. Only where the default is 0 does that mean no cap.
    pub attention_cap: Option<f64>,
    pub final_cap: Option<f64>,
    /// Whether every feed-forward layer is a mixture of experts, with a length of its own.
    pub has_small_experts: bool,
    /// The counts that llama.cpp reads for this architecture alone, and so refuses in another type.
    pub own_counts: &'static [&'static str],
    /// Those that each block has, and no others.
    pub norms: &'static [&'static str],
    /// Whether the feed-forward layer has a gate in a tensor of its own.
    pub has_gate: bool,
}

#[derive(Clone, Copy)]
pub struct Window {
    /// Where the key is absent. A window of 0 is none.
    pub default: f64,
    /// Each layer has the window but for every so many.
    pub period: f64,
    /// Of the layers with the window, where the key is absent. `None` if it is that of the others.
    pub rope_base: Option<f64>,
}

pub const ALL_NORMS: [&str; 6] = [
    "attn_norm",
    "ffn_norm",
    "attn_q_norm",
    "attn_k_norm",
    "post_attention_norm",
    "post_ffw_norm",
];
const QWEN_3_NORMS: &[&str] = &["attn_norm", "ffn_norm", "attn_q_norm", "attn_k_norm"];

const LLAMA: Architecture = Architecture {
    name: "llama",
    model_types: &["llama", "mistral", "mixtral"],
    epsilon_key: key::RMS_EPSILON,
    has_rope: true,
    turns_whole_heads: true,
    has_square_queries: false,
    window: None,
    attention_cap: None,
    final_cap: None,
    has_small_experts: false,
    own_counts: &[],
    norms: &["attn_norm", "ffn_norm"],
    has_gate: true,
};

static ARCHITECTURES: [Architecture; 10] = [
    Architecture { own_counts: &[key::VOCABULARY_SIZE], ..LLAMA },
    Architecture {
        name: "qwen2",
        model_types: &["qwen2"],
        has_square_queries: true,
        ..LLAMA
    },
    Architecture {
        name: "qwen3",
        model_types: &["qwen3"],
        norms: QWEN_3_NORMS,
        ..LLAMA
    },
    Architecture {
        name: "qwen2moe",
        model_types: &["qwen2_moe"],
        has_square_queries: true,
        has_small_experts: true,
        own_counts: &[key::EXPERT_FEED_FORWARD, key::SHARED_FEED_FORWARD],
        ..LLAMA
    },
    Architecture {
        name: "qwen3moe",
        model_types: &["qwen3_moe"],
        norms: QWEN_3_NORMS,
        own_counts: &[key::EXPERT_FEED_FORWARD],
        has_small_experts: true,
        ..LLAMA
    },
    Architecture {
        name: "phi3",
        model_types: &["phi3"],
        has_gate: false,
        own_counts: &[key::WINDOW],
        turns_whole_heads: false,
        has_square_queries: true,
        ..LLAMA
    },
    Architecture {
        name: "gemma",
        model_types: &["gemma"],
        turns_whole_heads: false,
        ..LLAMA
    },
    Architecture {
        name: "gemma2",
        model_types: &["gemma2"],
        norms: &["attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm"],
        turns_whole_heads: false,
        window: Some(Window { default: 4096.0, period: 2.0, rope_base: None }),
        attention_cap: Some(50.0),
        final_cap: Some(30.0),
        ..LLAMA
    },
    Architecture {
        name: "gemma3",
        model_types: &["gemma3", "gemma3_text"],
        norms: &ALL_NORMS,
        turns_whole_heads: false,
        window: Some(Window {
            default: 0.0,
            period: 6.0,
            rope_base: Some(10_000.0),
        }),
        final_cap: Some(0.0),
        ..LLAMA
    },
    Architecture {
        name: "gpt2",
        model_types: &["gpt2"],
        has_gate: false,
        epsilon_key: key::EPSILON,
        has_rope: false,
        turns_whole_heads: false,
        has_square_queries: true,
        ..LLAMA
    },
];

impl Architecture {
    pub fn of_model_type(model_type: &str) -> Option<&'static Self> {
        ARCHITECTURES.iter().find(|known| known.model_types.contains(&model_type))
    }
}

/// The keys of a file whose architecture we know.
#[derive(Clone, Copy)]
pub struct Hyperparameters<'a> {
    pub architecture: &'static Architecture,
    pub keys: &'a Keys,
}

impl<'a> Hyperparameters<'a> {
    pub fn of(keys: &'a Keys) -> Option<Self> {
        let name = keys.text(ARCHITECTURE)?;
        let architecture = ARCHITECTURES.iter().find(|known| known.name == name)?;
        Some(Self { architecture, keys })
    }

    /// `llama.block_count`
    pub fn full_name(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture.name)
    }

    /// What llama.cpp runs with. `None` if the file has no one number for it, and there is no default.
    pub fn effective(&self, key: &str) -> Option<f64> {
        let name = self.full_name(key);
        match self.keys.get(&name) {
            Some(_) => self.keys.number(&name),
            None => self.default(key),
        }
    }

    fn default(&self, key: &str) -> Option<f64> {
        let architecture = self.architecture;
        match key {
            key::KV_HEADS => self.effective(key::HEADS),
            key::KEY_LENGTH | key::VALUE_LENGTH => {
                let heads = self.effective(key::HEADS).filter(|&heads| heads > 0.0)?;
                Some((self.effective(key::EMBEDDING)? / heads).floor())
            }
            key::ROPE_WIDTH => self.effective(key::KEY_LENGTH),
            key::ROPE_BASE => Some(10_000.0),
            key::ROPE_BASE_IN_WINDOW => architecture.window?.rope_base.or_else(|| self.effective(key::ROPE_BASE)),
            key::ROPE_FACTOR => self.effective(key::ROPE_SCALE_LINEAR).or(Some(1.0)),
            key::ROPE_ORIGINAL_CONTEXT => self.effective(key::CONTEXT),
            key::ROPE_ATTENTION_FACTOR | key::CAUSAL => Some(1.0),
            key::WINDOW => Some(architecture.window?.default),
            key::WINDOW_PATTERN => Some(architecture.window?.period),
            key::ATTENTION_CAP => architecture.attention_cap,
            key::FINAL_CAP => architecture.final_cap,
            key::EXPERTS | key::EXPERTS_USED => Some(0.0),
            key::SHARED_FEED_FORWARD => self.effective(key::FEED_FORWARD),
            key::EXPERT_FEED_FORWARD => {
                Some((self.effective(key::FEED_FORWARD)? / self.effective(key::EXPERTS_USED)?).floor())
            }
            _ => None,
        }
    }

    /// `is 2`, with the keys that it follows from if the file leaves it out.
    pub fn statement(&self, key: &str) -> String {
        let name = self.full_name(key);
        let value = self.effective(key).unwrap_or(0.0);
        match key {
            _ if self.keys.get(&name).is_some() => format!("is {value}"),
            key::KEY_LENGTH | key::VALUE_LENGTH => {
                let [width, heads] = [key::EMBEDDING, key::HEADS].map(|key| self.full_name(key));
                format!("is absent, and so `{width}` over `{heads}`, or {value}")
            }
            _ => format!("is absent, and so {value}"),
        }
    }

    /// The kind of scaling and its factor. A factor of 1 is no scaling, of whatever kind.
    pub fn rope_scaling(&self) -> (&'a str, f64) {
        let kind = self.keys.text(&self.full_name(key::ROPE_SCALING)).unwrap_or("linear");
        match self.effective(key::ROPE_FACTOR) {
            Some(factor) if kind != "none" && factor != 0.0 && factor != 1.0 => (kind, factor),
            _ => ("none", 1.0),
        }
    }
}
