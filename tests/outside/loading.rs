//! `check` of what a loader would refuse in a GGUF, its splits, or a checkpoint's shards.

use std::fs;

use serde_json::json;

use crate::{
    support::{Answer, Scratch, call},
    terminal::Terminal,
    weight_files::{Meta, Weight, gguf, safetensors},
};

fn weight(name: &str) -> Weight {
    Weight::random(name, &[2, 4], 1)
}

fn check(metadata: &[(&str, Meta)], weights: &[Weight]) -> Answer {
    call(&["check", &Scratch::empty().write("a.gguf", gguf(metadata, weights))])
}

#[test]
fn tensors_must_follow_each_other_in_the_order_of_the_header() {
    check(&[], &[weight("a"), weight("b").at(64)]).fails("weights/gap", &["`b`", "32 bytes"]);
    check(&[], &[weight("a").at(32)]).fails("weights/gap", &["`a`"]);
    check(&[], &[weight("a").at(32), weight("b").at(0)]).fails("weights/order", &["`a`", "`b`"]);
    check(&[], &[Weight::random("padded", &[3], 1), weight("b")]).succeeds();
}

#[test]
fn the_limits_of_llama_cpp_refuse_a_language_model_and_warn_of_another() {
    let language = [("llama.block_count", Meta::u32(1))];
    assert!(
        check(&language, &[weight(&"n".repeat(63))])
            .succeeds()
            .rules("warning")
            .is_empty()
    );
    for (weight, words) in [
        (weight(&"n".repeat(64)), "64 bytes"),
        (weight(&"é".repeat(32)), "64 bytes"),
        (Weight::random("w", &[1, 1, 2, 2, 2], 1), "5 axes"),
        (Weight::new("w", &[u64::MAX, 0], &[]), "negative"),
    ] {
        let weights = [weight];
        check(&language, &weights).fails("weights/limit", &[words]);
        assert_eq!(check(&[], &weights).succeeds().rules("warning"), ["weights/limit"]);
    }
    assert_eq!(
        check(&language, &[Weight::new("w", &[0, 4], &[])]).succeeds().rules("warning"),
        ["weights/limit"]
    );
    let nested = Meta(9, [&9u32.to_le_bytes()[..], &0u64.to_le_bytes()].concat());
    check(&[("nested", nested)], &[weight("blk.0.w")]).fails("weights/limit", &["array of arrays"]);
}

#[test]
fn keys_and_types_that_llama_cpp_refuses_are_named() {
    let weights = [weight("a")];
    check(&[("k", Meta::u32(1)), ("k", Meta::u32(1))], &weights).fails("weights/metadata", &["`k`", "twice"]);
    check(&[("", Meta::u32(1))], &weights).fails("weights/metadata", &["empty"]);
    check(&[("general.alignment", Meta::i32(32))], &weights).fails("weights/metadata", &["uint32"]);
    check(&[("general.alignment", Meta::u32(24))], &weights).fails("weights/header", &["power of two"]);
    check(&[("general.architecture", Meta::u32(1))], &weights).fails("weights/metadata", &["string"]);
    check(&[], &[weight("a"), weight("a")]).fails("weights/tensor", &["earlier"]);
    check(&[], &[Weight { kind: 31, ..weight("a") }]).fails("weights/tensor", &["removed"]);
}

fn split_name(place: u16) -> String {
    format!("m-{:05}-of-00003.gguf", place + 1)
}

fn split(number: u16, weights: &[Weight]) -> Vec<u8> {
    gguf(
        &[
            ("split.no", Meta::u16(number)),
            ("split.count", Meta::u16(3)),
            ("split.tensors.count", Meta::i32(3)),
        ],
        weights,
    )
}

fn splits() -> Scratch {
    let scratch = Scratch::empty();
    for number in 0..3 {
        scratch.write(&split_name(number), split(number, &[weight(&format!("w{number}"))]));
    }
    scratch
}

#[test]
fn every_split_is_checked_whichever_is_named() {
    let scratch = splits();
    let check = |place| call(&["check", &scratch.path(&split_name(place))]);
    check(0).succeeds();
    check(2).succeeds();
    scratch.write(&split_name(1), split(1, &[Weight::new("w1", &[1], &[f32::NAN])]));
    check(0).fails("weights/nonfinite", &["`w1`", &split_name(1)]);
    scratch.write(&split_name(1), split(2, &[weight("w2")]));
    check(0).fails("weights/parts", &["holds split 3 of 3", "swapped"]);
    scratch.write(&split_name(1), split(1, &[weight("w0")]));
    check(0).fails("weights/parts", &["`w0` is in both"]);
    scratch.write(&split_name(1), split(1, &[]));
    check(0).fails("weights/parts", &["3 tensors, but they hold 2"]);
    scratch.write(&split_name(1), gguf(&[], &[weight("w1")]));
    check(1).fails("weights/parts", &["no `split.no`"]);
    fs::remove_file(scratch.path(&split_name(1))).unwrap();
    check(0).fails("weights/parts", &[&split_name(1), "missing"]);
    call(&["check", &scratch.write("renamed.gguf", split(0, &[]))]).fails("weights/parts", &["one of 3 splits"]);
}

fn shards() -> Scratch {
    let scratch = Scratch::empty();
    let map = json!({"weight_map": {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}});
    scratch.write("model.safetensors.index.json", map.to_string());
    scratch.write("model-1-of-2.safetensors", safetensors(&[weight("a")]));
    scratch.write("model-2-of-2.safetensors", safetensors(&[weight("b")]));
    scratch
}

#[test]
fn every_shard_of_a_checkpoint_is_checked() {
    let scratch = shards();
    assert_eq!(scratch.check().succeeds().json["unchecked"], json!([]));
    call(&["check", &scratch.path("model.safetensors.index.json")]).succeeds();
    assert_eq!(
        call(&["digest", scratch.root()]).succeeds().json["tensors"]
            .as_object()
            .unwrap()
            .len(),
        2
    );

    scratch.write("consolidated.safetensors", "not read");
    assert_eq!(scratch.check().succeeds().json["unchecked"][0]["what"], "consolidated.safetensors");
    assert_eq!(call(&["check", scratch.root(), "--strict"]).status, 1);

    let second = "model-2-of-2.safetensors";
    scratch.write(second, safetensors(&[Weight::new("b", &[1], &[f32::INFINITY])]));
    scratch.check().fails("weights/nonfinite", &["`b`", second]);
    scratch.write(second, safetensors(&[weight("c")]));
    scratch.check().fails("weights/parts", &["no shard holds", "`b`"]);
    fs::remove_file(scratch.path(second)).unwrap();
    scratch.check().fails("weights/parts", &[second, "missing"]);
}

#[test]
fn the_weights_tab_shows_all_parts_and_marks_what_it_cannot_read() {
    let scratch = splits();
    scratch.write(&split_name(2), split(2, &[Weight { kind: 77, ..weight("w2") }]));
    let mut terminal = Terminal::open_with(&[&scratch.path(&split_name(0))], (120, 30), &[]);
    terminal
        .see("in 3 files, 3 tensors")
        .press("v")
        .see("read 2 of 3")
        .see("✓  w1")
        .see("?  w2");
}
