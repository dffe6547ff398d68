//! `census`, and the Census tab.

use std::fs;

use serde_json::{Value, json};

use crate::{
    graphs::{BOOL, F32, Graph, I64},
    support::{Answer, Scratch, call, command, fixture},
    terminal::Terminal,
};

fn census(graph: &Graph, flags: &[&str]) -> Answer {
    let scratch = Scratch::empty();
    call(&[&["census", &graph.save(&scratch, "model"), "--values"], flags].concat())
}

/// In the order of the file.
fn statuses(answer: &Answer) -> String {
    let nodes = answer.json["nodes"].as_array().unwrap_or_else(|| panic!("{}", answer.json));
    nodes
        .iter()
        .map(|node| node["status"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

fn why(graph: &Graph, node: &str) -> String {
    census(graph, &["--why", node]).succeeds().json["why"]["chain"].to_string()
}

fn heads() -> Graph {
    (Graph::default()
        .input("x", F32, "batch length 8")
        .ints("zero", &[0])
        .ints("two", &[2])
        .ints("split", &[2, -1]))
    .node("shape = Shape x")
    .node("outer = Slice shape zero two")
    .node("width = Gather shape two")
    .node("target = Concat outer split axis=0")
    .node("y = Reshape x target")
    .output("y")
}

#[test]
fn known_extents_of_a_partly_known_shape_are_followed() {
    let open = census(&heads(), &[]).succeeds();
    assert_eq!(statuses(&open), "symbolic symbolic folded symbolic runtime");
    assert_eq!(
        (&open.json["facts"]["y"], &open.json["values"]["width"]["data"]),
        (&json!([null, null, 2, 4]), &json!([8]))
    );
    assert_eq!(open.json["advice"], json!([{"pin": {"batch": 1, "length": 64}, "gain": 3}]));
    assert!(why(&heads(), "target").contains("`batch`, axis 0 of the input `x`, is not pinned"));
    for flags in [&["--pin", "x=3,5,8"][..], &["--dim", "batch=3", "--pin", "x=[?, 5, 8]"]] {
        let pinned = census(&heads(), flags).succeeds();
        assert_eq!(statuses(&pinned), "folded folded folded folded runtime");
        assert_eq!(
            (&pinned.json["facts"]["y"], &pinned.json["coverage"]),
            (&json!([3, 5, 2, 4]), &json!([5, 0, 0]))
        );
    }
}

#[test]
fn a_pin_that_does_not_fit_is_named() {
    census(&heads(), &["--pin", "X=1,2,8"]).fails("census/pin", &["no input `X`", "did you mean `x`"]);
    census(&heads(), &["--dim", "lenght=2"]).fails("census/pin", &["did you mean `length`"]);
    census(&heads(), &["--pin", "x=1,2,9"]).fails("census/pin", &["[1,2,9]", "float32[batch,length,8]"]);
    census(&heads(), &["--pin", "x=1,2,8", "--dim", "length=3"]).fails("census/pin", &["`length` is pinned to 3"]);
    let sum = Graph::default()
        .input("a", F32, "n")
        .input("b", F32, "n")
        .node("y = Add a b")
        .output("y");
    assert_eq!(
        census(&sum, &["--pin", "a=2", "--pin", "b=3"]).succeeds().rules("warning"),
        ["census/shape"]
    );
    command(&["census", &fixture("shapes"), "--pin", "sample=-1"]).assert().code(2);
}

#[test]
fn a_refusal_names_its_values_and_blocks_its_readers() {
    let graph = (Graph::default().ints("big", &[1, i64::MAX]).ints("two", &[2]))
        .node("product = Mul big two")
        .node("after = Neg product")
        .node("fine = Sub big two");
    let answer = census(&graph, &[]).succeeds();
    assert_eq!(
        (statuses(&answer).as_str(), answer.rules("warning")),
        ("refused blocked folded", vec!["census/refused"])
    );
    assert_eq!(answer.json["values"]["fine"]["data"], json!([-1, i64::MAX - 2]));
    assert!(
        why(&graph, "n_after")
            .contains("Mul of 9223372036854775807 and 2 is 18446744073709551614, which overflows int64")
    );
}

#[test]
fn what_a_subgraph_hides_is_never_folded() {
    let branch = |line: &str| Graph::default().node(line).output("inner");
    let choose = |then: &str| {
        let branches = branch(then).as_attribute("then_branch") + &branch("inner = Neg c").as_attribute("else_branch");
        let graph = Graph::default()
            .input("x", F32, "3")
            .constant("c", F32, &[3], &[1, 2, 3])
            .constant("flag", BOOL, &[], &[1]);
        statuses(&census(&graph.node_with("y = If flag", &branches).node("shape = Shape y"), &[]))
    };
    assert_eq!(choose("inner = Abs c"), "blocked folded");
    assert_eq!(choose("inner = Abs x"), "runtime folded");
    assert_eq!(choose("inner = RandomNormalLike c"), "runtime folded");
    assert_eq!(choose("inner = NonZero x"), "runtime symbolic");
}

#[test]
fn a_step_that_turns_on_the_last_bits_of_a_float_is_left_to_the_runtime() {
    let floor = |x: f32| {
        let graph = Graph::default()
            .constant("x", F32, &[], &[x])
            .node("log = Log x")
            .node("back = Exp log");
        statuses(&census(&graph.node("y = Floor back").node("n = Cast back to=7"), &[]))
    };
    assert_eq!(
        (floor(8.0).as_str(), floor(8.5).as_str()),
        ("folded folded blocked blocked", "folded folded folded folded")
    );
}

#[test]
fn a_terabyte_has_a_shape_and_is_not_made() {
    let graph = Graph::default()
        .ints("huge", &[1 << 20, 1 << 18])
        .node("fill = ConstantOfShape huge")
        .node("n = Size fill");
    let answer = census(&graph, &["--verify"]);
    assert_eq!(answer.status, 1, "nothing could be verified");
    assert_eq!(
        (statuses(&answer).as_str(), &answer.json["values"]["n"]["data"]),
        ("blocked folded", &json!([1u64 << 38]))
    );
    assert_eq!(answer.json["verified"]["unchecked"], 2);
    assert!(why(&graph, "fill").contains("it would take 1 TiB"));
}

#[test]
fn a_broken_model_is_refused_with_its_cause() {
    let x = || Graph::default().input("x", F32, "2");
    census(&x().ints("c", &[1]).node("x = Neg c"), &[]).fails("onnx/collision", &["`x` is defined twice"]);
    census(&x().node("a = Neg b").node("b = Neg a"), &[]).fails("onnx/cycle", &["n_a", "n_b"]);
    census(&x().node("a = Neg typo"), &[]).fails("onnx/undefined", &["Neg `n_a` reads `typo`"]);
    census(&x().constant("w", I64, &[2, 2], &[1, 2, 3]), &[])
        .fails("onnx/tensor-data", &["takes 4 elements, but its data have 3"]);
    let (scratch, whole) = (Scratch::empty(), fs::read(fixture("shapes/unet/model.onnx")).unwrap());
    for (bytes, cause) in [
        (&whole[..whole.len() / 2], "cut short"),
        (b"<html>", "an HTML page"),
        (b"", "an empty file"),
    ] {
        call(&["census", &scratch.write("model.onnx", bytes)]).fails("onnx/unreadable", &[cause]);
    }
    let nested = (0..40).fold(x().output("x"), |inner, _| {
        Graph::default().node_with("y = If x", &inner.as_attribute("then_branch"))
    });
    census(&nested, &[]).fails("onnx/unreadable", &["limit"]);
}

#[test]
fn external_weights_may_be_absent_and_stay_external() {
    let scratch = Scratch::empty();
    let graph = (Graph::default()
        .input("x", F32, "n 32")
        .external("w", &[32, 32], "w.bin")
        .external("b", &[32], "b.bin"))
    .node("turned = Transpose w")
    .node("product = MatMul x turned")
    .node("y = Add product b")
    .node("dead = Neg x")
    .output("y");
    let (model, written) = (graph.save(&scratch, "model"), scratch.path("out/folded.onnx"));
    let absent = call(&["census", &model]).succeeds();
    assert_eq!(
        (statuses(&absent).as_str(), absent.rules("warning")),
        ("blocked runtime runtime runtime", vec!["census/unreadable"])
    );
    call(&["check", &model]).fails("onnx/external-data", &["w.bin", "b.bin"]);

    let floats = |count: u16| Vec::from_iter((0..count).flat_map(|n| f32::from(n).to_le_bytes()));
    scratch.write("w.bin", floats(1024));
    scratch.write("b.bin", floats(32));
    call(&["census", &model, "--dim", "n=2", "--write", &written]).succeeds();
    let again = call(&["census", &written, "--verify"]).succeeds();
    assert_eq!(
        (statuses(&again).as_str(), &again.json["facts"]["x"]),
        ("runtime runtime", &json!([2, 32]))
    );
    let data = fs::read(scratch.path("out/folded.onnx.data")).unwrap();
    assert!(fs::metadata(&written).unwrap().len() < 1000 && data.starts_with(&floats(32)));
    assert_eq!(data[4096..4104], [0f32.to_le_bytes(), 32f32.to_le_bytes()].concat());
    crate::support::command(&["census", &model, "--write", &scratch.path("w.bin")])
        .assert()
        .code(2);
}

#[test]
fn the_demo_draws_the_same_picture_from_its_folded_graphs() {
    let (original, folded) = (Scratch::of("shapes"), Scratch::of("shapes"));
    let pins = [
        "--pin",
        "sample=1,4,16,16",
        "--pin",
        "timestep=1",
        "--pin",
        "encoder_hidden_states=1,8,32",
    ];
    for (component, pins) in [
        ("unet", &pins[..]),
        ("text_encoder", &["--pin", "input_ids=1,8"]),
        ("vae_decoder", &["--dim", "batch=1"]),
    ] {
        let written = folded.path(&format!("{component}/model.onnx"));
        let flags = [
            "census",
            original.root(),
            "--component",
            component,
            "--verify",
            "--write",
            &written,
        ];
        let before = call(&[&flags, pins].concat()).succeeds().json["components"][component].take();
        let after = call(&["census", &written]).succeeds().json;
        assert!(
            before["counts"]["folded"].as_u64() > Some(0) && after["counts"]["folded"] == 0,
            "{component}"
        );
    }
    let image = |scratch: &Scratch| {
        (
            scratch.run(&["--steps", "4", "--optimize", "none"]).succeeds(),
            scratch.array::<f32>("out/image.npy"),
        )
            .1
    };
    assert!(image(&original) == image(&folded));
}

#[test]
fn the_projections_of_the_prompt_are_repeated_at_every_step() {
    let components = call(&["census", &fixture("shapes")]).succeeds().json["components"].take();
    let name = |index: &Value| {
        components["unet"]["nodes"][index.as_u64().unwrap() as usize]["name"]
            .as_str()
            .unwrap()
    };
    let repeated: Vec<_> = components["unet"]["repeated"].as_array().unwrap().iter().map(name).collect();
    assert_eq!(
        repeated
            .iter()
            .filter(|name| name.ends_with("to_k/MatMul") || name.ends_with("to_v/MatMul"))
            .count(),
        4
    );
    assert!(repeated.iter().all(|name| name.contains("cross_attention")), "{repeated:?}");
    assert_eq!(components["text_encoder"]["repeated"], json!([]));
}

#[test]
fn editing_a_pin_moves_the_counts() {
    let scratch = Scratch::empty();
    let mut terminal = Terminal::open(&[&heads().save(&scratch, "heads")]);
    terminal.see("symbolic      3").press(":why target\r").see("is not pinned");
    terminal.press(":pin x=1,2\r").see("the model declares");
    terminal
        .press(":pin x=1,2,8\r")
        .see("folded        4 +3")
        .see("3 nodes changed")
        .see("[1,2,2,-1]");
    terminal
        .press("/n_y\r\tj\r")
        .see("target")
        .see("int64[4]")
        .press("q")
        .ends_well();
}

#[test]
fn escape_clears_the_filter() {
    let scratch = Scratch::empty();
    let mut terminal = Terminal::open_with(&[&heads().save(&scratch, "heads")], (160, 48), &[]);
    terminal
        .see("symbolic      3")
        .press(":filter symbolic\r")
        .see(", only symbolic");
    terminal.press("\x1b").see("all nodes are shown");
    assert!(!terminal.text().contains(", only symbolic"));
}

#[test]
fn stepping_pins_the_shapes_that_are_seen() {
    let mut terminal = Terminal::open_with(&["demo"], (160, 48), &[]);
    terminal.see("paused").press("3").see("? symbolic    154");
    terminal
        .press("1:step 5\r")
        .see("Next: unet")
        .see("census 229 folded, 204 runtime, 12 repeated");
    terminal
        .press("3")
        .see("sample (seen)")
        .see("symbolic → folded")
        .press("q")
        .ends_well();
}

#[test]
fn a_sparse_constant_has_its_dense_value() {
    for indices in ["dims: [2] int64_data: [1, 2]", "dims: [2, 2] int64_data: [0, 1, 1, 0]"] {
        let tensor = format!(
            "dims: [2, 2] values {{ data_type: 7 dims: [2] int64_data: [5, 6] }} indices {{ data_type: 7 {indices} }}"
        );
        let attribute =
            format!("attribute {{ name: 'sparse_value' type: SPARSE_TENSOR sparse_tensor {{ {tensor} }} }}");
        let graph = Graph::default().node_with("c = Constant", &attribute).node("y = Neg c");
        assert_eq!(census(&graph, &[]).succeeds().json["values"]["y"]["data"], json!([0, -5, -6, 0]));
    }
}

#[test]
fn the_interface_takes_the_flags_that_verify_and_write() {
    let scratch = Scratch::empty();
    let (model, written) = (heads().save(&scratch, "heads"), scratch.path("folded.onnx"));
    let flags = [&*model, "--pin", "x=1,2,8", "--verify", "--values", "--write", &written];
    call(&flags).succeeds().says("held 4 folded values").says("1 of 5 nodes");
    assert_eq!(statuses(&call(&["census", &written])), "runtime");
    Terminal::open(&flags).see("1 of 5 nodes").press("q").ends_well();
    command(&[&fixture("shapes"), "--write", &written]).assert().code(2);
}
