use std::fs;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{support::*, terminal::Terminal};

/// Each tensor is a name, its extents innermost first, a type and an offset.
fn gguf(tensors: &[(&str, &[u64], u32, u64)], data: &[u8]) -> Vec<u8> {
    let mut bytes = [&b"GGUF\x03\0\0\0"[..], &(tensors.len() as u64).to_le_bytes(), &[0; 8]].concat();
    for (name, extents, kind, offset) in tensors {
        bytes.extend(
            [
                &(name.len() as u64).to_le_bytes()[..],
                name.as_bytes(),
                &(extents.len() as u32).to_le_bytes(),
            ]
            .concat(),
        );
        bytes.extend(
            extents
                .iter()
                .flat_map(|extent| extent.to_le_bytes())
                .chain(kind.to_le_bytes())
                .chain(offset.to_le_bytes()),
        );
    }
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    [&bytes, data].concat()
}

fn safetensors(header: Value, data: &[u8]) -> Vec<u8> {
    [
        &(header.to_string().len() as u64).to_le_bytes(),
        header.to_string().as_bytes(),
        data,
    ]
    .concat()
}

fn check(name: &str, content: impl AsRef<[u8]>) -> Answer {
    call(&["check", &Scratch::empty().write(name, content)])
}

#[test]
fn blocks_decode_bit_for_bit_as_python_decodes_them() {
    let [ours, python] = ["blocks", "decoded"]
        .map(|name| call(&["digest", &fixture(&format!("ggml/{name}.gguf"))]).succeeds().json["tensors"].clone());
    assert!(python.as_object().unwrap().len() >= 26);
    for (kind, decoded) in python.as_object().unwrap() {
        assert_eq!(
            (&ours[kind]["type"], &ours[kind]["logical_f32_sha256"]),
            (&json!(kind), &decoded["logical_f32_sha256"])
        );
    }
}

#[test]
fn faults_in_the_layout_are_named() {
    check("a.GGUF", gguf(&[("a", &[8], 0, 0), ("b", &[8], 0, 32)], &[0; 64])).succeeds();
    check("a.gguf", gguf(&[("a", &[8], 0, 0), ("b", &[8], 0, 32)], &[0; 54]))
        .fails("weights/short", &["10 bytes", "`b`"]);
    check("a.gguf", gguf(&[("a", &[16], 0, 0), ("b", &[8], 0, 32)], &[0; 64]))
        .fails("weights/overlap", &["`a`", "`b`"]);
    check("a.gguf", gguf(&[("a", &[8], 0, 4)], &[0; 64])).fails("weights/misaligned", &["`a`", "32"]);
    check("a.gguf", gguf(&[("a", &[1 << 40, 1 << 40], 0, 0)], &[])).fails("weights/tensor", &["2^64"]);
    check("a.gguf", gguf(&[("a", &[8], 0, u64::MAX - 31)], &[])).fails("weights/short", &[]);
    assert_eq!(
        check("a.gguf", gguf(&[("a", &[8], 77, 0)], &[])).succeeds().rules("warning"),
        ["weights/unknown-type"]
    );
    let tensor = |start: u64| json!({"dtype": "F16", "shape": [2], "data_offsets": [start, start + 4]});
    check("a.safetensors", safetensors(json!({"a": tensor(0), "b": tensor(2)}), &[0; 6]))
        .fails("weights/overlap", &["`b`"]);
    check("a.safetensors", safetensors(json!({"a": tensor(0)}), &[0; 9])).fails("weights/gap", &["5 bytes"]);
    check("a.safetensors", b"\xff\xff\xff\xff\xff\xff\xff\x7f{}").fails("weights/header", &["claims"]);
}

#[test]
fn nonfinite_values_and_scales_are_located() {
    let values = [0.0, 1.0, 2.0, 3.0, 4.0, f32::NAN, 6.0, 7.0].map(f32::to_le_bytes).concat();
    check("a.gguf", gguf(&[("w", &[2, 4], 0, 0)], &values))
        .fails("weights/nonfinite", &["`w`", "1 NaN", "row 2, column 1"]);
    let mut blocks = [1; 4 * 34];
    blocks[3 * 34..][..2].copy_from_slice(&[0x00, 0x7c]);
    check("a.gguf", gguf(&[("q", &[64, 2], 8, 0)], &blocks))
        .fails("weights/nonfinite", &["block scales", "row 1, column 32", "byte 198"]);
}

#[test]
fn what_is_not_a_weight_file_is_called_what_it_is() {
    for (content, word) in [
        (&b"tjgg\x03\0\0\0"[..], "older GGML"),
        (b"GGUF\x01\0\0\0", "version 1"),
        (b"\n<html>", "HTML"),
        (b"PK\x03\x04", "zip"),
        (b"", "empty"),
    ] {
        check("a.gguf", content).fails("weights/not-weights", &[word]);
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn no_damage_to_a_header_crashes_the_check(is_gguf: bool, changes in prop::collection::vec((0..1500usize, any::<u8>()), 1..4)) {
        let name = if is_gguf { "model.gguf" } else { "model.safetensors" };
        let mut bytes = fs::read(fixture(&format!("every-transform/{name}"))).unwrap();
        changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        let answer = check(name, bytes);
        prop_assert_eq!(answer.status == 0, answer.rules("error").is_empty());
    }
}

#[test]
fn a_weight_file_opens_with_its_metadata_and_values() {
    let logical =
        call(&["digest", &fixture("shapes/model.gguf")]).json["tensors"]["unet.time_out.weight"]["logical_f32_sha256"]
            .clone();
    let mut terminal = Terminal::open_with(&[&fixture("shapes/model.gguf")], (160, 48), &[]);
    terminal
        .see("general.architecture")
        .see("121 tensors")
        .press("/unet.time_out.w\r")
        .see(logical.as_str().unwrap());
    terminal.press("\r").see("float32[64,64]").press("\x7fv").see("read 121 of 121");
}
