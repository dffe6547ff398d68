//! Which names in a checkpoint become which in a GGUF. These are local names, as `name.rs` cuts them out.

/// Each row is a GGUF's name and the checkpoint's names for it, split by spaces. The first that the checkpoint has is
/// the source, so a name with two meanings comes last. `E` stands for an expert's number.
pub type NameTable = &'static [(&'static str, &'static str)];

/// Most models of transformers.
pub const COMMON: NameTable = &[
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
    ("cls.output", "score"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_qkv", "self_attn.qkv_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj mlp.gate_up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("ffn_gate_inp", "block_sparse_moe.gate mlp.gate"),
    ("ffn_gate_exps", "block_sparse_moe.experts.E.w1 mlp.experts.E.gate_proj"),
    ("ffn_up_exps", "block_sparse_moe.experts.E.w3 mlp.experts.E.up_proj"),
    (
        "ffn_down_exps",
        "block_sparse_moe.experts.E.w2 mlp.experts.E.down_proj mlp.experts.down_proj",
    ),
    ("ffn_gate_up_exps", "mlp.experts.gate_up_proj"),
    ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
    ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
    ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
];

/// Mistral's `consolidated.safetensors`, which has the names of Meta's first Llama.
pub const MISTRAL: NameTable = &[
    ("token_embd", "tok_embeddings"),
    ("output", "output"),
    ("attn_norm", "attention_norm"),
    ("attn_q", "attention.wq"),
    ("attn_k", "attention.wk"),
    ("attn_v", "attention.wv"),
    ("attn_output", "attention.wo"),
    ("ffn_norm", "ffn_norm"),
    ("ffn_gate", "feed_forward.w1"),
    ("ffn_down", "feed_forward.w2"),
    ("ffn_up", "feed_forward.w3"),
    ("ffn_gate_inp", "feed_forward.gate"),
    ("ffn_gate_exps", "feed_forward.experts.E.w1"),
    ("ffn_down_exps", "feed_forward.experts.E.w2"),
    ("ffn_up_exps", "feed_forward.experts.E.w3"),
];

/// Their rows are in llama.cpp's order already.
pub const ALREADY_PERMUTED: [&str; 2] = ["attention.wq", "attention.wk"];

pub const GEMMA_2: NameTable = &[
    ("post_attention_norm", "post_attention_layernorm"),
    ("ffn_norm", "pre_feedforward_layernorm"),
    ("post_ffw_norm", "post_feedforward_layernorm"),
];

pub const GPT_2: NameTable = &[
    ("token_embd", "wte"),
    ("position_embd", "wpe"),
    ("output_norm", "ln_f"),
    ("attn_norm", "ln_1"),
    ("attn_qkv", "attn.c_attn"),
    ("attn_output", "attn.c_proj"),
    ("ffn_norm", "ln_2"),
    ("ffn_up", "mlp.c_fc"),
    ("ffn_down", "mlp.c_proj"),
];

/// For a family that has no row, in this order.
pub const GENERAL: [NameTable; 8] = [
    DECODERS,
    EXPERTS,
    STATE_SPACE,
    ENCODERS,
    GEMMA_2,
    GPT_2,
    MISTRAL,
    COMMON,
];

const DECODERS: NameTable = &[
    (
        "token_embd",
        "shared embed_in word_embeddings embedding embeddings embedding.word_embeddings token_embeddings",
    ),
    ("token_embd_norm", "word_embeddings_layernorm embedding_norm"),
    ("output_norm", "final_layer_norm final_layernorm final_norm norm_f"),
    ("output", "embed_out output_layer"),
    (
        "attn_norm",
        "ln_mlp norm_1 attn_norm operator_norm attention_layernorm pre_attention_layernorm ln1",
    ),
    ("attn_norm_2", "ln_attn"),
    ("attn_q", "attn.q_proj attn.attention.q_proj mixer.q_proj"),
    ("attn_k", "attn.k_proj attn.attention.k_proj mixer.k_proj"),
    ("attn_v", "attn.v_proj attn.attention.v_proj mixer.v_proj"),
    (
        "attn_qkv",
        "attention.query_key_value self_attention.query_key_value self_attn.query_key_value",
    ),
    ("attn_qkv", "attn.Wqkv attn.qkv_proj mixer.Wqkv"),
    (
        "attn_output",
        "attention.dense self_attention.dense self_attn.dense self_attn.out_proj attn.out_proj",
    ),
    ("attn_output", "attn.attention.out_proj mixer.o_proj"),
    (
        "attn_q_norm",
        "self_attn.q_layernorm self_attn.query_layernorm attention.query_layernorm attn.q_norm attn.q_ln",
    ),
    (
        "attn_k_norm",
        "self_attn.k_layernorm self_attn.key_layernorm attention.key_layernorm attn.k_norm attn.k_ln",
    ),
    ("attn_gate", "self_attn.gate_proj self_attn.g_proj"),
    ("attn_sinks", "self_attn.sinks"),
    ("attn_q_a", "self_attn.q_a_proj"),
    ("attn_q_b", "self_attn.q_b_proj"),
    ("attn_q_a_norm", "self_attn.q_a_layernorm"),
    ("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"),
    ("attn_kv_a_norm", "self_attn.kv_a_layernorm"),
    ("attn_kv_b", "self_attn.kv_b_proj"),
    ("attn_sub_norm", "self_attn.inner_attn_ln"),
    ("post_attention_norm", "post_self_attn_layernorm"),
    (
        "ffn_norm",
        "residual_layernorm pre_mlp_layernorm pre_ff_layernorm pre_moe_layernorm feedforward_layernorm",
    ),
    ("ffn_norm", "norm_2 ln2"),
    ("ffn_sub_norm", "mlp.ffn_layernorm"),
    ("post_ffw_norm", "post_mlp_layernorm"),
    ("ffn_gate", "feed_forward.gate_proj mlp.w2 mlp.c_fc_0 mlp.c_fc2"),
    (
        "ffn_up",
        "feed_forward.up_proj mlp.w1 mlp.c_fc_1 mlp.dense_h_to_4h mlp.fc1 mlp.fc_in ffn.up_proj mixer.up_proj",
    ),
    (
        "ffn_down",
        "feed_forward.down_proj mlp.dense_4h_to_h mlp.fc2 mlp.fc_out ffn.down_proj mixer.down_proj",
    ),
];

const EXPERTS: NameTable = &[
    (
        "ffn_gate_inp",
        "mlp.router mlp.gate.wg mlp.router.gate feed_forward.router block_sparse_moe.router.layer",
    ),
    (
        "exp_probs_b",
        "mlp.gate.e_score_correction block_sparse_moe.e_score_correction mlp.gate.expert mlp.expert",
    ),
    ("ffn_gate_exps", "feed_forward.experts.E.gate_proj"),
    ("ffn_up_exps", "feed_forward.experts.E.up_proj mixer.experts.E.up_proj"),
    (
        "ffn_down_exps",
        "feed_forward.experts.E.down_proj mixer.experts.E.down_proj block_sparse_moe.output_linear",
    ),
    ("ffn_gate_up_exps", "block_sparse_moe.input_linear experts.gate_up_proj"),
    (
        "ffn_gate_shexp",
        "mlp.shared_experts.gate_proj mlp.shared_mlp.gate_proj feed_forward.shared_expert.gate_proj",
    ),
    (
        "ffn_up_shexp",
        "mlp.shared_experts.up_proj mlp.shared_mlp.up_proj feed_forward.shared_expert.up_proj",
    ),
    (
        "ffn_down_shexp",
        "mlp.shared_experts.down_proj mlp.shared_mlp.down_proj feed_forward.shared_expert.down_proj",
    ),
];

/// Mamba and its hybrids.
const STATE_SPACE: NameTable = &[
    ("attn_norm", "norm"),
    ("ssm_in", "mixer.in_proj mamba.in_proj"),
    ("ssm_conv1d", "mixer.conv1d mamba.conv1d"),
    ("ssm_x", "mixer.x_proj mamba.x_proj"),
    ("ssm_dt", "mixer.dt_proj mamba.dt_proj mixer.dt mamba.dt"),
    ("ssm_dt_norm", "mamba.dt_layernorm"),
    ("ssm_b_norm", "mamba.b_layernorm"),
    ("ssm_c_norm", "mamba.c_layernorm"),
    ("ssm_d", "mixer.D mamba.D"),
    ("ssm_out", "mixer.out_proj mamba.out_proj"),
    ("shortconv.conv", "conv.conv"),
    ("shortconv.in_proj", "conv.in_proj"),
    ("shortconv.out_proj", "conv.out_proj"),
];

/// The BERTs, and both halves of T5.
const ENCODERS: NameTable = &[
    ("token_embd", "embeddings.word_embeddings embeddings.tok_embeddings"),
    ("token_types", "embeddings.token_type_embeddings"),
    ("position_embd", "embeddings.position_embeddings"),
    ("token_embd_norm", "embeddings.LayerNorm embeddings.norm emb_ln"),
    ("attn_norm", "layer.0.layer_norm"),
    ("attn_q", "attention.self.query attention.q_lin layer.0.SelfAttention.q"),
    ("attn_k", "attention.self.key attention.k_lin layer.0.SelfAttention.k"),
    ("attn_v", "attention.self.value attention.v_lin layer.0.SelfAttention.v"),
    ("attn_output", "attention.output.dense attention.out_lin attn.Wo"),
    ("attn_o", "layer.0.SelfAttention.o"),
    ("attn_rel_b", "layer.0.SelfAttention.relative_attention_bias"),
    ("attn_output_norm", "attention.output.LayerNorm sa_layer_norm norm1"),
    ("cross_attn_norm", "layer.1.layer_norm"),
    ("cross_attn_q", "layer.1.EncDecAttention.q"),
    ("cross_attn_k", "layer.1.EncDecAttention.k"),
    ("cross_attn_v", "layer.1.EncDecAttention.v"),
    ("cross_attn_o", "layer.1.EncDecAttention.o"),
    ("ffn_norm", "mlp_norm layer.2.layer_norm layer.1.layer_norm"),
    ("ffn_gate", "mlp.fc12 layer.1.DenseReluDense.wi_0 layer.2.DenseReluDense.wi_0"),
    (
        "ffn_up",
        "intermediate.dense ffn.lin1 mlp.fc11 mlp.Wi layer.1.DenseReluDense.wi layer.2.DenseReluDense.wi",
    ),
    ("ffn_up", "layer.1.DenseReluDense.wi_1 layer.2.DenseReluDense.wi_1"),
    (
        "ffn_down",
        "output.dense ffn.lin2 mlp.Wo layer.1.DenseReluDense.wo layer.2.DenseReluDense.wo",
    ),
    ("layer_output_norm", "output.LayerNorm output_layer_norm norm2"),
];

/// Tensors that the converter makes by a transform which we do not replay.
pub fn not_replayed(architecture: &str) -> NameTable {
    match architecture {
        "llama4" | "gpt-oss" => &[
            ("ffn_gate_exps", "feed_forward.experts.gate_up_proj mlp.experts.gate_up_proj"),
            ("ffn_up_exps", "feed_forward.experts.gate_up_proj mlp.experts.gate_up_proj"),
            ("ffn_down_exps", "feed_forward.experts.down_proj mlp.experts.down_proj"),
        ],
        _ => &[
            ("ssm_a", "mixer.A_log mamba.A_log linear_attn.A_log"),
            ("ssm_norm", "mixer.norm mamba.norm"),
            ("attn_k_b", "self_attn.kv_b_proj"),
            ("attn_v_b", "self_attn.kv_b_proj"),
        ],
    }
}

/// The checkpoint's names for one of the GGUF's, the likeliest first.
pub fn source_names<'a>(tables: &'a [NameTable], stored: &'a str) -> impl Iterator<Item = &'static str> + 'a {
    let rows = tables.iter().copied().flatten().filter(move |(name, _)| *name == stored);
    rows.flat_map(|(_, sources)| sources.split(' '))
}

/// Every checkpoint's name that the converter is known to write.
pub fn all_source_names() -> impl Iterator<Item = &'static str> {
    GENERAL.into_iter().flatten().flat_map(|(_, sources)| sources.split(' '))
}
