//! What a model's family and configuration say about how its tensors are applied.

use serde_json::Value;

use crate::format::weights::WeightSet;

/// Their norms multiply by one plus the stored gain. From the modelling code of transformers.
const ADDING_ONE: [&str; 20] = [
    "gemma",
    "gemma2",
    "gemma3",
    "gemma3_text",
    "recurrent_gemma",
    "vaultgemma",
    "t5gemma",
    "t5gemma2",
    "nemotron",
    "qwen3_next",
    "qwen3_5",
    "qwen3_5_text",
    "qwen3_5_moe",
    "qwen3_5_moe_text",
    "qwen4_text",
    "qwen4_exp_text",
    "qwen4_moe_text",
    "minimax_m3_vl_text",
    "step3p5",
    "videoprism",
];
/// The norms that add nothing, even in a family that adds one.
const PLAIN_NORMS: [&str; 4] = ["vision_tower.", "vision_model.", "visual.", "linear_attn.norm."];
/// Their linear layers are `Conv1D`, whose weight is `[inputs, outputs]`.
const WITH_CONV1D: [&str; 5] = ["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"];
const CONV1D_MODULES: [&str; 4] = ["c_attn", "q_attn", "c_proj", "c_fc"];
const WITH_POOLED_CLASSIFIER: [&str; 6] = [
    "BertForSequenceClassification",
    "BertForMultipleChoice",
    "AlbertForSequenceClassification",
    "DebertaForSequenceClassification",
    "DebertaV2ForSequenceClassification",
    "ErnieForSequenceClassification",
];
/// PyTorch's, for a BatchNorm.
const DEFAULT_EPSILON: f32 = 1e-5;
const WITH_DEFAULT_EPSILON: [&str; 7] = ["resnet", "regnet", "detr", "segformer", "levit", "cvt", "mobilevit"];
/// What a model's code may set where neither its checkpoint nor its configuration shows it. Keras's comes first.
const OTHER_EPSILONS: [f32; 7] = [1e-3, 1e-4, 1e-6, 2e-5, 1.001e-5, 1e-2, 1e-8];

pub struct Conventions {
    /// Whether the configuration has a `model_type`.
    pub has_family: bool,
    adds_one: bool,
    has_conv1d: bool,
    is_deberta: bool,
    /// Whether the embedding serves as the output layer, whatever the checkpoint holds for that.
    pub ties_embeddings: bool,
    /// Whether its logits are those of the next token.
    pub is_causal_language_model: bool,
    /// Whether the classifier reads the pooler, as BERT's does for a whole sequence.
    pub classifies_pooled_output: bool,
    /// The one to expect, then any that cannot be ruled out.
    pub batch_norm_epsilons: Vec<f32>,
}

impl Conventions {
    pub fn of(checkpoint: &WeightSet) -> Self {
        let config = &checkpoint.config;
        let types = [config, &config["text_config"], &config["decoder"]].map(|part| part["model_type"].as_str());
        let is_one_of = |families: &[&str]| types.iter().flatten().any(|name| families.contains(name));
        let number = |key| checkpoint.setting(key).and_then(Value::as_f64).map(|number| number as f32);
        let architecture = config["architectures"][0].as_str().unwrap_or_default();
        let is_mobilenet = is_one_of(&["mobilenet_v1", "mobilenet_v2"]);
        let epsilon_key = if is_mobilenet {
            "layer_norm_eps"
        } else {
            "batch_norm_eps"
        };
        let batch_norm_epsilons = match number(epsilon_key) {
            Some(epsilon) => vec![epsilon],
            None if is_one_of(&WITH_DEFAULT_EPSILON) => vec![DEFAULT_EPSILON],
            None => [DEFAULT_EPSILON].into_iter().chain(OTHER_EPSILONS).collect(),
        };
        Self {
            has_family: types.iter().any(Option::is_some),
            adds_one: is_one_of(&ADDING_ONE),
            has_conv1d: is_one_of(&WITH_CONV1D),
            is_deberta: is_one_of(&["deberta", "deberta-v2"]),
            ties_embeddings: checkpoint.setting("tie_word_embeddings") == Some(&Value::Bool(true)),
            is_causal_language_model: architecture.ends_with("ForCausalLM") || architecture.ends_with("LMHeadModel"),
            classifies_pooled_output: WITH_POOLED_CLASSIFIER.contains(&architecture),
            batch_norm_epsilons,
        }
    }

    /// Whether the model multiplies by one plus this tensor.
    pub fn adds_one_to(&self, name: &str) -> bool {
        let is_gain = name.ends_with(".weight") && name.contains("norm");
        self.adds_one && is_gain && !PLAIN_NORMS.iter().any(|part| name.contains(part))
    }

    /// DeBERTa normalises its table of relative positions, which is the same for every input.
    pub fn reads_no_input(&self, module: &str) -> bool {
        self.is_deberta
            && ["encoder.rel_embeddings", "encoder.LayerNorm"]
                .iter()
                .any(|end| module.ends_with(end))
    }

    pub fn is_conv1d(&self, module: &[String]) -> bool {
        self.has_conv1d && module.last().is_some_and(|name| CONV1D_MODULES.contains(&&**name))
    }
}
