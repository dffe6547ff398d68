//! The command line. What is here is a promise: flags may be added, but none removed or changed.

mod diagnoses;
mod options;
mod overview;
mod parameters;
mod pipeline_flags;
mod surveys;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::{Args, CommandFactory, FromArgMatches, Parser, ValueEnum};
pub use diagnoses::{DiagnosisCommand, ProgramOptions};
pub use options::{
    CensusOptions, Folding, InputOptions, LineageOptions, RunOptions, RuntimeOptions, ShapeOptions, ToleranceOptions,
    VariantOption,
};

use crate::engine::repair::{Rung, figures};

/// A debugger for ONNX and GGUF models.
#[derive(Parser)]
#[command(name = "lineage-tui", version, arg_required_else_help = true)]
#[command(override_usage = "lineage-tui PATH [OPTIONS]\n       lineage-tui COMMAND [OPTIONS]")]
#[command(
    after_help = "Exit status: 0 accepted, finished or equal; 1 refused, failed, stopped or different; 2 wrong usage, or a path that cannot be opened."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,
    /// A package, export folder, model, manifest, weight file or record to open in the interface; without a terminal it is checked
    pub path: Option<PathBuf>,
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Exit with status 1 if anything was left unchecked
    #[arg(long, global = true)]
    pub strict: bool,
    #[command(flatten)]
    pub interface: Interface,
    #[command(flatten)]
    pub folding: Folding,
}

impl Arguments {
    /// Ends the process if they are wrong, or ask for help.
    pub fn of_process() -> Self {
        let command = Self::command();
        let overview = overview::of(&command);
        let mut command = command.override_help(overview);
        if !io::stdout().is_terminal() {
            // Unwrapped, each flag is one line for `grep`.
            command = command.term_width(0);
        }
        let parsed = Self::from_arg_matches(&command.get_matches_mut());
        parsed.unwrap_or_else(|error| error.format(&mut command).exit())
    }
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    #[command(flatten)]
    Diagnose(DiagnosisCommand),
    /// Open a built-in tiny model, which draws shapes or writes stories
    Demo(Demo),
    /// Run a model, a package or a record to its end
    Run(Run),
    /// Record the calls to ONNX Runtime of a program in any language
    Record(Record),
    /// Write a float16 or small model that works, or mend a GGUF
    Repair(Repair),
    /// Say which nodes of a graph fold, and why the others do not
    Census(Census),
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
    /// Print a script that makes a shell complete commands and flags
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or with --write save one for each command
    Man {
        #[arg(long, value_name = "DIR")]
        write: Option<PathBuf>,
    },
    /// Print our licence, and the notices of the libraries that are built in
    Licenses,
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
    /// Take the variant whose decoder overflows float16, and so draws a black picture
    #[arg(long)]
    pub overflow: bool,
    /// Take a tiny language model, which writes short stories
    #[arg(long, conflicts_with = "overflow")]
    pub text: bool,
    #[command(flatten)]
    pub interface: Interface,
}

#[derive(Args)]
pub struct Run {
    pub path: PathBuf,
    #[command(flatten)]
    pub options: RunOptions,
    #[command(flatten)]
    pub shapes: ShapeOptions,
}

#[derive(Args, Default)]
pub struct Record {
    /// The record, whose name should end in .run
    #[arg(long, value_name = "FILE")]
    pub write: PathBuf,
    /// Record only this component, which is named after its model's file; may be repeated
    #[arg(long, value_name = "COMPONENT")]
    pub only: Vec<String>,
    /// Keep only the last N calls
    #[arg(long, value_name = "N")]
    pub last: Option<std::num::NonZeroUsize>,
    /// Stop recording before it takes more than this, such as 2GiB
    #[arg(long, value_name = "SIZE", value_parser = options::parse_byte_size)]
    pub max_size: Option<usize>,
    /// The program and its arguments, after --
    #[arg(last = true, required_unless_present_any = ["begin", "end"])]
    pub command: Vec<std::ffi::OsString>,
    /// This and the rest are between the Python package and the program, and no promise. It takes the program's name.
    #[arg(long, hide = true)]
    pub begin: Option<String>,
    /// It takes the working folder that `--begin` printed.
    #[arg(long, hide = true)]
    pub end: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub failure: Option<String>,
    #[arg(long, hide = true)]
    pub export: Option<PathBuf>,
}

impl Interface {
    /// As if no other flag had been given.
    pub fn plain(ascii: bool) -> Self {
        let flags = Self::augment_args(clap::Command::new("defaults")).get_matches_from(["defaults"]);
        Self {
            ascii,
            ..Self::from_arg_matches(&flags).expect("every flag has a default")
        }
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  lineage-tui repair model/ --to smallest --prompts texts.txt --write small/
  lineage-tui repair model/ --to float16 --image photos/ --write half/
  lineage-tui repair int8.onnx --reference model.onnx --input samples/
  lineage-tui repair model.gguf --reference checkpoint/ --write fixed.gguf")]
#[command(group = clap::ArgGroup::new("kind").required(true).args(["to", "reference"]))]
pub struct Repair {
    /// Anything that runs, or a record
    pub path: PathBuf,
    /// Make a float model float16, or as small as the target allows
    #[arg(long, value_name = "FORM", value_parser = ["float16", "smallest"], ignore_case = true)]
    pub to: Option<String>,
    /// The float model that it was quantised from; for a GGUF, the checkpoint whose keys it gets
    #[arg(long, value_name = "MODEL")]
    pub reference: Option<PathBuf>,
    /// The signal to noise of each output. With no target: 40 dB for float16, and else 30 dB in each channel
    #[arg(long, value_name = "DB", value_parser = figures::decibels, help_heading = "Target")]
    pub min_snr: Option<f64>,
    /// The mean KL divergence of the logits
    #[arg(long, value_name = "NATS", value_parser = figures::nats, help_heading = "Target")]
    pub max_kl: Option<f64>,
    /// The share of the answers or tokens whose likeliest stays the same, as 0.99 or 99%
    #[arg(long, value_name = "SHARE", value_parser = figures::share, help_heading = "Target")]
    pub min_agreement: Option<f64>,
    /// The size of all its graphs, such as 200MiB; alone, it asks for the best model that fits
    #[arg(long, value_name = "SIZE", value_parser = figures::bytes, help_heading = "Target")]
    pub max_size: Option<u64>,
    /// Its time on this machine, as a share of the float model's, such as 0.8
    #[arg(long, value_name = "SHARE", value_parser = figures::multiple, help_heading = "Target")]
    pub max_time: Option<f64>,
    /// The only forms that a layer may be given besides its own, such as int8-block,float16
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Target")]
    pub precisions: Vec<Rung>,
    /// Save the repaired model, or for several graphs the repaired folder
    #[arg(long, value_name = "OUT")]
    pub write: Option<PathBuf>,
    /// For a text model: take each line of this file as a prompt
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    pub prompts: Option<PathBuf>,
    #[command(flatten)]
    pub inputs: InputOptions,
    #[command(flatten)]
    pub shapes: ShapeOptions,
    #[command(flatten)]
    pub runtime: RuntimeOptions,
}

#[derive(Args)]
pub struct Census {
    pub path: PathBuf,
    /// Explain one node, given by its name, its index or one of its outputs
    #[arg(long, value_name = "NODE")]
    pub why: Option<String>,
    #[arg(from_global)]
    pub json: bool,
    #[command(flatten)]
    pub variant: VariantOption,
    #[command(flatten)]
    pub pins: CensusOptions,
    #[command(flatten)]
    pub folding: Folding,
    #[command(flatten)]
    pub runtime: RuntimeOptions,
}

#[derive(Args)]
pub struct Interface {
    #[command(flatten)]
    pub run: RunOptions,
    #[command(flatten)]
    pub lineage: LineageOptions,
    #[command(flatten)]
    pub census: CensusOptions,
    #[command(flatten)]
    pub tolerance: ToleranceOptions,
    /// Open the Graph tab at this node
    #[arg(long, value_name = "NODE", help_heading = "Census")]
    pub why: Option<String>,
    /// For a GGUF: trace it to this checkpoint, so that each weight leads to its source
    #[arg(long, value_name = "FOLDER", help_heading = "Interface")]
    pub checkpoint: Option<PathBuf>,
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
