//! What a path that does not run looks like, and what would.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{engine::pipeline, finding::listed, format::files::has_extension};

/// How many entries of one folder are looked at.
const MOST_ENTRIES: usize = 1000;

/// In the folder and in those just below it, in the order of their names.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .take(MOST_ENTRIES)
            .map(|entry| entry.path())
            .collect::<Vec<_>>()
    };
    let mut found = list(folder);
    found.extend(
        found
            .iter()
            .flat_map(|below| list(below))
            .take(MOST_ENTRIES)
            .collect::<Vec<_>>(),
    );
    found.sort();
    found
}

pub fn what_would_run(path: &Path) -> String {
    let entries = if path.is_dir() {
        entries(path)
    } else {
        vec![path.to_owned()]
    };
    let with = |extensions: &[&str]| {
        entries
            .iter()
            .filter(|entry| extensions.iter().any(|extension| has_extension(entry, extension)))
            .collect::<Vec<_>>()
    };
    let shown = path.display();
    let runnable: Vec<_> = entries
        .iter()
        .filter(|entry| pipeline::recognise(entry).is_some())
        .map(|entry| entry.display())
        .collect();

    if !runnable.is_empty() {
        format!("it does not run as a whole; name one of the things in it that do: {}", listed(runnable))
    } else if let Some(gguf) = with(&["gguf"]).first() {
        let gguf = gguf.display();
        format!(
            "a GGUF file runs in llama.cpp and not here; `check {gguf}` reads it, and `trace CHECKPOINT {gguf}` compares it"
        )
    } else if !with(&["safetensors", "bin", "pt", "pth", "ckpt"]).is_empty() {
        let folder = if path.is_dir() {
            shown.to_string()
        } else {
            "FOLDER".into()
        };
        format!(
            "it looks like a PyTorch checkpoint, which must be exported to run: `optimum-cli export onnx --model {folder} --task TASK OUT`, or `torch.onnx.export`"
        )
    } else if !with(&["h5", "keras", "tflite"]).is_empty() || path.join("saved_model.pb").exists() {
        "it looks like a TensorFlow model, which must be converted to ONNX to run, as by `tf2onnx`".into()
    } else if !with(&["ort"]).is_empty() {
        "it has a model in ONNX Runtime's own .ort format, which we do not read; name the .onnx file that it was made from".into()
    } else if let Some(script) = with(&["py"]).first() {
        format!(
            "it has no model, but Python; `record --write a.run -- python {}` keeps the calls that a program makes",
            script.display()
        )
    } else if path.is_dir() {
        format!(
            "it has no .onnx file, no {} and no .safetensors file",
            pipeline::markers().collect::<Vec<_>>().join(", no ")
        )
    } else {
        "only a model, a package, an export or a record can be run; try `lineage-tui check` on it".into()
    }
}
