use crate::support::*;

/// The colour of the figure, and its shape by how much of its bounding box it fills.
fn describe(scratch: &Scratch) -> String {
    let image = image::open(scratch.path("out/image.png")).unwrap().into_rgb8();
    let is_coloured = |rgb: &[u8; 3]| rgb.iter().max().unwrap() - rgb.iter().min().unwrap() > 90;
    let figure: Vec<_> = image.enumerate_pixels().filter(|(_, _, pixel)| is_coloured(&pixel.0)).collect();
    let extent = |along: fn(&(u32, u32, &image::Rgb<u8>)) -> u32| {
        figure.iter().map(along).max().unwrap() - figure.iter().map(along).min().unwrap() + 1
    };
    let is_bright = |channel: usize| {
        figure.iter().map(|(_, _, pixel)| usize::from(pixel[channel])).sum::<usize>() / figure.len() > 140
    };
    let colour = match [0, 1, 2].map(is_bright) {
        [true, false, false] => "red",
        [false, true, false] => "green",
        [false, false, true] => "blue",
        [true, true, false] => "yellow",
        _ => "muddy",
    };
    let shape = match figure.len() as f64 / f64::from(extent(|pixel| pixel.0) * extent(|pixel| pixel.1)) {
        0.89.. => "square",
        0.68.. => "circle",
        _ => "triangle",
    };
    format!("a {colour} {shape}")
}

#[test]
fn the_picture_matches_the_prompt_in_colour_and_shape() {
    let package = Scratch::of("shapes");
    package.run(&[]).succeeds();
    assert_eq!(describe(&package), "a red circle");
    for (seed, colour) in ["red", "green", "blue", "yellow"].iter().enumerate() {
        for shape in ["circle", "square", "triangle"] {
            let prompt = format!("a {colour} {shape}");
            package.run(&["--prompt", &prompt, "--seed", &seed.to_string()]).succeeds();
            assert_eq!(describe(&package), prompt);
        }
    }
}

#[test]
fn any_number_of_steps_works() {
    let package = Scratch::of("shapes");
    for steps in [7, 33] {
        let answer = package
            .run(&["--prompt", "A Blue Square", "--steps", &steps.to_string()])
            .succeeds();
        assert_eq!(answer.json["outputs"]["latent_trajectory"]["shape"][3], 16 * steps);
        assert_eq!(describe(&package), "a blue square");
    }
}

#[test]
fn prompts_are_padded_or_cut_to_the_port() {
    let package = Scratch::of("shapes");
    let latent = |flags: &[&str]| {
        (
            package.run(&[flags, &["--steps", "2"]].concat()).succeeds(),
            package.array::<f32>("out/latent.npy"),
        )
            .1
    };
    assert_eq!(latent(&["--prompt", "a red circle"]), latent(&[]));
    assert_ne!(latent(&["--negative-prompt", "red"]), latent(&[]));
    assert_ne!(latent(&["--guidance", "7.5"]), latent(&[]));
    for (prompt, word) in [("a a a a a a a a a red circle", "cut to 8"), ("a red cat", "`cat`")] {
        let answer = package.run(&["--prompt", prompt, "--steps", "1"]).succeeds();
        assert_eq!(answer.rules("warning"), ["run/prompt"]);
        assert!(answer.json["findings"].to_string().contains(word));
    }
    Scratch::of("counter")
        .run(&["--prompt", "x"])
        .fails("run/input", &["prompt_tokens"]);
}

#[test]
fn the_binary_carries_the_demo() {
    let scratch = Scratch::empty();
    call(&["demo", "--write", scratch.root()]).succeeds();
    scratch.check().succeeds();
    command(&["demo", "--write", scratch.root()]).assert().code(2);
}
