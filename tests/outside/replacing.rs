//! No command replaces a file that it did not write and that the user did not name.

use std::{collections::BTreeMap, fs, path::Path};

use crate::{
    graphs::{F32, Graph, I64},
    support::{Scratch, call, command, fixture},
};

const OWN: &str = "a week of work";

fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(contents(&path));
        } else {
            found.insert(path.display().to_string(), fs::read(&path).unwrap());
        }
    }
    found
}

/// The command is wrong usage, names the file, and leaves the scratch folder as it was.
#[track_caller]
fn is_refused(scratch: &Scratch, arguments: &[&str], mention: &str) {
    let before = contents(scratch.root().as_ref());
    let output = command(arguments).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{said}");
    assert!(said.contains(mention), "`{mention}` is not in {said}");
    assert!(contents(scratch.root().as_ref()) == before, "{arguments:?} changed a file");
}

/// Each of the command's files is safe if it is the user's, or has been edited; and else the command can run again.
#[track_caller]
fn keeps_to_its_own(arguments: &[&str], status: i32, files: &[&str]) {
    for file in files {
        let folder = Scratch::empty();
        folder.write(file, OWN);
        is_refused(&folder, &[arguments, &[folder.root()]].concat(), file);
    }
    let folder = Scratch::empty();
    let arguments = [arguments, &[folder.root()]].concat();
    folder.write("notes.txt", OWN);
    command(&arguments).assert().code(status);
    command(&arguments).assert().code(status);
    assert_eq!(folder.text("notes.txt"), OWN);

    // The size stays, so that only the content tells.
    let mut edited = fs::read(folder.path(files[0])).unwrap();
    edited[0] ^= 1;
    folder.write(files[0], edited);
    is_refused(&folder, &arguments, "has been changed since");
}

/// It fails unless `d` is 0, and so `bisect` has a report to write.
fn failing(scratch: &Scratch) -> String {
    let graph = Graph::default().input("n", I64, "1").input("d", I64, "1");
    graph.node("y = Gather n d").output("y").save(scratch, "prices")
}

#[test]
fn a_bug_report() {
    let scratch = Scratch::empty();
    let model = failing(&scratch);
    let files = ["report.md", "model.onnx", "repro.py", "test_data_set_0/input_0.pb"];
    keeps_to_its_own(&["bisect", &model, "--input", "n=8", "--input", "d=2", "--write"], 1, &files);
}

#[test]
fn a_repaired_folder() {
    let arguments = [
        "repair",
        &fixture("stories"),
        "--prompt",
        "One day",
        "--max-new-tokens",
        "2",
    ];
    let flags = ["--to", "float16", "--write"];
    keeps_to_its_own(&[&arguments[..], &flags].concat(), 0, &["config.json", "tokenizer.json", "model.onnx"]);
}

#[test]
fn the_outputs_of_a_run() {
    keeps_to_its_own(
        &["run", &fixture("counter"), "--input", "start=0", "--out"],
        0,
        &["last.npy", "last.row.0.npy"],
    );
}

#[test]
fn the_man_pages() {
    keeps_to_its_own(&["man", "--write"], 0, &["lineage-tui.1"]);
}

#[test]
fn one_command_does_not_replace_what_another_wrote() {
    let (scratch, folder) = (Scratch::empty(), Scratch::empty());
    let negate = Graph::default().input("x", F32, "1").node("y = Neg x").output("y");
    let negate = negate.save(&scratch, "negate");
    call(&[
        "repair",
        &negate,
        "--input",
        "x=1",
        "--to",
        "float16",
        "--write",
        folder.root(),
    ])
    .succeeds();
    let model = failing(&scratch);
    let bisect = [
        "bisect",
        &model,
        "--input",
        "n=8",
        "--input",
        "d=2",
        "--write",
        folder.root(),
    ];
    is_refused(&folder, &bisect, "model.onnx");
}

#[test]
fn the_data_file_beside_a_model() {
    let (scratch, folder) = (Scratch::empty(), Scratch::empty());
    scratch.write("table.data", [1f32, 2.0].map(f32::to_le_bytes).concat());
    let graph = Graph::default().input("i", I64, "1").external("table", &[2], "table.data");
    let model = graph.node("y = Gather table i").output("y").save(&scratch, "m");
    let census = ["census", &model, "--write", &folder.path("folded.onnx")];
    call(&census).succeeds();
    call(&census).succeeds();
    folder.write("folded.onnx.data", OWN);
    is_refused(&folder, &census, "folded.onnx.data");
}

#[test]
fn the_interface_keeps_to_its_own_files_too() {
    let (scratch, folder) = (Scratch::empty(), Scratch::empty());
    folder.write("report.md", OWN);
    let flags = ["--input", "n=8", "--input", "d=2"];
    let answer = scratch.script(&failing(&scratch), &format!("bisect;write {}", folder.root()), &flags);
    assert_eq!(answer.says("no earlier `bisect` wrote").status, 1);
    assert_eq!(folder.text("report.md"), OWN);
}

#[test]
fn a_second_bug_report_leaves_no_input_of_the_first() {
    let (scratch, folder) = (Scratch::empty(), Scratch::empty());
    let first = [
        "bisect",
        &failing(&scratch),
        "--input",
        "n=8",
        "--input",
        "d=2",
        "--write",
        folder.root(),
    ];
    assert_eq!(call(&first).status, 1);
    assert!(fs::exists(folder.path("test_data_set_0/input_1.pb")).unwrap());

    let graph = Graph::default().input("d", I64, "1").ints("n", &[8]);
    let model = graph.node("y = Gather n d").output("y").save(&scratch, "fewer");
    assert_eq!(call(&["bisect", &model, "--input", "d=2", "--write", folder.root()]).status, 1);
    assert!(fs::exists(folder.path("test_data_set_0/input_0.pb")).unwrap());
    assert!(!fs::exists(folder.path("test_data_set_0/input_1.pb")).unwrap());
}

#[test]
fn a_checkpoint_s_own_files_are_inputs_but_an_earlier_manifest_is_not() {
    let scratch = Scratch::of("trace");
    scratch.write("checkpoint/README.md", OWN);
    let trace = [
        "trace",
        &scratch.path("checkpoint"),
        &scratch.path("model.gguf"),
        "--write",
    ];
    for name in ["README.md", "config.json"] {
        is_refused(&scratch, &[&trace[..], &[&scratch.path(&format!("checkpoint/{name}"))]].concat(), name);
    }
    for _ in 0..2 {
        call(&[&trace[..], &[&scratch.path("checkpoint/lineage.json")]].concat()).succeeds();
    }
}

#[test]
fn a_model_s_settings_are_not_replaced_though_they_are_not_read() {
    let scratch = Scratch::of("counter");
    let target = scratch.write("special_tokens_map.json", OWN);
    is_refused(
        &scratch,
        &["run", scratch.root(), "--input", "start=0", "--record", &target],
        "special_tokens_map",
    );
}

#[test]
fn a_path_that_leaves_a_missing_folder_gets_past_no_guard() {
    let scratch = Scratch::empty();
    let model = failing(&scratch);
    let name = Path::new(&model).file_name().unwrap().to_str().unwrap();
    scratch.write("y.npy", OWN);
    let (detour, folder) = (scratch.path(&format!("new/../{name}")), scratch.path("new/.."));
    let run = ["run", &model, "--input", "n=8", "--input", "d=0"];
    for flags in [["--record", &detour], ["--headroom", &detour], ["--out", &folder]] {
        is_refused(&scratch, &[&run[..], &flags].concat(), "no such folder");
    }
    is_refused(&scratch, &["census", &model, "--write", &detour], "no such folder");

    fs::create_dir(scratch.path("old")).unwrap();
    call(&[&run[..], &["--record", &scratch.path("old/../a.run")]].concat()).succeeds();
    assert!(fs::exists(scratch.path("a.run")).unwrap());
}

#[test]
fn another_package_s_files_are_not_replaced_by_another_kind() {
    let scratch = Scratch::empty();
    let model = failing(&scratch);
    for name in [
        "tensor_execution_manifest.json",
        "inference_metadata.yaml",
        "model.safetensors.index.json",
        "other.onnx.data",
    ] {
        is_refused(&scratch, &["census", &model, "--write", &scratch.write(name, OWN)], name);
    }
}

#[test]
fn a_list_of_written_files_that_is_not_ours_is_in_the_way() {
    let scratch = Scratch::empty();
    scratch.write(".lineage-tui-written.json", OWN);
    is_refused(&scratch, &["man", "--write", scratch.root()], "move it away");
}
