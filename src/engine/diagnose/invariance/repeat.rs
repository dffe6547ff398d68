//! The same inputs must give the same outputs, unless the graph draws noise on purpose.

use super::{
    Subject,
    part::Part,
    rules::{INVARIANCE_BATCH, INVARIANCE_REPEAT},
    training::{is_noisy, live_batch_norm, live_dropout},
    trial::{Gap, Ruling, Trial},
};
use crate::{
    engine::diagnose::case::{Form, LabError},
    finding::Finding,
    tensor::NamedTensors,
};

const FAULT: &str = "gives another result each time";
const EXPERIMENT: &str = "in a second run on the same inputs";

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
    if dropout.is_none()
        && let Some(graph) = &graph
        && let Some(node) = live_batch_norm(graph, &gap.output)
    {
        gap.names = Some((graph.title(node), graph.label(node)));
        let fault = "is in training mode: it takes its statistics from the batch, and changes its own in each call";
        let finding = gap.finding(subject, &INVARIANCE_BATCH, fault, EXPERIMENT);
        return subject.examined.findings.push(finding);
    }
    if let Some((graph, node)) = dropout {
        gap.names = Some((graph.title(node), graph.label(node)));
        fault = format!("is in training mode, and so {FAULT}");
    }
    let mut experiment = EXPERIMENT.to_owned();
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
