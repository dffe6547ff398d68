//! `diff` and `:diff`

use std::path;

use serde_json::json;

use super::rules::RULES;
use crate::{
    engine::{
        diagnose::{
            About, Command, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Group, Method, Need, Parameter,
            Question, Subcommand, Syntax, Takes, Topic,
        },
        open::Source,
        task::Context,
    },
    finding::Printout,
};

static A: Parameter = Parameter::new("a", Syntax::Subject("A"), "Anything that runs, or a record");
static B: Parameter =
    Parameter::new("b", Syntax::Operand("B"), "The same, or a .npz or .safetensors file of references");
static PROMPTS: Parameter = Parameter {
    conflicts_with: Some("prompt"),
    ..Parameter::new(
        "prompts",
        Syntax::Lines("FILE"),
        "For text models: compare over each line of this file as a prompt",
    )
};
static VARIANT_B: Parameter = Parameter::new(
    "variant-b",
    Syntax::Word("NAME"),
    "B's own --variant, if it is not A's; `default` is the one without a suffix",
);
static PRINT: Parameter = Parameter::new("print", Syntax::Switch, "Print the result, and do not open the interface");
static NO_OPERATORS: Parameter = Parameter::new(
    "no-operators",
    Syntax::Switch,
    "Do not go on into the operators, even if both graphs are at hand",
);

static ABOUT: About = About {
    name: "diff",
    activity: "comparing",
    needs: Need::RUN,
    command_line: Some(CommandLine::Subcommand(Subcommand {
        help: "Say where two models or records diverge, or one and its reference tensors",
        parameters: &[&A, &B, &PROMPTS, &VARIANT_B, &PRINT, &NO_OPERATORS],
        groups: &[Group::Inputs, Group::Tolerance, Group::Runtime],
    })),
    command: Some(Command {
        argument: "FILE",
        takes: Takes::Path(&B),
        help: "compare what is open with another model or record, or with reference tensors",
    }),
    rules: RULES,
};

pub struct DiffDiagnosis;

impl Diagnosis for DiffDiagnosis {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Alone(diff)
    }

    fn topic(&self, question: &Question) -> Option<Topic> {
        let other = path::absolute(question.arguments.operand(&B)).unwrap_or_default();
        Some(Topic::titled(format!("the diff with {}", other.display())).on(question.request()))
    }

    /// Two records are always printed, since scripts that run in a terminal rely on it.
    fn source_to_browse(&self, question: &Question) -> Option<Source> {
        let wants_text = question.arguments.has(&PRINT) || question.arguments.has(&NO_OPERATORS);
        let is_browsed = !wants_text && sides(question).is_ok_and(|sides| sides.runs());
        is_browsed.then(|| Source::Path(question.opener.clone()))
    }

    fn printout_of_refusal(&self) -> Printout {
        Printout::json_of(&json!({"first": null}))
    }
}

fn sides(question: &Question) -> Result<super::Question, DiagnosisError> {
    let arguments = &question.arguments;
    let prompts = arguments.lines(&PROMPTS);
    if prompts.is_some_and(<[_]>::is_empty) {
        return Err(DiagnosisError::usage("the file of --prompts has no prompt"));
    }
    Ok(super::Question {
        a: question.path().into(),
        b: arguments.operand(&B).into(),
        request: question.request().clone(),
        variant_of_b: arguments.word(&VARIANT_B).map(str::to_owned),
        prompts: prompts.unwrap_or_default().to_vec(),
    })
}

fn diff(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    let options = super::runs::Options {
        tolerance: question.tolerance,
        may_rerun: !question.arguments.has(&NO_OPERATORS),
        context,
    };
    let compared = options.compare(&sides(question)?).map_err(|error| match error {
        super::QuestionError::Refused(findings) => DiagnosisError::Refused(findings),
        usage => DiagnosisError::usage(usage),
    })?;
    let (checks, findings) = compared.verdicts();
    Ok(Diagnosed::judged(compared.headline(), checks.clone(), findings.to_vec(), compared))
}
