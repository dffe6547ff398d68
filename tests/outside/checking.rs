use std::{fs, os::unix::fs::symlink};

use proptest::prelude::*;

use crate::support::*;

#[test]
fn each_edit_breaks_exactly_its_rule() {
    let cases = [
        ("manifest: {}", "manifest: {}\n    manifest: {}", "syntax", "manifest"),
        ("schema_version: v1", "schema_version: 1.10", "unsupported-version", "1.1"),
        ("scope: invocation", "scoop: invocation", "unknown-field", "did you mean `scope`"),
        (", mode: append", "", "missing-field", "mode"),
        ("shape: [1]", "shape: [-1]", "bad-value", "-1"),
        ("schema_version: v1", "schema_version: v1.5", "version-feature", "family"),
        ("pipeline:", "model: {io: {a: 1}}\npipeline:", "model-io", "model.io"),
        ("dtype: bool", "dtype: float64", "unknown-dtype", "active"),
        ("shape: [1]", "shape: [1], rank: 2", "rank-shape", "count"),
        ("default: 2", "default: 2.5", "bad-default", "stride"),
        ("default: 3", "default: [3, 4]", "bad-default", "count"),
        ("default: 3", "required: false", "optional-without-default", "count"),
        (
            "name: first}",
            "name: first}\n        required: false\n        present_as: given",
            "unguarded-optional",
            "given",
        ),
        (
            "last: {contract: *rows, role: tensor",
            "last: {contract: *rows, role: image",
            "value-range",
            "last",
        ),
        ("add.textproto", "a/../../add.textproto", "artifact-path", "add"),
        ("{kind: invariant}", "{kind: bounded, axis: 2, max: count}", "state-axis", "total"),
        (
            "scope: invocation",
            "scope: invocation, management: runtime, release_boundary: row",
            "state-lifetime",
            "checkpoint",
        ),
        (
            "manifest: {}",
            "manifest: {capabilities: [workflow_ssa, typed_emit, linear_effects]}",
            "missing-capability",
            "nested_control_flow",
        ),
        ("component: add", "component: ad", "unknown-component", "did you mean `add`"),
        (", b: stride", "", "missing-port", "`b`"),
        ("value: total", "value: added", "undefined-value", "scope that has ended"),
        ("b: stride", "b: count", "contract-mismatch", "int64[batch,1]"),
        ("continue_when: active", "continue_when: count", "control-type", "count"),
        ("initializer: start", "initializer: active", "state-mismatch", "total"),
        ("output: last", "output: least", "unknown-output", "least"),
        ("mode: append", "mode: append, axis: 2", "emit-axis", "trail"),
        ("add.textproto", "gone.onnx", "artifact-missing", "steps[0].steps[0]"),
        ("add.textproto", METADATA, "graph-unreadable", "add"),
        (
            "dtype: int64, shape: [batch, 1]",
            "dtype: int64, shape: [batch, 2]",
            "graph-mismatch",
            "int64[n,1]",
        ),
    ];
    Scratch::of("counter").check().succeeds();
    for (from, to, rule, mention) in cases {
        let answer = Scratch::of("counter")
            .edit(from, to)
            .check()
            .fails(&format!("workflow/{rule}"), &[mention]);
        assert!(answer.json["findings"][0]["line"].is_u64(), "{rule} has no line");
        call(&["explain", &format!("workflow/{rule}")]).succeeds();
    }
}

#[test]
fn a_finding_points_at_its_word() {
    let package = Scratch::of("counter").edit("b: stride", "b: strde");
    let finding = &package.check().json["findings"][0];
    let (line, column) = (finding["line"].as_u64().unwrap() as usize, finding["column"].as_u64().unwrap() as usize);
    assert!(package.text(METADATA).lines().nth(line - 1).unwrap()[column - 1..].starts_with("strde"));
    assert_eq!(finding["path"], "pipeline.workflow.steps[0].steps[0].inputs.b");
    let text = String::from_utf8(command(&["check", package.root()]).output().unwrap().stdout).unwrap();
    assert!(text.contains(&format!("{METADATA}:{line}:{column}")) && text.contains("^^^^^"), "{text}");
}

#[test]
fn files_as_windows_saves_them_read_the_same() {
    let package = Scratch::of("counter");
    let identity = call(&["digest", package.root()]).json["identity"].clone();
    for name in [METADATA, "add.textproto"] {
        package.write(name, format!("\u{feff}\r\n{}\r\n\r\n", package.text(name).replace('\n', "\r\n")));
    }
    package.check().succeeds();
    assert_eq!(call(&["digest", package.root()]).json["identity"], identity);
    package.write(METADATA, b"\xff\xfea\0:\0");
    package.check().fails("workflow/syntax", &["UTF-8"]);
}

#[test]
fn links_must_stay_inside_the_package_or_its_cache() {
    let (source, cache) = (Scratch::of("counter"), Scratch::empty());
    let snapshot = cache.path("models--a/snapshots/abc");
    fs::create_dir_all(&snapshot).unwrap();
    for (name, blob) in [(METADATA, "1f"), ("add.textproto", "2e")] {
        cache.write(&format!("models--a/blobs/{blob}"), source.text(name));
        symlink(format!("../../blobs/{blob}"), format!("{snapshot}/{name}")).unwrap();
    }
    call(&["run", &snapshot, "--input", "start=1"]).succeeds();
    fs::remove_file(format!("{snapshot}/add.textproto")).unwrap();
    symlink(source.path("add.textproto"), format!("{snapshot}/add.textproto")).unwrap();
    call(&["check", &snapshot]).fails("workflow/artifact-escape", &["add.textproto"]);
}

#[test]
fn external_data_must_be_there_whole_and_inside() {
    let with_location = |location: &str| {
        let entries = format!(
            r#"external_data {{ key: "location" value: "{location}" }} external_data {{ key: "length" value: "8" }}"#
        );
        let tensor = format!(r#"initializer {{ name: "w" data_type: 7 dims: 1 data_location: EXTERNAL {entries} }}"#);
        Scratch::of("counter").edit_file(
            "add.textproto",
            r#"node { name: "adder" op_type: "Add" input: "a" input: "b""#,
            &format!(r#"{tensor} node {{ op_type: "Add" input: "a" input: "w""#),
        )
    };
    with_location("../w.bin").check().fails("workflow/artifact-escape", &["w.bin"]);
    let package = with_location("w.bin");
    package.check().fails("workflow/artifact-missing", &["w.bin"]);
    package.write("w.bin", [10, 0, 0]);
    package.check().fails("workflow/artifact-missing", &["3 bytes of 8"]);
    package.write("w.bin", 10i64.to_le_bytes());
    package.run(&["--input", "start=1"]).succeeds();
    assert_eq!(package.integers("last"), [31]);
}

#[test]
fn what_stands_in_for_a_graph_is_named() {
    let package = Scratch::of("shapes");
    let whole = fs::read(package.path("unet/model.onnx")).unwrap();
    for (content, word) in [
        (&whole[..whole.len() / 2], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"", "empty"),
    ] {
        package.write("unet/model.onnx", content);
        package.run(&[]).fails("workflow/graph-unreadable", &["unet", word]);
    }
}

#[test]
fn usage_faults_have_status_2() {
    let scratch = Scratch::empty();
    for arguments in [
        &["check", "/no/such/path"][..],
        &["check", scratch.root()],
        &["explain", "no/rule"],
        &["run"],
    ] {
        command(arguments).assert().code(2).stdout("");
    }
}

#[test]
fn escape_sequences_in_names_stay_text() {
    let package = Scratch::of("counter").edit("b: stride", r#"b: "\e[2J\a""#);
    let output = command(&[package.root()]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(!output.stdout.contains(&0x1b) && !output.stdout.contains(&7));
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn no_slip_of_the_hand_crashes_a_run(at: prop::sample::Index, from: prop::sample::Index) {
        let package = Scratch::of("counter");
        let text = package.text(METADATA);
        let mut words: Vec<_> = text.split_inclusive([' ', ',', '[', '{', '}', ']']).collect();
        let (at, from) = (at.index(words.len()), from.index(words.len()));
        words[at] = words[from];
        package.write(METADATA, words.concat());
        let answer = package.run(&["--input", "start=1"]);
        prop_assert_eq!(answer.status == 0, answer.rules("error").is_empty());
    }
}
