//! The nodes inside `If`, `Loop`, `Scan` and functions are found, measured and counted like any others.

use serde_json::{Value, json};

use crate::{
    graphs::{BOOL, F16, F32, Graph, I64},
    support::{Answer, Scratch, call},
    terminal::Terminal,
};

/// `log(x - 2)` if `c`, and else `sqrt(x)`.
fn branch(scratch: &Scratch) -> String {
    let then = Graph::default()
        .node("q = Mul k k")
        .node("s = Sub x k")
        .node("l = Log s")
        .node("a = Mul l q")
        .result("a", F32, "2");
    let other = Graph::default().node("b = Sqrt x").result("b", F32, "2");
    let bodies = then.as_attribute("then_branch") + &other.as_attribute("else_branch");
    let graph = Graph::default()
        .input("x", F32, "2")
        .input("c", BOOL, "")
        .constant("k", F32, &[], &[2.0]);
    graph.node_with("y = If c", &bodies).output("y").save(scratch, "branch")
}

/// Takes 1 from `x` in each of `n` iterations, and stacks the roots.
fn countdown(scratch: &Scratch) -> String {
    let body = Graph::default().input("i", I64, "").input("on", BOOL, "").input("v", F32, "2");
    let body = body.node("still = Identity on").node("w = Sub v one").node("r = Sqrt w");
    let body = body.result("still", BOOL, "").result("w", F32, "2").result("r", F32, "2");
    let graph = Graph::default()
        .input("x", F32, "2")
        .input("n", I64, "")
        .constant("one", F32, &[], &[1.0]);
    graph
        .node_with("y roots = Loop n '' x", &body.as_attribute("body"))
        .output("y")
        .output("roots")
        .save(scratch, "countdown")
}

fn run(model: &str, inputs: &[&str], flags: &[&str]) -> Answer {
    let inputs = inputs.iter().flat_map(|input| ["--input", input]);
    call(
        &["run", model]
            .into_iter()
            .chain(inputs)
            .chain(flags.iter().copied())
            .collect::<Vec<_>>(),
    )
}

fn culprit(model: &str, inputs: &[&str]) -> (Value, Value) {
    let answer = run(model, inputs, &["--break", "nonfinite"]).fails("run/nonfinite", &[]);
    assert_eq!(answer.json["unchecked"], json!([]));
    (answer.json["stopped"]["node"].clone(), answer.json["stopped"]["within"].clone())
}

#[test]
fn the_nan_search_follows_the_branch_that_ran() {
    let scratch = Scratch::empty();
    let within = json!([{"node": "n_y", "iteration": null}]);
    assert_eq!(culprit(&branch(&scratch), &["x=[4,1]", "c=true"]), (json!("n_l"), within.clone()));
    assert_eq!(culprit(&branch(&scratch), &["x=[4,-1]", "c=false"]), (json!("n_b"), within));
}

#[test]
fn the_nan_search_names_the_iteration() {
    let scratch = Scratch::empty();
    let found = culprit(&countdown(&scratch), &["x=[9,2]", "n=5"]);
    assert_eq!(found, (json!("n_r"), json!([{"node": "n_y", "iteration": 2}])));
}

#[test]
fn a_bad_input_is_not_blamed_on_the_loop_that_carries_it() {
    let scratch = Scratch::empty();
    let answer = run(&countdown(&scratch), &["x=[9,nan]", "n=2"], &["--break", "nonfinite"]);
    let answer = answer.fails("run/nonfinite", &["the input `x` was bad already"]);
    assert_eq!(answer.json["stopped"]["node"], Value::Null);
}

#[test]
fn a_scan_is_followed_along_its_axes_and_directions() {
    let scratch = Scratch::empty();
    let body = Graph::default()
        .input("sum", F32, "2")
        .input("column", F32, "2")
        .node("next = Add sum column")
        .node("r = Sqrt next");
    let body = body.result("next", F32, "2").result("r", F32, "2").as_attribute("body");
    let line = "total roots = Scan zero x num_scan_inputs=1 scan_input_axes=[1] scan_input_directions=[1] \
                scan_output_axes=[-1] scan_output_directions=[1]";
    let graph = Graph::default()
        .input("x", F32, "2 3")
        .constant("zero", F32, &[2], &[0.0, 0.0])
        .node_with(line, &body);
    let model = graph.output("total").output("roots").save(&scratch, "scan");

    let found = culprit(&model, &["x=[[1,1,1],[-9,1,1]]"]);
    assert_eq!(found, (json!("n_r"), json!([{"node": "n_total", "iteration": 2}])));
    // The probe says when its outputs are not those of ONNX Runtime's own Scan.
    let probed = scratch
        .script(&model, "continue; into model", &["--input", "x=[[1,2,3],[4,5,6]]"])
        .succeeds()
        .says("inside model");
    assert!(
        !probed.messages().iter().any(|message| message.contains("changed the output")),
        "{:?}",
        probed.messages()
    );
}

#[test]
fn a_holder_that_cannot_be_followed_is_unchecked() {
    let scratch = Scratch::empty();
    let body = Graph::default()
        .input("item", F32, "2")
        .node("r = Sqrt item")
        .result("r", F32, "2")
        .as_attribute("body");
    let graph = Graph::default()
        .input("x", F32, "2")
        .node("s = SequenceConstruct x x")
        .node_with("y = SequenceMap s", &body);
    let model = graph.output("y").save(&scratch, "map");
    let answer = run(&model, &["x=[1,-1]"], &["--break", "nonfinite"]).fails("run/nonfinite", &["somewhere inside it"]);
    assert_eq!(answer.json["unchecked"][0]["what"], "the nodes inside SequenceMap `n_y`");
}

#[test]
fn a_half_precision_value_is_rounded_on_its_way_into_a_branch() {
    let scratch = Scratch::empty();
    let then = Graph::default()
        .node("a = Div big x")
        .result("a", F16, "1")
        .as_attribute("then_branch");
    let other = Graph::default()
        .node("b = Neg big")
        .result("b", F16, "1")
        .as_attribute("else_branch");
    let graph = Graph::default().input("x", F16, "1").input("c", BOOL, "").node("big = Mul x x");
    let model = graph.node_with("y = If c", &(then + &other)).output("y").save(&scratch, "half");
    assert_eq!(culprit(&model, &["x=300", "c=true"]), (json!("n_big"), json!([])));
}

#[test]
fn headroom_measures_the_branch_that_ran_and_says_that_the_other_did_not() {
    let scratch = Scratch::empty();
    let list = scratch.path("keep.json");
    let answer = run(&branch(&scratch), &["x=[4,90000]", "c=true"], &["--headroom", &list]).succeeds();
    assert_eq!(
        serde_json::from_str::<Value>(&scratch.text("keep.json")).unwrap(),
        json!({"model": ["n_s", "n_l"]})
    );
    assert_eq!(answer.json["unchecked"][0]["what"], "1 node of model in `n_y/else_branch`");
    assert_eq!(
        run(&branch(&scratch), &["x=[4,5]", "c=true"], &["--headroom", &list, "--strict"]).status,
        1
    );
}

#[test]
fn headroom_leaves_an_unnamed_node_out_of_the_list_and_says_so() {
    let scratch = Scratch::empty();
    let model = Graph::default()
        .input("x", F32, "1")
        .node("y = Mul x x")
        .output("y")
        .save(&scratch, "m");
    let scratch = scratch.edit_file("m.textproto", "name: \"n_y\"", "");
    let answer = run(&model, &["x=300"], &["--headroom", &scratch.path("keep.json")]).succeeds();
    assert_eq!(answer.rules("warning"), ["run/unnamed"]);
    assert_eq!(serde_json::from_str::<Value>(&scratch.text("keep.json")).unwrap(), json!({"model": []}));
}

#[test]
fn the_census_lists_subgraphs_apart_from_the_main_graph() {
    let scratch = Scratch::empty();
    let answer = call(&["census", &branch(&scratch), "--verify", "--values"]).succeeds();
    assert_eq!(
        (answer.json["nodes"].as_array().unwrap().len(), &answer.json["counts"]["folded"]),
        (1, &json!(0))
    );
    let then = &answer.json["subgraphs"][0];
    assert_eq!(
        (&then["path"], &then["nodes"][0]["status"]),
        (&json!("n_y/then_branch"), &json!("folded"))
    );
    assert_eq!(then["values"]["q"]["data"], json!([4.0]));
    // Made-up inputs take each branch in turn.
    assert_eq!(
        answer.json["verified"],
        json!({"values": 1, "shapes": 6, "differences": 0, "unchecked": 0})
    );
}

#[test]
fn a_folded_model_takes_the_external_data_of_its_functions_along() {
    let scratch = Scratch::empty();
    scratch.write("w.bin", [3f32, 5.0].map(f32::to_le_bytes).concat());
    let weight = "attribute { name: \"value\" type: TENSOR t { data_type: 1 dims: 2 data_location: EXTERNAL \
                  external_data { key: \"location\" value: \"w.bin\" } } }";
    let function = Graph::default()
        .node_with("w = Constant", weight)
        .node("b = Mul a w")
        .as_function("Scale", &["a"], &["b"]);
    let graph = Graph::default().input("x", F32, "2").call("y = Scale x").result("y", F32, "2");
    let (model, folded) = (graph.save_with_functions(&scratch, "m", &function), scratch.path("elsewhere/folded.onnx"));
    call(&["census", &model, "--write", &folded]).succeeds();
    std::fs::remove_file(scratch.path("w.bin")).unwrap();
    run(&folded, &["x=[1,2]"], &["--out", &scratch.path("out")]).succeeds();
    assert_eq!(scratch.array::<f32>("out/y.npy").1, [3.0, 10.0]);
}

#[test]
fn a_half_precision_result_that_overflows_is_not_folded() {
    let scratch = Scratch::empty();
    let three_hundred = half::f16::from_f32(300.0).to_bits();
    let graph = Graph::default().input("x", F16, "1").constant("k", F16, &[1], &[three_hundred]);
    let graph = graph
        .node("square = Mul k k")
        .node("back = Div square k")
        .node("twice = Add k k");
    let model = graph.node("y = Sum x back twice").output("y").save(&scratch, "m");
    let answer = call(&["census", &model]).succeeds();
    let statuses: Vec<_> = answer.json["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| &node["status"])
        .collect();
    assert_eq!(statuses, ["blocked", "blocked", "folded", "runtime"]);
}

#[test]
fn the_demo_verifies_on_made_up_inputs() {
    let answer = call(&["census", &crate::support::fixture("shapes"), "--verify", "--strict"]).succeeds();
    assert_eq!(answer.rules("warning"), Vec::<&str>::new());
}

#[test]
fn the_interface_lands_in_the_iteration_that_went_wrong_and_goes_through_the_others() {
    let scratch = Scratch::empty();
    let mut terminal = Terminal::open(&[&countdown(&scratch), "--input", "x=[9,2]", "--input", "n=5"]);
    terminal.see("paused").press("1!").see("It ran 5 times").see("1 NaN");
    terminal.press("[").see("0…7 μ 3.5");
    terminal.press(":iteration 7\r").see("has iterations 0 to 4");
}

/// Optimum's merged decoders have such pairs.
#[test]
fn two_constants_may_share_a_name() {
    let scratch = Scratch::empty();
    let graph = Graph::default()
        .node("a = Constant value_int=1")
        .node("b = Constant value_int=2")
        .node("y = Add a b");
    let model = graph.output("y").save(&scratch, "m");
    let scratch = scratch.edit_file("m.textproto", "n_b", "n_a");
    run(&model, &[], &["--headroom", &scratch.path("keep.json"), "--strict"]).succeeds();
}

#[test]
fn a_watch_on_a_value_inside_a_branch_follows_the_run() {
    let scratch = Scratch::empty();
    let mut terminal = Terminal::open(&[&branch(&scratch), "--input", "x=[9,5]", "--input", "c=true"]);
    terminal
        .see("paused")
        .press("1:watch s\r")
        .see("model:s")
        .see("not invoked yet");
    terminal.press("c").see("7 3");
    terminal
        .press(":set c false\r")
        .see("not invoked yet")
        .press("c")
        .see("did not run");
}

#[test]
fn the_items_of_a_sequence_open_in_the_viewer() {
    let scratch = Scratch::empty();
    let graph = Graph::default()
        .input("x", F32, "2")
        .node("n = Neg x")
        .node("s = SequenceConstruct x n");
    let mut terminal = Terminal::open(&[&graph.output("s").save(&scratch, "m"), "--input", "x=[3,41]"]);
    terminal.see("paused").press("1c").see("finished").press(":view s\r").see("s.1");
    terminal.press("s.1\r").see("-41");
}
