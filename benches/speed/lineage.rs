//! Judging a large manifest, and verifying a large file.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use lineage_tui::measured::{Mapped, Progress, file_digest};
use serde_json::{Map, Value, json};

use crate::{
    figure::{self, Target, mebibytes},
    in_project,
    process::{BINARY, best_of, cost},
    shared, text_of, timed,
};

const SPARSE_FILE: &str = "large.safetensors";
const LOAD_IN_PYTHON: &str = "import json, os, sys; kept = json.load(open(sys.argv[1])); os._exit(0)";

/// Each with its number of sources.
pub fn large_manifests(scratch: &Path) -> Vec<(usize, String)> {
    let Some(script) = shared("tools/big_manifest.py") else {
        return Vec::new();
    };
    let make = |sources: usize| {
        let path = scratch.join(format!("{sources}.json"));
        let mut python = Command::new("python3");
        python
            .arg(&script)
            .arg(sources.to_string())
            .stdout(File::create(&path).unwrap());
        assert!(python.status().unwrap().success());
        (sources, text_of(&path))
    };
    [5_000, 50_000].map(make).into()
}

pub fn checking(scratch: &Path) {
    let mut times = Vec::new();
    for (sources, path) in large_manifests(scratch) {
        let [ours, python] = best_of(5, &[BINARY, "check", &path], &["python3", "-c", LOAD_IN_PYTHON, &path]);
        figure::times(
            &format!("{sources} sources, against `json.load`"),
            [ours.wall, python.wall],
            Target::Ratio(1.0),
        );
        let sizes = [ours.peak_bytes, fs::metadata(path).unwrap().len()];
        let target = if sources == 50_000 {
            Target::Ratio(2.0)
        } else {
            Target::None
        };
        figure::sizes(&format!("{sources} sources: peak, against the file's size"), sizes, target);
        times.push(ours.wall);
    }
    if let [fewer, more] = times[..] {
        figure::times("50000 sources, against 5000", [more, fewer], Target::Ratio(12.0));
    }
}

fn sha256_of(file: &Path) -> String {
    file_digest(&Mapped::open(file).unwrap(), &Progress::default())
        .unwrap()
        .to_string()
}

/// Four bf16 tensors. The file is sparse, so that the disk's speed is no part of any figure.
pub fn manifest_of_a_sparse_file(scratch: &Path, mebibytes: u64) -> String {
    let tensor_bytes = (mebibytes << 20) / 4;
    let (file, path, shape) = (scratch.join(SPARSE_FILE), scratch.join("large.json"), [tensor_bytes / 8192, 4096]);
    let described = |index: u64| json!({"dtype": "BF16", "shape": shape, "data_offsets": [index * tensor_bytes, (index + 1) * tensor_bytes]});
    let header = format!(
        "{:4088}",
        Value::from((0..4).map(|index| (index.to_string(), described(index))).collect::<Map<_, _>>()).to_string()
    );
    fs::write(&file, [&4088u64.to_le_bytes(), header.as_bytes()].concat()).unwrap();
    File::options()
        .write(true)
        .open(&file)
        .unwrap()
        .set_len(4096 + 4 * tensor_bytes)
        .unwrap();
    let digests: Value = serde_json::from_slice(
        &Command::new(BINARY)
            .args(["digest", "--json"])
            .arg(&file)
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    let sha256 = sha256_of(&file);

    let mut manifest: Value =
        serde_json::from_slice(&fs::read(in_project("fixtures/shapes/tensor_execution_manifest.json")).unwrap())
            .unwrap();
    let node = |index: u64| {
        let (id, tensor) = (index.to_string(), &digests["tensors"][index.to_string()]);
        json!({"node_id": id, "stage": "source", "semantic_name": id, "shape": shape, "layout": "row-major-outermost-first-v1",
            "codec": {"kind": "dense", "dtype": "bf16"}, "byte_len": tensor_bytes, "byte_sha256": tensor["byte_sha256"],
            "logical_f32_sha256": tensor["logical_f32_sha256"],
            "artifact_region": {"artifact_id": SPARSE_FILE, "byte_offset": 4096 + index * tensor_bytes, "byte_len": tensor_bytes}})
    };
    let disposition = |index: u64| json!({"source_node_id": index.to_string(), "disposition": "excluded", "reason": "unused", "terminal_node_ids": []});
    manifest["artifacts"] =
        json!([{"artifact_id": SPARSE_FILE, "role": "source", "byte_len": 4096 + 4 * tensor_bytes, "sha256": sha256}]);
    (manifest["nodes"], manifest["dispositions"]) = ((0..4).map(node).collect(), (0..4).map(disposition).collect());
    (manifest["transforms"], manifest["operations"]) = (json!([]), json!([]));
    fs::write(&path, manifest.to_string()).unwrap();
    let path = text_of(&path);
    cost(&[BINARY, "seal", &path, "--write", &path]);
    path
}

pub fn verifying(scratch: &Path) {
    for size in [410, 4096] {
        let (manifest, file) = (manifest_of_a_sparse_file(scratch, size), scratch.join(SPARSE_FILE));
        let ours = cost(&[BINARY, "check", &manifest, "--artifacts", &text_of(scratch)]);
        let what = format!("{size} MiB, against one SHA-256 of it; {}", ours.cores_busy());
        figure::times(&what, [ours.wall, timed(|| drop(sha256_of(&file)))], Target::None);
        let what = format!("{size} MiB: peak, against the file's size");
        figure::sizes(&what, [ours.peak_bytes, size << 20], Target::AtMost(mebibytes(512)));
    }
}
