//! Arrays as NumPy saves them, and sound as it is written.

use std::fs;

use crate::{
    graphs::{F32, Graph},
    support::{Answer, Scratch, call, fixture},
};

fn negate(scratch: &Scratch, file: &str) -> Answer {
    let model = Graph::default()
        .input("x", F32, "2 3")
        .node("y = Neg x")
        .output("y")
        .save(scratch, "model");
    call(&["run", &model, "--input", &format!("x={file}"), "--out", scratch.root()])
}

#[test]
fn each_way_of_saving_a_matrix_gives_that_matrix() {
    for name in [
        "version-1.npy",
        "version-2.npy",
        "version-3.npy",
        "fortran.npy",
        "big-endian.npy",
        "compressed.npz",
    ] {
        let scratch = Scratch::empty();
        negate(&scratch, &fixture(&format!("arrays/{name}"))).succeeds();
        assert_eq!(scratch.array("y.npy"), (vec![2, 3], vec![-0f32, -1.0, -2.0, -3.0, -4.0, -5.0]), "{name}");
    }
}

#[test]
fn an_array_of_another_kind_says_how_to_convert_it() {
    let scratch = Scratch::empty();
    let cases = [
        ("float64", r#"astype(\"float32\")"#),
        ("complex", "`<c8`"),
        ("records", "each field"),
        ("pickled", "`|O`"),
    ];
    for (name, help) in cases {
        negate(&scratch, &fixture(&format!("arrays/{name}.npy"))).fails("run/input", &[help]);
    }
    let huge = scratch.write("huge.npy", fs::read(fixture("arrays/version-1.npy")).unwrap());
    fs::File::options().write(true).open(&huge).unwrap().set_len(1 << 36).unwrap();
    negate(&scratch, &huge).fails("run/input", &["past the limit of 4 GiB"]);
}

#[test]
fn a_sound_is_written_with_its_channels_taking_turns() {
    let package = Scratch::empty();
    package.write(
        "inference_metadata.yaml",
        "schema_version: v1
pipeline:
  workflow:
    manifest: {}
    components: {}
    inputs:
      samples: {contract: &sound {dtype: float32, shape: [1, 2, 3]}, role: {kind: opaque}, source: {kind: application, name: samples}}
    outputs:
      sound:
        contract: *sound
        role: audio
        stage: pre_adapter
        media: {container: wav, encoding: pcm_s16_le, sample_rate_hz: 8000, channels: 2}
    steps:
    - {kind: emit, value: samples, output: sound, mode: replace}",
    );
    package.run(&["--input", "samples=[[[0, 0.5, 2], [-1, -0.5, -2]]]"]).succeeds();
    let sound = hound::WavReader::open(package.path("out/sound.wav")).unwrap();
    assert_eq!((sound.spec().channels, sound.spec().sample_rate), (2, 8000));
    let samples: Vec<i16> = sound.into_samples().map(Result::unwrap).collect();
    assert_eq!(samples, [0, -32767, 16384, -16384, 32767, -32768]);
}
