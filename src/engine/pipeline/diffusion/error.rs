//! Why an export cannot be planned, or cannot run as it is asked to.

use std::path::PathBuf;

use crate::{
    engine::{
        pipeline::{
            error::RequestError,
            graph_file::GraphFileError,
            media::error::MediaError,
            rules::{EXPORT_PYTORCH, EXPORT_SIZE},
        },
        run::{Setting, rules::RUN_INPUT},
    },
    finding::{Finding, did_you_mean, listed},
    format::{
        diffusers::{
            ExportError,
            rules::{EXPORT_FILE, EXPORT_SETTING},
        },
        tokenizer::TokenizerError,
    },
    tensor::{SizeError, Tensor, dims},
};

#[derive(Debug, thiserror::Error)]
pub enum DiffusionError {
    #[error("this folder has PyTorch weights and no ONNX graphs")]
    Pytorch { folder: PathBuf },
    #[error("the graph `{file}` {why}")]
    Graph {
        component: &'static str,
        file: String,
        why: GraphFileError,
    },
    #[error("`{component}` has no outputs `hidden_states.N`, which this pipeline reads")]
    NoHiddenStates { component: &'static str },
    #[error("the `{component}` takes {taken} channels, and the latent has {channels}")]
    Channels {
        component: &'static str,
        taken: usize,
        channels: usize,
    },
    #[error("`{file}` cannot be read: {why}")]
    T5Tokenizer { file: String, why: TokenizerError },
    #[error("the {noun} is missing")]
    MissingPicture {
        noun: &'static str,
        input: &'static str,
        flag: &'static str,
    },
    #[error("the input `{input}` must be float32{} for this size, but is {given}", dims(shape))]
    PictureShape {
        input: &'static str,
        shape: Vec<usize>,
        given: Tensor,
    },
    #[error("--{flag} adds steps to the run, so it must be given as the export is opened")]
    LatePicture { flag: &'static str },
    #[error("--strength says how far to go from a picture, and none is given")]
    StrengthAlone,
    #[error("a strength of {strength} leaves none of the {steps} steps")]
    NoStepLeft { strength: f64, steps: usize },
    #[error(
        "the input `{input}` must be float32{} for this size and these steps, but is {given}",
        dims(shape)
    )]
    NoiseShape {
        input: &'static str,
        shape: Vec<usize>,
        given: Tensor,
    },
    #[error("{why}")]
    TooLarge { input: &'static str, why: SizeError },
    #[error("the guidance must be a finite number")]
    Guidance,
    #[error("--steps is {steps}, and this scheduler takes 1 to {most}")]
    Steps { steps: usize, most: usize },
    /// `multiple` is what both sides must be a multiple of, if that could be found.
    #[error("the size {width}x{height} cannot be drawn: {why}")]
    Size {
        width: usize,
        height: usize,
        why: SizeClash,
        multiple: Option<usize>,
    },
    #[error("the scheduler `{name}` (from {origin}) is not implemented for this pipeline")]
    UnknownScheduler {
        name: String,
        origin: &'static str,
        known: Vec<&'static str>,
    },
    #[error("the scheduler `{scheduler}` takes no setting `{key}`")]
    UnknownSetting {
        scheduler: &'static str,
        key: String,
        known: Vec<&'static str>,
    },
    #[error("the scheduler setting `{}` is {} (from {}), {why}", setting.key, shown(setting), setting.origin)]
    Setting { setting: Box<Setting>, why: Objection },
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Media(#[from] MediaError),
}

#[derive(Debug, thiserror::Error)]
pub enum SizeClash {
    #[error("the denoiser was exported for {width}x{height} only")]
    Fixed { width: usize, height: usize },
    #[error("the decoder works in blocks of {pixels} pixels")]
    Blocks { pixels: usize },
    #[error("the transformer works in patches of {pixels} pixels")]
    Patches { pixels: usize },
    #[error("the transformer has positions for {pixels} pixels along a side")]
    Positions { pixels: usize },
    #[error("in the UNet's {node}, {why}")]
    Operands { node: String, why: String },
}

/// Each completes a sentence about a setting's value.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("and must be {wanted}")]
    Type { wanted: String },
    #[error("and only {implemented} is implemented")]
    Unimplemented { implemented: &'static str },
    #[error("and only true is implemented")]
    MustBeOn,
    #[error("which needs at least two steps")]
    NeedsTwoSteps,
    #[error("which with {steps} steps puts the first timestep past the last of training")]
    PastTraining { steps: usize },
}

fn shown(setting: &Setting) -> String {
    match setting.value.as_str() {
        Some(text) => text.to_owned(),
        None => format!("{:.60}", setting.value.to_string()),
    }
}

impl Objection {
    pub fn to(self, setting: &Setting) -> DiffusionError {
        DiffusionError::Setting { setting: setting.clone().into(), why: self }
    }
}

impl From<DiffusionError> for Finding {
    fn from(error: DiffusionError) -> Self {
        use DiffusionError::*;

        let message = error.to_string();
        let under = |rule| Self::error(rule, message);
        match error {
            Pytorch { folder } => under(&EXPORT_PYTORCH).help(format!(
                "export it first: optimum-cli export onnx --model {} NEW_FOLDER",
                folder.display()
            )),
            Graph { component, .. } | NoHiddenStates { component } | Channels { component, .. } => {
                under(&EXPORT_FILE).about(component)
            }
            T5Tokenizer { file, .. } => under(&EXPORT_FILE).about(file),
            MissingPicture { input, flag, .. } => under(&RUN_INPUT).about(input).help(format!("give --{flag} FILE")),
            PictureShape { input, .. } => under(&RUN_INPUT).about(input),
            LatePicture { flag } => under(&RUN_INPUT).about(format!("--{flag}")),
            StrengthAlone => under(&RUN_INPUT).about("--strength").help("give --image FILE".to_owned()),
            NoStepLeft { .. } => under(&RUN_INPUT)
                .about("--strength")
                .help("raise --strength or --steps".to_owned()),
            NoiseShape { input, .. } | TooLarge { input, .. } => under(&RUN_INPUT).about(input),
            Guidance => under(&RUN_INPUT).about("--guidance"),
            Steps { .. } => under(&RUN_INPUT).about("--steps"),
            Size { width, height, multiple, .. } => {
                let help = multiple.map(|multiple| {
                    let [width, height] = [width, height].map(|side| side.next_multiple_of(multiple));
                    format!("both sides must be multiples of {multiple}, such as {width}x{height} for --size")
                });
                under(&EXPORT_SIZE).about("--size").help(help)
            }
            UnknownScheduler { name, known, .. } => under(&EXPORT_SETTING)
                .about(name)
                .help(format!("--scheduler takes {}", listed(known))),
            UnknownSetting { key, known, .. } => {
                let help =
                    did_you_mean(&key, known.iter().copied()).unwrap_or_else(|| format!("it takes {}", listed(known)));
                under(&EXPORT_SETTING).about(key).help(help)
            }
            Setting { setting, why } => {
                let key = setting.key;
                let help = match why {
                    Objection::Unimplemented { implemented } => {
                        Some(format!("to run without it, give --scheduler-config {key}={implemented}"))
                    }
                    Objection::MustBeOn => Some(format!("give --scheduler-config {key}=true")),
                    Objection::Type { .. } | Objection::PastTraining { .. } | Objection::NeedsTwoSteps => None,
                };
                under(&EXPORT_SETTING).about(key).help(help)
            }
            Export(error) => error.into(),
            Request(error) => error.into(),
            Media(error) => error.into(),
        }
    }
}
