//! Judging a large manifest, browsing it, and verifying a large file.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use serde_json::{Map, Value, json};

use crate::{
    engine::{Progress, weights::artifacts::file_digest},
    format::files::Mapped,
    in_turns,
    interface::key_to_frame,
    process::{BINARY, cost},
    terminal::Terminal,
    timed,
};

pub fn large_manifests(shared: &Path, scratch: &Path) {
    let [small, large] = [5_000, 50_000].map(|sources| {
        let path = scratch.join(format!("{sources}.json"));
        let script = shared.join("tools/big_manifest.py");
        assert!(
            Command::new("python3")
                .arg(script)
                .arg(sources.to_string())
                .stdout(File::create(&path).unwrap())
                .status()
                .unwrap()
                .success()
        );
        path.display().to_string()
    });
    let check = |path: &str| cost(&[BINARY, "check", path]);
    let load = || {
        cost(&["python3", "-c", "import json, os, sys; kept = json.load(open(sys.argv[1])); os._exit(0)", &large]).wall
    };
    let (ours, python) = in_turns(5, || check(&large).wall, load);
    let (ten_times, once) = in_turns(5, || check(&large).wall, || check(&small).wall);
    let memory = check(&large).peak_bytes / fs::metadata(&large).unwrap().len() as f64;
    println!(
        "check of 50,000 sources: {:.2}x json.load ({python:.2} s), {:.1}x 5,000 sources ({once:.2} s), peak {memory:.2}x the file",
        ours / python,
        ten_times / once
    );

    let mut terminal = Terminal::open_with(&[&large], (160, 48), &[]);
    terminal.see("Sources");
    let keys = "jljjljjjljjjj/layers.77.experts.100.up\rjjjjjjjjhhll".chars();
    let mut answer = |key: char| {
        let seen = terminal.raw.len();
        timed(|| _ = terminal.press(&key.to_string()).until("a frame", |terminal| terminal.raw.len() > seen))
    };
    let mut times: Vec<_> = keys.map(&mut answer).collect();
    times.sort();
    println!(
        "from key to frame in that manifest, moving and searching: median {:.1?}, worst {:.1?}",
        times[times.len() / 2],
        times[times.len() - 1]
    );
}

/// Four bf16 tensors of 1 GiB. The file is sparse, so that the disk's speed is no part of it.
pub fn verifying(demo: &str, scratch: &Path) {
    const TENSOR_BYTES: u64 = 1 << 30;
    let (file, path, shape) =
        (scratch.join("large.safetensors"), scratch.join("large.json"), [TENSOR_BYTES / 8192, 4096]);
    let described = |index: u64| json!({"dtype": "BF16", "shape": shape, "data_offsets": [index * TENSOR_BYTES, (index + 1) * TENSOR_BYTES]});
    let header = format!(
        "{:4088}",
        Value::from((0..4).map(|index| (index.to_string(), described(index))).collect::<Map<_, _>>()).to_string()
    );
    fs::write(&file, [&4088u64.to_le_bytes(), header.as_bytes()].concat()).unwrap();
    File::options().write(true).open(&file).unwrap().set_len(4096 + 4 * TENSOR_BYTES).unwrap();
    let digests: Value =
        serde_json::from_slice(&Command::new(BINARY).args(["digest", "--json"]).arg(&file).output().unwrap().stdout)
            .unwrap();
    let mut sha256 = String::new();
    let hashing =
        timed(|| sha256 = file_digest(&Mapped::open(&file).unwrap(), &Progress::default()).unwrap().to_string());

    let mut manifest: Value =
        serde_json::from_slice(&fs::read(format!("{demo}/tensor_execution_manifest.json")).unwrap()).unwrap();
    let node = |index: u64| {
        let (id, tensor) = (index.to_string(), &digests["tensors"][index.to_string()]);
        json!({"node_id": id, "stage": "source", "semantic_name": id, "shape": shape, "layout": "row-major-outermost-first-v1",
            "codec": {"kind": "dense", "dtype": "bf16"}, "byte_len": TENSOR_BYTES, "byte_sha256": tensor["byte_sha256"],
            "logical_f32_sha256": tensor["logical_f32_sha256"],
            "artifact_region": {"artifact_id": "large.safetensors", "byte_offset": 4096 + index * TENSOR_BYTES, "byte_len": TENSOR_BYTES}})
    };
    let disposition = |index: u64| json!({"source_node_id": index.to_string(), "disposition": "excluded", "reason": "unused", "terminal_node_ids": []});
    manifest["artifacts"] = json!([{"artifact_id": "large.safetensors", "role": "source", "byte_len": 4096 + 4 * TENSOR_BYTES, "sha256": sha256}]);
    (manifest["nodes"], manifest["dispositions"]) = ((0..4).map(node).collect(), (0..4).map(disposition).collect());
    (manifest["transforms"], manifest["operations"]) = (json!([]), json!([]));
    fs::write(&path, manifest.to_string()).unwrap();
    let path = path.to_str().unwrap();
    cost(&[BINARY, "seal", path, "--write", path]);
    key_to_frame(
        "while verifying",
        Terminal::open_with(&[path], (160, 48), &[]).see("Sources").press("v").see("verifying"),
        "Details",
    );
    let ours = cost(&[BINARY, "check", path, "--artifacts", scratch.to_str().unwrap()]);
    let (ratio, cores) = (ours.wall.div_duration_f64(hashing), ours.cpu_seconds / ours.wall.as_secs_f64());
    println!(
        "verifying 4 GiB: {ratio:.2}x one SHA-256 of it ({hashing:.1?}), {cores:.2} cores busy, peak {:.0} MiB",
        ours.peak_bytes / f64::from(1 << 20)
    );
}
