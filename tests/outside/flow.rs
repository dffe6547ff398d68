//! Flow matching and runs from a picture. `tests/test_denoising.py` holds their numbers against diffusers.

use crate::{
    support::{Answer, Scratch, call, fixture},
    terminal::Terminal,
};

const SMALL: [&str; 6] = [
    "--prompt",
    "a red circle",
    "--size",
    "16x24",
    "--max-sequence-length",
    "8",
];

fn draw(export: &Scratch, flags: &[&str]) -> Answer {
    export.run(&[&SMALL, flags].concat())
}

#[test]
fn the_strength_says_how_many_of_the_steps_are_run() {
    let export = Scratch::of("export-flux");
    let picture = export.path("picture.png");
    for (strength, steps) in [("1", 10), ("0.55", 6), ("0.01", 1)] {
        draw(&export, &["--image", &picture, "--steps", "10", "--strength", strength]).succeeds();
        assert_eq!(export.array::<f32>("out/latent_steps.npy").0, [steps, 1, 4, 12, 8]);
    }
}

#[test]
fn outside_the_mask_the_seed_changes_nothing() {
    let export = Scratch::of("export-flux");
    let mask = image::GrayImage::from_fn(16, 24, |_, y| [if y < 12 { 255 } else { 0 }].into());
    mask.save(export.path("mask.png")).unwrap();
    let [picture, mask] = ["picture.png", "mask.png"].map(|name| export.path(name));
    let [first, second] = ["1", "2"].map(|seed| {
        draw(&export, &["--image", &picture, "--mask", &mask, "--steps", "3", "--seed", seed]).succeeds();
        export.array::<f32>("out/latents.npy").1
    });
    for (row, (a, b)) in first.chunks(8).zip(second.chunks(8)).enumerate() {
        assert_eq!(a == b, row % 12 >= 6, "row {row}");
    }
}

#[test]
fn what_cannot_be_drawn_is_refused_by_name() {
    let export = Scratch::of("export-flux");
    let picture = export.path("picture.png");
    draw(&export, &["--strength", "0.5"]).fails("run/input", &["--image"]);
    draw(&export, &["--mask", &picture]).fails("run/input", &["the picture is missing"]);
    draw(&export, &["--image", &picture, "--strength", "1.5"]).fails("run/input", &["up to 1"]);
    draw(&export, &["--scheduler", "ddim"]).fails("export/setting", &["flow-euler"]);
    draw(&export, &["--scheduler-config", "invert_sigmas=true"]).fails("export/setting", &["invert_sigmas"]);
    export
        .run(&["--prompt", "a", "--size", "18x16"])
        .fails("export/size", &["20x16"]);
    call(&["run", &fixture("export"), "--prompt", "a", "--image", &picture]).fails("export/file", &["vae_encoder"]);
}

#[test]
fn a_shift_of_the_kind_that_is_not_in_use_gets_a_warning() {
    let export = Scratch::of("export-flux");
    let warnings = |settings: &[&str]| {
        let flags = settings.iter().flat_map(|&setting| ["--scheduler-config", setting]);
        let flags: Vec<_> = flags.chain(["--steps", "2"]).collect();
        let answer = draw(&export, &flags).succeeds();
        answer
            .rules("warning")
            .into_iter()
            .filter(|&rule| rule == "export/setting")
            .count()
    };
    assert_eq!(warnings(&["max_shift=2"]), 0);
    assert_eq!(warnings(&["shift=3"]), 1);
    assert_eq!(warnings(&["use_dynamic_shifting=false", "shift=3"]), 0);
    assert_eq!(warnings(&["use_dynamic_shifting=false", "max_shift=2"]), 1);
}

#[test]
fn the_encoder_is_checked_and_copied_though_a_run_from_noise_never_calls_it() {
    let export = Scratch::of("export-flux");
    let half = Scratch::empty();
    let flags = [
        "--steps",
        "2",
        "--to",
        "float16",
        "--min-snr",
        "20",
        "--write",
        &half.path("half"),
    ];
    call(&[&["repair", export.root()], &SMALL[..], &flags].concat()).succeeds();
    call(
        &[
            &[
                "run",
                &half.path("half"),
                "--image",
                &export.path("picture.png"),
                "--steps",
                "2",
            ],
            &SMALL[..],
        ]
        .concat(),
    )
    .succeeds();

    let export = export.edit_file("vae_encoder/config.json", "1.5", "0.5");
    assert_eq!(export.check().succeeds().rules("warning"), ["export/setting"]);
    export.write("vae_encoder/model.onnx", "not a graph");
    export.check().fails("workflow/graph-unreadable", &["vae_encoder"]);
    draw(&export, &["--steps", "1"]).succeeds();
}

#[test]
fn a_packed_latent_is_previewed_and_the_loop_goes_back_and_forks() {
    let export = fixture("export-flux");
    let mut terminal = Terminal::open_with(&[&[&*export, "--steps", "3"], &SMALL[..]].concat(), (160, 48), &[]);
    terminal.see("paused").press("nn").see("iteration 1/3");
    terminal.press(":view packed_estimate\r").see("first three channels");
    terminal.press("\x7f").see("Steps").press("N").see("iteration 0/3");
    terminal
        .press(":fork guidance_scale=9\r")
        .see("fork1")
        .press("c")
        .see("finished");
    terminal.press("q").ends_well();
}
