//! What a path that does not run looks like, and what would.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{KINDS, recognise};
use crate::{finding::listed, format::files::has_extension};

/// How many entries of one folder are looked at.
const MOST_ENTRIES: usize = 1000;

fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.take(MOST_ENTRIES).map(|entry| entry.path()).collect()
}

/// In the folder and in those just below it, in the order of their names. A file stands for itself.
fn entries(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let mut found = list(path);
    let below: Vec<_> = found.iter().flat_map(|folder| list(folder)).take(MOST_ENTRIES).collect();
    found.extend(below);
    found.sort();
    found
}

pub fn what_would_run(path: &Path) -> String {
    let entries = entries(path);
    let first_with = |extensions: &[&str]| {
        let has_one = |entry: &&PathBuf| extensions.iter().any(|extension| has_extension(entry, extension));
        entries.iter().find(has_one).map(|entry| entry.display())
    };
    let runnable = entries.iter().filter(|entry| recognise(entry).is_some());
    let runnable: Vec<_> = runnable.map(|entry| entry.display()).collect();

    let has_graph = first_with(&["onnx"]).is_some();
    if has_graph && path.join("tokenizer.json").exists() && !path.join("config.json").exists() {
        format!(
            "it has no config.json to say what the model is; copy the checkpoint's there, or name a graph: {}",
            listed(runnable)
        )
    } else if !runnable.is_empty() {
        format!("it does not run as a whole; name one of the things in it that do: {}", listed(runnable))
    } else if first_with(&["safetensors", "bin", "pt", "pth", "ckpt"]).is_some() {
        let folder = if path.is_dir() { path } else { Path::new("FOLDER") };
        format!(
            "it looks like a PyTorch checkpoint, which must be exported to run: \
             `optimum-cli export onnx --model {} --task TASK OUT`, or `torch.onnx.export`",
            folder.display()
        )
    } else if first_with(&["h5", "keras", "tflite"]).is_some() || path.join("saved_model.pb").exists() {
        "it looks like a TensorFlow model, which must be converted to ONNX to run, as by `tf2onnx`".into()
    } else if first_with(&["ort"]).is_some() {
        "it has a model in ONNX Runtime's own .ort format, which we do not read; \
         name the .onnx file that it was made from"
            .into()
    } else if let Some(script) = first_with(&["py"]) {
        format!(
            "it has no model, but Python; `record --write a.run -- python {script}` \
             keeps the calls that a program makes"
        )
    } else if path.is_dir() {
        let markers: Vec<_> = KINDS.iter().filter_map(|kind| kind.marker).collect();
        format!("it has no .onnx file, no {} and no .safetensors file", markers.join(", no "))
    } else {
        "only a model, a package, an export or a record can be run; try `lineage-tui check` on it".into()
    }
}
