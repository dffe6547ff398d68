//! The subcommands that the diagnoses declare.

use std::{ffi::OsString, path::PathBuf};

use clap::{ArgMatches, Args, Command, Error, FromArgMatches, error::ErrorKind};

use super::{
    InputOptions, Interface, LineageOptions, RuntimeOptions, ShapeOptions, ToleranceOptions, VariantOption,
    parameters::{declare, given},
};
use crate::{
    cli::{Usage, lines::read_lines},
    engine::{
        diagnose::{
            Argument, CommandLine, DIAGNOSES, Diagnosis, Group, Inquiry, Parameter, Question, Subcommand, Syntax,
        },
        open::Opener,
    },
};

fn subcommands() -> impl Iterator<Item = (&'static dyn Diagnosis, &'static Subcommand)> {
    DIAGNOSES.iter().filter_map(|&diagnosis| match &diagnosis.about().command_line {
        Some(CommandLine::Subcommand(subcommand)) => Some((diagnosis, subcommand)),
        _ => None,
    })
}

#[derive(Args)]
struct AsciiOption {
    /// Draw with ASCII characters only
    #[arg(long)]
    ascii: bool,
}

/// In place of a path.
#[derive(Args, Default)]
pub struct ProgramOptions {
    /// Keep the record of the program in this file, whose name should end in .run
    #[arg(long, value_name = "FILE", requires = "command")]
    pub write: Option<PathBuf>,
    /// A program and its arguments, after --; it is run and recorded first
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

fn takes_program(subcommand: &Subcommand) -> bool {
    let mut parameters = subcommand.parameters.iter();
    parameters.any(|parameter| matches!(parameter.syntax, Syntax::SubjectOrProgram(_)))
}

fn add_group(command: Command, group: &Group) -> Command {
    match group {
        Group::Inputs => ShapeOptions::augment_args(InputOptions::augment_args(command)),
        Group::Variant => VariantOption::augment_args(command),
        Group::Lineage => LineageOptions::augment_args(command),
        Group::Tolerance => ToleranceOptions::augment_args(command),
        Group::Runtime => RuntimeOptions::augment_args(command),
        Group::Ascii => AsciiOption::augment_args(command),
    }
}

/// The subcommand of a diagnosis, as it was given.
pub struct DiagnosisCommand {
    diagnosis: &'static dyn Diagnosis,
    given: Vec<(&'static Parameter, Argument)>,
    opener: Opener,
    /// What the shared flags have set. The others have their defaults.
    pub options: Box<Interface>,
    pub program: ProgramOptions,
}

impl DiagnosisCommand {
    fn take_group(&mut self, group: Group, matches: &ArgMatches) -> Result<(), Error> {
        let options = &mut self.options;
        match group {
            Group::Inputs => {
                options.run.inputs = InputOptions::from_arg_matches(matches)?;
                self.opener.request = options.run.inputs.request_with(&ShapeOptions::from_arg_matches(matches)?);
            }
            Group::Variant => self.opener.request = VariantOption::from_arg_matches(matches)?.request(),
            Group::Lineage => {
                let LineageOptions { manifest, artifacts } = LineageOptions::from_arg_matches(matches)?;
                self.opener.manifest = manifest;
                self.opener.artifacts = artifacts;
            }
            Group::Tolerance => options.tolerance = ToleranceOptions::from_arg_matches(matches)?,
            Group::Runtime => options.run.runtime = RuntimeOptions::from_arg_matches(matches)?,
            Group::Ascii => options.ascii = AsciiOption::from_arg_matches(matches)?.ascii,
        }
        Ok(())
    }

    pub fn operands_exist(&self) -> bool {
        self.given
            .iter()
            .all(|(parameter, argument)| match (&parameter.syntax, argument) {
                (Syntax::Subject(_) | Syntax::Operand(_), Argument::Path(path)) => path.exists(),
                _ => true,
            })
    }

    /// Reads the files of lines, which may be pipes, and so is called once.
    pub fn inquiry(&self) -> Result<Inquiry, Usage> {
        let mut question = Question {
            opener: self.opener.clone(),
            tolerance: self.options.tolerance.tolerance(),
            ..Question::default()
        };
        for (parameter, argument) in &self.given {
            match (&parameter.syntax, argument) {
                (Syntax::Subject(_) | Syntax::SubjectOrProgram(_), Argument::Path(path)) => {
                    question.opener.path.clone_from(path);
                }
                (Syntax::Lines(_), Argument::Path(file)) => {
                    question.arguments.set(parameter, Argument::Lines(read_lines(file)?));
                }
                _ => question.arguments.set(parameter, argument.clone()),
            }
        }
        Ok(Inquiry { diagnosis: self.diagnosis, question })
    }
}

impl clap::Subcommand for DiagnosisCommand {
    fn augment_subcommands(program: Command) -> Command {
        program.subcommands(subcommands().map(|(diagnosis, subcommand)| {
            let parameters = subcommand.parameters.iter().copied().map(declare);
            let mut command = Command::new(diagnosis.about().name).args(parameters);
            if takes_program(subcommand) {
                command = ProgramOptions::augment_args(command);
            }
            // A group brings its own comment along as the description, so ours comes last.
            subcommand
                .groups
                .iter()
                .fold(command, add_group)
                .about(subcommand.help)
                .long_about(None)
        }))
    }

    fn augment_subcommands_for_update(program: Command) -> Command {
        Self::augment_subcommands(program)
    }

    fn has_subcommand(name: &str) -> bool {
        subcommands().any(|(diagnosis, _)| diagnosis.about().name == name)
    }
}

impl FromArgMatches for DiagnosisCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let unknown = || Error::new(ErrorKind::InvalidSubcommand);
        let (name, matches) = matches.subcommand().ok_or_else(unknown)?;
        let (diagnosis, subcommand) = subcommands()
            .find(|(diagnosis, _)| diagnosis.about().name == name)
            .ok_or_else(unknown)?;
        let parameters = subcommand.parameters.iter();
        let mut command = Self {
            diagnosis,
            given: parameters
                .filter_map(|&parameter| Some((parameter, given(parameter, matches)?)))
                .collect(),
            opener: Opener::default(),
            options: Box::new(Interface::plain(false)),
            program: ProgramOptions::default(),
        };
        if takes_program(subcommand) {
            command.program = ProgramOptions::from_arg_matches(matches)?;
        }
        for &group in subcommand.groups {
            command.take_group(group, matches)?;
        }
        Ok(command)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
