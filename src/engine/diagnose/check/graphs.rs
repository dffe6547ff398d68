//! Whether each graph of a program loads, and whether its weights are finite.

use std::collections::HashSet;

use super::{
    ContentCheck, NamedGraph,
    load::{LoadJudge, LoadVerdict},
    nonfinite,
};
use crate::{
    engine::{
        census::subjects::Subject,
        context::{Cancelled, Progress},
        diagnose::case::Loading,
    },
    finding::Verdict,
    format::workflow::Implementation,
    graph::workflow::Program,
};

pub fn check(
    graphs: &[NamedGraph],
    program: &Program,
    check: &mut ContentCheck,
    progress: &Progress,
) -> Result<(), Cancelled> {
    list_unread_graphs(graphs, program, check);
    // Loading a graph counts for as much as reading its weights.
    let costs: Vec<_> = graphs.iter().map(|graph| nonfinite::cost(&graph.subject.graph)).collect();
    costs.iter().for_each(|cost| progress.expect(2 * cost));
    let mut judge = LoadJudge::new(&progress.interrupt);
    for (graph, cost) in graphs.iter().zip(costs) {
        let verdict = if has_absent_data(program, graph.subject) {
            LoadVerdict::unchecked("its external data cannot be read", None)
        } else {
            judge.judge(&graph.subject.graph)?
        };
        progress.advance(cost)?;
        add_load_verdict(graph, verdict, check);
        check_weights(graph, check, progress)?;
    }
    Ok(())
}

fn list_unread_graphs(graphs: &[NamedGraph], program: &Program, check: &mut ContentCheck) {
    let read: HashSet<_> = graphs.iter().filter_map(|graph| graph.subject.component).collect();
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

fn add_load_verdict(graph: &NamedGraph, load: LoadVerdict, check: &mut ContentCheck) {
    let name = graph.name.map_or("the model".into(), |name| format!("`{name}`"));
    check.graphs_loaded.count(load.verdict == Verdict::Passed);
    check.loading = check.loading.max(match load.verdict {
        Verdict::Failed => Loading::Refused,
        _ if load.needs_optimisers_off => Loading::OnlyUnoptimised,
        _ => Loading::Safe,
    });
    check.checks.add(format_args!("whether {name} loads"), load.verdict);
    check.findings.extend(load.no_runtime);
    if let Some(finding) = load.finding {
        check.findings.push(graph.named_in(finding.about(&graph.subject.name)));
    }
}

fn check_weights(graph: &NamedGraph, check: &mut ContentCheck, progress: &Progress) -> Result<(), Cancelled> {
    let owner = graph.name.map_or(String::new(), |name| format!(" of `{name}`"));
    for weight in nonfinite::check(&graph.subject.graph, progress)? {
        check.weights_read.count(!matches!(weight.verdict, Verdict::Unchecked(_)));
        check
            .checks
            .add(format_args!("the values of {}{owner}", weight.title), weight.verdict);
        check.findings.extend(weight.finding.map(|finding| graph.named_in(finding)));
    }
    Ok(())
}
