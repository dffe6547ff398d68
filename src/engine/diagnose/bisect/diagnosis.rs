//! `bisect` and `:bisect`

use std::{path::Path, time::Duration};

use super::{Bisection, Options, calls, printout, report, rules::RULES, search::Search};
use crate::{
    engine::{
        context::{Context, Optimize, Settings},
        debugger::Debugger,
        diagnose::{
            About, Command, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Group, Method, Need, Parameter,
            Question, Report, Subcommand, Syntax, Takes, Topic,
        },
        runtime::isolated::DEFAULT_TIME_LIMIT,
    },
    finding::{Finding, Printout},
};

static PATH: Parameter = Parameter::new("path", Syntax::Subject("PATH"), "Anything that runs, or a record");
static INVOCATION: Parameter = Parameter::new(
    "invocation",
    Syntax::Number {
        value_name: "N",
        range: 0..=u64::MAX,
        default: None,
    },
    "Try only this invocation, counted from 0; else every distinct one is tried",
);
static AGAINST: Parameter = Parameter::new(
    "against",
    Syntax::Word("PROVIDER"),
    "Compare with this provider, in place of the optimisers",
);
static WRITE: Parameter = Parameter::new(
    "write",
    Syntax::Target("DIR"),
    "Save a bug report in this folder: the reduced model, its inputs and a script",
);
static ANONYMISE: Parameter = Parameter {
    alias: Some("anonymize"),
    ..Parameter::new(
        "anonymise",
        Syntax::Switch,
        "Replace the report's names, weights and inputs, as far as the fault allows",
    )
};
static TIME_LIMIT: Parameter = Parameter::new(
    "time-limit",
    Syntax::Number {
        value_name: "SECONDS",
        range: 1..=86_400,
        default: Some(DEFAULT_TIME_LIMIT.as_secs()),
    },
    "A trial that takes longer counts as a hang",
);

static ABOUT: About = About {
    name: "bisect",
    activity: "bisecting",
    needs: Need::RUN,
    command_line: Some(CommandLine::Subcommand(Subcommand {
        help: "Find the optimiser that makes a model wrong, and a small case",
        parameters: &[&PATH, &INVOCATION, &AGAINST, &WRITE, &ANONYMISE, &TIME_LIMIT],
        groups: &[Group::Inputs, Group::Runtime],
    })),
    command: Some(Command {
        argument: "[STEP]",
        takes: Takes::Step,
        help: "find the optimiser that makes a step's next or latest invocation wrong",
    }),
    rules: RULES,
};

pub struct Bisect;

impl Diagnosis for Bisect {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Alone(bisect)
    }

    /// A fork or a new prompt gives the same call other inputs, so what was found tells two questions apart.
    fn topic(&self, _: &Question) -> Option<Topic> {
        None
    }

    fn printout_of_refusal(&self) -> Printout {
        printout::of_refusal()
    }
}

fn bisect(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    let arguments = &question.arguments;
    let options = Options {
        against: arguments.word(&AGAINST).map(str::to_owned),
        anonymises: arguments.has(&ANONYMISE),
        time_limit: arguments.number(&TIME_LIMIT).map_or(DEFAULT_TIME_LIMIT, Duration::from_secs),
    };
    let mut findings = Vec::new();
    let bisection = match question.selected_call() {
        Some(call) => Search::new(&options, context)
            .and_then(|search| search.of_call(call))
            .map_err(DiagnosisError::refused)?,
        None => bisect_run(question, &options, &mut findings, context)?,
    };
    findings.extend(bisection.findings.iter().cloned());

    let has_fault = bisection.fault.is_some();
    let topic = Topic::titled("bisecting, on the inputs that the call had then")
        .told_apart_by((&bisection.compared, bisection.headline()));
    let mut diagnosed = Diagnosed::judged(bisection.headline(), bisection.checks.clone(), findings, bisection);
    diagnosed.topic = Some(topic);
    if has_fault && let Some(folder) = arguments.path(&WRITE) {
        diagnosed.save(folder, context);
    }
    Ok(diagnosed)
}

/// `warnings` gets those of starting the run.
fn bisect_run(
    question: &Question,
    options: &Options,
    warnings: &mut Vec<Finding>,
    context: &Context,
) -> Result<Bisection, DiagnosisError> {
    if context.settings.emulation.is_some() {
        return Err(DiagnosisError::usage("bisect judges ONNX Runtime itself, so it does not take --emulate"));
    }
    // The run only leads up to each invocation, and must not meet the fault on the way.
    let plain = Settings {
        optimize: Some(Optimize::None),
        ..context.settings.clone()
    };
    let mut debugger = Debugger::new(question.open_runnable()?, context.with_settings(plain).uncounted());
    let started = debugger.start(question.request());
    warnings.append(&mut debugger.invoker.warnings);
    // Only now are all the input files known, which a report must not replace.
    if let Some(folder) = question.arguments.path(&WRITE) {
        report::check_writable(folder)?;
    }
    let refused = |finding: Finding| DiagnosisError::Refused([warnings.clone(), vec![finding]].concat());
    started.map_err(|error| refused(error.into()))?;
    let only = question.arguments.number(&INVOCATION).map(|index| index as usize);
    Search::new(options, context)
        .and_then(|search| calls::search_each(search, &mut debugger, only))
        .map_err(|error| refused(error.into()))
}

impl Report for Bisection {
    fn printout(&self, _: &Path) -> Printout {
        printout::of(self)
    }

    fn save(&self, folder: &Path, _: &Context) -> Result<String, DiagnosisError> {
        self.write(folder).map_err(DiagnosisError::refused)?;
        Ok(format!("wrote the bug report to {}", folder.display()))
    }
}
