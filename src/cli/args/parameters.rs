//! A parameter that a diagnosis declares, as a command-line argument.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, value_parser};

use crate::engine::diagnose::{Argument, Parameter, Syntax};

/// The argument that holds the program in place of a [`Syntax::SubjectOrProgram`].
const PROGRAM: &str = "command";

pub fn declare(parameter: &'static Parameter) -> Arg {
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
        Syntax::SubjectOrProgram(name) => operand
            .value_name(name)
            .required_unless_present(PROGRAM)
            .conflicts_with(PROGRAM)
            .value_parser(value_parser!(PathBuf)),
        Syntax::Switch => flag.action(ArgAction::SetTrue),
        Syntax::Word(name) => flag.value_name(name),
        Syntax::Lines(name) | Syntax::Path(name) | Syntax::Target(name) => {
            flag.value_name(name).value_parser(value_parser!(PathBuf))
        }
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
pub fn given(parameter: &Parameter, matches: &ArgMatches) -> Option<Argument> {
    let name = parameter.name;
    match parameter.syntax {
        Syntax::Switch => matches.get_flag(name).then_some(Argument::Switch),
        Syntax::Word(_) => matches.get_one(name).cloned().map(Argument::Word),
        Syntax::Number { .. } => matches.get_one(name).copied().map(Argument::Number),
        Syntax::Subject(_)
        | Syntax::SubjectOrProgram(_)
        | Syntax::Operand(_)
        | Syntax::Lines(_)
        | Syntax::Path(_)
        | Syntax::Target(_) => matches.get_one(name).cloned().map(Argument::Path),
    }
}
