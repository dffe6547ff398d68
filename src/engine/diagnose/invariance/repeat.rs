//! The same inputs must give the same outputs, unless the graph draws noise on purpose.

use super::{
    Subject,
    part::Part,
    rules::INVARIANCE_REPEAT,
    trial::{Gap, Ruling, Trial, is_noisy},
};
use crate::{
    engine::diagnose::case::{Form, LabError},
    finding::Finding,
    graph::operators::{NodeId, Operators},
    tensor::NamedTensors,
};

const FAULT: &str = "gives another result each time";

/// The first that a constant leaves in training mode, with a ratio above 0.
fn live_dropout(graph: &Operators, output: &str) -> Option<NodeId> {
    let is_needed = graph.needed_for(graph.find(output).as_slice(), |_| false);
    let drops_some = |node: NodeId| {
        let ratio = graph.nodes[node].input(1).and_then(|ratio| graph.constant(ratio));
        ratio.is_none_or(|ratio| ratio.stats().max > 0.0)
    };
    let is_live = |&node: &NodeId| graph.proto(node).is("Dropout") && graph.draws(node) && drops_some(node);
    graph
        .order
        .iter()
        .copied()
        .filter(is_live)
        .find(|&node| is_needed[graph.outermost(node)])
}

pub fn try_call(subject: &mut Subject) -> Result<(), LabError> {
    let inputs = subject.call.inputs().ok_or(LabError::NotKept)?;
    let trial = Trial {
        small: &inputs,
        large: &inputs,
        part: Part::Whole,
        is_compared: &|_, _, _| true,
    };
    match trial.rule(subject)? {
        Ruling::Holds | Ruling::Rounding(_) => match gap_without_optimisers(subject, &inputs) {
            Some(gap) => report(subject, gap, true),
            None => subject.examined.pass("the same inputs give the same outputs again"),
        },
        Ruling::Broken(gap) => report(subject, gap, false),
        Ruling::Open(why) => subject.leave(why),
    }
    warn_of_hidden_dropout(subject);
    Ok(())
}

/// ONNX Runtime's optimisers take out a `Dropout` whose mask nobody reads, in whichever mode. Other runtimes run it.
fn gap_without_optimisers(subject: &mut Subject, inputs: &NamedTensors) -> Option<Gap> {
    let call = subject.lab.call_on(Form::AsItIs, subject.call, inputs).ok()?;
    let graph = &call.graph;
    let mut outputs = graph.model.graph.output.iter().map(|output| output.name());
    let output = outputs.find(|output| live_dropout(graph, output).is_some() && !is_noisy(graph, output))?;
    let value = graph.find(output)?;
    let mut prober = call.prober(subject.lab.context()).ok()?;
    let [first, second] = [(); 2].map(|()| prober.evaluate(&call.inputs, &[value]).ok()?.remove(&value));
    let error = Part::Whole.error(&first?, &second?)?;
    (error > 0.0).then(|| Gap { output: output.into(), error, names: None })
}

fn report(subject: &mut Subject, mut gap: Gap, is_optimised_away: bool) {
    let graph = subject.lab.graph(subject.call);
    // With a seed it draws the same in each new session, and so in each probe.
    let dropout = graph
        .as_ref()
        .and_then(|graph| Some((graph, live_dropout(graph, &gap.output)?)));
    let mut fault = FAULT.to_owned();
    if let Some((graph, node)) = dropout {
        gap.names = Some((graph.title(node), graph.label(node)));
        fault = format!("is in training mode, and so {FAULT}");
    }
    let mut experiment = "in a second run on the same inputs".to_owned();
    if is_optimised_away {
        fault += ", unless an optimiser takes it out as ONNX Runtime's does";
        experiment += ", with the optimisers off";
    }
    let mut finding = gap.finding(subject, &INVARIANCE_REPEAT, &fault, &experiment);
    // A record shows that this program's session does take it out.
    if is_optimised_away && subject.recorded.is_some() {
        finding = finding.lowered();
    }
    subject.examined.findings.push(finding);
}

/// Behind noise that is meant, no experiment shows one.
fn warn_of_hidden_dropout(subject: &mut Subject) {
    let Some(graph) = subject.lab.graph(subject.call) else {
        return;
    };
    let outputs = subject.call.output_outlines();
    let mut noisy = outputs.iter().filter(|output| is_noisy(&graph, output.name));
    if let Some(node) = noisy.find_map(|output| live_dropout(&graph, output.name)) {
        let warning = Finding::warning(&INVARIANCE_REPEAT, format!("{} is in training mode", graph.title(node)));
        let scene = subject.call.scene_at_node(Some(graph.label(node)));
        subject
            .examined
            .findings
            .push(warning.about_node(graph.label(node)).in_scene(scene));
    }
}
