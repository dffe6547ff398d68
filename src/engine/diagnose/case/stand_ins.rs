//! Inputs for a run of which the user has given none. They can show a fault of the graph, and nothing about their data.

use std::{f64::consts::TAU, io, path::Path};

use hound::{SampleFormat, WavSpec, WavWriter};
use tempfile::TempDir;

use crate::{
    engine::{
        census::Pin,
        pipeline::{AUDIO, Expected, Flag, IMAGE, InputForm, NEGATIVE_PROMPT, PROMPT, Pipeline, Request, STEPS},
    },
    format::onnx::{GraphDim, Signature},
    graph::{operators::Operators, workflow::ComponentId},
};

const PROMPTS: [&str; 2] = [
    "The history of the city begins with a small village by the river, where",
    "People have lived by that river for a long time.",
];
const PHONEMES: &str = "həlˈoʊ wˈɜːld";
/// Enough to go round a denoising loop, and through its decoder.
const FEW_STEPS: &str = "4";
const PICTURE_SIDE: usize = 224;
const SOUND_RATE: u32 = 16_000;
const SOUND_SECONDS: u32 = 2;
/// Of any axis of which nothing is known.
const USUAL_EXTENT: usize = 16;

pub struct StandIns {
    pub request: Request,
    /// The flag with which the user would give real inputs.
    pub flag: &'static str,
    /// Whether they are random numbers, which a graph may rightly choke on.
    pub are_noise: bool,
    /// It holds the picture or the sound.
    _folder: Option<TempDir>,
}

impl StandIns {
    /// `None` if the request has inputs, or if none can be made up.
    pub fn needed_by(pipeline: &dyn Pipeline, request: &Request) -> io::Result<Option<Self>> {
        let plan = &pipeline.program().plan;
        let forms: Vec<_> = plan.inputs.iter().map(|slot| pipeline.input_form(&slot.name)).collect();
        if forms.iter().any(|form| matches!(form, InputForm::ValueOrShape)) {
            let graph = pipeline.program().operators(ComponentId::new(0)).and_then(Result::ok);
            return Ok(match graph {
                Some(graph) if !pipeline.has_real_inputs(request) => Some(Self::of_shapes(graph, request)),
                _ => None,
            });
        }
        // A negative prompt may be left out.
        let mut flags: Vec<_> = forms.iter().filter_map(InputForm::text_flag).collect();
        flags.retain(|&flag| *flag != NEGATIVE_PROMPT);
        if !request.inputs.is_empty() || flags.iter().any(|flag| request.get(flag).is_some()) {
            return Ok(None);
        }
        let of_flag = |flag: &&'static Flag| Self::of_flag(flag, pipeline, request.clone());
        flags.first().map(of_flag).transpose()
    }

    fn of_flag(flag: &'static Flag, pipeline: &dyn Pipeline, mut request: Request) -> io::Result<Self> {
        let mut folder = None;
        if *flag == IMAGE || *flag == AUDIO {
            let file = folder.insert(tempfile::tempdir()?).path().join("stand-in");
            let write = if *flag == IMAGE { write_picture } else { write_sound };
            write(&file)?;
            request = request.with(flag, file.to_string_lossy());
        } else if *flag == PROMPT {
            let count = if pipeline.takes_several_prompts() { 2 } else { 1 };
            request = PROMPTS[..count].iter().fold(request, |request, &text| request.and(flag, text));
        } else {
            request = request.with(flag, PHONEMES);
        }
        if pipeline.flags().contains(&&STEPS) && request.get(&STEPS).is_none() {
            request = request.with(&STEPS, FEW_STEPS);
        }
        Ok(Self {
            request,
            flag: flag.name,
            are_noise: false,
            _folder: folder,
        })
    }

    /// A lone model makes up its values itself, once every axis has an extent.
    fn of_shapes(graph: &Operators, request: &Request) -> Self {
        let expected = Expected::beside(&graph.model.path, request);
        let mut completed = request.clone();
        for (input, _) in graph.inputs().filter(|&(_, has_default)| !has_default) {
            let name = &*graph.values[input].name;
            let signature = graph.signature(input);
            if request.pins.iter().all(|pin| pin.name != name)
                && let Some(extents) = usual_extents(name, &signature, request, &expected)
            {
                completed.pins.push(Pin { name: name.into(), extents });
            }
            // A random mask may hide a whole row, which no program does.
            if name.ends_with("attention_mask") {
                completed.set_input(name, "1".into());
            }
        }
        Self {
            request: completed,
            flag: "input",
            are_noise: true,
            _folder: None,
        }
    }
}

fn usual_extents(name: &str, port: &Signature, request: &Request, expected: &Expected) -> Option<Vec<Option<usize>>> {
    let dims = port.shape.as_ref()?;
    let is_picture = dims.len() == 4 && !name.starts_with("past");
    let has_channels_last = dims.last().and_then(GraphDim::fixed).is_some_and(|extent| extent <= 4);
    let square = [PICTURE_SIDE; 2];
    let size = expected
        .pictures(port)
        .map_or(square, |preparation| preparation.size_of_result(square));
    let extent = |(axis, dim): (usize, &GraphDim)| {
        let symbol = dim.to_string();
        let chosen = request
            .symbols
            .iter()
            .find(|(own, _)| *own == symbol)
            .map(|&(_, extent)| extent);
        let usual = match axis {
            _ if symbol.contains("batch") => 1,
            _ if symbol.starts_with("past") && !symbol.contains('+') => 0,
            0 if dims.len() > 1 => 1,
            1 | 2 if is_picture && has_channels_last => size[axis - 1],
            1 if is_picture => 3,
            2 | 3 if is_picture => size[axis - 2],
            _ if expected.waveform().is_ok() => SOUND_RATE as usize,
            _ => USUAL_EXTENT,
        };
        Some(dim.fixed().or(chosen).unwrap_or(usual))
    };
    Some(dims.iter().enumerate().map(extent).collect())
}

/// Waves of colour, which differ in each direction and in each channel.
fn write_picture(file: &Path) -> io::Result<()> {
    let side = PICTURE_SIDE as u32;
    let level = |x: u32, y: u32, channel: u32| {
        let phase = f64::from(x * (channel + 2) + y * (5 - channel)) / f64::from(side);
        (127.5 + 100.0 * (TAU * phase).sin()) as u8
    };
    let picture = image::RgbImage::from_fn(side, side, |x, y| [0, 1, 2].map(|channel| level(x, y, channel)).into());
    picture
        .save_with_format(file, image::ImageFormat::Png)
        .map_err(io::Error::other)
}

/// A rising tone that swells and fades.
fn write_sound(file: &Path) -> io::Result<()> {
    let spec = WavSpec {
        channels: 1,
        sample_rate: SOUND_RATE,
        bits_per_sample: 32,
        sample_format: SampleFormat::Float,
    };
    let mut writer = WavWriter::create(file, spec).map_err(io::Error::other)?;
    for index in 0..SOUND_RATE * SOUND_SECONDS {
        let time = f64::from(index) / f64::from(SOUND_RATE);
        let sample = 0.3 * (TAU * 1.5 * time).sin() * (TAU * (150.0 + 100.0 * time) * time).sin();
        writer.write_sample(sample as f32).map_err(io::Error::other)?;
    }
    writer.finalize().map_err(io::Error::other)
}
