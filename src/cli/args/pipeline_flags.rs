//! The flags that the pipelines declare, as command-line arguments.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

use crate::engine::pipeline::{Flag, Request, Syntax, all_flags, flags_by_heading};

#[derive(Default)]
pub struct PipelineFlags(pub Request);

pub fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("there is no `=`")?;
    Ok((name.into(), value.into()))
}

fn argument(flag: &'static Flag) -> Arg {
    let argument = Arg::new(flag.name).long(flag.name).value_name(flag.value_name).help(flag.help);
    match flag.syntax {
        Syntax::Text => argument.allow_hyphen_values(true),
        Syntax::Texts => argument.allow_hyphen_values(true).action(ArgAction::Append),
        Syntax::Number => argument.allow_negative_numbers(true),
        Syntax::Word => argument,
        Syntax::Switch => argument.action(ArgAction::Set).num_args(0).default_missing_value("true"),
        Syntax::Assignments => argument
            .action(ArgAction::Append)
            .value_parser(|text: &str| assignment(text).map(|_| text.to_owned())),
    }
}

impl Args for PipelineFlags {
    fn augment_args(command: Command) -> Command {
        command.args(
            flags_by_heading()
                .into_iter()
                .map(|(heading, flag)| argument(flag).help_heading(heading)),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for PipelineFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut request = Request::default();
        for flag in all_flags() {
            for value in matches.get_many::<String>(flag.name).into_iter().flatten() {
                request = request.and(flag, value);
            }
        }
        Ok(Self(request))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
