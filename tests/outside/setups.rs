//! Ordinary set-ups that are not the plainest one: caches, other dtypes, `nohup`, and older or edited exports.
#![cfg(unix)]

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use serde_json::json;

use crate::{
    graphs::{F32, Graph},
    support::{Answer, BINARY, Scratch, answer, call, command, fixture},
    terminal::Terminal,
};

const SNAPSHOT: &str = "hub/models--a--b/snapshots/main";
const SHARED_MARKER: &str = "hub/blobs/.huggingface-shared-blobs";

#[derive(Clone, Copy, PartialEq)]
enum Blobs {
    Own,
    Shared,
}

fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] })
        .collect()
}

/// A folder's files, laid out as `huggingface_hub` does it.
fn hub_cache(folder: &str, blobs: Blobs) -> Scratch {
    let cache = Scratch::empty();
    let link = |target: &str, name: &str| {
        fs::create_dir_all(Path::new(&cache.path(name)).parent().unwrap()).unwrap();
        symlink(target, cache.path(name)).unwrap();
    };
    for (number, file) in files_in(Path::new(folder)).iter().enumerate() {
        let blob = format!("hub/models--a--b/blobs/{number}");
        if blobs == Blobs::Shared {
            cache.write(SHARED_MARKER, "1\n");
            link(&cache.write(&format!("hub/blobs/{number}/{number}"), fs::read(file).unwrap()), &blob);
        } else {
            cache.write(&blob, fs::read(file).unwrap());
        }
        link(
            &cache.path(&blob),
            &format!("{SNAPSHOT}/{}", file.strip_prefix(folder).unwrap().display()),
        );
    }
    cache
}

#[test]
fn a_probe_finds_external_data_in_either_layout_of_a_hub_cache() {
    let plain = Scratch::empty();
    plain.write("w.data", [1e4f32; 2].map(f32::to_le_bytes).concat());
    plain.write("b.data", [1f32; 2].map(f32::to_le_bytes).concat());
    let weights = Graph::default()
        .input("x", F32, "2")
        .external("w", &[2], "w.data")
        .external("b", &[2], "b.data");
    weights
        .node("s = Mul x w")
        .node("t = Add s b")
        .node("y = Exp t")
        .output("y")
        .save(&plain, "model");
    for blobs in [Blobs::Own, Blobs::Shared] {
        let cache = hub_cache(plain.root(), blobs);
        let model = cache.path(&format!("{SNAPSHOT}/model.textproto"));
        let ran = call(&["run", &model, "--input", "x=[4,1]", "--break", "nonfinite"]);
        assert_eq!(ran.json["stopped"]["node"], "n_y", "{:#}", ran.json);
    }
}

#[test]
fn an_export_runs_from_shared_blobs_and_not_from_any_folder_of_that_name() {
    let cache = hub_cache(&fixture("export"), Blobs::Shared);
    let run = || {
        call(&[
            "run",
            &cache.path(SNAPSHOT),
            "--prompt",
            "a cat",
            "--size",
            "32x32",
            "--steps",
            "1",
        ])
    };
    run().succeeds();
    fs::remove_file(cache.path(SHARED_MARKER)).unwrap();
    run().fails("export/file", &["leads outside"]);
}

#[test]
fn arrays_of_ml_dtypes_are_read() {
    // The ONNX type, NumPy's word for it, and the bytes of 1 and -2.
    let cases = [(16, "<V2", &[0x80, 0x3f, 0x00, 0xc0][..]), (19, "<f1", &[0x3c, 0xc0])];
    for (dtype, descr, data) in cases {
        let scratch = Scratch::empty();
        Graph::default()
            .input("x", dtype, "2")
            .node("y = Cast x to=1")
            .output("y")
            .save(&scratch, "model");
        let scratch =
            scratch.edit_file("model.textproto", "8 opset_import { version: 18", "9 opset_import { version: 19");
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (2,), }}\n");
        let file = scratch.write(
            "x.npy",
            [
                b"\x93NUMPY\x01\x00",
                &[header.len() as u8, 0][..],
                header.as_bytes(),
                data,
            ]
            .concat(),
        );
        call(&[
            "run",
            &scratch.path("model.textproto"),
            "--input",
            &format!("x={file}"),
            "--out",
            scratch.root(),
        ])
        .succeeds();
        assert_eq!(scratch.array::<f32>("y.npy").1, [1.0, -2.0], "{descr}");
    }
}

#[test]
fn an_array_that_states_only_the_size_of_its_elements_is_refused() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "2").node("y = Neg x").output("y");
    let model = graph.save(&scratch, "model");
    // Each float8 but one is saved as the first, and plain bytes as the second.
    for (descr, data) in [("<V1", &[0x38, 0xc0][..]), ("|V2", &[0x80, 0x3f, 0x00, 0xc0])] {
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (2,), }}\n");
        let length = [header.len() as u8, 0];
        let file = scratch.write("x.npy", [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat());
        call(&["run", &model, "--input", &format!("x={file}")]).fails("run/input", &[descr, "astype"]);
    }
}

#[test]
fn a_float64_weight_is_infinite_only_if_it_is_stored_so() {
    let scratch = Scratch::empty();
    let check = |values: [f64; 2]| {
        let header = br#"{"w":{"dtype":"F64","shape":[2],"data_offsets":[0,16]}}"#;
        let file = [
            &(header.len() as u64).to_le_bytes()[..],
            header,
            &values.map(f64::to_le_bytes).concat(),
        ]
        .concat();
        call(&["check", &scratch.write("w.safetensors", file)])
    };
    check([1e300, -1e39]).succeeds();
    Terminal::open(&[&scratch.path("w.safetensors")]).see("e300");
    check([1e300, f64::INFINITY]).fails("weights/nonfinite", &["1 Inf", "column 1"]);
}

#[test]
fn an_ignored_hangup_stays_ignored() {
    let scratch = Scratch::empty();
    let script = r#"trap '' HUP; "$0" run "$1" --prompt cat --size 32x32 --steps 100 --out out > log 2>&1 &
        while kill -HUP $! 2> /dev/null; do sleep 0.02; done; wait $!"#;
    let mut shell = Command::new("bash");
    let status = shell
        .args(["-c", script, BINARY, &fixture("export")])
        .current_dir(scratch.root())
        .status()
        .unwrap();
    assert!(status.success(), "{}", scratch.text("log"));
    assert!(Path::new(&scratch.path("out/image.npy")).exists());
}

#[test]
fn a_key_at_the_end_of_a_burst_is_heard() {
    for event in ["\x1b[B", "\x1b[<65;10;10M"] {
        let mut terminal = Terminal::open(&[&fixture("counter"), "--input", "start=1"]);
        terminal.see("Steps").press(&(event.repeat(400) + "q")).ends_well();
    }
}

#[test]
fn a_wheel_is_asked_for_whatever_the_python_and_is_not_used_unless_it_is_the_published_one() {
    let scratch = Scratch::empty();
    let script = "#!/bin/sh\n[ \"$1\" = -m ] || exit 1\necho \"$@\" > \"$HOME/asked\"\necho other > onnxruntime.whl\n";
    fs::set_permissions(scratch.write("python3", script), fs::Permissions::from_mode(0o755)).unwrap();
    let doctor = answer(
        command(&["doctor"])
            .env_clear()
            .env("HOME", scratch.root())
            .env("PATH", scratch.root()),
    );
    // Nothing is fetched on a machine that has the library installed.
    if doctor.json["runtime"]["found_by"] != "the system" {
        doctor.fails("run/runtime", &["SHA-256", "not used"]);
        assert!(scratch.text("asked").contains("--python-version=3.12"));
    }
}

fn draw(export: &Scratch, flags: &str) -> Answer {
    export
        .run(&format!("--prompt <toy> {flags}").split(' ').collect::<Vec<_>>())
        .succeeds()
}

#[test]
fn timesteps_on_a_half_round_as_in_numpy() {
    let export = Scratch::of("export");
    let timesteps = |flags: &str| {
        draw(&export, &format!("--size 32x32 --guidance 1 {flags}"));
        export.array::<f32>("out/timesteps.npy").1
    };
    assert_eq!(timesteps("--scheduler dpmpp-2m --steps 30")[15], 499.0);
    assert_eq!(
        timesteps("--scheduler ddim --scheduler-config timestep_spacing=trailing --steps 48")[3],
        936.0
    );
}

#[test]
fn the_index_names_the_scheduler_and_the_pipeline_corrects_its_old_settings() {
    let export = Scratch::of("export")
        .edit_file("model_index.json", "PNDMScheduler", "DDIMScheduler")
        .edit_file("scheduler/scheduler_config.json", r#""steps_offset": 1,"#, "")
        .edit_file("scheduler/scheduler_config.json", r#""clip_sample": false"#, r#""clip_sample": true"#);
    let settings = |flags: &str| draw(&export, &format!("--size 32x32 --steps 2{flags}")).json["scheduler"].take();
    let own = settings("");
    assert_eq!(own["scheduler"], json!({"value": "ddim", "from": "model_index.json"}));
    assert_eq!(own["clip_sample"], json!({"value": false, "from": "the pipeline"}));
    assert_eq!(export.array::<f32>("out/timesteps.npy").1, [501.0, 1.0]);
    assert_eq!(settings(" --scheduler ddim")["clip_sample"]["value"], true);
    assert_eq!(settings(" --scheduler-config steps_offset=0")["steps_offset"]["value"], 0);
}

#[test]
fn an_added_token_keeps_its_id_and_brings_its_other_vectors() {
    let export = Scratch::of("export");
    export.write("tokenizer/added_tokens.json", r#"{"<toy>": 7, "<toy>_1": 9, "<toy>_3": 11}"#);
    draw(&export, "--size 32x32 --steps 1");
    let ids = export.integers("prompt_tokens");
    assert_eq!(ids[1..4], [7, 9, ids[76]]);

    let listed = r#"{"added_tokens_decoder": {"5": {"content": "<TOY>", "normalized": true}}}"#;
    export.write("tokenizer/tokenizer_config.json", listed);
    fs::remove_file(export.path("tokenizer/added_tokens.json")).unwrap();
    draw(&export, "--size 32x32 --steps 1");
    assert_eq!(export.integers("prompt_tokens")[1..3], [5, ids[76]]);
}

#[test]
fn settings_that_change_nothing_are_not_refused() {
    let export = Scratch::of("export");
    export.write("unet/config.json", r#"{"sample_size": [4, 8]}"#);
    export.write(
        "vae_decoder/config.json",
        r#"{"shift_factor": 0.0, "latents_mean": [0, 0], "latents_std": [1, 1]}"#,
    );
    assert_eq!(draw(&export, "--steps 1").json["outputs"]["latents"]["shape"], json!([1, 4, 4, 8]));
    export.write("vae_decoder/config.json", r#"{"latents_std": [1, 2]}"#);
    export.check().fails("export/setting", &["latents_std"]);
}
