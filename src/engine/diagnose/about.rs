//! What a diagnosis says of itself. The command line and the interface are built from it.

use super::Parameter;
use crate::{engine::open::Opened, finding::Rule};

pub struct About {
    /// Of its subcommand or its flag, and of its `:` command.
    pub name: &'static str,
    /// Shown beside its progress: `bisecting`.
    pub activity: &'static str,
    pub needs: Need,
    pub command_line: Option<CommandLine>,
    pub command: Option<Command>,
    /// Those that only this diagnosis reports.
    pub rules: &'static [&'static Rule],
}

/// What must be open for the question to have a meaning.
pub struct Need {
    pub is_met: fn(&Opened) -> bool,
    /// Completes "--flag is for".
    pub what: &'static str,
    /// For the interface's message line.
    pub refusal: &'static str,
}

impl Need {
    pub const FILES: Self = Self {
        is_met: |_| true,
        what: "any file",
        refusal: "nothing is open",
    };
    pub const RUN: Self = Self {
        is_met: |opened| opened.pipeline.is_some(),
        what: "what runs",
        refusal: "there is no run here",
    };
    pub const GRAPH: Self = Self {
        is_met: |opened| !opened.subjects.is_empty(),
        what: "an ONNX model",
        refusal: "there is no ONNX graph here",
    };
}

pub enum CommandLine {
    Subcommand(Subcommand),
    /// A survey is asked for by a flag of `run`, so that several can share one run.
    RunFlag(&'static Parameter),
}

pub struct Subcommand {
    pub help: &'static str,
    pub parameters: &'static [&'static Parameter],
    pub groups: &'static [Group],
}

/// Flags that several subcommands share.
#[derive(Clone, Copy)]
pub enum Group {
    /// `--input`, `--prompt`, `--pin` and the rest of a request.
    Inputs,
    /// `--variant` alone, for what is opened and not run.
    Variant,
    /// `--manifest` and `--artifacts`.
    Lineage,
    /// `--atol` and `--rtol`.
    Tolerance,
    /// `--provider`, `--threads` and the other settings of ONNX Runtime.
    Runtime,
    /// `--ascii`, for the interface.
    Ascii,
}

/// A `:` command of the interface.
pub struct Command {
    /// As the help shows it, in brackets if it may be left out: `[FILE]`.
    pub argument: &'static str,
    pub takes: Takes,
    pub help: &'static str,
}

/// What the argument of a `:` command is.
pub enum Takes {
    Nothing,
    Path(&'static Parameter),
    /// Whatever was typed, as a word.
    Text(&'static Parameter),
    /// The label of a step, whose next or latest invocation is then the selected call.
    Step,
}
