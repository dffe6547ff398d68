use std::path::Path;

use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

const START: &[&str] = &["--input", "start=1"];

fn npy(descr: &str, order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [
        b"\x93NUMPY\x02\x00",
        &(header.len() as u32).to_le_bytes()[..],
        header.as_bytes(),
        data,
    ]
    .concat()
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn finished_rows_are_frozen(rows in prop::collection::vec((-99..99i64, any::<bool>()), 1..4), count in 0..5i64) {
        let (package, (starts, active)): (_, (Vec<_>, Vec<_>)) = (Scratch::of("counter"), rows.iter().map(|&(start, on)| ([start], on)).unzip());
        let flags = ["--input", &format!("first={starts:?}"), "--input", &format!("active={active:?}"), "--steps", &count.to_string()];
        let answer = package.run(&flags).succeeds();
        let iterations = if active.contains(&true) { count } else { 0 };
        prop_assert_eq!(&answer.json["invocations"], iterations);
        prop_assert_eq!(answer.json["outputs"].get("trail").is_some(), iterations > 0);
        prop_assert_eq!(package.integers("last"), rows.iter().map(|&(start, on)| start + 2 * count * i64::from(on)).collect::<Vec<_>>());
    }
}

#[test]
fn each_emit_mode_fills_its_slots() {
    let package = Scratch::of("counter");
    package.run(&["--input", "start=[[1],[10]]"]).succeeds();
    assert_eq!(package.array("out/trail.npy"), (vec![2, 3], vec![3i64, 5, 7, 12, 14, 16]));
    let package = package.edit("mode: append", "mode: event, when: active");
    let answer = package
        .run(&[
            "--input",
            "start=[[1],[10]]",
            "--input",
            "active=[false,true]",
            "--steps",
            "2",
        ])
        .succeeds();
    let slots: Vec<_> = answer.json["outputs"].as_object().unwrap().keys().collect();
    assert_eq!(slots, ["last", "trail.row.1", "trail.row.1.0", "trail.row.1.1"]);
    assert_eq!((package.integers("trail.row.1.0"), package.integers("trail.row.1")), (vec![12], vec![14]));
}

#[test]
fn a_wrong_input_is_named_with_both_sides() {
    let package = Scratch::of("counter");
    package.run(&[]).fails("run/input", &["start", "missing"]);
    package
        .run(&["--input", "strat=1"])
        .fails("run/input", &["did you mean `start`"]);
    package
        .run(&["--input", "start=[1,2]"])
        .fails("run/input", &["int64[batch,1]", "int64[2]"]);
    package.run(&["--input", "start=1.5"]).fails("run/input", &["1.5", "int64"]);
    package
        .run(&["--input", "start=[[1],[2]]", "--input", "active=[true]"])
        .fails("run/input", &["batch", "active", "start"]);
    package
        .run(&["--input", "start=1", "--input", "first=2"])
        .fails("run/input", &["twice"]);
    package
        .run(&["--input", "start=1", "--seed", "2"])
        .fails("run/input", &["seed"]);
    package
        .run(&["--input", "start=1", "--steps", "-1"])
        .fails("run/control", &["count", "-1"]);
    let narrow = package.write("narrow.npy", npy("<i4", "False", "1, 1", &[0; 4]));
    package
        .run(&["--input", &format!("start={narrow}")])
        .fails("run/input", &["int32[1,1]", "astype"]);
    let cut = package.write("cut.npy", npy("<i8", "False", "1000000000000, 1", &[0; 8]));
    package
        .run(&["--input", &format!("start={cut}")])
        .fails("run/input", &["cut.npy", "there are 8"]);
    assert!(!Path::new(&package.path("out")).exists());
}

#[test]
fn a_failing_kernel_names_its_step_component_and_node() {
    let package = Scratch::of("counter").edit_file("add.textproto", "\"Add\"", "\"Gather\"");
    let answer = package
        .run(START)
        .fails("run/kernel", &["steps[0].steps[0]", "`add`", "adder", "`b` int64[1,1]"]);
    assert_eq!(
        answer.json["stopped"],
        json!({"reason": "error", "component": "add", "iteration": 0, "node": "adder", "op": "Gather", "within": []})
    );
}

#[test]
fn an_unknown_adapter_stops_only_the_run_that_reaches_it() {
    let package = Scratch::of("counter")
        .edit("{kind: onnx, artifact: add.textproto}", "{kind: adapter, abi: acme.sum, version: '2'}")
        .edit("manifest: {}", "manifest: {adapter_abis: {acme.sum: '2'}}");
    package.run(&["--input", "start=1", "--steps", "0"]).succeeds();
    package.run(START).fails("run/adapter", &["`add`", "acme.sum"]);
}

#[test]
fn a_write_past_the_capacity_is_stopped() {
    let package = Scratch::of("counter")
        .edit("    state:\n", "    state:\n      lengths: {contract: {dtype: int64, shape: [1]}, scope: invocation, initializer: count, recurrence: {kind: invariant}}\n")
        .edit("    inputs:\n", "    inputs:\n      room: {contract: {dtype: int64, shape: []}, role: {kind: opaque}, source: {kind: literal}, default: 6}\n")
        .edit("    steps:\n    -", "    serving: {active: active, done: active, accepted_len: room, state_service: {groups: {kv: {sequence_axis: 1, \
            logical_lengths: lengths, update: {kind: indexed_scatter, capacity: room, write_indices_ports: {add: a}}}}}}\n    steps:\n    -");
    package.run(START).succeeds();
    package
        .run(&["--input", "start=2"])
        .fails("run/capacity", &["capacity", "iteration 2", "holds 6"]);
}

#[test]
fn a_provider_that_is_not_there_is_an_error() {
    let package = Scratch::of("counter");
    package
        .run(&["--input", "start=1", "--provider", "abacus"])
        .fails("run/provider", &["abacus", "cpu"]);
    package
        .run(&[
            "--input",
            "start=1",
            "--provider",
            "CPUExecutionProvider",
            "--threads",
            "1",
            "--optimize",
            "none",
        ])
        .succeeds();
}

#[test]
fn only_running_needs_the_runtime() {
    let package = Scratch::of("counter");
    let without = |arguments: &[&str]| answer(command(arguments).env("ORT_DYLIB_PATH", package.path(METADATA)));
    without(&["check", package.root()]).succeeds();
    without(&["run", package.root(), "--input", "start=1"]).fails("run/runtime", &["ORT_DYLIB_PATH", "pip install"]);
}

#[test]
fn an_output_name_does_not_steer_the_path() {
    let package = Scratch::of("counter")
        .edit("last: {", "../last: {")
        .edit("output: last", "output: ../last");
    package.run(START).succeeds();
    assert_eq!(package.integers("%2E.%2Flast"), [7]);
    package.write("file", "");
    call(&[
        "run",
        package.root(),
        "--input",
        "start=1",
        "--out",
        &package.path("file"),
    ])
    .fails("file/unwritable", &["file"]);
}

#[test]
fn a_script_runs_without_a_terminal() {
    let package = Scratch::of("counter");
    let script = package.write(
        "script",
        format!(
            "# two steps\r\nset start 5\r\n\r\n:step 2\r\nview total\r\nsave {}\r\n",
            package.path("total.npy")
        ),
    );
    call(&[package.root(), "--script", &script]).succeeds();
    assert_eq!(package.array::<i64>("total.npy").1, [9]);
    let script = package.write("script", "set start 5\nview totl\ncontinue");
    let answer = call(&[package.root(), "--script", &script]);
    assert!(answer.status == 1 && answer.json["messages"][0].as_str().unwrap().contains("did you mean `total`"));
}

#[test]
fn the_runtime_keeps_no_telemetry() {
    let (home, doctor) = (Scratch::empty(), call(&["doctor"]).succeeds());
    let library = doctor.json["runtime"]["library"].as_str().unwrap();
    // ONNX Runtime also stays quiet where it finds a variable such as `CI`.
    let variables = [("ORT_DYLIB_PATH", library), ("HOME", home.root())];
    answer(command(&["run", &fixture("counter")]).args(START).env_clear().envs(variables)).succeeds();
    let left: Vec<_> = Path::new(home.root()).read_dir().unwrap().collect();
    assert!(left.is_empty(), "{left:?}");
}
