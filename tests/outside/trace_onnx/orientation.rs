//! The operator that reads a weight says how it must lie, and the family says whether a norm gets a one added.

use ndarray::{Axis, concatenate};
use serde_json::json;

use super::export::{Array, Export, SQUARE, WIDTH, transposed};

const WRONG_WAY: &str = "the wrong way round";

#[test]
fn matmul_needs_a_square_weight_transposed() {
    let mut export = Export::new();
    export.linear("fc", "x", "y");
    let tensor = &export.passes_whole().json["tensors"][0];
    assert_eq!([&tensor["verdict"], &tensor["transform"]], ["identical", "transposed"]);
    export.changed("w_y", transposed).differs(&["fc.weight", WRONG_WAY]);
}

#[test]
fn a_weight_without_any_name_must_lie_the_right_way_too() {
    let mut export = Export::new();
    let weight = export.source("fc.weight", SQUARE);
    export.store("w", transposed(&weight));
    export.node("y = MatMul x w");
    export.passes_whole();
    export.changed("w", transposed).differs(&[WRONG_WAY]);
}

#[test]
fn gemm_s_attributes_count() {
    let mut export = Export::new();
    let weight = export.source("fc.weight", SQUARE);
    export.store("fc.weight", weight);
    export.node_with("y = Gemm x fc.weight transB=1", r#"attribute { name: "alpha" type: FLOAT f: 1 }"#);
    export.passes_whole();
    export.changed("fc.weight", transposed).differs(&[WRONG_WAY]);
    export.edited("f: 1", "f: 2").differs(&["times 2"]);

    let plain = export.edited("i: 1", "i: 0");
    plain.differs(&[WRONG_WAY]);
    plain.changed("fc.weight", transposed).passes_whole();
}

#[test]
fn gpt2_s_conv1d_is_not_transposed() {
    let mut export = Export::new();
    let weight = export.source("h.0.attn.c_proj.weight", SQUARE);
    export.store("w", weight);
    export.node("y = Gemm x w");
    let gpt2 = export.configured(json!({"model_type": "gpt2"}));
    gpt2.passes_whole();
    gpt2.changed("w", transposed).differs(&[WRONG_WAY]);
    // It has the same names, for modules of `torch.nn.Linear`.
    export.configured(json!({"model_type": "gpt_bigcode"})).differs(&[WRONG_WAY]);
}

#[test]
fn a_tied_embedding_is_judged_at_each_of_its_readers() {
    let mut export = Export::new();
    let table = export.source("embed_tokens.weight", SQUARE);
    export.store("table", table);
    export.node("h = Gather table x");
    export.node("turned = Transpose table");
    export.node("y = MatMul h turned");
    export.passes_whole();
    export.edited("Transpose", "Identity").differs(&[WRONG_WAY]);

    export.source("lm_head.weight", SQUARE);
    export.configured(json!({"tie_word_embeddings": true})).passes_whole();
    export.configured(json!({"tie_word_embeddings": false})).lacks("lm_head.weight");
}

#[test]
fn an_lstm_has_its_gates_in_onnx_s_order() {
    let lstm = |order: [usize; 4]| {
        let mut export = Export::new();
        let mut gates = |name: &str, shape: &[usize]| {
            let rows: Vec<_> = order.iter().flat_map(|gate| gate * WIDTH..(gate + 1) * WIDTH).collect();
            export.source(name, shape).select(Axis(0), &rows).insert_axis(Axis(0))
        };
        let [w, r] = ["lstm.weight_ih_l0", "lstm.weight_hh_l0"].map(|name| gates(name, &[4 * WIDTH, WIDTH]));
        let [own, hidden] = ["lstm.bias_ih_l0", "lstm.bias_hh_l0"].map(|name| gates(name, &[4 * WIDTH]));
        export.store("w", w);
        export.store("r", r);
        export.store("b", concatenate![Axis(1), own, hidden]);
        export.named_node("/lstm/LSTM", "y = LSTM x w r b hidden_size=16");
        export
    };
    let sound = lstm([0, 3, 1, 2]);
    sound.passes_whole();
    sound.swapped("w", "r").fails_for("`w`, from `lstm.weight_ih_l0`");
    lstm([0, 1, 2, 3]).fails_for("`w`, from `lstm.weight_ih_l0`");
}

#[test]
fn the_family_decides_a_norm_s_added_one() {
    let mut export = Export::new();
    let gain = export.source("model.norm.weight", &[WIDTH]);
    export.store("gain", gain);
    export.node("y = Mul x gain");
    let plus_one = |gain: &Array| gain + 1.0;

    let llama = export.configured(json!({"model_type": "llama"}));
    llama.passes_whole();
    llama.changed("gain", plus_one).differs(&["has a +1"]);

    let gemma = export.configured(json!({"model_type": "gemma"}));
    gemma.differs(&["the +1 that this family's norms get is missing"]);
    gemma.changed("gain", plus_one).passes_whole();
}

#[test]
fn the_same_holds_for_a_one_that_the_graph_adds() {
    let mut export = Export::new();
    let gain = export.source("model.norm.weight", &[WIDTH]);
    export.store("gain", gain);
    export.store("one", Array::from_elem(vec![], 1.0));
    export.node("sum = Add one gain");
    export.node("y = Mul x sum");
    export.configured(json!({"model_type": "gemma"})).passes_whole();
    export.configured(json!({"model_type": "llama"})).differs(&["has a +1"]);
    assert!(
        export.trace().succeeds().json["unchecked"]
            .to_string()
            .contains("scales or shifts")
    );
}
