//! The flags of `run` that the diagnoses declare.

use std::path::Path;

use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

use super::parameters::{declare, given};
use crate::engine::{
    diagnose::{Argument, Arguments, CommandLine, DIAGNOSES, Diagnosis, Inquiry, Parameter, Question, Syntax},
    open::Opener,
};

fn run_flags() -> impl Iterator<Item = (&'static dyn Diagnosis, &'static Parameter)> {
    DIAGNOSES.iter().filter_map(|&diagnosis| match diagnosis.about().command_line {
        Some(CommandLine::RunFlag(flag)) => Some((diagnosis, flag)),
        _ => None,
    })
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
