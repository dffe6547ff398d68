//! Stable Diffusion export folders, and lone models.

use std::fs;

use serde_json::{Value, json};

use crate::{
    graphs::{F32, Graph, I64},
    support::{Answer, Scratch, call, fixture},
    terminal::Terminal,
};

const CONFIG: &str = "scheduler/scheduler_config.json";

fn draw(export: &Scratch, flags: &[&str]) -> Answer {
    let usual = [("--prompt", "a photo of a cat"), ("--size", "32x32"), ("--steps", "2")]
        .into_iter()
        .filter(|(flag, _)| !flags.contains(flag));
    export.run(&[&usual.flat_map(<[_; 2]>::from).collect::<Vec<_>>(), flags].concat())
}

#[test]
fn each_scheduler_setting_is_reported_with_its_origin() {
    let flags = [
        "--scheduler",
        "ddim",
        "--scheduler-config",
        "prediction_type=v_prediction",
    ];
    let ran = draw(&Scratch::of("export"), &flags).succeeds().json;
    assert_eq!(
        ran["scheduler"]["prediction_type"],
        json!({"value": "v_prediction", "from": "--scheduler-config"})
    );
    assert_eq!(ran["scheduler"]["beta_end"], json!({"value": 0.012, "from": "scheduler_config.json"}));
}

#[test]
fn the_seed_decides_the_noise() {
    let export = Scratch::of("export");
    let latents = |seed| {
        (
            draw(&export, &["--seed", seed, "--scheduler", "euler-ancestral"]).succeeds(),
            export.array::<f32>("out/latents.npy").1,
        )
            .1
    };
    let first = latents("1");
    assert!(latents("1") == first && latents("2") != first);
    export
        .script(export.root(), &format!("view noise;save {}", export.path("noise.npy")), &["--prompt", ""])
        .succeeds();
    let (shape, noise) = export.array::<f32>("noise.npy");
    let [mean, variance] = [1, 2].map(|power| noise.iter().map(|x| x.powi(power)).sum::<f32>() / noise.len() as f32);
    assert!(
        shape == [1, 4, 64, 64] && mean.abs() < 0.03 && (variance - 1.0).abs() < 0.04,
        "{mean} {variance}"
    );
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let with = |from, to| Scratch::of("export").edit_file(CONFIG, from, to);
    let export = Scratch::of("export");
    draw(&with("\"trained_betas\": null", "\"trained_betas\": [0.1]"), &[])
        .fails("export/setting", &["trained_betas", "[0.1]"]);
    let unknown = Scratch::of("export").edit_file("model_index.json", "PNDMScheduler", "UniPCMultistepScheduler");
    draw(&unknown, &[]).fails("export/setting", &["UniPCMultistepScheduler", "dpmpp-2m"]);
    draw(&unknown, &["--scheduler", "ddim"]).succeeds();
    draw(&with("\"skip_prk_steps\": true", "\"skip_prk_steps\": false"), &[])
        .fails("export/setting", &["skip_prk_steps"]);
    for (scheduler, setting) in [
        ("ddim", "thresholding=true"),
        ("ddim", "use_karras_sigmas=true"),
        ("dpmpp-2m", "solver_order=3"),
        ("euler-ancestral", "prediction_type=sample"),
        ("pndm", "prediction_type=sample"),
        ("euler", "prediction_type=flow_prediction"),
        ("lms", "beta_end=lots"),
    ] {
        draw(&export, &["--scheduler", scheduler, "--scheduler-config", setting])
            .fails("export/setting", &[setting.split('=').next().unwrap()]);
    }
    draw(&export, &["--steps", "0"]).fails("run/input", &["1 to 1000"]);
    draw(&export, &["--size", "40x32"]).fails("export/size", &["40x32", "multiples of 16, such as 48x32"]);
    draw(&export, &["--size", "33x32"]).fails("export/size", &["blocks of 8"]);
    export.run(&[]).fails("run/input", &["--prompt"]);
    call(&["run", &fixture("shapes"), "--scheduler", "ddim"]).fails("run/input", &["--scheduler has no meaning"]);
}

#[test]
fn a_folder_that_cannot_run_is_named_before_anything_does() {
    let broken = |change: &dyn Fn(&Scratch)| {
        let export = Scratch::of("export");
        change(&export);
        assert_eq!(export.check().status, 1);
        let answer = draw(&export, &[]);
        assert_eq!(answer.json["invocations"], 0);
        answer
    };
    broken(&|export| fs::remove_file(export.path("unet/weights.pb")).unwrap())
        .fails("workflow/artifact-missing", &["weights.pb"]);
    broken(&|export| fs::remove_dir_all(export.path("vae_decoder")).unwrap())
        .fails("export/file", &["vae_decoder/model.onnx"]);
    broken(&|export| fs::remove_file(export.path("tokenizer/merges.txt")).unwrap())
        .fails("export/file", &["merges.txt"]);
    broken(&|export| _ = export.write("unet/model.onnx", "version https://git-lfs.github.com/spec/v1\n"))
        .fails("export/file", &["Git LFS pointer"]);
    broken(&|export| _ = export.write("model_index.json", r#"{"_class_name": "SanaPipeline"}"#))
        .fails("export/pipeline", &["SanaPipeline"]);
    let pytorch = |export: &Scratch| {
        ["unet", "text_encoder", "vae_decoder"]
            .iter()
            .for_each(|name| fs::remove_file(export.path(&format!("{name}/model.onnx"))).unwrap());
        export.write("unet/diffusion_pytorch_model.safetensors", "");
    };
    broken(&pytorch).fails("export/pytorch", &["optimum-cli export onnx"]);
}

#[test]
fn what_makes_a_run_differ_from_pytorch_is_a_warning() {
    let export = Scratch::of("export");
    let cut = draw(&export, &["--prompt", &("a ".repeat(75) + "horse")]).succeeds();
    assert!(
        cut.rules("warning") == ["run/prompt"]
            && cut.json["findings"][0]["message"].as_str().unwrap().ends_with("loses `horse`")
    );

    // A UNet that takes its timestep as a scalar integer, and gives it back in every element.
    let unet = (Graph::default()
        .input("sample", F32, "b 4 h w")
        .input("timestep", I64, "")
        .input("encoder_hidden_states", F32, "b 77 16"))
    .node("t = Cast timestep to=1")
    .node("shape = Shape sample")
    .node("out_sample = Expand t shape")
    .output("out_sample");
    call(&[
        "census",
        &unet.save(&export, "plain"),
        "--write",
        &export.path("unet/model.onnx"),
    ])
    .succeeds();
    assert_eq!(
        draw(&export, &["--scheduler", "euler", "--steps", "2"])
            .succeeds()
            .rules("warning"),
        [""; 0]
    );
    let truncated = draw(&export, &["--scheduler", "euler", "--steps", "3"]).succeeds();
    assert!(
        truncated.rules("warning") == ["export/timestep"]
            && truncated.json["findings"].to_string().contains("499.5; it gets 499")
    );
}

#[test]
fn other_forms_of_the_files_give_the_same_run() {
    let outputs = |export: &Scratch| {
        draw(export, &["--prompt", "The CAT's café, 42!"]).succeeds().json["invocations"].to_string()
            + &format!("{:?}", export.array::<f32>("out/latents.npy"))
    };
    let (plain, windows, single) = (Scratch::of("export"), Scratch::of("export"), Scratch::of("export"));
    for name in [
        "model_index.json",
        CONFIG,
        "tokenizer/merges.txt",
        "tokenizer/vocab.json",
        "tokenizer/special_tokens_map.json",
    ] {
        windows.write(
            name,
            format!("\u{feff}{}\n\n", plain.text(name))
                .replace('\n', "\r\n")
                .replace("  \"", "\t\""),
        );
    }
    let old_mac = Scratch::of("export");
    old_mac.write("tokenizer/merges.txt", plain.text("tokenizer/merges.txt").replace('\n', "\r"));
    let merges: Vec<Vec<String>> = plain
        .text("tokenizer/merges.txt")
        .lines()
        .skip(1)
        .map(|pair| pair.split(' ').map(Into::into).collect())
        .collect();
    let vocabulary: Value = serde_json::from_str(&plain.text("tokenizer/vocab.json")).unwrap();
    single.write(
        "tokenizer/tokenizer.json",
        json!({"model": {"type": "BPE", "vocab": vocabulary, "merges": merges}}).to_string(),
    );
    ["vocab.json", "merges.txt"]
        .iter()
        .for_each(|name| fs::remove_file(single.path(&format!("tokenizer/{name}"))).unwrap());
    let expected = outputs(&plain);
    assert_eq!([windows, old_mac, single].map(|export| outputs(&export) == expected), [true; 3]);
}

#[test]
fn a_scheduler_rewinds_and_another_prediction_type_is_a_fork() {
    let (export, flags) = (
        Scratch::of("export"),
        [
            "--prompt",
            "a cat",
            "--size",
            "32x32",
            "--steps",
            "5",
            "--history-budget",
            "0",
        ],
    );
    let commands = "next 4;print history;continue;previous 4;print history;fork v scheduler-config=prediction_type=v_prediction;compare";
    let answer = export
        .script(export.root(), commands, &flags)
        .succeeds()
        .says("main and v differ from iteration 1");
    assert_eq!(answer.messages()[0], answer.messages()[1]);

    let mut terminal = Terminal::open(&[export.root(), "--size", "32x32", "--steps", "2"]);
    terminal
        .see("the prompt is missing")
        .press("a cat\r")
        .see("paused")
        .press("c")
        .see("finished")
        .see("float32[1,3,32,32]")
        .press("q")
        .ends_well();
}

#[test]
fn a_lone_model_takes_files_or_seeded_values() {
    let scratch = Scratch::empty();
    let graph = Graph::default()
        .input("x", I64, "n")
        .input("noise", F32, "n 4 4 4")
        .node("y = Neg x")
        .node("z = Abs noise")
        .output("y")
        .output("z");
    let model = graph.save(&scratch, "model");
    let run = |flags: &[&str]| call(&[&["run", &model, "--out", &scratch.path("out")], flags].concat());
    run(&[]).fails("run/input", &["is missing", "--pin"]);
    run(&["--input", "noise=[1.5]"]).fails("run/input", &["float32[n,4,4,4]", "float32[1]"]);
    assert_eq!(run(&["--dim", "n=3"]).succeeds().json["outputs"]["z"]["shape"], json!([3, 4, 4, 4]));
    let partly = run(&["--input", "x=[7,8]"]).succeeds();
    assert_eq!(
        (scratch.integers("y"), partly.rules("warning"), &partly.json["outputs"]["z"]["shape"][0]),
        (vec![-7, -8], vec!["run/made-up"], &json!(2))
    );

    // dims: 1, data_type: 7, int64_data: 5
    scratch.write("test_data_set_0/input_0.pb", [0x08, 1, 0x10, 7, 0x3a, 1, 5]);
    let whole = run(&[
        "--input",
        &scratch.path("test_data_set_0"),
        "--input",
        &format!("noise={}", fixture("export-answers/noise.npy")),
    ])
    .succeeds();
    assert_eq!((scratch.integers("y"), whole.rules("warning").len()), (vec![-5], 0));

    let tokens = Graph::default()
        .input("prompt_tokens", I64, "1 77")
        .output("prompt_tokens")
        .save(&scratch, "tokens");
    call(&[
        "run",
        &tokens,
        "--input",
        &fixture("export-answers/lms.npz"),
        "--out",
        &scratch.path("out"),
    ])
    .succeeds();
    assert_eq!(scratch.integers("prompt_tokens")[..2], [712, 320]);
}

#[test]
fn two_lone_models_are_compared_operator_by_operator() {
    let (scratch, decoders) = (
        Scratch::empty(),
        ["shapes", "shapes-overflow"].map(|name| fixture(&format!("{name}/vae_decoder/model.onnx"))),
    );
    let run = |model: &str, flags: &[&str]| call(&[&["run", model, "--pin", "latent_sample=1,4,8,8"], flags].concat());
    let records = [0, 1].map(|side| scratch.path(&format!("{side}.run")));
    decoders
        .iter()
        .zip(&records)
        .for_each(|(model, record)| _ = run(model, &["--record", record]).succeeds());
    assert_eq!(call(&["diff", &records[0], &records[1]]).json["first"]["node"], "/vae_decoder/up1/Conv");
    assert_eq!(
        run(&decoders[1], &["--break", "nonfinite"]).json["stopped"]["node"],
        "/vae_decoder/up1/Cast"
    );
}

#[test]
fn a_unet_whose_batch_is_fixed_at_two_gives_the_same_run() {
    let (open, fixed) = (Scratch::of("export"), Scratch::of("export"));
    let pins = ["--pin", "sample=2,4,4,4", "--pin", "encoder_hidden_states=2,77,16"];
    call(
        &[
            &[
                "census",
                &open.path("unet/model.onnx"),
                "--write",
                &fixed.path("unet/model.onnx"),
            ],
            &pins[..],
        ]
        .concat(),
    )
    .succeeds();
    for guidance in ["7.5", "1"] {
        let [expected, found] = [&open, &fixed].map(|export| {
            draw(export, &["--guidance", guidance, "--negative-prompt", "a dog"]).succeeds();
            export.array::<f32>("out/latents.npy").1
        });
        assert!(expected.iter().zip(&found).all(|(a, b)| (a - b).abs() < 1e-3), "{expected:?} {found:?}");
    }
}
