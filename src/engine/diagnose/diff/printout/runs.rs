//! What `diff` found, as one type that both the text and the JSON come from.

use serde::Serialize;
use serde_json::Value;

use crate::{
    engine::diagnose::diff::{
        runs::{Difference, Growth, OperatorGap},
        tokens::TextComparison,
    },
    finding::Printable,
    format::record::Record,
    graph::operators::Holder,
    tensor::{Distance, Scalar, brief, compare::Errors},
};

/// Of iterations and of operators, in text. JSON has them all.
pub const SHOWN: usize = 12;

#[derive(Serialize)]
pub struct Printed<'a> {
    headline: String,
    first: Option<First<'a>>,
    growth: Vec<Point<'a>>,
    /// By the error that each adds, the worst first.
    operators: Vec<Operator<'a>>,
    notes: &'a [String],
    unreferenced: &'a [String],
    unused: &'a [String],
    #[serde(skip)]
    culprit: Option<&'a OperatorGap>,
}

#[derive(Default, Serialize)]
pub struct First<'a> {
    component: Option<&'a str>,
    iteration: Option<u64>,
    invocation: Option<usize>,
    port: Option<&'a str>,
    node: Option<&'a str>,
    op: Option<&'a str>,
    within: &'a [Holder],
    #[serde(flatten)]
    errors: Option<Figures<'a>>,
}

#[derive(Serialize)]
struct Point<'a> {
    iteration: u64,
    component: &'a str,
    port: &'a str,
    #[serde(flatten)]
    spread: Spread,
    #[serde(skip)]
    distance: &'a Distance,
}

#[derive(Serialize)]
pub struct Operator<'a> {
    node: &'a str,
    op: &'a str,
    within: &'a [Holder],
    value: &'a str,
    /// In B, if it has another name there.
    #[serde(skip_serializing_if = "Option::is_none")]
    other_node: Option<&'a str>,
    added: f64,
    #[serde(flatten)]
    errors: Option<Figures<'a>>,
    #[serde(skip)]
    title: &'a str,
}

#[derive(Serialize)]
struct Figures<'a> {
    #[serde(flatten)]
    spread: Spread,
    max_relative: f64,
    parting: usize,
    worst: Worst<'a>,
    rounding: bool,
}

#[derive(Serialize)]
struct Spread {
    max_absolute: f64,
    rms: f64,
    signal_to_noise: f64,
}

#[derive(Serialize)]
struct Worst<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    item: &'a [usize],
    index: &'a [usize],
    a: Value,
    b: Value,
}

impl<'a> Printed<'a> {
    pub fn new(record: &'a Record, difference: &'a Difference) -> Self {
        Self {
            headline: difference.headline(),
            first: First::of(record, difference),
            growth: difference.growth(record).into_iter().map(Point::from).collect(),
            operators: difference.ranking.iter().map(Operator::from).collect(),
            notes: &difference.notes,
            unreferenced: &difference.unreferenced,
            unused: &difference.unused,
            culprit: difference.culprit.as_ref(),
        }
    }
}

impl Printable for Printed<'_> {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline.clone()];
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        if !self.growth.is_empty() {
            lines.push("how the error grows, in each iteration's worst port:".into());
            // Counted from the end, so that the last iteration is among them.
            let shown = self.growth.iter().rev().step_by(self.growth.len().div_ceil(SHOWN)).rev();
            lines.extend(shown.map(|Point { iteration, component, port, distance, .. }| {
                format!("{iteration:>6}  {component}.{port}: {distance}")
            }));
        }
        if let Some(OperatorGap { site, measure, .. }) = self.culprit {
            lines.push(format!("on the same inputs, the first operator to differ is {}: {measure}", site.title));
        }
        lines.extend(ranking_lines(&self.operators));
        lines
    }
}

pub fn ranking_lines(operators: &[Operator]) -> Vec<String> {
    let heading =
        (!operators.is_empty()).then(|| "where the error comes in, by the relative RMS error that each adds:".into());
    let shown = operators
        .iter()
        .take(SHOWN)
        .map(|operator| format!("{:>10}  {}", brief(operator.added), operator.title));
    heading.into_iter().chain(shown).collect()
}

impl<'a> First<'a> {
    pub fn of_text(comparison: &'a TextComparison) -> Option<Self> {
        let (prompt, token) = comparison.ranked_at?;
        let culprit = comparison
            .rankings
            .iter()
            .find_map(|(component, ranking)| Some((component, &ranking.culprit.as_ref()?.site)));
        let site = culprit.map(|(_, site)| site);
        Some(Self {
            component: Some(culprit.map_or(comparison.labels.decoder_step, |(component, _)| component)),
            iteration: Some(token as u64),
            invocation: None,
            port: Some(comparison.labels.logits_output),
            node: site.map(|site| &*site.node),
            op: site.map(|site| &*site.op),
            within: site.map_or(&[], |site| &site.within),
            errors: comparison.prompts[prompt].tokens[token].logits.errors().map(Figures::from),
        })
    }

    fn of(record: &'a Record, difference: &'a Difference) -> Option<Self> {
        let Some(gap) = difference.first() else {
            let detour = difference.detour.as_ref()?;
            let component = detour.component.as_deref();
            let invocation = component.map(|_| detour.entry);
            return Some(Self {
                component,
                iteration: detour.iteration,
                invocation,
                ..Self::default()
            });
        };
        let entry = record.entries.get(gap.entry);
        let site = gap.site.as_ref().or(difference.culprit.as_ref().map(|culprit| &culprit.site));
        Some(Self {
            component: entry.map(|entry| &*entry.component),
            iteration: entry.and_then(|entry| entry.iteration),
            invocation: entry.map(|_| gap.entry),
            port: Some(&gap.name),
            node: site.map(|site| &*site.node),
            op: site.map(|site| &*site.op),
            within: site.map_or(&[], |site| &site.within),
            errors: gap.measure.errors().map(Figures::from),
        })
    }
}

impl<'a> From<Growth<'a>> for Point<'a> {
    fn from(Growth { iteration, component, port, distance }: Growth<'a>) -> Self {
        Self {
            iteration,
            component,
            port,
            spread: distance.into(),
            distance,
        }
    }
}

impl<'a> From<&'a OperatorGap> for Operator<'a> {
    fn from(OperatorGap { site, value, measure, added, other_node }: &'a OperatorGap) -> Self {
        let errors = measure.errors().map(Figures::from);
        Self {
            node: &site.node,
            op: &site.op,
            within: &site.within,
            value,
            other_node: other_node.as_deref(),
            added: *added,
            errors,
            title: &site.title,
        }
    }
}

impl<'a> From<&'a Errors> for Figures<'a> {
    fn from(
        Errors {
            item,
            distance,
            max_relative,
            beyond,
            worst,
            rounding,
        }: &'a Errors,
    ) -> Self {
        Self {
            spread: distance.into(),
            max_relative: *max_relative,
            parting: *beyond,
            worst: Worst {
                item,
                index: &worst.index,
                a: number(worst.other),
                b: number(worst.reference),
            },
            rounding: rounding.is_some(),
        }
    }
}

impl From<&Distance> for Spread {
    fn from(distance: &Distance) -> Self {
        Self {
            max_absolute: distance.max_absolute,
            rms: distance.rms(),
            signal_to_noise: distance.signal_to_noise(),
        }
    }
}

/// An integer keeps all its digits.
fn number(scalar: Scalar) -> Value {
    match scalar {
        Scalar::Int(integer) => serde_json::Number::from_i128(integer).into(),
        other => other.to_f64().into(),
    }
}
