//! `diff` inside graphs at any depth, and on values that are not plain numbers.

use serde_json::{Value, json};

use crate::{
    diffing::{Array, diff, record, save_arrays, unchecked},
    graphs::{BOOL, F32, Graph, I64},
    support::{Answer, Scratch, call},
    terminal::Terminal,
    travel::float_counter_with,
};

const STRING: i32 = 8;

/// Three times takes `step` from `x` and doubles it in a branch. From 4 with a step of 1, `less` is 3, 5 and 9.
fn nested(scratch: &Scratch, name: &str, step: f32) -> String {
    let taken = Graph::default().node("twice = Add less less").output("twice");
    let other = Graph::default().node("never = Neg less").output("never");
    let body = Graph::default()
        .input("i", I64, "")
        .input("on", BOOL, "")
        .input("v", F32, "1")
        .constant("step", F32, &[], &[step])
        .node("still = Identity on")
        .node("less = Sub v step")
        .node_with("w = If on", &(taken.as_attribute("then_branch") + &other.as_attribute("else_branch")))
        .output("still")
        .output("w");
    let graph = Graph::default()
        .input("x", F32, "1")
        .constant("n", I64, &[], &[3])
        .constant("go", BOOL, &[], &[1]);
    let graph = graph
        .node("start = Abs x")
        .node_with("last = Loop n go start", &body.as_attribute("body"));
    let model = graph.node("after = Neg last").output("after").save(scratch, name);
    record(scratch, &format!("{name}.run"), &[&model, "--input", "x=4"])
}

fn place(answer: &Answer) -> Value {
    json!([answer.json["first"]["node"], answer.json["first"]["within"]])
}

#[test]
fn the_first_difference_is_the_first_in_the_order_of_execution() {
    let scratch = Scratch::empty();
    let graph = Graph::default()
        .input("x", F32, "1")
        .node("z = Neg x")
        .node("y = Abs z")
        .node("b = Sqrt y");
    let model = graph.node("a = Neg b").output("a").output("y").save(&scratch, "m");
    let recorded = record(&scratch, "a.run", &[&model, "--input", "x=4"]);
    let first = |[z, y, b, a]: [f32; 4]| {
        let arrays = [
            ("a", "1,", &[a][..]),
            ("b", "1,", &[b]),
            ("y", "1,", &[y]),
            ("z", "1,", &[z]),
        ];
        diff(&recorded, &save_arrays(&scratch, &arrays)).json["first"]["node"].clone()
    };
    assert_eq!(first([-4.0, 4.0, 2.0, -2.0]), Value::Null);
    assert_eq!(first([-9.0, 9.0, 3.0, -3.0]), "n_z");
    assert_eq!(first([-4.0, 9.0, 3.0, -3.0]), "n_y");
    assert_eq!(first([-4.0, 4.0, 3.0, -3.0]), "n_b");
    assert_eq!(first([-4.0, 4.0, 2.0, -3.0]), "n_a");
}

#[test]
fn a_reference_may_name_a_value_in_a_branch_in_a_loop() {
    let scratch = Scratch::empty();
    let recorded = nested(&scratch, "m", 1.0);
    let against =
        |arrays: &[Array]| diff(&recorded, &save_arrays(&scratch, &[arrays, &[("after", "1,", &[-18.0])]].concat()));
    let agreed = against(&[
        ("less", "3,1", &[3.0, 5.0, 9.0]),
        ("twice.1", "1,", &[10.0]),
        ("v", "3,1", &[4.0, 6.0, 10.0]),
        ("model.step", "", &[1.0]),
        ("n_last/n_w/then_branch/twice.2", "1,", &[18.0]),
    ]);
    assert_eq!(agreed.succeeds().json["unchecked"], json!([]));

    let parted = against(&[("less", "3,1", &[3.0, 5.0, 0.0]), ("twice.1", "1,", &[0.0])]).fails("diff/parts", &[]);
    let within = json!([{"node": "n_last", "iteration": 1}, {"node": "n_w", "iteration": null}]);
    assert_eq!(place(&parted), json!(["n_twice", within]));
    against(&[("less", "2,1", &[3.0, 5.0])]).fails("diff/parts", &["no row"]);
    against(&[("less.3", "1,", &[0.0])]).fails("diff/parts", &["never reached"]);
    against(&[("never.0", "1,", &[0.0])]).fails("diff/parts", &["never reached"]);
}

#[test]
fn an_inner_value_of_a_component_is_compared_in_each_iteration_of_the_workflow() {
    let package = float_counter_with(|graph| graph.node("minus = Neg a").node("sum = Sub b minus"));
    let recorded = record(&package, "a.run", &[package.root(), "--input", "start=1"]);
    diff(&recorded, &save_arrays(&package, &[("minus", "3,1,1", &[-1.0, -3.0, -5.0])])).succeeds();
    let first = &diff(&recorded, &save_arrays(&package, &[("add.minus.2", "1,1", &[0.0])])).json["first"];
    assert_eq!((&first["node"], &first["iteration"]), (&json!("n_minus"), &json!(2)));
}

#[test]
fn an_inner_value_that_cannot_be_computed_again_is_unchecked() {
    let scratch = Scratch::empty();
    let graph = Graph::default()
        .input("x", F32, "1")
        .node("h = Neg x")
        .node("y = Neg h")
        .output("y");
    let model = graph
        .node("noise = RandomUniformLike x")
        .node("noisy = Add noise x")
        .save(&scratch, "m");
    let is_unchecked = |recorded: &str, name: &str, flags: &[&str]| {
        let references = save_arrays(&scratch, &[("y", "1,", &[4.0]), (name, "1,", &[77.0])]);
        let answer = call(&[&["diff", recorded, &references], flags].concat()).succeeds();
        assert_eq!(unchecked(&answer), [format!("the reference `{name}`")]);
    };
    let whole = record(&scratch, "a.run", &[&model, "--input", "x=4"]);
    is_unchecked(&whole, "noisy", &[]);
    is_unchecked(&whole, "h", &["--no-operators"]);
    is_unchecked(&record(&scratch, "b.run", &[&model, "--input", "x=4", "--no-tensors"]), "h", &[]);
    scratch.write("m.textproto", "changed");
    is_unchecked(&whole, "h", &[]);
}

#[test]
fn operators_are_ranked_inside_subgraphs() {
    let scratch = Scratch::empty();
    let answer = diff(&nested(&scratch, "a", 1.0), &nested(&scratch, "b", 1.5)).fails("diff/parts", &[]);
    assert_eq!(place(&answer), json!(["n_less", [{"node": "n_last", "iteration": 0}]]));
    let ranked: Vec<_> = answer.json["operators"]
        .as_array()
        .unwrap()
        .iter()
        .map(|operator| &operator["node"])
        .collect();
    assert_eq!(ranked, ["n_less"]);
}

/// Gives strings, a sequence, an empty sequence and an absent optional.
fn compound(scratch: &Scratch, name: &str, word: &str, input: &str, flags: &[&str]) -> String {
    let mut graph = Graph::default().input("x", F32, "1");
    graph.0 += &format!("initializer {{ name: 'words' data_type: {STRING} dims: 2 string_data: ['café', {word:?}] }}");
    let float = "attribute { name: 'type' type: TYPE_PROTO tp { tensor_type { elem_type: 1 } } }";
    let graph = graph
        .node("text = Identity words")
        .node("n = Neg x")
        .node("s = SequenceConstruct x n");
    let graph = graph.node("empty = SequenceEmpty").node_with("none = Optional", float);
    let model = graph
        .output("text")
        .output("s")
        .output("empty")
        .output("none")
        .save(scratch, name);
    record(scratch, &format!("{name}.run"), &[&[&model, "--input", input], flags].concat())
}

#[test]
fn strings_sequences_and_absent_optionals_are_recorded_and_compared() {
    let scratch = Scratch::empty();
    for flags in [&[][..], &["--no-tensors"]] {
        let a = compound(&scratch, "a", "tea", "x=4", flags);
        call(&["check", &a]).succeeds();
        call(&["diff", &a, &compound(&scratch, "same", "tea", "x=4", flags), "--strict"]).succeeds();
        diff(&a, &compound(&scratch, "near", "tea", "x=4.000001", flags)).succeeds();
        assert_eq!(diff(&a, &compound(&scratch, "word", "tee", "x=4", flags)).json["first"]["port"], "text");
        diff(&a, &compound(&scratch, "far", "tea", "x=5", flags)).fails("diff/parts", &["`s`", "in item 0"]);

        let against = |arrays: &[Array]| diff(&a, &save_arrays(&scratch, arrays));
        let by_items = against(&[("s.0", "1,", &[4.0]), ("s.1", "1,", &[-4.0])]).succeeds();
        assert_eq!(by_items.json["unreferenced"], json!(["empty", "none", "text"]));
        against(&[("s", "2,1", &[4.0, -4.0])]).succeeds();
        against(&[("s", "3,1", &[4.0, -4.0, 0.0])]).fails("diff/parts", &[]);
        against(&[("s.1", "1,", &[4.0])]).fails("diff/parts", &["`s.1`"]);
        against(&[("s.2", "1,", &[4.0])]).fails("diff/parts", &["never reached"]);
        against(&[("none", "", &[0.0])]).fails("diff/parts", &["none against float32"]);
    }
}

#[test]
fn the_record_tab_shows_strings_and_the_items_of_a_sequence() {
    let scratch = Scratch::empty();
    let mut terminal = Terminal::open_with(&[&compound(&scratch, "a", "tea", "x=4", &[])], (80, 50), &[]);
    terminal.see("\"café\" \"tea\"").see("s.1 → s.1").press("q").ends_well();
}
