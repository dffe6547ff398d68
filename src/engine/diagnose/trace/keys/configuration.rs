//! What a `config.json` means, under the names of a GGUF's keys. It may be of transformers 4 or 5.

use serde_json::Value;

use crate::{
    format::config::Config,
    graph::gguf::{Architecture, key},
};

/// Each key with the names that transformers has for it.
pub const SPELLINGS: [(&str, &[&str]); 17] = [
    (key::BLOCKS, &["num_hidden_layers", "n_layer"]),
    (key::EMBEDDING, &["hidden_size", "n_embd"]),
    (key::FEED_FORWARD, &["intermediate_size", "n_inner"]),
    (key::HEADS, &["num_attention_heads", "n_head"]),
    (key::KV_HEADS, &["num_key_value_heads"]),
    (key::KEY_LENGTH, &["head_dim"]),
    (key::VALUE_LENGTH, &["head_dim"]),
    (key::CONTEXT, &["max_position_embeddings", "n_positions"]),
    (key::RMS_EPSILON, &["rms_norm_eps"]),
    (key::EPSILON, &["layer_norm_epsilon"]),
    (key::WINDOW, &["sliding_window"]),
    (key::ATTENTION_CAP, &["attn_logit_softcapping"]),
    (key::FINAL_CAP, &["final_logit_softcapping"]),
    (key::EXPERTS, &["num_local_experts", "num_experts"]),
    (key::EXPERTS_USED, &["num_experts_per_tok"]),
    (key::EXPERT_FEED_FORWARD, &["moe_intermediate_size"]),
    (key::SHARED_FEED_FORWARD, &["shared_expert_intermediate_size"]),
];

#[derive(Clone, Copy)]
pub struct Configuration<'a>(pub &'a Config);

/// How positions are stretched past those that the model was trained on.
pub struct Scaling<'a> {
    pub kind: &'a str,
    pub factor: Option<f64>,
    pub original_context: Option<f64>,
    /// Whether it has settings for which llama.cpp's keys differ from build to build.
    pub is_tuned: bool,
    pub table: &'a Value,
}

impl<'a> Configuration<'a> {
    /// A model that also sees has those of its language model in a table of their own.
    pub fn get(self, name: &str) -> Option<&'a Value> {
        self.0.get("text_config").and_then(|inner| inner.get(name)).or(self.0.get(name))
    }

    fn number(self, name: &str) -> Option<f64> {
        self.get(name)?.as_f64()
    }

    pub fn model_type(self) -> &'a str {
        self.get("model_type").and_then(Value::as_str).unwrap_or_default()
    }

    /// What transformers runs with. A window or a cap that is switched off is 0. `None` if we do not know.
    pub fn effective(self, key: &str) -> Option<f64> {
        let names = SPELLINGS
            .iter()
            .find(|(known, _)| *known == key)
            .map_or(&[][..], |(_, names)| names);
        let stated = names.iter().find_map(|name| self.get(name));
        let can_be_off = [key::WINDOW, key::ATTENTION_CAP, key::FINAL_CAP].contains(&key);
        match (key, stated) {
            (key::WINDOW, _) if self.get("use_sliding_window").is_some_and(|uses| uses == false) => Some(0.0),
            (_, Some(Value::Null)) if can_be_off => Some(0.0),
            (key::ROPE_BASE, _) => self.rope_base("full_attention", "rope_theta").or(self.default(key)),
            (key::ROPE_BASE_IN_WINDOW, _) => self
                .rope_base("sliding_attention", "rope_local_base_freq")
                .or_else(|| self.default(key)),
            _ => stated.and_then(Value::as_f64).or_else(|| self.default(key)),
        }
    }

    /// Those of the model's class in transformers.
    fn default(self, key: &str) -> Option<f64> {
        let family = Architecture::of_model_type(self.model_type())?.name;
        let is_gemma = family.starts_with("gemma");
        Some(match (key, family) {
            (key::KEY_LENGTH | key::VALUE_LENGTH, _) if is_gemma => 256.0,
            (key::KEY_LENGTH | key::VALUE_LENGTH, "qwen3") => 128.0,
            (key::KEY_LENGTH | key::VALUE_LENGTH, _) => {
                (self.effective(key::EMBEDDING)? / self.effective(key::HEADS)?).floor()
            }
            (key::HEADS, "gemma3") => 8.0,
            (key::KV_HEADS, "gemma3") => 4.0,
            (key::KV_HEADS, _) if ["llama", "phi3", "gpt2"].contains(&self.model_type()) => {
                self.effective(key::HEADS)?
            }
            (key::CONTEXT, "gemma3") => 131_072.0,
            (key::FEED_FORWARD, "gpt2") => 4.0 * self.effective(key::EMBEDDING)?,
            (key::RMS_EPSILON, _) if ["mixtral", "phi3"].contains(&self.model_type()) => 1e-5,
            (key::RMS_EPSILON, _) => 1e-6,
            (key::EPSILON, _) => 1e-5,
            (key::ROPE_BASE, _) if family == "gemma3" || self.model_type() == "mixtral" => 1e6,
            (key::ROPE_BASE, _) | (key::ROPE_BASE_IN_WINDOW, "gemma3") => 10_000.0,
            (key::ROPE_BASE_IN_WINDOW, _) => self.effective(key::ROPE_BASE)?,
            (key::ROPE_WIDTH, _) => {
                let inner = self.rope_number("full_attention", "partial_rotary_factor");
                let share = inner.or(self.number("partial_rotary_factor")).unwrap_or(1.0);
                (self.effective(key::KEY_LENGTH)? * share).floor()
            }
            (key::WINDOW, "gemma2" | "gemma3") => 4096.0,
            (key::ATTENTION_CAP, "gemma2") => 50.0,
            (key::FINAL_CAP, "gemma2") => 30.0,
            (key::WINDOW | key::FINAL_CAP, _) => 0.0,
            (key::EXPERTS | key::EXPERTS_USED, _) if !family.ends_with("moe") && self.model_type() != "mixtral" => 0.0,
            (key::CAUSAL, _) => f64::from(self.get("use_bidirectional_attention").is_none_or(|both| both != true)),
            _ => return None,
        })
    }

    /// Version 5 has one table, or one for each kind of layer. Version 4 has `rope_scaling`, which both put first.
    fn rope_tables(self, layers: &str) -> impl Iterator<Item = &'a Value> {
        let tables = ["rope_scaling", "rope_parameters"]
            .into_iter()
            .filter_map(move |name| self.get(name));
        let of_layers = move |table: &'a Value| table.get(layers).or((layers == "full_attention").then_some(table));
        tables.filter(|table| table.is_object()).filter_map(of_layers)
    }

    fn rope_number(self, layers: &str, name: &str) -> Option<f64> {
        self.rope_tables(layers).find_map(|table| table[name].as_f64())
    }

    fn rope_base(self, layers: &str, older_name: &str) -> Option<f64> {
        self.rope_number(layers, "rope_theta").or(self.number(older_name))
    }

    pub fn scaling(self) -> Scaling<'a> {
        let table = self.rope_tables("full_attention").next().unwrap_or(&Value::Null);
        let original = "original_max_position_embeddings";
        let tunings = ["attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim"];
        Scaling {
            kind: table["rope_type"].as_str().or(table["type"].as_str()).unwrap_or("default"),
            factor: table["factor"].as_f64(),
            original_context: table[original].as_f64().or(self.number(original)),
            is_tuned: tunings.iter().any(|name| !table[name].is_null()),
            table,
        }
    }

    /// For each layer, whether it has the window. `None` if the configuration leaves that to its class.
    pub fn windowed_layers(self, blocks: usize) -> Option<Vec<bool>> {
        if let Some(kinds) = self.get("layer_types").and_then(Value::as_array) {
            return Some(kinds.iter().map(|kind| kind == "sliding_attention").collect());
        }
        self.number("sliding_window_pattern")
            .map(|period| layers_with_window(period, blocks))
    }
}

/// Each layer has the window but for every so many. A period of 0 gives it to all.
pub fn layers_with_window(period: f64, blocks: usize) -> Vec<bool> {
    (1..=blocks)
        .map(|layer| period < 1.0 || !layer.is_multiple_of(period as usize))
        .collect()
}
