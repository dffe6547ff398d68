//! What `run` and the interface write, and what they must never replace.

use std::fs;

use crate::{
    graphs::{F32, Graph, I64},
    support::{Answer, Scratch, call, command, fixture},
};

/// Picks the element `i` of a table in `table.data`. It fails for an `i` above 1.
fn model(scratch: &Scratch) -> String {
    scratch.write("table.data", [1f32, 2.0].map(f32::to_le_bytes).concat());
    let graph = Graph::default().input("i", I64, "1").external("table", &[2], "table.data");
    graph.node("y = Gather table i").output("y").save(scratch, "m")
}

fn pick(scratch: &Scratch, index: usize, flags: &[&str]) -> Answer {
    call(&[&["run", &model(scratch), "--input", &format!("i={index}")], flags].concat())
}

#[test]
#[cfg(unix)]
fn a_target_that_is_an_input_or_a_model_is_wrong_usage() {
    let scratch = Scratch::empty();
    let model = Graph::default()
        .input("y0", F32, "1")
        .node("y = Neg y0")
        .output("y")
        .save(&scratch, "m");
    call(&["run", &model, "--input", "y0=1", "--out", scratch.root()]).succeeds();
    let input = format!("y0={}", scratch.path("y.npy"));
    std::os::unix::fs::symlink(&model, scratch.path("link")).unwrap();
    scratch.write("other.onnx", "a model");
    let script = scratch.write("script", "continue");
    let contents = || ["m.textproto", "y.npy", "other.onnx"].map(|name| fs::read(scratch.path(name)).unwrap());
    let before = contents();
    for start in [&["run", &model][..], &[&model], &[&model, "--script", &script]] {
        let refused = |flag: &str, target: &str| {
            command(&[start, &["--input", &input, flag, &scratch.path(target)]].concat())
                .assert()
                .code(2);
        };
        for target in ["m.textproto", "link", "y.npy", "other.onnx"] {
            ["--record", "--headroom", "--out"]
                .into_iter()
                .for_each(|flag| refused(flag, target));
        }
        refused("--out", "");
    }
    assert_eq!(contents(), before);
}

#[test]
fn two_flags_may_not_name_one_file() {
    let scratch = Scratch::empty();
    for flags in [
        ["--record", "a.run", "--headroom", "./new/../a.run"],
        ["--record", "out", "--out", "out"],
        ["--headroom", "out/last.npy", "--out", "out"],
    ] {
        let mut run = command(&["run", &fixture("counter"), "--input", "start=0"]);
        run.args(flags).current_dir(scratch.root()).assert().code(2);
    }
    assert_eq!(fs::read_dir(scratch.root()).unwrap().count(), 0);
}

#[test]
fn an_unwritable_target_is_found_before_anything_runs() {
    let scratch = Scratch::empty();
    let target = scratch.write("plain", "") + "/inside";
    for flag in ["--record", "--headroom", "--out"] {
        assert_eq!(
            pick(&scratch, 0, &[flag, &target]).fails("file/unwritable", &["inside"]).json["invocations"],
            0
        );
    }
    for verb in ["record", "headroom"] {
        let answer =
            scratch.script(&model(&scratch), &format!("{verb} {}", scratch.path("table.data")), &["--input", "i=0"]);
        assert_eq!(answer.says("a file that this command reads").status, 1);
    }
}

#[test]
fn a_run_that_did_not_finish_never_replaces_a_finished_record() {
    let scratch = Scratch::empty();
    let record = scratch.path("a.run");
    let read = |name: &str| fs::read(scratch.path(name)).unwrap();
    pick(&scratch, 0, &["--record", &record]).succeeds();
    let finished = read("a.run");

    assert_eq!(pick(&scratch, 5, &["--record", &record]).status, 1);
    assert_eq!(pick(&scratch, 1, &["--record", &record, "--break", "model"]).status, 1);
    let scripted = scratch.script(&model(&scratch), &format!("record {record}"), &["--input", "i=5"]);
    assert_eq!(scripted.says("a.partial.run; the run did not finish").status, 1);
    assert_eq!(read("a.run"), finished);

    // A finished record is kept under the name of a partial one too.
    pick(&scratch, 1, &["--record", &scratch.path("a.partial.run")]).succeeds();
    let other = read("a.partial.run");
    pick(&scratch, 5, &["--record", &record]);
    assert!(fs::exists(scratch.path("a.partial-2.run")).unwrap());
    pick(&scratch, 1, &["--record", &record]).succeeds();
    assert_ne!(read("a.run"), finished);
    assert_eq!(read("a.partial.run"), other);
    assert!(!fs::exists(scratch.path("a.partial-2.run")).unwrap());
}

#[test]
fn an_unfinished_record_gives_way_to_the_next() {
    let scratch = Scratch::empty();
    let record = scratch.path("a.run");
    pick(&scratch, 0, &["--record", &record, "--break", "model"]);
    pick(&scratch, 5, &["--record", &record]);
    assert!(String::from_utf8_lossy(&fs::read(&record).unwrap()).contains("\"outcome\":\"failed"));
    assert!(!fs::exists(scratch.path("a.partial.run")).unwrap());
}
