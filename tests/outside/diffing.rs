//! `diff` compares everything, and says what it could not.

use std::{fs, io::Write};

use serde_json::{Value, json};

use crate::{
    graphs::{F16, F32, Graph, I64},
    support::{Answer, Scratch, call, fixture},
    travel::float_counter_with,
};

/// A name, a shape as NumPy writes it, and float32 elements.
pub type Array<'a> = (&'a str, &'a str, &'a [f32]);

pub fn save_arrays(scratch: &Scratch, arrays: &[Array]) -> String {
    let file = scratch.path("reference.npz");
    let mut archive = zip::ZipWriter::new(fs::File::create(&file).unwrap());
    for (name, shape, data) in arrays {
        archive
            .start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default())
            .unwrap();
        let header = format!("{:117}\n", format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}"));
        let elements = Vec::from_iter(data.iter().flat_map(|x| x.to_le_bytes()));
        archive
            .write_all(&[b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &elements].concat())
            .unwrap();
    }
    archive.finish().unwrap();
    file
}

pub fn record(scratch: &Scratch, name: &str, arguments: &[&str]) -> String {
    call(&[&["run", "--record", &scratch.path(name)], arguments].concat());
    scratch.path(name)
}

pub fn diff(a: &str, b: &str) -> Answer {
    call(&["diff", a, b])
}

pub fn unchecked(answer: &Answer) -> Vec<&str> {
    answer.json["unchecked"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["what"].as_str().unwrap())
        .collect()
}

#[test]
fn integers_agree_only_when_equal() {
    let scratch = Scratch::empty();
    let model = Graph::default()
        .input("x", I64, "2")
        .node("y = Identity x")
        .output("y")
        .save(&scratch, "m");
    let pair = |inputs: [&str; 2], flags: &[&str]| {
        let side = |name, input| record(&scratch, name, &[&[&model, "--input", input], flags].concat());
        call(&[
            "diff",
            &side("a.run", inputs[0]),
            &side("b.run", inputs[1]),
            "--atol",
            "100",
        ])
    };
    pair(["x=50256", "x=50259"], &[]).fails("diff/parts", &["50256 against 50259"]);
    let large = pair(["x=9007199254740993", "x=9007199254740992"], &[]).fails("diff/parts", &[]);
    assert_eq!(large.json["first"]["worst"]["a"], 9007199254740993i64);
    pair(["x=[1,2]", "x=[2,1]"], &["--no-tensors"]).fails("diff/parts", &["the digests differ"]);
    let ids = record(&scratch, "a.run", &[&model, "--input", "x=50256"]);
    diff(&ids, &save_arrays(&scratch, &[("y", "2,", &[50256.0, 50259.0])])).fails("diff/parts", &[]);
    diff(&ids, &save_arrays(&scratch, &[("y", "2,", &[50256.0, 50256.0])])).succeeds();
}

#[test]
fn outcomes_are_compared() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("i", I64, "1").ints("table", &[4, 5]);
    let model = graph.node("y = Gather table i").output("y").save(&scratch, "m");
    let finished = record(&scratch, "a.run", &[&model, "--input", "i=1"]);
    let failed = record(&scratch, "b.run", &[&model, "--input", "i=5"]);
    let stopped = record(&scratch, "c.run", &[&model, "--input", "i=1", "--break", "y == 5"]);
    for (a, b) in [(&finished, &failed), (&failed, &finished)] {
        assert_eq!(diff(a, b).fails("diff/parts", &["failed"]).json["first"]["component"], "model");
    }
    diff(&finished, &stopped).fails("diff/incomplete", &["stopped"]);
    let both_failed = diff(&failed, &failed);
    assert_eq!((both_failed.status, unchecked(&both_failed)), (1, vec!["the rest of the run"]));
    assert_eq!(call(&["diff", &stopped, &stopped, "--strict"]).status, 1);
    diff(&failed, &save_arrays(&scratch, &[("y", "1,", &[5.0])])).fails("diff/parts", &["never reached"]);
}

#[test]
fn final_outputs_are_compared() {
    let scratch = Scratch::empty();
    let [a, b] = ["start=7", "start=2"].map(|input| {
        record(
            &scratch,
            &format!("{input}.run"),
            &[&fixture("counter"), "--steps", "0", "--input", input],
        )
    });
    assert_eq!(diff(&a, &b).fails("diff/parts", &["7 against 2"]).json["first"]["port"], "last");
    assert_eq!(diff(&a, &a).succeeds().json["unchecked"], json!([]));
}

#[test]
fn an_output_that_one_side_lacks_is_unchecked() {
    let scratch = Scratch::empty();
    let one = Graph::default().input("x", F32, "1").node("y = Neg x").output("y");
    let both = one.clone().node("extra = Abs x").output("extra");
    let [a, b] = [("a", one), ("b", both)].map(|(name, graph)| {
        record(&scratch, &format!("{name}.run"), &[&graph.save(&scratch, name), "--input", "x=1"])
    });
    for (a, b) in [(&a, &b), (&b, &a)] {
        let answer = diff(a, b).succeeds();
        assert_eq!(unchecked(&answer), ["`model.extra`", "the output `extra`"]);
        assert!(!answer.json["headline"].as_str().unwrap().contains("agree"));
        assert_eq!(call(&["diff", a, b, "--strict"]).status, 1);
    }
}

#[test]
fn changed_external_weights_are_named_and_not_run_in_place_of_the_recorded_ones() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "1").external("w", &[1], "m.data");
    let model = graph.node("y = Mul x w").output("y").save(&scratch, "m");
    let [a, b] = [1f32, 2.0].map(|weight| {
        scratch.write("m.data", weight.to_le_bytes());
        record(&scratch, &format!("{weight}.run"), &[&model, "--input", "x=3"])
    });
    let notes = diff(&a, &b).fails("diff/parts", &[]).json["notes"].to_string();
    assert!(
        notes.contains("weights of `model` differ: `m.data`") && notes.contains("have changed since"),
        "{notes}"
    );

    let old = fixture("records/version-1.run");
    assert!(unchecked(&diff(&old, &old).succeeds())[0].contains("external weights"));
}

#[test]
fn a_reference_of_another_shape_or_count_is_a_difference() {
    let package = float_counter_with(|graph| graph.node("sum = Add a b"));
    for flags in [&[][..], &["--no-tensors"]] {
        let recorded = record(&package, "a.run", &[&[package.root(), "--input", "start=1"], flags].concat());
        let against = |array: Array| diff(&recorded, &save_arrays(&package, &[("last", "1,1", &[7.0]), array]));
        against(("added", "3,1,1", &[3.0, 5.0, 7.0])).succeeds();
        against(("total", "3,1,1", &[1.0, 3.0, 5.0])).succeeds();
        against(("stride", "1,1", &[2.0])).succeeds();
        against(("stride", "1,1", &[3.0])).fails("diff/parts", &["the input `b`"]);
        against(("added", "3,1", &[3.0, 5.0, 7.0])).fails("diff/parts", &["no stack"]);
        against(("added", "1,1", &[3.0])).fails("diff/parts", &["no stack"]);
        against(("added", "2,1,1", &[3.0, 5.0])).fails("diff/parts", &["iteration 2", "no row"]);
        against(("added", "4,1,1", &[3.0, 5.0, 7.0, 9.0])).fails("diff/parts", &["4 rows", "3 times"]);
        against(("added.3", "1,1", &[9.0])).fails("diff/parts", &["never reached"]);
        against(("trail", "3,", &[3.0, 5.0, 7.0])).fails("diff/parts", &["float32[1,3] against float32[3]"]);
        assert_eq!(
            unchecked(&against(("typo", "1,", &[0.0])).succeeds()),
            ["the reference `typo`", "the output `trail`"]
        );
    }
}

#[test]
fn a_compared_output_has_a_reference_and_an_input_alone_is_no_comparison() {
    let scratch = Scratch::empty();
    let model = Graph::default()
        .input("x", F32, "1")
        .node("y = Neg x")
        .output("y")
        .save(&scratch, "m");
    let recorded = record(&scratch, "a.run", &[&model, "--input", "x=1"]);
    for name in ["y", "model.y"] {
        let answer = call(&[
            "diff",
            &recorded,
            &save_arrays(&scratch, &[(name, "1,", &[-1.0])]),
            "--strict",
        ])
        .succeeds();
        assert_eq!(answer.json["unreferenced"], json!([]));
    }
    diff(&recorded, &save_arrays(&scratch, &[("x", "1,", &[1.0])])).fails("diff/references", &[]);
}

#[test]
fn a_difference_that_is_only_rounding_is_called_so() {
    let scratch = Scratch::empty();
    let graph = Graph::default()
        .input("x", F32, "2")
        .node(&format!("y = Cast x to={F16}"))
        .output("y");
    let recorded = record(&scratch, "a.run", &[&graph.save(&scratch, "m"), "--input", "x=[1000.2,0.1]"]);
    let against = |data: &[f32]| diff(&recorded, &save_arrays(&scratch, &[("y", "2,", data)]));
    let rounded = against(&[1000.2, 0.1]).fails("diff/parts", &["only rounding for float16"]).json;
    assert_eq!(rounded["first"]["rounding"], Value::Bool(true));
    // An error that would be rounding for the large element is none for the small one.
    assert_eq!(against(&[1000.2, 0.2]).json["first"]["rounding"], Value::Bool(false));
}

#[test]
fn outputs_in_another_order_are_a_difference_but_a_further_output_is_none() {
    let scratch = Scratch::empty();
    let model = |name: &str, outputs: &[&str]| {
        let graph = Graph::default()
            .input("x", F32, "1")
            .node("a = Neg x")
            .node("b = Abs x")
            .node("c = Exp x");
        outputs
            .iter()
            .fold(graph, |graph, output| graph.output(output))
            .save(&scratch, name)
    };
    let original = model("original", &["a", "b"]);
    let diff = |other: &str| call(&["diff", &original, other, "--input", "x=2"]);
    diff(&model("reordered", &["b", "a"])).fails("diff/order", &["by place"]);
    diff(&model("longer", &["a", "b", "c"])).succeeds();
}

#[test]
fn agreement_on_made_up_inputs_is_no_pass() {
    let scratch = Scratch::empty();
    let [a, b] = ["Relu", "Identity"].map(|operator| {
        let graph = Graph::default().input("x", F32, "2");
        graph.node(&format!("y = {operator} x")).output("y").save(&scratch, operator)
    });
    let made_up = call(&["diff", &a, &b, "--strict"]);
    assert_eq!(
        (made_up.status, &made_up.json["unchecked"][0]["what"]),
        (1, &json!("whether they agree in use"))
    );
    call(&["diff", &a, &b, "--strict", "--input", "x=[1,2]"]).succeeds();
    call(&["diff", &a, &b, "--input", "x=[1,-2]"]).fails("diff/parts", &[]);
}

#[test]
fn agreement_of_records_on_made_up_inputs_is_no_pass() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "2").node("y = Relu x").output("y");
    let model = graph.save(&scratch, "relu");
    let made_up = scratch.path("made-up.run");
    let real = scratch.path("real.run");
    call(&["run", &model, "--record", &made_up]).succeeds();
    call(&["run", &model, "--record", &real, "--input", "x=[1,2]"]).succeeds();

    let answer = call(&["diff", &made_up, &made_up, "--strict"]);
    assert_eq!(answer.status, 1);
    assert_eq!(answer.json["unchecked"][0]["what"], json!("whether they agree in use"));
    call(&["diff", &real, &real, "--strict"]).succeeds();
}

#[test]
fn a_model_is_named_by_its_own_path() {
    let scratch = Scratch::empty();
    let one = || Graph::default().input("x", F32, "1").node("y = Neg x").output("y");
    let both = one().node("z = Abs x").output("z").save(&scratch, "both");
    let one = one().save(&scratch, "one");
    let answer = call(&["diff", &both, &one, "--input", "x=1"]);
    assert_eq!(answer.json["unchecked"][0]["why"], json!(format!("{one} has no such output")));
}
