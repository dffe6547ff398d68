//! Folders of pictures, sentences and sound: their answers, their files, what is shown, and `diff` over samples.

use std::fs;

use image::{Rgb, RgbImage};
use serde_json::json;

use crate::{
    graphs::{F32, Graph, I64},
    support::{Scratch, call, fixture},
    terminal::Terminal,
};

const COLOURS: [(&str, [u8; 3]); 3] = [
    ("red", [200, 10, 10]),
    ("green", [10, 200, 10]),
    ("blue", [10, 10, 200]),
];

/// Its logits are the means of the channels, in this order.
fn classifier(order: [i64; 3]) -> Scratch {
    let folder = Scratch::empty();
    Graph::default()
        .input("pixel_values", F32, "1 3 8 8")
        .ints("plane", &[2, 3])
        .ints("order", &order)
        .node("means = ReduceMean pixel_values plane keepdims=0")
        .node("logits = Gather means order axis=1")
        .result("logits", F32, "1 3")
        .save_binary(&folder, "model");
    folder.write("config.json", json!({"id2label": {"0": "red", "1": "green", "2": "blue"}}).to_string());
    folder.write(
        "preprocessor_config.json",
        json!({"image_processor_type": "ViTImageProcessor", "size": 8}).to_string(),
    );
    fs::create_dir(folder.path("photos")).unwrap();
    for (name, colour) in COLOURS {
        RgbImage::from_pixel(20, 12, Rgb(colour))
            .save(folder.path(&format!("photos/{name}.png")))
            .unwrap();
    }
    folder
}

/// Each token's state is its id and its mask.
fn embedder() -> Scratch {
    let folder = Scratch::empty();
    Graph::default()
        .input("input_ids", I64, "texts tokens")
        .input("attention_mask", I64, "texts tokens")
        .ints("last", &[2])
        .node("ids = Unsqueeze input_ids last")
        .node("mask = Unsqueeze attention_mask last")
        .node("both = Concat ids mask axis=2")
        .node("last_hidden_state = Cast both to=1")
        .result("last_hidden_state", F32, "texts tokens 2")
        .save_binary(&folder, "model");
    folder.write("config.json", "{}");
    folder.write("tokenizer.json", fs::read(fixture("stories/tokenizer.json")).unwrap());
    folder
}

/// Each three samples are a frame's logits: for the blank, `A` and the space.
fn speller() -> Scratch {
    let folder = Scratch::empty();
    Graph::default()
        .input("input_values", F32, "1 samples")
        .ints("frames", &[1, -1, 3])
        .node("logits = Reshape input_values frames")
        .result("logits", F32, "1 frames 3")
        .save_binary(&folder, "model");
    folder.write("config.json", "{}");
    folder.write("vocab.json", json!({"<pad>": 0, "A": 1, "|": 2}).to_string());
    folder.write("preprocessor_config.json", json!({"sampling_rate": 1000}).to_string());
    folder
}

fn write_frames(folder: &Scratch, letters: &[usize]) -> String {
    let spec = hound::WavSpec {
        channels: 1,
        sample_rate: 1000,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    let mut writer = hound::WavWriter::create(folder.path("sound.wav"), spec).unwrap();
    let samples = letters
        .iter()
        .flat_map(|&letter| [0, 1, 2].map(|place| i16::from(place == letter) * 9000));
    samples.for_each(|sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
    folder.path("sound.wav")
}

#[test]
fn a_classifier_names_the_colour_as_a_folder_and_as_a_lone_graph() {
    let folder = classifier([0, 1, 2]);
    folder.check().succeeds();
    for (name, _) in COLOURS {
        let file = folder.path(&format!("photos/{name}.png"));
        assert_eq!(folder.run(&["--image", &file]).succeeds().json["labels"][0]["label"], name);
        let lone = call(&["run", &folder.path("model.onnx"), "--input", &file]).succeeds();
        assert_eq!(lone.json["labels"][0]["label"], name);
    }
}

#[test]
fn a_picture_in_the_wrong_range_is_not_stretched_to_look_right() {
    let folder = classifier([0, 1, 2]);
    let view = |value: &str, expected: &str| {
        let flags = [&*folder.path("model.onnx"), "--input", &format!("pixel_values={value}")];
        Terminal::open(&flags)
            .see("Run")
            .press(":continue\r")
            .see("finished")
            .press(":view pixel_values\r")
            .see(expected);
    };
    view("0.5", "-1 is black and 1 is white");
    view("200", "values lie outside");
}

#[test]
fn preparation_that_we_cannot_reproduce_is_refused_by_name() {
    for (key, value) in [
        ("do_pad", json!(true)),
        ("image_processor_type", json!("DonutImageProcessor")),
        ("resample", json!(9)),
    ] {
        let folder = classifier([0, 1, 2]);
        let mut settings = json!({"image_processor_type": "ViTImageProcessor"});
        settings[key] = value;
        folder.write("preprocessor_config.json", settings.to_string());
        folder
            .run(&["--image", &folder.path("photos/red.png")])
            .fails("media/setting", &[key]);
    }
}

#[test]
fn a_picture_that_is_cut_short_or_past_the_limit_is_refused() {
    let folder = classifier([0, 1, 2]);
    RgbImage::from_fn(64, 64, |x, y| Rgb([(x * y) as u8, 0, 0]))
        .save(folder.path("whole.jpg"))
        .unwrap();
    let whole = fs::read(folder.path("whole.jpg")).unwrap();
    let cut = folder.write("cut.jpg", &whole[..whole.len() - 200]);
    folder.run(&["--image", &cut]).fails("media/file", &["cut.jpg", "cut short"]);

    RgbImage::new(1, 1).save(folder.path("huge.bmp")).unwrap();
    let mut huge = fs::read(folder.path("huge.bmp")).unwrap();
    huge[18..26].copy_from_slice(&[20_000_u32.to_le_bytes(); 2].concat());
    folder
        .run(&["--image", &folder.write("huge.bmp", huge)])
        .fails("media/file", &["20000×20000", "limit"]);
}

#[test]
fn a_folder_of_no_known_task_opens_as_its_graphs() {
    let folder = Scratch::empty();
    folder.write("config.json", "{}");
    for name in ["first", "second"] {
        Graph::default()
            .input("x", F32, "2")
            .node("y = Neg x")
            .result("y", F32, "2")
            .save_binary(&folder, name);
    }
    folder.check().succeeds();
    folder.write("second.onnx", "not a model");
    assert_eq!(folder.check().status, 1);
}

#[test]
fn diff_over_a_folder_of_pictures_counts_the_labels_that_agree() {
    let (a, b) = (classifier([0, 1, 2]), classifier([0, 2, 1]));
    let report = call(&["diff", a.root(), b.root(), "--image", &a.path("photos")])
        .fails("diff/parts", &[])
        .json;
    assert_eq!(report["task"], json!({"figure": "top1_agreement", "value": 1.0 / 3.0}));
    assert_eq!(report["samples"]["differing"], 2);
    let same = call(&["diff", a.root(), a.root(), "--image", &a.path("photos")]).succeeds();
    assert_eq!(same.json["task"]["value"], 1.0);
}

#[test]
fn padding_does_not_change_an_embedding_and_is_shown_as_masked() {
    let folder = embedder();
    folder.run(&["--prompt", "Once"]).succeeds();
    let (_, alone) = folder.array::<f32>("out/embedding.npy");
    let prompts = ["--prompt", "Once", "--prompt", "Once upon a time there was"];
    let report = folder.run(&prompts).succeeds().json;
    assert_eq!(folder.array::<f32>("out/embedding.npy").1[..2], alone);
    assert_eq!(report["unchecked"][0]["what"], "the pooling");
    Terminal::open(&[&[folder.root()], &prompts[..]].concat())
        .see("tokenize")
        .press("c")
        .see("Answer")
        .press(":view input_ids\r")
        .see("{masked:");
}

#[test]
fn ctc_joins_repeats_unless_a_blank_parts_them() {
    let folder = speller();
    let sound = write_frames(&folder, &[1, 1, 0, 1, 2, 2, 0, 1]);
    assert_eq!(folder.run(&["--audio", &sound]).succeeds().json["text"], "AA A");
    let long = write_frames(&folder, &[0; 61_000]);
    folder.run(&["--audio", &long]).fails("media/file", &["limit of 180 s"]);
}

#[test]
fn word_errors_are_counted_against_the_words_of_b() {
    let (a, b) = (speller(), speller());
    a.write("vocab.json", json!({"<pad>": 2, "A": 1, "|": 0}).to_string());
    // A hears `AA A A`, and B `A AA A`; the first two words differ.
    let sound = write_frames(&a, &[1, 2, 1, 0, 1, 0, 2, 1]);
    let report = call(&["diff", a.root(), b.root(), "--audio", &sound]).json;
    assert_eq!(report["task"], json!({"figure": "word_error_rate", "value": 2.0 / 3.0}));
}

#[test]
fn equal_logits_under_other_labels_do_not_agree() {
    let (a, b) = (classifier([0, 1, 2]), classifier([0, 1, 2]));
    let diff = || call(&["diff", a.root(), b.root(), "--image", &a.path("photos")]);
    b.write("config.json", json!({"id2label": {"0": "blue", "1": "green", "2": "red"}}).to_string());
    diff().fails("diff/names", &["red", "blue"]);
    b.write("config.json", "{}");
    assert_eq!(diff().succeeds().json["task"]["value"], 1.0);
    a.write("photos/scan.TIFF", "");
    assert!(diff().json["unchecked"][0]["what"].as_str().unwrap().contains("scan.TIFF"));
}

#[test]
fn check_holds_the_files_against_the_graph_and_does_not_blame_them_for_our_limits() {
    let folder = classifier([0, 1, 2]);
    folder.write("config.json", json!({"id2label": {"0": "red", "1": "green"}}).to_string());
    assert_eq!(folder.check().succeeds().rules("warning"), ["media/setting"]);
    folder.write(
        "preprocessor_config.json",
        json!({"image_processor_type": "ViTImageProcessor"}).to_string(),
    );
    folder.check().fails("media/setting", &["224×224", "8×8"]);
    folder.write(
        "preprocessor_config.json",
        json!({"image_processor_type": "DPTImageProcessor"}).to_string(),
    );
    folder.write("model_fp16.onnx", "");
    let unchecked = folder.check().succeeds().json["unchecked"].to_string();
    assert!(
        unchecked.contains("DPTImageProcessor") && unchecked.contains("model_fp16.onnx"),
        "{unchecked}"
    );
}

#[test]
fn resampling_does_not_shift_a_sound() {
    let folder = speller();
    folder.write(
        "preprocessor_config.json",
        json!({"sampling_rate": 6000, "do_normalize": false}).to_string(),
    );
    let tone = |sample: usize, rate: u32| (std::f32::consts::TAU * 500.0 * sample as f32 / rate as f32).sin();
    for rate in [8000, 11_025, 44_100] {
        let spec = hound::WavSpec {
            channels: 1,
            sample_rate: rate,
            bits_per_sample: 32,
            sample_format: hound::SampleFormat::Float,
        };
        let mut writer = hound::WavWriter::create(folder.path("tone.wav"), spec).unwrap();
        (0..rate as usize).for_each(|sample| writer.write_sample(tone(sample, rate)).unwrap());
        writer.finalize().unwrap();
        folder.run(&["--audio", &folder.path("tone.wav")]).succeeds();
        let (_, heard) = folder.array::<f32>("out/input_values.npy");
        assert!((1000..5000).all(|sample| (heard[sample] - tone(sample, 6000)).abs() < 2e-3), "{rate}");
    }
}
