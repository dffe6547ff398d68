//! Records, and `diff`.

use std::fs;

use serde_json::{Value, json};

use crate::{
    diffing::{Array, save_arrays},
    graphs::{F32, Graph},
    support::{Answer, Scratch, answer, call, command, fixture},
    terminal::Terminal,
    travel::float_counter_with,
};

/// Adds the stride times a gain.
fn gained(gain: f32) -> Scratch {
    float_counter_with(|graph: Graph| {
        graph
            .constant("gain", F32, &[], &[gain])
            .node("same = Abs b")
            .node("step = Mul same gain")
            .node("sum = Add a step")
    })
}

fn record(package: &Scratch, name: &str, flags: &[&str]) -> String {
    package
        .run(&[&["--input", "start=1", "--record", &package.path(name)], flags].concat())
        .succeeds();
    package.path(name)
}

fn diff(a: &str, b: &str) -> Answer {
    call(&["diff", a, b])
}

#[test]
fn diff_names_the_invocation_the_port_and_the_operator() {
    let (plain, close, far) = (gained(1.0), gained(1.000001), gained(1.5));
    let [a, b, c] = [&plain, &close, &far].map(|package| record(package, "a.run", &[]));
    assert_eq!(diff(&a, &b).succeeds().json["first"], Value::Null);
    assert_eq!(call(&["diff", &a, &b, "--atol", "0", "--rtol", "0"]).status, 1);
    let parted = diff(&a, &c).fails("diff/parts", &["its inputs were the same"]).json;
    let first = [
        "component",
        "iteration",
        "port",
        "node",
        "max_absolute",
        "max_relative",
        "worst",
    ]
    .map(|field| parted["first"][field].clone());
    assert_eq!(
        json!(first),
        json!(["add", 0, "sum", "n_step", 1.0, 0.25, {"index": [0, 0], "a": 3.0, "b": 4.0}])
    );
    assert_eq!(
        Vec::from_iter(parted["growth"].as_array().unwrap().iter().map(|point| &point["max_absolute"])),
        [1.0, 2.0, 3.0]
    );
    assert_eq!(parted["operators"][0]["node"], "n_step");

    fs::remove_file(far.path("add.textproto")).unwrap();
    let without_graph = diff(&a, &c).json;
    assert!(without_graph["first"]["node"].is_null() && without_graph["notes"].to_string().contains("is gone"));
    diff(&a, &record(&plain, "long.run", &["--steps", "5"])).fails("diff/parts", &["invocation 3", "has finished"]);
}

#[test]
fn without_tensors_a_digest_alone_is_no_fault() {
    let packages = [1.0, 1.000001, 1.5].map(gained);
    let [a, b, c] = packages.each_ref().map(|package| record(package, "a.run", &["--no-tensors"]));
    assert_eq!(diff(&a, &b).succeeds().rules("warning"), ["diff/unchecked"]);
    diff(&a, &c).fails("diff/parts", &["its min is 3.0000000 against 4.0000000"]);
}

#[test]
fn a_record_opens_up_to_a_cut_or_a_damage() {
    let package = gained(1.0);
    let (whole, bytes) = (record(&package, "a.run", &[]), fs::read(package.path("a.run")).unwrap());
    for len in (30..bytes.len()).step_by(bytes.len() / 12) {
        let cut = package.write("cut.run", &bytes[..len]);
        assert_eq!(call(&["check", &cut]).succeeds().rules("warning"), ["record/cut"], "at {len}");
        assert_eq!(diff(&whole, &cut).status, 1);
    }
    let tensor = bytes.windows(4).position(|window| window == 5f32.to_le_bytes()).unwrap();
    for at in [tensor, bytes.len() - 9] {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1;
        call(&["check", &package.write("damaged.run", damaged)]).fails("record/damaged", &["is damaged"]);
    }
    diff(&whole, &package.write("text.run", "hello")).fails("record/unreadable", &["not a record"]);
    diff(&whole, &package.write("new.run", "lineage-tui run record 5\n"))
        .fails("record/unreadable", &["a later release"]);
    diff(&whole, &fixture("records/version-1.run")).fails("diff/workflows", &["`add`", "`unet`"]);
}

#[test]
fn a_whole_frame_that_is_lost_added_or_moved_is_damage() {
    let package = gained(1.0);
    let bytes = fs::read(record(&package, "a.run", &["--no-tensors"])).unwrap();
    let end_of_frame = |start: usize| {
        let length = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize;
        start + 24 + length(start) + length(start + 8)
    };
    let header = "lineage-tui run record 4\n".len();
    let first = end_of_frame(header);
    let second = end_of_frame(first);
    let third = end_of_frame(second);
    let swapped = vec![
        &bytes[..first],
        &bytes[second..third],
        &bytes[first..second],
        &bytes[third..],
    ];
    for (parts, words) in [
        (vec![&bytes[..header], &bytes[first..]], "a frame is missing"),
        (vec![&bytes[..first], &bytes[second..]], "a frame is missing"),
        (vec![&bytes[..second], &bytes[first..]], "doubled"),
        (swapped, "out of its place"),
        (vec![&bytes[..], &bytes[..]], "after its end"),
    ] {
        let damaged = package.write("damaged.run", parts.concat());
        call(&["check", &damaged]).fails("record/damaged", &[words]);
        call(&["run", &damaged]).fails("record/damaged", &[words]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_does_not_cost_the_run() {
    let package = gained(1.0);
    package
        .run(&["--input", "start=1", "--record", "/dev/full"])
        .fails("file/unwritable", &["No space left"]);
    assert_eq!(package.array::<f32>("out/last.npy").1, [7.0]);
}

#[test]
fn references_are_found_by_name_and_the_rest_is_listed() {
    let package = gained(1.0);
    let recorded = record(&package, "a.run", &[]);
    let against = |arrays: &[Array]| diff(&recorded, &save_arrays(&package, arrays));
    let agreed = against(&[
        ("added", "3,1,1", &[3.0, 5.0, 7.0]),
        ("last", "1,1", &[7.0]),
        ("other", "1,", &[0.0]),
    ])
    .succeeds()
    .json;
    assert_eq!((&agreed["unreferenced"], &agreed["unused"]), (&json!(["trail"]), &json!(["other"])));
    assert_eq!(
        against(&[("add.sum.0", "1,1", &[3.0]), ("add.sum.1", "1,1", &[5.5])]).json["first"]["iteration"],
        1
    );
    against(&[("other", "1,", &[0.0])]).fails("diff/references", &["no tensor"]);
}

#[test]
fn a_record_of_version_1_opens_whole_without_a_runtime() {
    let (sample, scratch) = (fixture("records/version-1.run"), Scratch::empty());
    let same = answer(command(&["diff", &sample, &sample]).env("ORT_DYLIB_PATH", scratch.path("absent"))).succeeds();
    assert_eq!(same.json["findings"], json!([]));
    let mut terminal = Terminal::open_with(&[&sample], (80, 24), &[("ORT_DYLIB_PATH", "absent")]);
    terminal
        .see("6 invocations, stopped")
        .press("/unet\r")
        .see("velocity → unconditional");
    terminal.press("\r\r").see("float32[1,4,16,16]").press("q").ends_well();
}

#[test]
fn a_record_of_version_4_opens_whole_with_its_compressed_frames_and_its_shared_rows() {
    let sample = fixture("records/version-4.run");
    assert_eq!(call(&["check", &sample]).succeeds().rules("error"), [""; 0]);
    assert_eq!(diff(&sample, &sample).succeeds().json["first"], Value::Null);
}

#[test]
fn a_record_holds_each_token_s_logits_once() {
    let (scratch, model) = (Scratch::empty(), fixture("stories"));
    let record = scratch.path("a.run");
    let flags = [
        "--prompt",
        "One day",
        "--max-new-tokens",
        "9",
        "--record",
        &record,
        "--out",
        &scratch.path("out"),
    ];
    call(&[&["run", &*model], &flags[..]].concat()).succeeds();
    let (shape, logits) = scratch.array::<f32>("out/logits.npy");
    let last_row: Vec<_> = logits[logits.len() - shape[1] as usize..]
        .iter()
        .flat_map(|x| x.to_le_bytes())
        .collect();
    let bytes = std::fs::read(&record).unwrap();
    assert_eq!(bytes.windows(last_row.len()).filter(|window| *window == last_row).count(), 1);
    diff(&record, &record).succeeds();
}

#[test]
fn a_record_remembers_that_its_inputs_were_made_up() {
    let sample = fixture("records/made-up.run");
    call(&["check", &sample]).succeeds();
    assert_eq!(diff(&sample, &sample).succeeds().json["first"], Value::Null);

    let model = format!("model={}", fixture("faults/fixed-size.textproto"));
    let repair = |record: &str| call(&["repair", record, "--model", &model, "--to", "float16"]);
    repair(&sample).fails("repair/made-up", &["the record was made with seeded random values"]);

    let scratch = Scratch::empty();
    let real = scratch.path("real.run");
    let flags = ["--input", "x=[[[1,2,3],[4,5,6]]]", "--record", &real];
    call(&[&["run", &fixture("faults/fixed-size.textproto")], &flags[..]].concat()).succeeds();
    repair(&real).succeeds();
}
