//! The subcommands and the flags of `run` that the diagnoses declare, as command-line arguments.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches, error::ErrorKind, value_parser};

use super::{InputOptions, Interface, LineageOptions, RuntimeOptions, ShapeOptions, ToleranceOptions, VariantOption};
use crate::{
    cli::{Usage, interface::read_lines},
    engine::{
        diagnose::{
            Argument, Arguments, CommandLine, DIAGNOSES, Diagnosis, Group, Inquiry, Parameter, Question, Subcommand,
            Syntax,
        },
        open::Opener,
    },
};

fn declare(parameter: &'static Parameter) -> Arg {
    let operand = Arg::new(parameter.name).help(parameter.help);
    let flag = operand
        .clone()
        .long(parameter.name)
        .aliases(parameter.alias)
        .conflicts_with_all(parameter.conflicts_with);
    match &parameter.syntax {
        Syntax::Subject(name) | Syntax::Operand(name) => {
            operand.value_name(name).required(true).value_parser(value_parser!(PathBuf))
        }
        Syntax::Switch => flag.action(ArgAction::SetTrue),
        Syntax::Word(name) => flag.value_name(name),
        Syntax::Lines(name) | Syntax::Target(name) => flag.value_name(name).value_parser(value_parser!(PathBuf)),
        Syntax::Number { value_name, range, default } => {
            let flag = flag
                .value_name(value_name)
                .value_parser(value_parser!(u64).range(range.clone()));
            // Clap keeps only static texts.
            flag.default_values(default.map(|number| &*number.to_string().leak()))
        }
    }
}

/// `None` if it was not given. The file of a [`Syntax::Lines`] is still to be read.
fn given(parameter: &Parameter, matches: &ArgMatches) -> Option<Argument> {
    let name = parameter.name;
    match parameter.syntax {
        Syntax::Switch => matches.get_flag(name).then_some(Argument::Switch),
        Syntax::Word(_) => matches.get_one(name).cloned().map(Argument::Word),
        Syntax::Number { .. } => matches.get_one(name).copied().map(Argument::Number),
        Syntax::Subject(_) | Syntax::Operand(_) | Syntax::Lines(_) | Syntax::Target(_) => {
            matches.get_one(name).cloned().map(Argument::Path)
        }
    }
}

fn subcommands() -> impl Iterator<Item = (&'static dyn Diagnosis, &'static Subcommand)> {
    DIAGNOSES.iter().filter_map(|&diagnosis| match &diagnosis.about().command_line {
        Some(CommandLine::Subcommand(subcommand)) => Some((diagnosis, subcommand)),
        _ => None,
    })
}

fn run_flags() -> impl Iterator<Item = (&'static dyn Diagnosis, &'static Parameter)> {
    DIAGNOSES.iter().filter_map(|&diagnosis| match diagnosis.about().command_line {
        Some(CommandLine::RunFlag(flag)) => Some((diagnosis, flag)),
        _ => None,
    })
}

#[derive(Args)]
struct AsciiOption {
    /// Draw with ASCII characters only
    #[arg(long)]
    ascii: bool,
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

    /// Reads the files of lines, which may be pipes, and so is called once.
    pub fn inquiry(&self) -> Result<Inquiry, Usage> {
        let mut question = Question {
            opener: self.opener.clone(),
            tolerance: self.options.tolerance.tolerance(),
            ..Question::default()
        };
        for (parameter, argument) in &self.given {
            match (&parameter.syntax, argument) {
                (Syntax::Subject(_), Argument::Path(path)) => question.opener.path.clone_from(path),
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
            let command = Command::new(diagnosis.about().name).args(subcommand.parameters.iter().copied().map(declare));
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
        };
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

/// The surveys that a run has been asked for.
pub struct SurveyFlags(pub Vec<SurveyFlag>);

pub struct SurveyFlag {
    pub diagnosis: &'static dyn Diagnosis,
    flag: &'static Parameter,
    argument: Argument,
}

impl SurveyFlag {
    pub fn name(&self) -> &'static str {
        self.flag.name
    }

    /// The file that it writes.
    pub fn target(&self) -> Option<&Path> {
        match (&self.flag.syntax, &self.argument) {
            (Syntax::Target(_), Argument::Path(file)) => Some(file),
            _ => None,
        }
    }

    pub fn inquiry(&self, opener: Opener) -> Inquiry {
        let mut arguments = Arguments::default();
        arguments.set(self.flag, self.argument.clone());
        Inquiry {
            diagnosis: self.diagnosis,
            question: Question { opener, arguments, ..Question::default() },
        }
    }
}

impl Args for SurveyFlags {
    fn augment_args(command: Command) -> Command {
        command.args(run_flags().map(|(_, flag)| declare(flag)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SurveyFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let asked = run_flags()
            .filter_map(|(diagnosis, flag)| Some(SurveyFlag { diagnosis, flag, argument: given(flag, matches)? }));
        Ok(Self(asked.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
