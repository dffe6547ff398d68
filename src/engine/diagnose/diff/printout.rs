//! What `diff` prints. The JSON has every iteration, token and operator, and the text only some.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    Diff, ModuleDiff, OperatorGap, RunDiff, StageGap, TokenDiff,
    rerun::Site,
    runs::{ChangedInput, Growth},
    tokens::ComparedPrompt,
};
use crate::{
    engine::diagnose::Report,
    finding::{Printout, Verdict},
    tensor::{Distance, Scalar, brief, compare::Measure, percent, relation::Relation},
};

/// How many lines a list has at most in the text.
const SHOWN: usize = 12;

impl Report for Diff {
    fn printout(&self, _: &Path) -> Printout {
        let (fields, lines) = match self {
            Self::Runs(diff) => (diff.fields(), diff.lines()),
            Self::Tokens(diff) => (diff.fields(), diff.lines()),
            Self::Modules(diff) => (diff.fields(), vec![diff.headline()]),
        };
        Printout { lines, ..Printout::json_of(&fields) }
    }
}

impl RunDiff {
    fn fields(&self) -> Value {
        let point = |Growth { iteration, component, port, distance }| {
            let place = json!({"iteration": iteration, "component": component, "port": port});
            joined([place, distance_fields(distance)])
        };
        let input = |ChangedInput { entry, port, relation }: &ChangedInput| {
            let call = &self.record.entries[*entry];
            let place = place_fields(Some(&call.component), call.iteration, Some(*entry), Some(port));
            joined([place, relation_fields(relation.as_ref())])
        };
        let own = json!({
            "headline": self.headline(),
            "first": self.first_fields(),
            "inputs": Value::from_iter(self.inputs.iter().map(input)),
            "growth": Value::from_iter(self.growth().into_iter().map(point)),
            "operators": Value::from_iter(self.ranking.iter().map(operator_fields)),
            "notes": self.notes,
            "unreferenced": self.unreferenced,
            "unused": self.unused,
        });
        joined([own, self.survey.fields()])
    }

    fn first_fields(&self) -> Option<Value> {
        let Some(gap) = self.first() else {
            let detour = self.detour.as_ref()?;
            let invocation = detour.component.is_some().then_some(detour.entry);
            let place = place_fields(detour.component.as_deref(), detour.iteration, invocation, None);
            return Some(joined([place, site_fields(None)]));
        };
        let place = match self.record.entries.get(gap.entry) {
            Some(entry) => place_fields(Some(&entry.component), entry.iteration, Some(gap.entry), Some(&gap.name)),
            None => place_fields(None, None, None, Some(&gap.name)),
        };
        let site = gap.site.as_ref().or(self.culprit.as_ref().map(|culprit| &culprit.site));
        Some(joined([
            place,
            site_fields(site),
            error_fields(&gap.measure, Reference::B),
            relation_fields(self.relation.as_ref()),
        ]))
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = opening_lines(self.headline(), &self.notes);
        lines.extend(self.survey.lines());
        lines.extend(self.explanations());
        let growth = self.growth();
        // Counted from the end, so that the last iteration is among them.
        let shown = growth.iter().rev().step_by(growth.len().div_ceil(SHOWN).max(1)).rev();
        let point =
            |point: &Growth| format!("{:>6}  {}.{}: {}", point.iteration, point.component, point.port, point.distance);
        add_list(&mut lines, "how the error grows, in each iteration's worst port:", shown.map(point));
        if let Some(OperatorGap { site, measure, .. }) = &self.culprit {
            lines.push(format!("on the same inputs, the first operator to differ is {}: {measure}", site.title));
        }
        add_ranking(&mut lines, self.ranking.iter());
        lines
    }
}

impl TokenDiff {
    fn fields(&self) -> Value {
        let prompt = |prompt: &ComparedPrompt| joined([json!({"prompt": prompt.prompt}), json!(prompt.figures())]);
        let own = json!({
            "headline": self.headline(),
            "first": self.first_fields(),
            "text": joined([json!({"tokens": Vec::from_iter(self.tokens())}), json!(self.figures())]),
            "blocks": Value::from_iter(self.stages().iter().map(stage_fields)),
            "rounding": self.cost.as_ref().filter(|_| self.is_rounding).map(|cost| &cost.precision.name),
            "prompts": Value::from_iter(self.prompts.iter().map(prompt)),
            "operators": Value::from_iter(self.ranked().into_iter().map(|(_, gap)| operator_fields(gap))),
            "notes": self.notes,
        });
        joined([own, self.survey.fields()])
    }

    fn first_fields(&self) -> Option<Value> {
        let (prompt, token) = self.first_of_worst_prompt().filter(|_| !self.is_rounding)?;
        let mut rankings = self.rankings.iter();
        let culprit = rankings.find_map(|(component, ranking)| Some((*component, &ranking.culprit.as_ref()?.site)));
        let (component, site) = culprit.unzip();
        let component = component.or(Some(self.labels.decoder_step));
        let place = place_fields(component, Some(token as u64), None, Some(self.labels.logits_output));
        // Of logits, A's are the reference, as they are for the KL.
        let errors = error_fields(&prompt.tokens[token].logits, Reference::A);
        let layer = json!({"layer": self.first_stage().and_then(|gap| gap.stage.block())});
        Some(joined([place, site_fields(site), layer, errors]))
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = opening_lines(self.headline(), &self.notes);
        lines.extend(self.survey.lines());
        if self.prompts.len() > 1 {
            let mut prompts: Vec<_> = self.prompts.iter().collect();
            prompts.sort_by(|a, b| b.figures().mean_kl.total_cmp(&a.figures().mean_kl));
            let summaries = prompts.iter().map(|prompt| format!("  {}", prompt.summary()));
            add_list(&mut lines, "the prompts, the furthest apart first:", summaries);
        }
        let differing = self.tokens().enumerate().filter(|(_, token)| token.a != token.b);
        let choices = differing.map(|(index, token)| {
            format!("{index:>6}  A {:?}, B {:?}, KL {}", token.a_text, token.b_text, brief(token.kl))
        });
        add_list(&mut lines, "where they choose differently:", choices);
        add_ranking(&mut lines, self.ranked().into_iter().map(|(_, gap)| gap));
        let stages = self.stages().iter().filter(|gap| gap.error > gap.limit());
        let stages = stages.map(|gap| format!("{:>10}  {}", percent(gap.error), gap.stage));
        add_list(&mut lines, "where more error comes in than the types explain, on the same input:", stages);
        lines
    }
}

impl ModuleDiff {
    fn fields(&self) -> Value {
        let module = |call: usize| {
            let (value, error) = self.modules[call].nearest.clone().unzip();
            let name = &self.record.entries[call].component;
            json!({"module": name, "verdict": self.modules[call].verdict, "value": value, "relative_error": error})
        };
        let outputs = self.outputs.iter().map(|output| {
            let verdict = match output.verdict {
                Verdict::Passed => "passed",
                Verdict::Failed => "failed",
                Verdict::Unchecked(_) => "unchecked",
            };
            json!({"graph": output.in_graph, "module": output.in_module, "verdict": verdict, "detail": output.detail})
        });
        json!({
            "headline": self.headline(),
            "first": self.first.map(module),
            "modules": Value::from_iter((0..self.modules.len()).map(module)),
            "outputs": Value::from_iter(outputs),
        })
    }
}

fn opening_lines(headline: String, notes: &[String]) -> Vec<String> {
    let notes = notes.iter().map(|note| format!("note: {note}"));
    [headline].into_iter().chain(notes).collect()
}

/// An empty list gets no heading.
fn add_list(lines: &mut Vec<String>, heading: &str, items: impl Iterator<Item = String>) {
    let shown: Vec<_> = items.take(SHOWN).collect();
    if !shown.is_empty() {
        lines.push(heading.into());
        lines.extend(shown);
    }
}

fn add_ranking<'a>(lines: &mut Vec<String>, gaps: impl Iterator<Item = &'a OperatorGap>) {
    let items = gaps.map(|gap| format!("{:>10}  {}", brief(gap.added), gap.site.title));
    add_list(lines, "where the error comes in, by the relative RMS error that each adds:", items);
}

/// One object with the fields of all. A null has none.
fn joined(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = |object| match object {
        Value::Object(fields) => fields,
        _ => serde_json::Map::new(),
    };
    objects.into_iter().flat_map(fields).collect()
}

fn stage_fields(gap: &StageGap) -> Value {
    json!({
        "stage": gap.stage.to_string(),
        "layer": gap.stage.block(),
        "error": gap.error,
        "noise": gap.noise,
        "limit": gap.limit(),
        "type": gap.precision.name,
    })
}

fn operator_fields(gap: &OperatorGap) -> Value {
    let mut own = json!({"value": gap.value, "added": gap.added});
    if let Some(node) = &gap.reference_node {
        own["other_node"] = json!(node);
    }
    joined([
        site_fields(Some(&gap.site)),
        own,
        error_fields(&gap.measure, Reference::B),
    ])
}

fn place_fields(component: Option<&str>, iteration: Option<u64>, call: Option<usize>, port: Option<&str>) -> Value {
    json!({"component": component, "iteration": iteration, "invocation": call, "port": port})
}

/// Each is null if no relation was looked for.
fn relation_fields(relation: Option<&Relation>) -> Value {
    json!({
        "relation": relation.map(Relation::steps),
        "resampled": relation.map(|relation| relation.is_resampled),
        "explanation": relation.map(Relation::to_string),
    })
}

fn site_fields(site: Option<&Site>) -> Value {
    match site {
        Some(site) => json!({"node": site.node, "op": site.op, "within": site.within}),
        None => json!({"node": null, "op": null, "within": []}),
    }
}

/// The side that was the reference of a measure.
enum Reference {
    A,
    B,
}

fn error_fields(measure: &Measure, reference: Reference) -> Value {
    let Some(errors) = measure.errors() else {
        return Value::Null;
    };
    let [a, b] = match reference {
        Reference::A => [errors.worst.reference, errors.worst.other],
        Reference::B => [errors.worst.other, errors.worst.reference],
    };
    let mut worst = json!({"index": errors.worst.index, "a": number(a), "b": number(b)});
    if !errors.item.is_empty() {
        worst["item"] = json!(errors.item);
    }
    let own = json!({
        "max_relative": errors.max_relative,
        "parting": errors.beyond,
        "worst": worst,
        "rounding": errors.rounding.is_some(),
    });
    joined([distance_fields(&errors.distance), own])
}

fn distance_fields(distance: &Distance) -> Value {
    json!({"max_absolute": distance.max_absolute, "rms": distance.rms(), "signal_to_noise": distance.signal_to_noise()})
}

/// An integer keeps all its digits.
fn number(scalar: Scalar) -> Value {
    match scalar {
        Scalar::Int(integer) => serde_json::Number::from_i128(integer).into(),
        other => other.to_f64().into(),
    }
}
