//! Checking each graph of a program, and turning ONNX Runtime's answers into findings.

use std::collections::{BTreeSet, HashSet};

use super::{
    ContentCheck, Contents,
    load::{self, Loading},
    nonfinite,
    rules::{ONNX_CUSTOM_OPERATOR, ONNX_LOAD, ONNX_NO_KERNEL, ONNX_OPTIMISER},
};
use crate::{
    engine::{
        census::subjects::Subject,
        runtime::rules::RUN_RUNTIME,
        task::{Cancelled, Optimize, Progress},
    },
    finding::{Finding, Verdict, listed},
    format::{onnx::plain_domain, workflow::Implementation},
    graph::{
        operators::{NodeId, Operators},
        workflow::Program,
    },
};

/// Any other domain needs a library of custom operators.
const RUNTIME_DOMAINS: [&str; 10] = [
    "",
    "ai.onnx.ml",
    "ai.onnx.preview",
    "ai.onnx.preview.training",
    "ai.onnx.training",
    "com.microsoft",
    "com.microsoft.experimental",
    "com.microsoft.nchwc",
    "com.ms.internal.nhwc",
    "org.pytorch.aten",
];

struct LoadVerdict {
    verdict: Verdict,
    finding: Option<Finding>,
}

pub fn check(
    contents: &Contents,
    program: &Program,
    check: &mut ContentCheck,
    progress: &Progress,
) -> Result<(), Cancelled> {
    list_unread_graphs(contents, program, check);
    contents
        .graphs
        .iter()
        .for_each(|subject| progress.expect(2 * nonfinite::cost(&subject.graph)));
    let mut has_runtime = true;
    for subject in &contents.graphs {
        let name = contents
            .component_name(subject)
            .map_or("the model".into(), |name| format!("`{name}`"));
        let LoadVerdict { verdict, finding } = if has_absent_data(program, subject) {
            LoadVerdict::unchecked("its external data cannot be read", None)
        } else {
            judge_load(&subject.graph, &mut has_runtime, progress)?
        };
        // Loading counts for as much as reading the weights.
        progress.advance(nonfinite::cost(&subject.graph))?;
        check.graphs_loaded.count(verdict == Verdict::Passed);
        check.checks.add(format_args!("whether {name} loads"), verdict);
        match finding {
            Some(about_runtime) if !has_runtime => check.findings.push(about_runtime),
            Some(finding) => check.findings.push(contents.within(subject, finding.about(&subject.name))),
            None => {}
        }
        check_weights(contents, subject, check, progress)?;
    }
    Ok(())
}

fn list_unread_graphs(contents: &Contents, program: &Program, check: &mut ContentCheck) {
    let read: HashSet<_> = contents.graphs.iter().filter_map(|subject| subject.component).collect();
    for (id, (name, component)) in program.plan.components.iter_enumerated() {
        if matches!(component.implementation, Implementation::Onnx { .. }) && !read.contains(&id) {
            check.graphs_loaded.count(false);
            check.leave_unchecked(format_args!("the graph of `{name}`"), "it could not be read");
        }
    }
}

/// Whether an error about the graph's data files has been reported already.
fn has_absent_data(program: &Program, subject: &Subject) -> bool {
    let has_fault = subject.component.is_some_and(|id| program.fault_of(id).is_some());
    has_fault && !subject.graph.model.external_faults().is_empty()
}

fn check_weights(
    contents: &Contents,
    subject: &Subject,
    check: &mut ContentCheck,
    progress: &Progress,
) -> Result<(), Cancelled> {
    let owner = contents
        .component_name(subject)
        .map_or(String::new(), |name| format!(" of `{name}`"));
    for weight in nonfinite::check(&subject.graph, progress)? {
        check.weights_read.count(!matches!(weight.verdict, Verdict::Unchecked(_)));
        check
            .checks
            .add(format_args!("the values of {}{owner}", weight.title), weight.verdict);
        check
            .findings
            .extend(weight.finding.map(|finding| contents.within(subject, finding)));
    }
    Ok(())
}

impl LoadVerdict {
    fn unchecked(why: &str, finding: Option<Finding>) -> Self {
        Self { verdict: Verdict::Unchecked(why.into()), finding }
    }

    fn refused(message: String) -> Self {
        Self {
            verdict: Verdict::Failed,
            finding: Some(Finding::error(&ONNX_LOAD, message)),
        }
    }
}

/// Clears `has_runtime` on finding that there is none, so that it is said once.
fn judge_load(graph: &Operators, has_runtime: &mut bool, progress: &Progress) -> Result<LoadVerdict, Cancelled> {
    const NO_RUNTIME: &str = "ONNX Runtime is not available";
    if let Some(verdict) = judge_closed_calls(graph) {
        return Ok(verdict);
    }
    if !*has_runtime {
        return Ok(LoadVerdict::unchecked(NO_RUNTIME, None));
    }
    // The level above this one only rearranges weights for the processor, which would copy them all.
    let optimised = load::try_load(&graph.model.path, Optimize::Extended, &progress.interrupt)?;
    let plain = match optimised {
        Loading::Refused(_) | Loading::NoKernel(_) | Loading::Crashed => {
            load::try_load(&graph.model.path, Optimize::None, &progress.interrupt)?
        }
        _ => optimised.clone(),
    };
    Ok(match plain {
        Loading::Loaded => LoadVerdict {
            verdict: Verdict::Passed,
            finding: optimiser_fault(optimised),
        },
        Loading::NoRuntime(why) => {
            *has_runtime = false;
            let finding = Finding::warning(&RUN_RUNTIME, format!("no graph was loaded: {why}"));
            LoadVerdict::unchecked(NO_RUNTIME, Some(finding.help("`lineage-tui doctor` fetches it".to_owned())))
        }
        Loading::NoAnswer(why) => LoadVerdict::unchecked(&why, None),
        Loading::NoKernel(why) => {
            let message = format!("ONNX Runtime cannot load the graph on the CPU: {why}");
            LoadVerdict::unchecked("it needs another provider", Some(Finding::warning(&ONNX_NO_KERNEL, message)))
        }
        Loading::Refused(why) => judge_refusal(graph, &why),
        Loading::Crashed => LoadVerdict::refused("ONNX Runtime crashes while it loads the graph".into()),
    })
}

/// A call that we did not expand would make ONNX Runtime recurse, or inline without bound.
fn judge_closed_calls(graph: &Operators) -> Option<LoadVerdict> {
    let is_closed = |node: &NodeId| graph.nodes[*node].is_call && graph.nodes[*node].bodies.is_empty();
    let call = graph.order.iter().copied().find(is_closed)?;
    let function = |node: NodeId| (graph.proto(node).full_op(), graph.proto(node).overload());
    if graph.holders(call).into_iter().any(|holder| function(holder) == function(call)) {
        return Some(LoadVerdict::refused(format!(
            "the function `{}` calls itself",
            graph.proto(call).op_type()
        )));
    }
    Some(LoadVerdict::unchecked("its functions nest or multiply past our limits", None))
}

/// The graph loads with the optimisers off, so a failure with them on is their fault.
fn optimiser_fault(optimised: Loading) -> Option<Finding> {
    let why = match optimised {
        Loading::Refused(why) | Loading::NoKernel(why) => why,
        Loading::Crashed => "it crashes".into(),
        _ => return None,
    };
    let message = format!("ONNX Runtime loads the graph only with its optimisers off; with them on: {why}");
    Some(Finding::warning(&ONNX_OPTIMISER, message).help("run it with `--optimize none`".to_owned()))
}

fn judge_refusal(graph: &Operators, why: &str) -> LoadVerdict {
    let custom = custom_operators(graph);
    if custom.is_empty() {
        return LoadVerdict::refused(format!("ONNX Runtime refuses the graph: {why}"));
    }
    let message = format!("the graph needs a library of custom operators for {}; without one: {why}", listed(custom));
    LoadVerdict::unchecked("it has custom operators", Some(Finding::warning(&ONNX_CUSTOM_OPERATOR, message)))
}

/// Those of a domain that the model imports, and that neither ONNX Runtime nor the model's own functions define.
fn custom_operators(graph: &Operators) -> BTreeSet<String> {
    let local: HashSet<_> = graph.model.header.functions.iter().map(|function| function.domain()).collect();
    let mut custom = BTreeSet::new();
    for &node in &graph.order {
        let domain = plain_domain(graph.proto(node).domain());
        if !RUNTIME_DOMAINS.contains(&domain) && !local.contains(domain) && graph.opset(node).is_some() {
            custom.insert(graph.proto(node).full_op());
        }
    }
    custom
}
