//! `digest` of models and weight files.

use serde_json::Value;

use crate::{
    support::{Scratch, call, fixture},
    weight_files::{Weight, gguf, safetensors},
};

/// `w` is inline, `far` is external, and both branches have a `k` of their own.
const MODEL: &str = r#"ir_version: 10 opset_import { version: 18 } graph {
    initializer { name: "w" data_type: 1 dims: 2 float_data: 1 float_data: 2 }
    initializer { name: "far" data_type: 1 dims: 2 data_location: EXTERNAL
        external_data { key: "location" value: "far.bin" } external_data { key: "offset" value: "4" } }
    node { name: "choose" op_type: "If" input: "c" output: "y"
        attribute { name: "then_branch" type: GRAPH g {
            initializer { name: "k" data_type: 1 dims: 2 float_data: 5 float_data: 6 } } }
        attribute { name: "else_branch" type: GRAPH g {
            initializer { name: "k" data_type: 1 dims: 2 float_data: 7 float_data: 8 } } } } }"#;

fn digests(path: &str) -> Value {
    call(&["digest", path]).succeeds().json
}

#[test]
fn initializers_at_any_depth_have_the_digests_of_the_same_tensors_in_a_weight_file() {
    let scratch = Scratch::empty();
    let model = scratch.write("m.textproto", MODEL);
    let without_data = digests(&model);
    assert_eq!(without_data["unchecked"][0]["what"], "far");
    assert!(without_data["tensors"]["far"]["byte_sha256"].is_null());

    scratch.write("far.bin", Weight::new("", &[3], &[0.0, 3.0, 4.0]).bytes);
    let same = [
        ("w", [1.0, 2.0]),
        ("far", [3.0, 4.0]),
        ("k", [5.0, 6.0]),
        ("choose/else_branch/k", [7.0, 8.0]),
    ];
    let file =
        scratch.write("m.safetensors", safetensors(&same.map(|(name, values)| Weight::new(name, &[2], &values))));
    assert_eq!(digests(&model), digests(&file));
    call(&["digest", &scratch.write("cut.onnx", b"\x08\x0a\x3a\x7f")]).fails("onnx/unreadable", &["cut.onnx"]);
}

#[test]
fn a_file_of_which_nothing_could_be_hashed_does_not_pass() {
    let scratch = Scratch::empty();
    let unknown = Weight { kind: 77, ..Weight::random("unknown", &[8], 1) };
    let only_unknown = scratch.write("a.gguf", gguf(&[], std::slice::from_ref(&unknown)));
    assert_eq!(call(&["digest", &only_unknown]).status, 1);

    let mixed = scratch.write("b.gguf", gguf(&[], &[Weight::new("nan", &[1], &[f32::NAN]), unknown]));
    assert_eq!(digests(&mixed)["unchecked"][0]["what"], "unknown");
    assert_eq!(call(&["digest", &mixed, "--strict"]).status, 1);

    let refused = fixture("refused-manifest.json");
    assert!(digests(&refused)["manifest_sha256"].is_string());
    assert_eq!(call(&["digest", &refused, "--strict"]).status, 1);
}
