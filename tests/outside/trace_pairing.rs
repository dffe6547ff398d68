//! How `trace` pairs tensors, what it misses in a GGUF, and what it may not call whole.

use serde_json::{Value, json};

use crate::{
    support::{Answer, Scratch, call, command},
    terminal::Terminal,
    weight_files::{Meta, Weight, gguf, safetensors},
};

const WIDTH: u64 = 16;
const UNKNOWN: &str = "novel";
const ROW_ORDER: &str = "the order of the rows of q and k";
const LAYER: [(&str, &str); 5] = [
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// A checkpoint and its conversion, with two heads.
struct Pair {
    architecture: &'static str,
    config: Value,
    sources: Vec<Weight>,
    stored: Vec<Weight>,
}

impl Pair {
    fn empty(architecture: &'static str) -> Self {
        Self {
            architecture,
            config: json!({}),
            sources: Vec::new(),
            stored: Vec::new(),
        }
    }

    fn new(architecture: &'static str) -> Self {
        let mut pair = Self::empty(architecture);
        pair.add("model.embed_tokens.weight", "token_embd.weight");
        for layer in 0..2 {
            for (source, stored) in LAYER {
                pair.add(&format!("model.layers.{layer}.{source}.weight"), &format!("blk.{layer}.{stored}.weight"));
            }
        }
        pair
    }

    fn add(&mut self, source: &str, stored: &str) {
        let weight = Weight::random(source, &[WIDTH, WIDTH], self.sources.len() as u64);
        self.stored.push(Weight { name: stored.into(), ..weight.clone() });
        self.sources.push(weight);
    }

    fn stored(&mut self, name: &str) -> &mut Weight {
        self.stored.iter_mut().find(|weight| weight.name == name).unwrap()
    }

    fn swap(&mut self, first: &str, second: &str) {
        let bytes = self.stored(first).bytes.clone();
        self.stored(first).bytes = std::mem::replace(&mut self.stored(second).bytes, bytes);
    }

    fn reorder_rows(&mut self, name: &str, order: &[usize]) {
        let weight = self.stored(name);
        let rows: Vec<_> = weight.bytes.chunks(weight.bytes.len() / order.len()).collect();
        weight.bytes = order.iter().flat_map(|&row| rows[row].to_vec()).collect();
    }

    fn rename_sources(&mut self, from: &str, to: &str) {
        for weight in &mut self.sources {
            weight.name = weight.name.replace(from, to);
        }
    }

    fn write(&self) -> Scratch {
        let scratch = Scratch::empty();
        let heads = format!("{}.attention.head_count", self.architecture);
        let metadata = [
            ("general.architecture", Meta::string(self.architecture)),
            (&heads, Meta::u32(2)),
        ];
        scratch.write("model.gguf", gguf(&metadata, &self.stored));
        scratch.write("model.safetensors", safetensors(&self.sources));
        let mut config = self.config.clone();
        config["num_attention_heads"] = json!(2);
        scratch.write("config.json", config.to_string());
        scratch
    }

    fn trace(&self, flags: &[&str]) -> Answer {
        let scratch = self.write();
        call(&[&["trace", scratch.root(), &scratch.path("model.gguf")], flags].concat())
    }

    fn text(&self) -> String {
        let scratch = self.write();
        let output = command(&["trace", scratch.root(), &scratch.path("model.gguf")])
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn passes_whole(&self) {
        assert_eq!(self.unchecked_tensors(), [""; 0]);
    }

    /// In an unknown family, the order of the rows of q and k is always unchecked too.
    #[track_caller]
    fn unchecked_tensors(&self) -> Vec<String> {
        let answer = self.trace(&[]).succeeds();
        let all = answer.json["unchecked"].as_array().unwrap().iter();
        let names = all.map(|entry| entry["what"].as_str().unwrap().to_owned());
        names
            .filter(|name| ![ROW_ORDER, "the hyperparameters"].contains(&&**name))
            .collect()
    }

    #[track_caller]
    fn fails(&self, rule: &str, mentions: &[&str]) {
        self.trace(&[]).fails(rule, mentions);
    }
}

#[test]
fn swapped_copied_and_absent_layers_fail_in_an_unknown_family() {
    Pair::new(UNKNOWN).passes_whole();

    let mut swapped = Pair::new(UNKNOWN);
    swapped.swap("blk.0.ffn_gate.weight", "blk.0.ffn_up.weight");
    swapped.fails("trace/differs", &["swapped with `blk.0.ffn_up.weight`"]);

    let mut copied = Pair::new(UNKNOWN);
    copied.stored("blk.1.ffn_up.weight").bytes = copied.stored("blk.0.ffn_up.weight").bytes.clone();
    copied.fails("trace/differs", &["belongs in `blk.0.ffn_up.weight`"]);

    let mut absent = Pair::new(UNKNOWN);
    absent.stored.retain(|weight| !weight.name.starts_with("blk.1."));
    absent.fails("trace/lacking", &["model.layers.1.mlp.up_proj.weight"]);
    absent.stored.clear();
    absent.fails("trace/lacking", &["model.embed_tokens.weight"]);
}

#[test]
fn what_is_paired_by_content_alone_stays_in_its_layer_and_is_never_called_whole() {
    let unnamed = || {
        let mut pair = Pair::new(UNKNOWN);
        pair.rename_sources("mlp.", "novel.");
        pair
    };
    assert_eq!(unnamed().unchecked_tensors().len(), 6);
    assert!(!unnamed().text().contains("it is whole"));

    let mut moved = unnamed();
    moved.swap("blk.0.ffn_up.weight", "blk.1.ffn_up.weight");
    assert!(moved.trace(&[]).rules("error").contains(&"trace/no-source"));

    let mut copied = unnamed();
    copied.stored("blk.0.ffn_up.weight").bytes = copied.stored("blk.0.ffn_gate.weight").bytes.clone();
    assert!(copied.trace(&[]).rules("error").contains(&"trace/no-source"));

    let mut absent = unnamed();
    absent.stored.retain(|weight| weight.name != "blk.1.ffn_up.weight");
    absent.fails("trace/lacking", &["model.layers.1.novel.up_proj.weight"]);

    let mut extra = Pair::new(UNKNOWN);
    extra.sources.push(Weight::random("value_head.weight", &[WIDTH], 99));
    assert_eq!(extra.trace(&[]).succeeds().json["unchecked"][0]["what"], "value_head.weight");
}

#[test]
fn a_thousand_nameless_tensors_of_one_size_each_find_their_source() {
    let mut pair = Pair::empty(UNKNOWN);
    for index in 0..1000 {
        pair.add(&format!("source{index}"), &format!("stored{index}"));
    }
    fastrand::Rng::with_seed(1).shuffle(&mut pair.stored);
    for tensor in pair.trace(&[]).succeeds().json["tensors"].as_array().unwrap() {
        assert_eq!(tensor["source"][0], tensor["name"].as_str().unwrap().replace("stored", "source"));
    }
}

#[test]
fn only_a_known_family_settles_the_order_of_q_and_k() {
    Pair::new("qwen2").trace(&["--strict"]).succeeds();
    let unknown = Pair::new(UNKNOWN).trace(&["--strict"]);
    assert_eq!((unknown.status, &unknown.json["unchecked"][0]["what"]), (1, &json!(ROW_ORDER)));
}

#[test]
fn an_unknown_family_gets_one_transform_for_all_its_layers() {
    let interleaved = [0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15];
    let mut pair = Pair::new(UNKNOWN);
    pair.reorder_rows("blk.0.attn_q.weight", &interleaved);
    pair.fails("trace/differs", &["permutation"]);
    pair.reorder_rows("blk.1.attn_q.weight", &interleaved);
    pair.fails("trace/differs", &["blk.0.attn_k.weight", "permutation"]);
    pair.reorder_rows("blk.0.attn_k.weight", &interleaved);
    pair.reorder_rows("blk.1.attn_k.weight", &interleaved);
    pair.passes_whole();

    let mut neox = Pair::empty("gptneox");
    let qkv = Weight::random("gpt_neox.layers.0.attention.query_key_value.weight", &[12, WIDTH], 1);
    neox.stored.push(Weight {
        name: "blk.0.attn_qkv.weight".into(),
        ..qkv.clone()
    });
    neox.sources.push(qkv);
    neox.reorder_rows("blk.0.attn_qkv.weight", &[0, 3, 1, 4, 2, 5]);
    neox.passes_whole();
}

#[test]
fn an_infinity_fails_if_the_conversion_made_it() {
    const F16: u32 = 1;
    let with_source = |second: f32| {
        let mut pair = Pair::new("qwen2");
        pair.sources.push(Weight::new("model.norm.weight", &[2], &[1.0, second]));
        let one_and_infinity = vec![0, 0x3c, 0, 0x7c];
        pair.stored.push(Weight {
            kind: F16,
            bytes: one_and_infinity,
            ..Weight::new("output_norm.weight", &[2], &[])
        });
        pair
    };
    let mut overflowed = with_source(1e5);
    overflowed.fails("trace/differs", &["1 finite value overflowed float16"]);
    *overflowed.stored("output_norm.weight") = Weight::new("output_norm.weight", &[2], &[1.0, f32::INFINITY]);
    overflowed.fails("trace/differs", &["overflowed float16"]);
    assert_eq!(with_source(f32::INFINITY).trace(&[]).succeeds().rules("warning"), ["weights/nonfinite"]);
}

#[test]
fn a_rope_table_must_be_there_and_usable() {
    let configs = [
        (json!({"rope_scaling": {"rope_type": "llama3"}}), &["rope_freqs.weight"][..]),
        (
            json!({"text_config": {"rope_parameters": {"rope_type": "llama3"}}}),
            &["rope_freqs.weight"],
        ),
        (
            json!({"rope_scaling": {"long_factor": [1, 8], "short_factor": [1, 8]}}),
            &["rope_factors_long.weight", "rope_factors_short.weight"],
        ),
    ];
    for (config, tables) in configs {
        let mut pair = Pair { config, ..Pair::new("phi3") };
        pair.fails("trace/lacking", tables);
        pair.stored
            .extend(tables.iter().map(|name| Weight::new(name, &[2], &[1.0, 8.0])));
        assert_eq!(pair.unchecked_tensors()[0], tables[0]);
        assert_eq!(pair.trace(&["--strict"]).status, 1);
        for (factor, words) in [(f32::NAN, "non-finite"), (0.0, "zero or negative")] {
            *pair.stored(tables[0]) = Weight::new(tables[0], &[2], &[1.0, factor]);
            let answer = pair.trace(&[]);
            assert!(answer.rules("error").contains(&"trace/differs"));
            assert!(answer.json["findings"].to_string().contains(words));
        }
    }
}

#[test]
fn the_consolidated_file_of_mistral_needs_no_permutation() {
    let mut pair = Pair::new("llama");
    for (from, to) in [
        ("model.", ""),
        ("embed_tokens", "tok_embeddings"),
        ("self_attn.q_proj", "attention.wq"),
        ("self_attn.k_proj", "attention.wk"),
        ("mlp.gate_proj", "feed_forward.w1"),
        ("mlp.down_proj", "feed_forward.w2"),
        ("mlp.up_proj", "feed_forward.w3"),
    ] {
        pair.rename_sources(from, to);
    }
    pair.add("output.weight", "output.weight");
    pair.passes_whole();
}

#[test]
fn what_the_converter_strips_or_drops_raises_no_alarm() {
    for architecture in ["qwen2", UNKNOWN] {
        let mut pair = Pair::new(architecture);
        pair.rename_sources("model.", "model.text_model.");
        for name in [
            "model.connector.modality_projection.proj.weight",
            "model.vision_model.encoder.layers.0.self_attn.q_proj.weight",
            "model.text_model.layers.0.self_attn.k_scale",
            "model.text_model.layers.0.self_attn.v_scale",
            "model.text_model.layers.1.self_attn.k_proj.k_scale",
        ] {
            pair.sources.push(Weight::new(name, &[1], &[0.5]));
        }
        pair.passes_whole();
        pair.stored.push(Weight::new("blk.1.attn_k.k_scale", &[1], &[0.5]));
        pair.passes_whole();

        pair.rename_sources("up_proj.weight", "up_proj.weight_packed");
        pair.sources
            .push(Weight::new("model.text_model.layers.0.mlp.up_proj.weight_shape", &[2], &[16.0, 16.0]));
        let answer = pair.trace(&[]).succeeds();
        assert_eq!(answer.json["lacking"], json!([]));
        assert_eq!(pair.unchecked_tensors().len(), 2);
    }
}

#[test]
fn a_trace_that_checked_nothing_does_not_pass() {
    assert_eq!(Pair::empty("llama").trace(&[]).status, 1);
    let mut pair = Pair::new("qwen2");
    pair.rename_sources(".weight", ".qweight");
    assert_eq!(pair.trace(&[]).status, 1);
    assert!(pair.text().contains("11 tensors: 11 unchecked; nothing could be checked"));

    let scratch = pair.write();
    let mut terminal = Terminal::open_with(&["trace", scratch.root(), &scratch.path("model.gguf")], (120, 30), &[]);
    terminal
        .see("nothing could be checked")
        .see("? token_embd")
        .press("q")
        .ends_with(1);
}

#[test]
fn an_unknown_family_may_lack_only_zeros_or_a_whole_part() {
    let without = |name: &str, value: f32| {
        let mut pair = Pair::new(UNKNOWN);
        pair.sources.push(Weight::new(name, &[2], &[value, value]));
        pair
    };
    for name in [
        "model.layers.1.mlp.up_proj.bias",
        "model.layers.0.mixer.novel_gate",
        "model.novel_norm.weight",
    ] {
        without(name, 0.5).fails("trace/lacking", &[name]);
    }
    without("model.layers.0.mixer.novel_gate", 0.0).passes_whole();
    let answer = without("speech_tower.proj.weight", 0.5).trace(&[]).succeeds();
    assert_eq!(answer.json["unchecked"][0]["what"], "speech_tower.proj.weight");
}

#[test]
fn the_configuration_decides_an_unknown_family_s_added_one() {
    let with_norm = |model_type: &str, stored: [f32; 2]| {
        let mut pair = Pair::new(UNKNOWN);
        pair.config = json!({"model_type": model_type});
        pair.sources.push(Weight::new("model.norm.weight", &[2], &[0.25, 0.5]));
        pair.stored.push(Weight::new("output_norm.weight", &[2], &stored));
        pair
    };
    with_norm("nemotron", [1.25, 1.5]).passes_whole();
    with_norm("nemotron", [0.25, 0.5]).fails("trace/differs", &["output_norm.weight"]);
    let answer = with_norm("novel", [1.25, 1.5]).trace(&[]).succeeds();
    assert_eq!(answer.json["unchecked"][0]["what"], "output_norm.weight");
}

#[test]
fn a_reranker_s_head_is_the_rows_for_yes_and_no() {
    let trace = |rows: [usize; 2]| {
        let mut pair = Pair::new("qwen3");
        pair.config = json!({"tie_word_embeddings": true});
        let table: Vec<_> = pair.sources[0].bytes.chunks(4 * WIDTH as usize).collect();
        pair.stored.push(Weight {
            bytes: rows.map(|row| table[row]).concat(),
            ..Weight::new("cls.output.weight", &[2, WIDTH], &[])
        });
        let scratch = pair.write();
        scratch.write("tokenizer.json", json!({"model": {"vocab": {"yes": 9, "no": 4}}}).to_string());
        call(&["trace", scratch.root(), &scratch.path("model.gguf"), "--strict"])
    };
    trace([9, 4]).succeeds();
    trace([4, 9]).fails("trace/differs", &["cls.output.weight"]);
}
