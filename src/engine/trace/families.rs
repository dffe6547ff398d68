//! What llama.cpp's converter does to each family of models. To add one, add a row, and its names if they are new.

pub struct Family {
    /// As the GGUF's `general.architecture` has them, split by spaces.
    architectures: &'static str,
    /// `checkpoint name=GGUF name`, looked at before the shared ones.
    names: &'static str,
    /// Whether the rows of q and k are interleaved within each head.
    pub permutes: bool,
    pub adds_one_to_norms: bool,
    /// Whether the matrices of a layer are `Conv1D` weights, which are stored transposed.
    pub transposes: bool,
    /// Whether the embedding's last rows go when the tokenizer has fewer tokens.
    pub cuts_vocabulary: bool,
    /// Whether the embedding serves as the output layer unless the configuration says otherwise.
    pub is_tied: bool,
    pub drops_output: bool,
}

/// What is tried first on a family that has no row.
pub const PLAIN: Family = Family {
    architectures: "qwen2 qwen3 qwen2moe qwen3moe phi3",
    names: "",
    permutes: false,
    adds_one_to_norms: false,
    transposes: false,
    cuts_vocabulary: false,
    is_tied: false,
    drops_output: false,
};

const GEMMA_NAMES: &str = "post_attention_layernorm=post_attention_norm pre_feedforward_layernorm=ffn_norm post_feedforward_layernorm=post_ffw_norm";
const GPT2_NAMES: &str = "wte=token_embd wpe=position_embd ln_f=output_norm ln_1=attn_norm ln_2=ffn_norm attn.c_attn=attn_qkv \
    attn.c_proj=attn_output mlp.c_fc=ffn_up mlp.c_proj=ffn_down";

static FAMILIES: [Family; 6] = [
    PLAIN,
    Family { architectures: "llama", permutes: true, ..PLAIN },
    Family { architectures: "gemma", adds_one_to_norms: true, is_tied: true, drops_output: true, ..PLAIN },
    Family {
        architectures: "gemma2",
        names: GEMMA_NAMES,
        adds_one_to_norms: true,
        is_tied: true,
        drops_output: true,
        ..PLAIN
    },
    Family {
        architectures: "gemma3",
        names: GEMMA_NAMES,
        adds_one_to_norms: true,
        cuts_vocabulary: true,
        is_tied: true,
        ..PLAIN
    },
    Family { architectures: "gpt2", names: GPT2_NAMES, transposes: true, is_tied: true, ..PLAIN },
];

/// `E` stands for an expert's number.
const SHARED_NAMES: &str = "embed_tokens=token_embd norm=output_norm lm_head=output input_layernorm=attn_norm \
    post_attention_layernorm=ffn_norm self_attn.q_proj=attn_q self_attn.k_proj=attn_k self_attn.v_proj=attn_v \
    self_attn.o_proj=attn_output self_attn.q_norm=attn_q_norm self_attn.k_norm=attn_k_norm self_attn.qkv_proj=attn_qkv \
    mlp.gate_proj=ffn_gate mlp.up_proj=ffn_up mlp.down_proj=ffn_down mlp.gate_up_proj=ffn_up \
    block_sparse_moe.gate=ffn_gate_inp block_sparse_moe.experts.E.w1=ffn_gate_exps block_sparse_moe.experts.E.w2=ffn_down_exps \
    block_sparse_moe.experts.E.w3=ffn_up_exps mlp.gate=ffn_gate_inp mlp.experts.E.gate_proj=ffn_gate_exps \
    mlp.experts.E.up_proj=ffn_up_exps mlp.experts.E.down_proj=ffn_down_exps mlp.experts.gate_up_proj=ffn_gate_up_exps \
    mlp.experts.down_proj=ffn_down_exps mlp.shared_expert.gate_proj=ffn_gate_shexp mlp.shared_expert.up_proj=ffn_up_shexp \
    mlp.shared_expert.down_proj=ffn_down_shexp mlp.shared_expert_gate=ffn_gate_inp_shexp";

/// Tables that the converter computes.
const COMPUTED: [&str; 3] = ["rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"];
/// Parts of names that the converter leaves out: buffers, and towers for other senses.
const LEFT_OUT: [&str; 9] = [
    "rotary_emb.inv_freq",
    ".attn.bias",
    ".attn.masked_bias",
    "vision",
    "visual.",
    "audio",
    "multi_modal_projector",
    "multimodal_projector",
    "mm_projector",
];
/// Ends of names that belong to a checkpoint which is itself quantised.
const PACKED: [&str; 9] = [
    "qweight",
    "qzeros",
    "scales",
    "g_idx",
    "weight_scale",
    "weight_scale_inv",
    "weight_scale_2",
    "input_scale",
    "weight_packed",
];

pub fn is_computed(name: &str) -> bool {
    COMPUTED.contains(&name)
}

pub fn is_left_out(name: &str) -> bool {
    LEFT_OUT.iter().any(|part| name.contains(part))
}

pub fn is_packed(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|end| PACKED.contains(&end))
}

/// The first number among the parts of a name.
pub fn layer_of(name: &str) -> Option<usize> {
    name.split('.').find_map(|part| part.parse().ok())
}

impl Family {
    pub fn of(architecture: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.architectures.split(' ').any(|name| name == architecture))
    }

    /// The GGUF's name for a checkpoint's tensor, and the number of its expert.
    pub fn stored_name(&self, source: &str) -> Option<(String, usize)> {
        let mut parts: Vec<_> =
            source.split('.').skip_while(|part| ["language_model", "model", "transformer"].contains(part)).collect();
        let end = parts
            .pop_if(|end| ["weight", "bias"].contains(end) || is_packed(end))
            .filter(|&end| end == "bias")
            .unwrap_or("weight");
        let (block, rest) = match &mut parts[..] {
            ["layers" | "h", layer, rest @ ..] => (format!("blk.{layer}."), rest),
            rest => (String::new(), rest),
        };
        let expert = rest.iter_mut().find_map(|part| part.parse().ok().inspect(|_| *part = "E"));
        let (own, mut names) = (rest.join("."), self.names.split_whitespace().chain(SHARED_NAMES.split_whitespace()));
        let stored = names.find_map(|pair| pair.strip_prefix(&own)?.strip_prefix('='))?;
        Some((format!("{block}{stored}.{end}"), expert.unwrap_or(0)))
    }
}
