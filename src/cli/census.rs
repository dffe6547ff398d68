//! `census`

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{
    CommandResult, Outcome, Usage,
    args::Census as Arguments,
    progress::with_bar,
    report::tell,
    target::{self, Target},
};
use crate::{
    engine::{
        fold::{
            self, Census, Depth, Reading, Status,
            subjects::{self, Subject},
        },
        runtime::Announce,
    },
    finding::{Finding, did_you_mean, listed},
    graph::operators::{BodyId, MAIN, NodeId, Operators, ValueId},
    tensor::{Scalar, counted},
};

const MAX_LISTED_ELEMENTS: usize = 1024;
const CAUSES_SHOWN: usize = 10;

pub fn census(arguments: &Arguments) -> CommandResult {
    let (path, mut outcome) = (&arguments.path, Outcome::default());
    let (mut subjects, is_package) = match Target::of(path)? {
        Target::Model => match Operators::open(path) {
            Ok(graph) => (vec![Subject::lone(path.display().to_string(), Arc::new(graph))], false),
            Err(findings) => return Ok(Outcome::judged(findings).line(format!("{}: refused", path.display()))),
        },
        _ if let Some(package) = target::open_package(path)? => {
            let package = match package {
                Ok(package) => package,
                Err(findings) => return Ok(Outcome::judged(findings)),
            };
            // A component whose weights are absent still has a census.
            let weigh = |finding: Finding| {
                if package.can_start() && finding.message.starts_with("the external data") {
                    finding.lowered()
                } else {
                    finding
                }
            };
            outcome.findings = package.findings().into_iter().map(weigh).collect();
            (subjects::of_package(&package, &mut outcome.findings), true)
        }
        _ => return Err(target::unopenable(path, "only an ONNX model, a package or an export has a census")),
    };
    if let Some(name) = &arguments.pins.component {
        let names = listed(subjects.iter().map(|subject| &subject.name));
        subjects.retain(|subject| subject.name == *name);
        subjects
            .first()
            .ok_or_else(|| Usage(format!("there is no component `{name}` with a graph; there are {names}")))?;
    }
    if let Some(node) = &arguments.why {
        keep_owners(&mut subjects, node)?;
    }
    if arguments.folding.write.is_some() && subjects.len() != 1 {
        return Err(Usage("--write saves one graph; choose it with --component".into()));
    }
    if let Some(target) = &arguments.folding.write
        && let Err(error) = fold::check_writable(&subjects[0].graph.model, target)
    {
        return Ok(Outcome::judged(vec![error.into()]).line("nothing was written"));
    }
    if let Err(finding) = subjects::pin(&mut subjects, &arguments.pins.shapes, &arguments.pins.dim) {
        return Ok(Outcome::judged(vec![finding]));
    }
    let mut components = Map::new();
    for subject in &subjects {
        let mut part = report(subject, arguments).unwrap_or_else(|finding| Outcome::judged(vec![finding]));
        outcome.lines.extend((!outcome.lines.is_empty()).then(String::new).into_iter().chain(part.lines));
        if is_package {
            part.unchecked
                .iter_mut()
                .for_each(|unchecked| unchecked.what = format!("in `{}`, {}", subject.name, unchecked.what));
            part.findings
                .iter_mut()
                .for_each(|finding| finding.message = format!("in `{}`, {}", subject.name, finding.message));
            components.insert(subject.name.clone(), part.fields.into());
        } else {
            outcome.fields = part.fields;
        }
        outcome.findings.extend(part.findings);
        outcome.unchecked.extend(part.unchecked);
        outcome.failed |= part.failed;
    }
    outcome.failed |= !crate::finding::accepted(&outcome.findings);
    // The process is about to end, and freeing a large graph piece by piece takes a while.
    std::mem::forget(subjects);
    Ok(if is_package { outcome.with("components", components) } else { outcome })
}

fn keep_owners(subjects: &mut Vec<Subject>, node: &str) -> Result<(), Usage> {
    let names =
        subjects.iter().flat_map(|subject| (0..subject.graph.nodes.len()).map(|node| subject.graph.proto(node).name()));
    let hint =
        did_you_mean(node, names).unwrap_or("give a node's name, its index, or the name of an output of it".into());
    subjects.retain(|subject| subject.graph.find_node(node).is_some());
    subjects.first().map(drop).ok_or_else(|| Usage(format!("there is no node `{node}`; {hint}")))
}

fn report(subject: &Subject, arguments: &Arguments) -> Result<Outcome, Finding> {
    let reading = Reading::take(subject, arguments.pins.budget)?;
    let (census, graph, mut outcome) = (&reading.census, &subject.graph, Outcome::judged(reading.findings.clone()));
    match arguments.why.as_deref().and_then(|name| graph.find_node(name)) {
        Some(node) => {
            let chain: Vec<_> = census.why(node).into_iter().map(|reason| reason.text).collect();
            outcome.lines.push(format!(
                "{}: {} is {}",
                subject.name,
                graph.title(node),
                census.rulings[node].status.name()
            ));
            outcome.lines.extend(chain.iter().map(|text| format!("  {text}")));
            outcome
                .lines
                .extend(graph.nodes[node].makes().map(|value| format!("  it gives {}", census.operand_text(value))));
            outcome.fields.insert(
                "why".into(),
                json!({"index": node, "status": census.rulings[node].status.name(), "chain": chain}),
            );
        }
        None => outcome.lines = overview(&subject.name, &reading),
    }
    outcome.lines.extend(reading.advice.iter().map(|advice| format!("advice: {advice}")));
    if arguments.json {
        outcome = described(outcome, &reading, arguments.folding.values);
    }
    if arguments.folding.verify {
        let (settings, announce): (_, Announce) = (arguments.runtime.settings(), Arc::new(tell));
        match with_bar("verifying", |progress| Ok(fold::verify(census, &settings, progress, &announce)))? {
            Ok(result) => {
                let counts = json!({"values": result.values, "shapes": result.shapes, "differences": result.differences(), "unchecked": result.unchecked});
                outcome = outcome.line(result.summary()).with("verified", counts);
                outcome.findings.extend(result.findings);
                // A graph with no nodes leaves nothing to verify.
                if !graph.nodes.is_empty() {
                    outcome = outcome.concluding(result.checks);
                }
            }
            Err(finding) => outcome.findings.push(finding),
        }
    }
    match &arguments.folding.write {
        Some(_) if outcome.failed || !crate::finding::accepted(&outcome.findings) => {
            outcome.lines.push("nothing was written".into())
        }
        Some(path) => {
            let (summary, warning) = fold::write(census, path)?;
            outcome.lines.push(summary);
            outcome.findings.extend(warning);
        }
        None => {}
    }
    std::mem::forget(reading);
    Ok(outcome)
}

fn overview(name: &str, Reading { census, causes, repeated, .. }: &Reading) -> Vec<String> {
    let (graph, [guard_true, not_true, unregistered]) = (&census.graph, census.coverage(Depth::Any));
    let inputs: Vec<_> = graph
        .inputs()
        .take(6)
        .map(|(input, _)| format!("{} {}", graph.values[input].name, census.type_text(input)))
        .collect();
    let inner = match graph.nodes.len() - graph.main().nodes.len() {
        0 => String::new(),
        count => format!(", {count} of them in subgraphs and functions"),
    };
    let mut lines = vec![
        format!("{name}: {}{inner}: {}", counted(graph.nodes.len(), "node"), census.summary()),
        format!("inputs: {}{}", inputs.join(", "), if graph.inputs().count() > inputs.len() { ", …" } else { "" }),
        format!("coverage: {guard_true} guard true, {not_true} guard not true, {unregistered} unregistered"),
    ];
    lines.extend((!causes.is_empty()).then(|| "held back by:".into()));
    lines.extend(causes.iter().take(CAUSES_SHOWN).map(|cause| format!("{:>8}  {}", cause.held.len(), cause.label)));
    lines.extend(
        (causes.len() > CAUSES_SHOWN).then(|| format!("          and {} more causes", causes.len() - CAUSES_SHOWN)),
    );
    if !repeated.is_empty() {
        let names = listed(repeated.iter().map(|&node| graph.label(node)));
        lines.push(format!("repeated at every step, from values that the loop never changes: {names}"));
    }
    lines
}

/// The fields are of the main graph, but for `subgraphs`.
fn described(outcome: Outcome, Reading { census, advice, repeated, .. }: &Reading, with_values: bool) -> Outcome {
    let graph = &census.graph;
    let advice = advice.iter().map(|advice| {
        let pins: Map<_, _> = advice.symbols.iter().map(|(name, size)| (name.clone(), (*size).into())).collect();
        json!({"pin": pins, "gain": advice.gain})
    });
    let causes = census.causes(Depth::Main);
    let blockers =
        causes.iter().map(|cause| json!({"cause": cause.label, "node": cause.node, "holds": cause.held.len()}));
    let mut values_by_body = vec![Vec::new(); graph.bodies.len()];
    graph.values.iter().enumerate().for_each(|(id, value)| values_by_body[value.body].push(id));
    let body = |body: BodyId| described_body(census, body, &values_by_body[body], with_values);
    let subgraph = |id: BodyId| {
        let mut fields = body(id);
        fields.insert("path".into(), graph.body_label(id).into());
        fields.insert("holder".into(), graph.bodies[id].holder().into());
        fields.insert("attribute".into(), graph.attribute_of(id).into());
        Value::Object(fields)
    };
    let mut outcome = outcome
        .with("coverage", census.coverage(Depth::Main).to_vec())
        .with("blockers", blockers.collect::<Value>())
        .with("advice", advice.collect::<Value>())
        .with("repeated", repeated.clone())
        .with("subgraphs", (MAIN + 1..graph.bodies.len()).map(subgraph).collect::<Value>());
    outcome.fields.extend(body(MAIN));
    outcome
}

fn described_body(census: &Census, body: BodyId, values: &[ValueId], with_values: bool) -> Map<String, Value> {
    let graph = &census.graph;
    let nodes = graph.bodies[body].nodes.clone();
    let node = |index: NodeId| {
        let node = graph.proto(index);
        let status = census.rulings[index].status.name();
        json!({"index": index, "name": node.name(), "op": node.op_type(), "outputs": node.output, "status": status})
    };
    let count = |status: Status| census.rulings[nodes.clone()].iter().filter(|ruling| ruling.status == status).count();
    let named = || values.iter().map(|&value| (graph.values[value].name.to_string(), &census.facts[value]));
    let value = |(name, fact): (String, &fold::Fact)| {
        let tensor = fact.value().filter(|tensor| tensor.len() <= MAX_LISTED_ELEMENTS)?;
        let data: Value = tensor.scalars().map(element).collect();
        Some((name, json!({"dtype": tensor.dtype().name(), "shape": tensor.shape(), "data": data})))
    };
    let mut fields = Map::new();
    fields.insert("nodes".into(), nodes.clone().map(node).collect());
    fields.insert("counts".into(), Status::ALL.into_iter().map(|status| (status.name(), count(status))).collect());
    fields.insert("facts".into(), named().filter_map(|(name, fact)| Some((name, fact.extents()?))).collect());
    if with_values {
        fields.insert("values".into(), named().filter_map(value).collect());
    }
    fields
}

/// JSON has no number for what is not finite, so that is the text `NaN`, `inf` or `-inf`.
fn element(scalar: Scalar) -> Value {
    match scalar {
        Scalar::Bool(flag) => flag.into(),
        Scalar::Int(n) => i64::try_from(n).map_or(Value::from(n as u64), Value::from),
        Scalar::Float(x) if x.is_finite() => x.into(),
        Scalar::Float(x) => x.to_string().into(),
    }
}
