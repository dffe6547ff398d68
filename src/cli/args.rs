//! The command line. What is here is a promise: flags may be added, but none removed or changed.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};

use crate::engine::{
    run::Request,
    runtime::{Optimize, Settings},
};

/// A debugger for ONNX and GGUF models: step a denoising loop, and trace each weight to its checkpoint.
#[derive(Parser)]
#[command(name = "lineage-tui", version, arg_required_else_help = true)]
#[command(override_usage = "lineage-tui PATH [OPTIONS]\n       lineage-tui COMMAND [OPTIONS]")]
#[command(
    after_help = "Exit status: 0 accepted or finished; 1 refused or failed; 2 wrong usage, or a path that cannot be opened."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,
    /// A package or file to open in the interface; without a terminal it is checked
    pub path: Option<PathBuf>,
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub interface: Interface,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Open the built-in demo, a tiny diffusion model that draws shapes
    Demo(Demo),
    /// Judge a package or file, and list every finding
    Check(Check),
    /// Run a package to its end
    Run(Run),
    /// Print the digests of a package or file
    Digest {
        path: PathBuf,
        /// Count only this stored node in a manifest's stored payload bytes; may be repeated
        #[arg(long, value_name = "NODE_ID")]
        stored: Vec<String>,
    },
    /// Print one source tensor's lineage from a manifest
    Slice { manifest: PathBuf, source_name: String },
    /// Write a manifest in its canonical form, sealed
    Seal {
        manifest: PathBuf,
        #[arg(long, value_name = "FILE")]
        write: PathBuf,
    },
    /// Explain a rule, or list them all
    Explain { rule: Option<String> },
    /// Say which runtime, providers and terminal features were found
    Doctor {
        /// Do not fetch ONNX Runtime if it is not found
        #[arg(long)]
        offline: bool,
    },
}

#[derive(Args)]
pub struct Demo {
    /// Copy the demo package into this new folder, and do not open it
    #[arg(long, value_name = "DIR")]
    pub write: Option<PathBuf>,
    #[command(flatten)]
    pub interface: Interface,
}

#[derive(Args)]
pub struct Check {
    pub path: PathBuf,
    /// Read only a package's metadata, not its graphs
    #[arg(long)]
    pub metadata_only: bool,
    #[command(flatten)]
    pub lineage: LineageOptions,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Lineage")]
pub struct LineageOptions {
    /// A manifest for the package, in place of its own tensor_execution_manifest.json
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// Hold the manifest against the files in this folder
    #[arg(long, value_name = "DIR")]
    pub artifacts: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    pub path: PathBuf,
    #[command(flatten)]
    pub options: RunOptions,
}

#[derive(Args)]
pub struct Interface {
    #[command(flatten)]
    pub run: RunOptions,
    #[command(flatten)]
    pub lineage: LineageOptions,
    /// Carry out the `:` commands in this file, one on each line; works without a terminal too
    #[arg(long, value_name = "FILE", help_heading = "Interface")]
    pub script: Option<PathBuf>,
    /// Draw with ASCII characters only
    #[arg(long, help_heading = "Interface")]
    pub ascii: bool,
    /// How to draw pictures
    #[arg(long, value_name = "HOW", default_value = "auto", help_heading = "Interface")]
    pub pictures: Pictures,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Pictures {
    /// Ask for a graphics protocol if the terminal's name suggests that it has one
    Auto,
    /// Always ask the terminal for a graphics protocol
    Ask,
    /// Use half blocks
    Blocks,
}

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct RunOptions {
    /// Give an input a .npy file or a literal such as 7.5 or [[1,2]]
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    input: Vec<(String, String)>,
    /// The prompt, turned into tokens by the package's tokenizer.json
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The negative prompt; with --prompt alone it is the empty text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    negative_prompt: Option<String>,
    /// The input with the role `seed`
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<String>,
    /// The input with the role `max_iterations`, else `max_output_tokens`
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    steps: Option<String>,
    /// The input with the role `guidance_scale`
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    guidance: Option<String>,
    /// Write each output here as .npy when the run ends, with .png or .wav beside a picture or sound
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Threads for ONNX Runtime's operators; 0 or none lets it choose
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=1024))]
    threads: Option<u16>,
    /// How far ONNX Runtime rewrites the graphs
    #[arg(long, value_name = "LEVEL", default_value = "all", ignore_case = true)]
    optimize: Level,
    /// cpu, cuda, tensorrt, coreml or directml; an error if it is not available
    #[arg(long, value_name = "NAME", default_value = "cpu")]
    provider: String,
    /// Do not fetch ONNX Runtime if it is not found
    #[arg(long)]
    offline: bool,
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

fn assignment(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or_else(|| "there is no `=`".into())
}

impl RunOptions {
    pub fn request(&self) -> Request {
        Request {
            inputs: self.input.clone(),
            prompt: self.prompt.clone(),
            negative_prompt: self.negative_prompt.clone(),
            seed: self.seed.clone(),
            steps: self.steps.clone(),
            guidance: self.guidance.clone(),
        }
    }

    pub fn settings(&self) -> Settings {
        let optimize = match self.optimize {
            Level::None => Optimize::None,
            Level::Basic => Optimize::Basic,
            Level::Extended => Optimize::Extended,
            Level::All => Optimize::All,
        };
        Settings {
            threads: self.threads.map(usize::from),
            optimize,
            provider: self.provider.clone(),
            offline: self.offline,
        }
    }
}
