//! `diagnose`, `:diagnose` and the key `d`

use std::path::Path;

use super::{find, printout};
use crate::{
    engine::{
        context::Context,
        diagnose::{
            About, Command, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Group, Method, Need, Parameter,
            Question, Subcommand, Syntax, Takes, Topic, case::Case, fluency::TEXT_NONSENSE, inputs::rules::*,
            invariance::rules::*,
        },
        pipeline::{AUDIO, IMAGE, PROMPT},
    },
    finding::Printout,
    format::{files::typed_path, picture::is_picture_name, sound::is_sound_name},
};

static PATH: Parameter = Parameter::new("path", Syntax::SubjectOrProgram("PATH"), "Anything that opens, or a record");
static REFERENCE: Parameter = Parameter::new(
    "reference",
    Syntax::Path("PATH"),
    "What is known to be right: the checkpoint, the float model or a good record",
);
/// What follows `:diagnose`. It is no flag.
static HINT: Parameter = Parameter::new("hint", Syntax::Word("HINT"), "");

static ABOUT: About = About {
    name: "diagnose",
    activity: "diagnosing",
    needs: Need::FILES,
    command_line: Some(CommandLine::Subcommand(Subcommand {
        help: "Find the cause of bad answers: in the files, graph or inputs",
        parameters: &[&PATH, &REFERENCE],
        groups: &[Group::Inputs, Group::Runtime],
    })),
    command: Some(Command {
        argument: "[FILE]",
        takes: Takes::Text(&HINT),
        help: "find the cause of bad answers; FILE is a reference, or the picture, sound or \"text\" that was meant",
    }),
    rules: &[
        &INPUT_SCALE,
        &INPUT_LAYOUT,
        &INPUT_CHANNELS,
        &INPUT_BYTES,
        &INPUT_RATE,
        &INPUT_TOKENS,
        &INPUT_MASK,
        &INPUT_POSITIONS,
        &INPUT_CACHE,
        &INVARIANCE_REPEAT,
        &INVARIANCE_BATCH,
        &INVARIANCE_PADDING,
        &INVARIANCE_SIZE,
        &TEXT_NONSENSE,
    ],
};

pub struct Diagnose;

impl Diagnose {
    /// A later diagnosis takes the place of an earlier one, so that Findings has one cause.
    pub fn topic_of_cause() -> Topic {
        Topic::titled("diagnosing")
    }
}

impl Diagnosis for Diagnose {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Alone(diagnose)
    }

    fn topic(&self, _: &Question) -> Option<Topic> {
        Some(Self::topic_of_cause())
    }

    fn answers_in_findings(&self) -> bool {
        true
    }

    fn printout_of_refusal(&self) -> Printout {
        printout::of_refusal()
    }
}

fn diagnose(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    let mut question = question.clone();
    let mut reference = question.arguments.path(&REFERENCE).map(Path::to_owned);
    if let Some(hint) = question.arguments.word(&HINT).map(str::to_owned) {
        let file = typed_path(hint.as_ref());
        let request = &mut question.opener.request;
        match hint.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) if !file.exists() => *request = request.clone().with(&PROMPT, text),
            _ if is_picture_name(&file) => *request = request.clone().with(&IMAGE, hint),
            _ if is_sound_name(&file) => *request = request.clone().with(&AUDIO, hint),
            _ => reference = Some(file),
        }
    }
    let causes = find(Case::open(&question, reference.as_deref(), context)?)?;
    Ok(Diagnosed::judged(
        causes.headline(),
        causes.checks.clone(),
        causes.findings.clone(),
        causes,
    ))
}
