//! The groups of flags that several commands share, and what each means to the engine.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use super::{
    pipeline_flags::{PipelineFlags, assignment},
    surveys::SurveyFlags,
};
use crate::{
    engine::{
        census::{Pin, PinError},
        context::{Optimize, Settings},
        open::Opener,
        pipeline::{ANY_MODEL, Flag, Request},
    },
    graph::precision::Emulation,
    tensor::{DType, compare::Tolerance},
};

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct InputOptions {
    /// A literal such as [[1,2]], a .npy or raw file, a picture or a sound; with no NAME, a .npz of all inputs or a folder of those
    #[arg(long, value_name = "NAME=VALUE", value_parser = input, help_heading = ANY_MODEL)]
    input: Vec<(String, String)>,
    #[command(flatten)]
    flags: PipelineFlags,
}

/// The shapes of the inputs that are made up.
#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct ShapeOptions {
    /// For a lone model: the shape of an input that gets seeded random values
    #[arg(long, value_name = "INPUT=1,10")]
    pub pin: Vec<Pin>,
    /// The same for a named dimension, in every input that has it
    #[arg(long, value_name = "SYMBOL=N", value_parser = symbol_size)]
    pub dim: Vec<(String, usize)>,
}

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct RunOptions {
    #[command(flatten)]
    pub inputs: InputOptions,
    /// Write each output here as .npy when the run ends, with .png or .wav beside a picture or sound
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Stop at `nonfinite`, or as soon as an expression such as 'absmax(latent) > 20' holds
    #[arg(long = "break", value_name = "COND")]
    pub conditions: Vec<String>,
    /// Record every invocation in this file, whose name should end in .run
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Record only digests and statistics
    #[arg(long, requires = "record")]
    pub no_tensors: bool,
    #[command(flatten)]
    pub surveys: SurveyFlags,
    /// The memory and disk for going back; past it, moments are recomputed
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_byte_size)]
    pub history_budget: usize,
    #[command(flatten)]
    pub runtime: RuntimeOptions,
}

#[derive(Args)]
#[command(next_help_heading = "ONNX Runtime")]
pub struct RuntimeOptions {
    /// Threads for ONNX Runtime's operators; 0 or none lets it choose
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=1024))]
    threads: Option<u16>,
    /// How far ONNX Runtime rewrites the graphs; by default all, or what a record says
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    optimize: Option<Level>,
    /// Turn off one of ONNX Runtime's optimisers or rewrite rules, as `bisect` names them; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    disable_optimizer: Vec<String>,
    /// Load a library of custom operators, which runs its code; may be repeated
    #[arg(long, value_name = "LIBRARY", value_parser = existing_file)]
    custom_ops: Vec<PathBuf>,
    /// Round every value and weight as a GPU holds them; sums inside one operator stay in float32
    #[arg(long, value_name = "DTYPE", ignore_case = true)]
    emulate: Option<Half>,
    /// cpu, cuda, tensorrt, coreml or directml; an error if it is not available
    #[arg(long, value_name = "NAME", default_value = "cpu")]
    provider: String,
    /// Do not fetch ONNX Runtime if it is not found
    #[arg(long)]
    offline: bool,
    /// The memory for one batch of operators whose values are looked at
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = parse_byte_size)]
    probe_budget: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    #[value(aliases = ["disable", "disabled", "off", "0"])]
    None,
    #[value(alias = "1")]
    Basic,
    #[value(alias = "2")]
    Extended,
    #[value(aliases = ["3", "99"])]
    All,
}

#[derive(Clone, Copy, ValueEnum)]
enum Half {
    #[value(aliases = ["fp16", "f16"])]
    Float16,
    #[value(alias = "bf16")]
    Bfloat16,
}

/// A path alone has no name.
fn input(text: &str) -> Result<(String, String), String> {
    if std::path::Path::new(text).exists() {
        Ok((String::new(), text.into()))
    } else {
        assignment(text).map_err(|why| why + " between a name and a value, and no file or folder has this name")
    }
}

/// In full, since the loader would look for a bare name among the system's libraries.
fn existing_file(text: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(text)
}

pub fn symbol_size(text: &str) -> Result<(String, usize), PinError> {
    text.parse::<Pin>()?.into_symbol()
}

/// `512MiB`, `2G` or a number of bytes.
pub fn parse_byte_size(text: &str) -> Result<usize, String> {
    let size = parse_size::Config::new().with_binary().parse_size(text);
    size.map(|bytes| bytes as usize)
        .map_err(|_| "write a number of bytes, or a size such as 512MiB".into())
}

impl RunOptions {
    /// Whether a flag was given that means nothing unless the run goes ahead.
    pub fn asks_for_run(&self) -> bool {
        let writes = self.out.is_some() || self.record.is_some();
        writes || !self.surveys.0.is_empty() || !self.conditions.is_empty() || self.request().asks_for_run()
    }

    pub fn request(&self) -> Request {
        self.inputs.request()
    }
}

impl InputOptions {
    pub fn request(&self) -> Request {
        let mut request = self.flags.0.clone();
        request.inputs.clone_from(&self.input);
        request
    }

    pub fn default_to(&mut self, flag: &'static Flag, value: &str) {
        if self.flags.0.get(flag).is_none() {
            self.flags.0 = self.flags.0.clone().with(flag, value);
        }
    }

    pub fn request_with(&self, shapes: &ShapeOptions) -> Request {
        let mut request = self.request();
        request.pins.clone_from(&shapes.pin);
        request.symbols.clone_from(&shapes.dim);
        request
    }
}

impl RuntimeOptions {
    pub fn settings(&self) -> Settings {
        let optimize = self.optimize.map(|level| match level {
            Level::None => Optimize::None,
            Level::Basic => Optimize::Basic,
            Level::Extended => Optimize::Extended,
            Level::All => Optimize::All,
        });
        Settings {
            threads: self.threads.map(usize::from),
            optimize,
            provider: self.provider.clone(),
            offline: self.offline,
            probe_budget: self.probe_budget,
            disabled_optimizers: self.disable_optimizer.iter().map(|name| name.trim().into()).collect(),
            custom_ops: self.custom_ops.clone(),
            emulation: self.emulate.map(|half| {
                Emulation::of(if matches!(half, Half::Float16) {
                    DType::F16
                } else {
                    DType::BF16
                })
            }),
            ..Settings::default()
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Manifests")]
pub struct LineageOptions {
    /// A manifest for the package, in place of its own tensor_execution_manifest.json
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// Verify the manifest against the files in this folder
    #[arg(long, value_name = "DIR")]
    pub artifacts: Option<PathBuf>,
}

impl LineageOptions {
    pub fn opener(&self, path: &Path, request: Request) -> Opener {
        Opener {
            path: path.into(),
            request,
            manifest: self.manifest.clone(),
            artifacts: self.artifacts.clone(),
            checkpoint: None,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Comparing")]
pub struct ToleranceOptions {
    /// Elements differ where abs(a - b) > atol + rtol * abs(b)
    #[arg(long, value_name = "X", default_value = "1e-5", value_parser = tolerance)]
    atol: f64,
    /// The part of that bound which grows with the reference
    #[arg(long, value_name = "Y", default_value = "1e-4", value_parser = tolerance)]
    rtol: f64,
}

impl ToleranceOptions {
    pub fn tolerance(&self) -> Tolerance {
        Tolerance { absolute: self.atol, relative: self.rtol }
    }
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|x: &f64| x.is_finite() && *x >= 0.0)
        .ok_or("write a number from 0 up")
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Census")]
pub struct CensusOptions {
    /// Fix an input's shape; ? leaves an extent open
    #[arg(long = "pin", value_name = "INPUT=1,10")]
    pub shapes: Vec<Pin>,
    /// Fix a named dimension in every input that has it
    #[arg(long, value_name = "SYMBOL=N", value_parser = symbol_size)]
    pub dim: Vec<(String, usize)>,
    /// Of a package, take this component
    #[arg(long, value_name = "NAME")]
    pub component: Option<String>,
    /// The bytes that folding may read and make; one node may take a quarter
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_byte_size)]
    pub budget: usize,
}

/// What is done with a census once it is taken.
#[derive(Args, Default)]
#[command(next_help_heading = "Census")]
pub struct Folding {
    /// Save the folded model
    #[arg(long, value_name = "FILE")]
    pub write: Option<PathBuf>,
    /// Compare every folded value and shape with a run of the original in ONNX Runtime
    #[arg(long)]
    pub verify: bool,
    /// Add the known values of at most 1,024 elements to the JSON of `census`; the interface always shows them
    #[arg(long)]
    pub values: bool,
}

impl Folding {
    pub fn is_asked(&self) -> bool {
        self.write.is_some() || self.verify
    }
}

/// For the commands that open a folder and run nothing.
#[derive(Args, Clone, Default)]
pub struct VariantOption {
    /// Of a text model with several sets of graphs, take this one, such as q4 or fp16
    #[arg(long, value_name = "NAME")]
    pub variant: Option<String>,
}

impl VariantOption {
    pub fn request(&self) -> Request {
        Request::default().with_variant(self.variant.as_deref())
    }
}
