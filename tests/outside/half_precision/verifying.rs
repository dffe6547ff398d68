//! What `repair` measures before it claims success, and what it refuses to write.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{assert_near, convert, decibels, emulated, normalising, result, save_at};
use crate::{
    graphs::{F32, Graph, I64},
    support::{Scratch, call, fixture},
    terminal::Terminal,
};

/// In float16 it loses all of an input that lies far from 0.
fn centring(scratch: &Scratch) -> String {
    let graph = Graph::default()
        .input("x", F32, "2")
        .node("m = ReduceMin x")
        .node("c = Sub x m");
    graph.node("y = Tanh c").result("y", F32, "2").save(scratch, "centring")
}

/// A folder of `count` samples, of which the one at `odd` lies far from 0.
fn samples(scratch: &Scratch, count: usize, odd: usize) -> String {
    fs::create_dir(scratch.path("samples")).unwrap();
    for number in 0..count {
        let x: [f32; 2] = if number == odd { [3000.0, 3000.3] } else { [0.1, 0.9] };
        let header = format!("{:<117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }");
        let file = [
            b"\x93NUMPY\x01\x00\x76\x00",
            header.as_bytes(),
            &x[0].to_le_bytes(),
            &x[1].to_le_bytes(),
        ]
        .concat();
        scratch.write(&format!("samples/{number:02}.npy"), file);
    }
    scratch.path("samples")
}

fn is_written(scratch: &Scratch) -> bool {
    Path::new(&scratch.path("out.onnx")).exists()
}

#[test]
fn a_miss_on_a_sample_that_was_held_out_is_a_failure() {
    let scratch = Scratch::empty();
    let refused = convert(&scratch, &centring(&scratch), &["--input", &samples(&scratch, 8, 3)]);
    let refused = refused.fails("repair/target", &["held out", "03.npy"]).json;
    assert!(refused["headline"].as_str().unwrap().contains("not reached"));
    assert!(refused["snr"].as_f64() < Some(10.0) && !is_written(&scratch));
}

#[test]
fn one_bad_sample_among_many_good_ones_is_repaired() {
    let scratch = Scratch::empty();
    let model = centring(&scratch);
    // Over all the samples together, its error would be within this target.
    convert(&scratch, &model, &["--input", &samples(&scratch, 40, 5), "--min-snr", "15"]).succeeds();
    assert_near(
        &emulated(&scratch.path("out.onnx"), "[3000,3000.3]"),
        &result(&model, "[3000,3000.3]", &[]),
    );
}

#[test]
fn made_up_inputs_are_refused_in_a_record_and_in_the_interface_too() {
    let scratch = Scratch::empty();
    let model = centring(&scratch);
    convert(&scratch, &model, &[]).fails("repair/made-up", &["x"]);
    let record = scratch.path("a.run");
    call(&["run", &model, "--record", &record]).succeeds();
    convert(&scratch, &record, &[]).fails("repair/made-up", &["record"]);
    let commands = format!("repair float16;write {}", scratch.path("out.onnx"));
    assert_eq!(scratch.script(&model, &commands, &[]).status, 1);
    assert!(!is_written(&scratch));
}

#[test]
fn a_node_that_is_released_in_the_interface_is_verified_again_and_a_miss_is_not_written() {
    let scratch = Scratch::empty();
    let model = normalising(&scratch, 1e-3);
    let mut terminal = Terminal::open_with(&[&model, "--input", "x=[300,400]"], (120, 30), &[]);
    terminal
        .see("Overview")
        .press(":repair float16\r")
        .see("float16 reaches 40 dB")
        .press(" ")
        .see("misses the target")
        .press(&format!(":write {}\r", scratch.path("out.onnx")))
        .see("was not written");
    assert!(!is_written(&scratch));
}

#[test]
fn errors_that_build_up_over_a_run_are_held_to_the_target() {
    let scratch = Scratch::empty();
    let arguments = ["repair", &fixture("shapes"), "--steps", "4", "--to", "float16"];
    let lowest_of_run = |report: &Value| {
        let figures = report["run"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|output| output["snr"].as_f64());
        figures.reduce(f64::min).unwrap()
    };
    let first = call(&arguments).succeeds().json;
    let (of_run, of_calls) = (lowest_of_run(&first), first["snr"].as_f64().unwrap());
    assert!(
        of_run + 1.0 < of_calls,
        "{of_run} dB must be below {of_calls} dB for this test to mean anything"
    );

    let target = of_run + 0.5;
    let flags = ["--min-snr", &target.to_string(), "--write", &scratch.path("half")];
    let second = call(&[&arguments[..], &flags].concat()).succeeds().json;
    assert!(lowest_of_run(&second) >= target && second["kept"] != first["kept"]);
}

#[test]
fn a_label_must_be_the_same_label() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "2").ints("first", &[100_000]);
    let graph = graph.node("t = Tanh x").node("i = ArgMax t").node("y = Add i first");
    let model = graph.result("y", I64, "1").save(&scratch, "model");
    let repaired = convert(&scratch, &model, &["--input", "x=[1,1.0001]"]);
    assert!(repaired.status == 1 || repaired.json["kept"]["model"] != json!([]), "{}", repaired.json);
}

#[test]
fn a_masked_logit_does_not_drown_the_error_of_the_others() {
    let scratch = Scratch::empty();
    for low in ["-1e4", "-1e12", "-inf"] {
        let graph = Graph::default()
            .input("x", F32, "2")
            .node("m = ReduceMin x")
            .node("c = Sub x m");
        let low = format!("initializer {{ name: \"low\" data_type: 1 dims: 1 float_data: {low} }}");
        let graph = Graph(graph.0 + &low).node("t = Tanh c").node("y = Concat t low axis=0");
        let model = graph.result("y", F32, "3").save(&scratch, "model");
        convert(&scratch, &model, &["--input", "x=[3000,3000.3]"]).succeeds();
        assert_near(&emulated(&scratch.path("out.onnx"), "[3000,3000.3]")[..2], &[0.0, 0.2913]);
    }
}

#[test]
fn no_output_escapes_by_its_name_or_as_padding() {
    let scratch = Scratch::empty();
    let centred = |name: &str| {
        let graph = Graph::default().input("x", F32, "2").input("attention_mask", I64, "1 2");
        let graph = graph.node("m = ReduceMin x").node("c = Sub x m").node("t = Tanh c");
        let graph = graph.ints("shape", &[1, 1, 2]).node(&format!("{name} = Reshape t shape"));
        graph.node("other = Neg x").result(name, F32, "1 1 2").result("other", F32, "2")
    };
    for (name, mask) in [
        ("present", "attention_mask=[[1,1]]"),
        ("pooled", "attention_mask=[[1,0]]"),
    ] {
        let model = centred(name).save(&scratch, "model");
        let repaired = convert(&scratch, &model, &["--input", "x=[3000,3000.3]", "--input", mask]).succeeds();
        assert_eq!(repaired.json["kept"]["model"], json!(["n_c"]), "{name}");
    }
}

#[test]
fn a_mask_that_is_added_or_hides_everything_leaves_no_row_out() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "1 2 2").input("attention_mask", F32, "1 2");
    let graph = graph
        .ints("last", &[-1])
        .node("m = ReduceMin x last")
        .node("c = Sub x m")
        .node("y = Tanh c");
    let model = save_at(graph.result("y", F32, "1 2 2"), 18, &scratch);
    for mask in ["attention_mask=[[0,0]]", "attention_mask=[[0,-10000]]"] {
        let repaired = convert(&scratch, &model, &["--input", "x=[[[3000,3000.3],[0,1]]]", "--input", mask]);
        assert_ne!(repaired.succeeds().json["kept"]["model"], json!([]), "{mask}");
    }
}

#[test]
fn a_sample_of_zeros_is_no_evidence() {
    let scratch = Scratch::empty();
    convert(&scratch, &centring(&scratch), &["--input", "x=[0,0]"]).fails("repair/inputs", &["all zeros"]);
    assert!(!is_written(&scratch));
}

#[test]
fn what_is_written_loads_whatever_operators_it_has() {
    let scratch = Scratch::empty();
    let tanh = || Graph::default().input("x", F32, "2 2").node("t = Tanh x");
    let graphs = [
        tanh().node("i = Cast x to=6").node("e = EyeLike i dtype=1").node("y = Add t e"),
        tanh().node("i = BitCast x to=6").node("f = BitCast i to=1").node("y = Add t f"),
        tanh().node("c = Celu t").node("y = Add c t"),
        tanh()
            .node_with("d = CDist t x", "domain: \"com.microsoft\"")
            .node("y = Add d t"),
        tanh().constant("scales", F32, &[2], &[1.0, 1.5]).node("y = Resize t '' scales"),
        tanh().node("q s z = DynamicQuantizeLinear x").node("y = Mul t s"),
    ];
    let x = "[[0.1,0.2],[0.3,0.4]]";
    for graph in graphs {
        let model = save_at(graph.result("y", F32, "2 n"), 26, &scratch);
        convert(&scratch, &model, &["--input", &format!("x={x}")]).succeeds();
        assert!(decibels(&result(&model, x, &[]), &result(&scratch.path("out.onnx"), x, &[])) > 40.0);
    }
}

#[test]
fn weights_stay_in_float32_where_nothing_less_will_do() {
    let scratch = Scratch::empty();
    let offsets: Vec<_> = (0..2048).map(|index| 1000.0 + (index as f32).sin()).collect();
    let graph = Graph::default()
        .input("x", F32, "1")
        .constant("offsets", F32, &[2048], &offsets)
        .constant("gains", F32, &[2048], &[0.3; 2048]);
    let graph = graph.node("d = Sub offsets x").node("y = Mul d gains");
    let model = graph.result("y", F32, "2048").save(&scratch, "model");
    let repaired = convert(&scratch, &model, &["--input", "x=[1000]"]).succeeds().json;
    assert_eq!(repaired["kept"]["model"], json!(["n_d"]));
    assert!(decibels(&result(&model, "[1000]", &[]), &emulated(&scratch.path("out.onnx"), "[1000]")) > 40.0);
}

#[test]
fn noise_that_is_turned_off_is_not_blamed() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "2").input("level", F32, "");
    let graph = graph.constant("w", F32, &[1000, 2], &[0.1; 2000]).node("p = Mul x w");
    let graph = graph.node("n = RandomNormalLike p").node("s = Mul n level").node("y = Add p s");
    let model = graph.result("y", F32, "1000 2").save(&scratch, "model");
    let inputs = ["--input", "x=[1,2]", "--input", "level=0"];
    convert(&scratch, &model, &inputs).succeeds();
    let exact = convert(&scratch, &model, &[&inputs[..], &["--min-snr", "200"]].concat());
    assert_eq!(exact.succeeds().json["kept"]["model"], json!(["n_p", "n_y"]));
}

#[test]
fn the_list_of_headroom_is_the_one_that_a_repair_has_verified() {
    let scratch = Scratch::empty();
    let list = scratch.path("keep.json");
    let measure = |model: &str, x: &str| call(&["run", model, "--input", x, "--headroom", &list]);
    measure(&normalising(&scratch, 0.0), "x=[0,0]").fails("run/unmeasured", &["verified", "NaN"]);
    assert!(!Path::new(&list).exists());

    // No value of it comes near the limit.
    let model = centring(&scratch);
    measure(&model, "x=[3000,3000.3]").succeeds();
    let listed: Value = serde_json::from_str(&scratch.text("keep.json")).unwrap();
    let repaired = convert(&scratch, &model, &["--input", "x=[3000,3000.3]"]).succeeds().json;
    assert_eq!(listed, repaired["nodes_to_exclude"]);
    assert_ne!(listed["model"], json!([]));
}

#[test]
fn the_list_of_headroom_protects_the_graphs_that_a_repair_leaves_alone() {
    let scratch = Scratch::empty();
    call(&[
        "run",
        &fixture("shapes"),
        "--steps",
        "1",
        "--headroom",
        &scratch.path("keep.json"),
    ])
    .succeeds();
    let listed: Value = serde_json::from_str(&scratch.text("keep.json")).unwrap();
    assert!(listed["latent_noise"].as_array().unwrap().contains(&json!("/v_centred/Add")));
}
