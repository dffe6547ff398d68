//! What `check` and the Findings tab say of models that will not load or run, and of what they did not look at.

use crate::{
    graphs::{BOOL, F16, F32, Graph},
    support::{Answer, Scratch, answer, call, command, fixture},
    terminal::Terminal,
};

const BF16: i32 = 16;
const F8E4M3FNUZ: i32 = 18;

fn with_x() -> Graph {
    Graph::default().input("x", F32, "2")
}

fn check(graph: Graph) -> Answer {
    let scratch = Scratch::empty();
    call(&["check", &graph.output("y").save(&scratch, "model")])
}

/// `header` takes the place of the usual opset imports.
fn check_with(header: &str, graph: Graph) -> Answer {
    let scratch = Scratch::empty();
    let model = graph.output("y").save(&scratch, "model");
    let _scratch = scratch.edit_file("model.textproto", "opset_import { version: 18 }", header);
    call(&["check", &model])
}

/// The body, which makes `t`, as one branch of an `If`.
fn in_branch(body: Graph) -> Graph {
    let other = Graph::default().node("e = Neg x").output("e");
    let branches = body.output("t").as_attribute("then_branch") + &other.as_attribute("else_branch");
    with_x().input("c", BOOL, "").node_with("y = If c", &branches)
}

/// The body, which makes `t`, as a local function.
fn check_function(body: Graph) -> Answer {
    let scratch = Scratch::empty();
    let function = body.as_function("Step", &["x"], &["t"]);
    call(&[
        "check",
        &with_x()
            .call("y = Step x")
            .output("y")
            .save_with_functions(&scratch, "model", &function),
    ])
}

fn unchecked(answer: &Answer) -> String {
    answer.json["unchecked"].to_string()
}

#[track_caller]
fn warns(answer: &Answer, rule: &str) {
    assert_eq!((answer.status, answer.rules("warning")), (0, vec![rule]), "{:#}", answer.json);
}

#[track_caller]
fn is_clean(answer: Answer) {
    assert_eq!(unchecked(&answer) + &answer.json["findings"].to_string(), "[][]");
    answer.succeeds();
}

/// `check` never fetches the runtime, and this may be the first test to need it.
fn fetch_runtime() {
    call(&["doctor"]).succeeds();
}

#[test]
fn a_model_that_will_not_load_is_refused_at_any_depth() {
    fetch_runtime();
    let unknown = || Graph::default().node("t = Frobnicate x");
    check(with_x().node("y = Frobnicate x")).fails("onnx/load", &["Frobnicate"]);
    check(in_branch(unknown())).fails("onnx/load", &["Frobnicate"]);
    check_function(unknown()).fails("onnx/load", &["Frobnicate", "n_y/n_t"]);
    check(with_x().input("h", F16, "2").node("y = Add x h")).fails("onnx/load", &["n_y", "float16"]);
    check(with_x().node_with("y = Neg x", r#"domain: "not.imported""#)).fails("onnx/load", &["not.imported"]);
    check_with("opset_import { version: 99 }", with_x().node("y = Neg x")).fails("onnx/load", &["99"]);
    let large = Graph::default()
        .input("x", F16, "2000")
        .constant("w", F32, &[2000], &[1.0; 2000]);
    check(large.node("y = Add x w")).fails("onnx/load", &["n_y"]);
    check_function(Graph::default().call("t = Step x")).fails("onnx/load", &["`Step` calls itself"]);
    check_function(Graph::default().call("t = Absent x")).fails("onnx/load", &["Absent"]);
    let unnamed = Graph(r#"node { op_type: "Not" input: "x" output: "y" }"#.into());
    check(unnamed.input("x", F32, "2")).fails("onnx/load", &["Not#0"]);
    let imports = r#"opset_import { version: 18 } opset_import { domain: "com.microsoft" version: 1 }"#;
    let contrib = |line| check_with(imports, with_x().node_with(line, r#"domain: "com.microsoft""#));
    contrib("y = Gleu x").fails("onnx/load", &["Gleu"]);
    is_clean(contrib("y = Gelu x"));
    is_clean(check_function(Graph::default().node("t = Neg x")));
    is_clean(check(in_branch(Graph::default().node("t = Abs x"))));
}

#[test]
fn a_model_that_may_load_elsewhere_is_neither_refused_nor_passed() {
    fetch_runtime();
    let imports = r#"opset_import { version: 18 } opset_import { domain: "acme" version: 1 }"#;
    let custom = check_with(imports, with_x().node_with("y = Fast x", r#"domain: "acme""#));
    warns(&custom, "onnx/custom-operator");
    assert!(unchecked(&custom).contains("loads"));
    let for_a_gpu = check(Graph::default().input("x", BF16, "2").node("y = Erf x"));
    warns(&for_a_gpu, "onnx/no-kernel");
    assert!(unchecked(&for_a_gpu).contains("provider"));
}

#[test]
fn without_a_runtime_the_load_is_unchecked() {
    let scratch = Scratch::empty();
    let model = with_x().node("y = Neg x").output("y").save(&scratch, "model");
    let without = |flags: &[&str]| {
        let mut check = command(&[&["check", &model], flags].concat());
        check.env("ORT_DYLIB_PATH", scratch.path("absent.so"));
        check
    };
    let checked = answer(&mut without(&[]));
    warns(&checked, "run/runtime");
    assert!(unchecked(&checked).contains("loads"));
    assert_eq!(answer(&mut without(&["--strict"])).status, 1);
    let text = String::from_utf8(without(&[]).output().unwrap().stdout).unwrap();
    assert!(text.contains("1 could not be made") && !text.contains("accepted"), "{text}");
}

#[test]
fn weights_that_are_not_finite_are_found_at_any_depth() {
    fetch_runtime();
    let nan = [1.0, f32::NAN];
    check(with_x().constant("w", F32, &[2], &nan).node("y = Mul x w"))
        .fails("onnx/nonfinite", &["`w`", "1 NaN", "[1]"]);
    check(in_branch(Graph::default().constant("w", F32, &[2], &nan).node("t = Mul x w")))
        .fails("onnx/nonfinite", &["`w` inside `n_y/then_branch`"]);
    let value = r#"attribute { name: "value_floats" type: FLOATS floats: [1, nan] }"#;
    check_function(Graph::default().node_with("w = Constant", value).node("t = Mul x w"))
        .fails("onnx/nonfinite", &["`w` in the function `Step`"]);
    let overflowed = Graph::default()
        .input("x", F16, "2")
        .constant("w", F16, &[2, 1], &[0x3c00, 0x7c00]);
    check(overflowed.node("y = MatMul x w")).fails("onnx/nonfinite", &["1 Inf", "[1,0]"]);

    let scratch = Scratch::empty();
    scratch.write("w.data", nan.map(f32::to_le_bytes).concat());
    let model = with_x()
        .external("w", &[2], "w.data")
        .node("y = Mul x w")
        .output("y")
        .save(&scratch, "model");
    call(&["check", &model]).fails("onnx/nonfinite", &["`w`"]);
    std::fs::remove_file(scratch.path("w.data")).unwrap();
    let absent = call(&["check", &model]).fails("onnx/external-data", &["w.data"]);
    assert!(unchecked(&absent).contains("loads") && unchecked(&absent).contains("the values of `w`"));

    let sparse = r#"sparse_initializer { dims: 2 values { name: "w" data_type: 1 dims: 1 float_data: nan }
        indices { data_type: 7 dims: 1 int64_data: 1 } }"#;
    check(Graph(sparse.into()).input("x", F32, "2").node("y = Mul x w")).fails("onnx/nonfinite", &["`w`"]);
    let slope = r#"attribute { name: "alpha" type: FLOAT f: nan }"#;
    check(with_x().node_with("y = LeakyRelu x", slope)).fails("onnx/nonfinite", &["`alpha` of LeakyRelu"]);
    let undecodable = check(with_x().constant("w", F8E4M3FNUZ, &[1], &[0x80]).node("y = Neg x"));
    assert!(unchecked(&undecodable).contains("`w`"));
}

#[test]
fn a_mask_may_hold_an_infinity() {
    fetch_runtime();
    let fill = || with_x().input("c", BOOL, "2").constant("w", F32, &[], &[f32::NEG_INFINITY]);
    is_clean(check(fill().node("y = Where c x w")));
    warns(&check(fill().node("y = Mul x w")), "onnx/nonfinite");
    let masked = |mask: [f32; 2]| with_x().constant("w", F32, &[2], &mask).node("s = Add x w");
    is_clean(check(masked([0.0, f32::NEG_INFINITY]).node("y = Softmax s")));
    warns(&check(masked([0.0, f32::NEG_INFINITY]).node("y = Identity s")), "onnx/nonfinite");
    warns(&check(masked([0.5, f32::NEG_INFINITY]).node("y = Softmax s")), "onnx/nonfinite");
    check(masked([0.0, f32::INFINITY]).node("y = Softmax s")).fails("onnx/nonfinite", &["1 Inf"]);
    let inner = Graph::default()
        .constant("w", F32, &[], &[f32::NEG_INFINITY])
        .node("t = Max x w");
    is_clean(check(in_branch(inner)));
}

#[test]
fn the_graphs_of_a_package_are_loaded_here_and_in_the_findings_tab() {
    fetch_runtime();
    is_clean(call(&["check", &fixture("export"), "--strict"]));
    let package = Scratch::of("counter");
    is_clean(package.check());
    let mut terminal = Terminal::open(&[package.root(), "--input", "start=1"]);
    terminal
        .see("Findings(?)")
        .press("4")
        .see("ONNX Runtime loaded 1 of 1 graph")
        .see("the inputs and the answers: press d to diagnose");

    let package = package.edit_file("add.textproto", r#""Add""#, r#""Ad""#);
    package.check().fails("onnx/load", &["in `add`", "Ad"]);
    terminal.press("R").see("✗ onnx/load");
}

#[test]
fn the_findings_tab_lists_what_is_unchecked_until_it_is_checked() {
    let mut terminal = Terminal::open(&[&fixture("every-transform/manifest.json")]);
    terminal
        .see("Findings")
        .press("4")
        .see("? unchecked  the files that the manifest describes");
    assert!(!terminal.text().contains("No findings"));
    terminal
        .press("v")
        .until("the check's end", |terminal| !terminal.text().contains("the manifest describes"));
}

#[test]
fn what_was_not_asked_for_is_unchecked() {
    let (counter, manifest) = (fixture("counter"), fixture("every-transform/manifest.json"));
    let (export, weights) = (fixture("export"), fixture("ggml/blocks.gguf"));
    let header_only = [&counter, &export, &weights].map(|path| vec!["check", path, "--metadata-only"]);
    for arguments in header_only.into_iter().chain([vec!["check", &manifest]]) {
        assert_ne!(unchecked(&call(&arguments).succeeds()), "[]", "{arguments:?}");
        assert_eq!(call(&[&arguments[..], &["--strict"]].concat()).status, 1, "{arguments:?}");
    }
}

#[test]
fn a_record_of_a_run_that_stopped_is_unfinished() {
    let scratch = Scratch::empty();
    let model = with_x().node("y = Log x").output("y").save(&scratch, "model");
    let check_record = |name: &str, input: &str| {
        let record = scratch.path(name);
        call(&[
            "run",
            &model,
            "--input",
            input,
            "--break",
            "nonfinite",
            "--record",
            &record,
        ]);
        call(&["check", &record])
    };
    is_clean(check_record("whole.run", "x=[1,2]"));
    let stopped = check_record("stopped.run", "x=[1,-2]");
    warns(&stopped, "record/unfinished");
    assert!(unchecked(&stopped).contains("unfinished"));
    Terminal::open(&[&scratch.path("stopped.run")])
        .see("Findings")
        .press("4")
        .see("record/unfinished");
}

#[test]
fn a_node_that_cannot_run_is_never_accepted() {
    let scratch = Scratch::empty();
    let reshape = Graph::default().input("x", F32, "4").ints("shape", &[3, 2]);
    let reshape = reshape.node("y = Reshape x shape").output("y").save(&scratch, "reshape");
    call(&["check", &reshape]).fails("census/shape", &["cannot run"]);
    assert_eq!(call(&["run", &reshape, "--input", "x=[1,2,3,4]"]).status, 1);

    // ONNX Runtime wraps around, where the census refuses.
    let product = Graph::default().ints("big", &[i64::MAX]).ints("two", &[2]);
    let product = product.node("y = Mul big two").output("y").save(&scratch, "product");
    assert_eq!(call(&["check", &product]).succeeds().rules("warning"), ["census/refused"]);
    assert_eq!(call(&["check", &product, "--strict"]).status, 1);
}
