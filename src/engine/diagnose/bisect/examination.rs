//! The optimisers as a part of `diagnose`: the first calls of each graph, with them and without.

use super::{
    BisectError, Options, Symptom,
    bisection::Fault,
    search::{Leeway, Search},
};
use crate::{
    engine::{
        diagnose::case::{Case, Examination, Examined, Form, Lab, Observed, Outcome, Rank},
        runtime::{isolated::DEFAULT_TIME_LIMIT, onnx::effective_setup},
    },
    finding::Finding,
    format::record::Setup,
    tensor::counted,
};

pub const OPTIMISERS: Examination = Examination { name: "bisect", examine };

const WHAT: &str = "ONNX Runtime's optimisers";

/// A decoder's first call reads no cache, and a merged one takes another branch in its second.
fn chosen(calls: &[Observed]) -> Vec<&Observed> {
    let mut chosen: Vec<&Observed> = Vec::new();
    let has_empty_input = |call: &Observed| call.input_outlines().iter().any(|port| port.is_empty());
    for call in Case::first_calls(calls, 2) {
        let first = chosen.iter().find(|earlier| earlier.component == call.component);
        if first.is_none_or(|first| has_empty_input(first) && !has_empty_input(call)) {
            chosen.push(call);
        }
    }
    let is_bad = |call: &&Observed| call.has_failed() || call.has_nan_output();
    chosen.extend(
        calls
            .iter()
            .find(is_bad)
            .filter(|bad| chosen.iter().all(|call| call.index != bad.index)),
    );
    chosen
}

fn examine(case: &mut Case) -> Outcome {
    let calls = chosen(&case.calls);
    let (Some(lab), false) = (&mut case.lab, calls.is_empty()) else {
        return Ok(None);
    };
    if let Some(obstacle) = &lab.obstacle {
        return Ok(Some(Examined::impossible(Rank::Optimisers, WHAT, obstacle)));
    }
    if case.context.settings.emulation.is_some() {
        return Ok(Some(Examined::impossible(
            Rank::Optimisers,
            WHAT,
            "they are judged only without --emulate",
        )));
    }
    let options = Options {
        time_limit: DEFAULT_TIME_LIMIT,
        ..Options::default()
    };
    let context = case.context.uncounted();
    let searched = Search::new(&options, &context).and_then(|search| try_calls(search, &calls, lab));
    case.context.check_cancelled()?;
    Ok(Some(searched.unwrap_or_else(|error| {
        Examined::impossible(Rank::Optimisers, WHAT, &Finding::from(error).message)
    })))
}

/// Whether a session with these options leaves out the optimisers at fault.
fn is_spared(setup: &Setup, fault: &Fault) -> bool {
    let is_below = setup
        .optimization_level
        .zip(fault.level)
        .is_some_and(|(own, level)| own < level as u32);
    let is_off = |culprit: &String| setup.disabled_optimizers.iter().any(|names| names.contains(culprit));
    is_below || (!fault.culprits.is_empty() && fault.culprits.iter().all(is_off))
}

fn try_calls(mut search: Search, calls: &[&Observed], lab: &mut Lab) -> Result<Examined, BisectError> {
    let mut findings = Vec::new();
    for observed in calls {
        let inputs = observed.inputs();
        let Some(call) = inputs.and_then(|inputs| lab.call_on(Form::AsItIs, observed, &inputs).ok()) else {
            search.leave_unchecked(WHAT, "the call's graph or its tensors are not at hand".into());
            continue;
        };
        // The optimisers take it out, which is no fault of theirs. `repeat` names it.
        if call
            .graph
            .nodes
            .keys()
            .any(|node| call.graph.proto(node).is("Dropout") && call.graph.draws(node))
        {
            search.leave_unchecked(WHAT, "the graph has a Dropout in training mode".into());
            continue;
        }
        let is_tried_again = calls.iter().filter(|other| other.component == observed.component).count() > 1;
        search.isolated.keep_loaded(is_tried_again.then_some(&call.graph.model));
        // A call that fails either way is the run's to report.
        search.try_call(&call, Leeway { may_fail: true, ..Leeway::default() })?;
        let Some(fault) = search.bisection.fault.as_ref().filter(|fault| fault.symptom != Symptom::Error) else {
            continue;
        };
        let mut scene = observed.scene();
        scene.node = fault.nodes.first().cloned();
        let help = format!("`bisect --write DIR` saves a bug report; until then: {}", fault.workaround().join("; "));
        let finding = fault
            .finding(&call.title)
            .proved(search.bisection.headline())
            .help(help)
            .in_scene(scene);
        let setup = effective_setup(&lab.program().loadings[observed.component].setup, &search.context.settings);
        findings.push(if is_spared(&setup, fault) {
            finding.lowered()
        } else {
            finding
        });
        break;
    }
    let summary = format!("the same with and without the optimisers, in {}", counted(calls.len(), "call"));
    Ok(Examined::of_answer(Rank::Optimisers, summary, search.bisection.checks, findings))
}
