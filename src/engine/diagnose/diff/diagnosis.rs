//! `diff` and `:diff`

use std::path;

use serde_json::json;

use super::{Diff, diff, operand::must_run, rules::RULES};
use crate::{
    engine::{
        context::Context,
        diagnose::{
            About, Command, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Group, Method, Need, Parameter,
            Question, Subcommand, Syntax, Takes, Topic,
        },
        open::Source,
        pipeline::{CACHE_TYPE, FLASH_ATTENTION, Flag, GPU_LAYERS, LLAMA_CPP},
    },
    finding::Printout,
};

static A: Parameter = Parameter::new("a", Syntax::Subject("A"), "Anything that runs, or a record");
pub static B: Parameter =
    Parameter::new("b", Syntax::Operand("B"), "The same, or a .npz or .safetensors file of references");
pub static PROMPTS: Parameter = Parameter {
    conflicts_with: Some("prompt"),
    ..Parameter::new(
        "prompts",
        Syntax::Lines("FILE"),
        "For models of text: compare over each line of this file as a prompt",
    )
};
pub static VARIANT_B: Parameter = Parameter::new(
    "variant-b",
    Syntax::Word("NAME"),
    "B's own --variant, if it is not A's; `default` is the one without a suffix",
);
static CACHE_TYPE_B: Parameter = Parameter::new("cache-type-b", Syntax::Word("TYPE"), "B's own --cache-type");
static FLASH_ATTENTION_B: Parameter =
    Parameter::new("flash-attention-b", Syntax::Word("on|off"), "B's own --flash-attention");
static GPU_LAYERS_B: Parameter = Parameter::new("gpu-layers-b", Syntax::Word("N"), "B's own --gpu-layers");
static LLAMA_CPP_B: Parameter = Parameter::new("llama-cpp-b", Syntax::Word("LIBRARY"), "B's own --llama-cpp");
/// Each gives B another value of a flag than A has.
pub static FLAGS_OF_B: [(&Parameter, &Flag); 4] = [
    (&CACHE_TYPE_B, &CACHE_TYPE),
    (&FLASH_ATTENTION_B, &FLASH_ATTENTION),
    (&GPU_LAYERS_B, &GPU_LAYERS),
    (&LLAMA_CPP_B, &LLAMA_CPP),
];
static PRINT: Parameter = Parameter::new("print", Syntax::Switch, "Print the result, and do not open the interface");
pub static NO_OPERATORS: Parameter = Parameter::new(
    "no-operators",
    Syntax::Switch,
    "Do not go on into the operators, even if both graphs are at hand",
);

static ABOUT: About = About {
    name: "diff",
    activity: "comparing",
    needs: Need::RUN,
    command_line: Some(CommandLine::Subcommand(Subcommand {
        help: "Say where two models or runs part, or one and its references",
        parameters: &[
            &A,
            &B,
            &PROMPTS,
            &VARIANT_B,
            &CACHE_TYPE_B,
            &FLASH_ATTENTION_B,
            &GPU_LAYERS_B,
            &LLAMA_CPP_B,
            &PRINT,
            &NO_OPERATORS,
        ],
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
        Method::Alone(answer)
    }

    fn topic(&self, question: &Question) -> Option<Topic> {
        let other = path::absolute(question.arguments.operand(&B)).unwrap_or_default();
        Some(Topic::titled(format!("the diff with {}", other.display())).on(question.request()))
    }

    /// Two records are always printed, since scripts that run in a terminal rely on it.
    fn source_to_browse(&self, question: &Question) -> Option<Source> {
        let wants_text = question.arguments.has(&PRINT) || question.arguments.has(&NO_OPERATORS);
        let lacks_prompts = question.arguments.lines(&PROMPTS).is_some_and(<[_]>::is_empty);
        let has_model = must_run(question.path()) || must_run(question.arguments.operand(&B));
        let is_browsed = has_model && !wants_text && !lacks_prompts;
        is_browsed.then(|| Source::Path(question.opener.clone()))
    }

    fn printout_of_refusal(&self) -> Printout {
        Printout::json_of(&json!({"first": null}))
    }
}

fn answer(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    let diff = diff(question, context)?;
    let (headline, checks, findings) = match &diff {
        Diff::Runs(runs) => (runs.headline(), &runs.checks, &runs.findings),
        Diff::Tokens(tokens) => (tokens.headline(), &tokens.checks, &tokens.findings),
        Diff::Modules(modules) => (modules.headline(), &modules.checks, &modules.findings),
    };
    Ok(Diagnosed::judged(headline, checks.clone(), findings.clone(), diff))
}
