//! One weight against its sources.

use ndarray::{Array2, ArrayView2, Axis, Zip, concatenate};

use super::{
    Traced,
    sources::{Block, Sources, words},
    stored::{self, Precision, Stored},
};
use crate::{
    engine::trace::Grade,
    graph::operators::{Operators, ValueId},
    tensor::{DType, Distance, brief},
};

/// How a weight is laid over its sources.
struct Fit {
    blocks: Vec<Block>,
    is_transposed: bool,
}

struct Verdict {
    grade: Grade,
    reason: Option<String>,
    relative_error: f64,
}

fn oriented(matrix: &Array2<f32>, is_transposed: bool) -> ArrayView2<'_, f32> {
    if is_transposed { matrix.t() } else { matrix.view() }
}

impl Fit {
    fn worst_error(&self) -> f64 {
        self.blocks.iter().map(|block| block.error).fold(0.0, f64::max)
    }

    /// The better of the two orientations.
    fn best(stored: &Stored, blocks_of: impl Fn(ArrayView2<f32>) -> Option<Vec<Block>>) -> Option<Self> {
        let fit = |is_transposed| {
            Some(Self {
                blocks: blocks_of(oriented(&stored.values, is_transposed))?,
                is_transposed,
            })
        };
        [false, true]
            .into_iter()
            .filter_map(fit)
            .min_by(|a, b| a.worst_error().total_cmp(&b.worst_error()))
    }

    fn transform(&self, stored: &Stored) -> String {
        let steps = [
            (self.blocks.len() > 1).then(|| "packed".to_owned()),
            self.blocks.iter().any(|block| block.adds_one).then(|| "plus 1".to_owned()),
            self.is_transposed.then(|| "transposed".to_owned()),
            if let Precision::Quantised { bits, .. } = stored.precision {
                Some(format!("quantised to {bits} bits"))
            } else {
                None
            },
        ];
        let steps: Vec<_> = steps.into_iter().flatten().collect();
        if steps.is_empty() {
            "none".into()
        } else {
            steps.join(", ")
        }
    }

    fn judge(&self, stored: &Stored, sources: &Sources) -> Verdict {
        let parts: Vec<_> = self.blocks.iter().map(|&block| sources.read(block)).collect();
        let expected = concatenate(Axis(0), &Vec::from_iter(parts.iter().map(|part| part.view())))
            .expect("the blocks have one width");
        let values = oriented(&stored.values, self.is_transposed);
        let mut distance = Distance::default();
        Zip::from(&expected)
            .and(values)
            .for_each(|&expected, &value| distance.add(expected.into(), value.into()));
        let relative_error = distance.relative();
        let beyond = match &stored.precision {
            Precision::Float(dtype) => {
                let (epsilon, least) = match dtype {
                    DType::F16 => (1e-3, 1e-7),
                    DType::BF16 => (8e-3, 0.0),
                    _ => (2e-7, 0.0),
                };
                Zip::from(&expected).and(values).fold(0, |count, &expected, &value| {
                    count + usize::from(is_beyond(expected, value, expected.abs() * epsilon + least))
                })
            }
            // Rounding moves a value by half a step, and clipping the largest of a block by a whole one.
            Precision::Quantised { steps, .. } => Zip::from(&expected)
                .and(values)
                .and(oriented(steps, self.is_transposed))
                .fold(0, |count, &expected, &value, &step| {
                    count + usize::from(is_beyond(expected, value, step * 1.05 + expected.abs() * 2e-3))
                }),
        };
        let (grade, reason) = if distance.max_absolute == 0.0 {
            (Grade::Identical, None)
        } else if beyond == 0 {
            (Grade::Consistent, None)
        } else if is_scaled_by_row(expected.view(), values) {
            (
                Grade::Unchecked,
                Some("each row is its source's times a factor, as when a norm or a scale is folded in".into()),
            )
        } else {
            let error = brief(relative_error * 100.0);
            (
                Grade::Differs,
                Some(format!(
                    "{beyond} of {} values are further off than its type allows; the error is {error}%",
                    values.len()
                )),
            )
        };
        Verdict { grade, reason, relative_error }
    }
}

fn is_beyond(expected: f32, value: f32, allowed: f32) -> bool {
    expected != value && (expected - value).abs().partial_cmp(&allowed).is_none_or(|order| order.is_gt())
}

fn is_scaled_by_row(expected: ArrayView2<f32>, values: ArrayView2<f32>) -> bool {
    let is_parallel = |(a, b): (ndarray::ArrayView1<f32>, ndarray::ArrayView1<f32>)| {
        let (a, b) = (a.mapv(f64::from), b.mapv(f64::from));
        a.dot(&b).powi(2) >= 0.99999 * a.dot(&a) * b.dot(&b) && (b.dot(&b) > 0.0 || a.dot(&a) < 1e-12)
    };
    expected.ncols() > 8 && expected.rows().into_iter().zip(values.rows()).all(is_parallel)
}

/// The words of the weight's own name, then those of each node that applies it, without the node's own part.
fn names_of(graph: &Operators, value: ValueId) -> Vec<Vec<String>> {
    let scopes = stored::layers_of(graph, value)
        .into_iter()
        .filter_map(|node| Some(words(graph.proto(node).name().rsplit_once('/')?.0)));
    [words(&graph.values[value].name)].into_iter().chain(scopes).collect()
}

fn layer_number(words: &[String]) -> Option<usize> {
    words.iter().find_map(|word| word.parse().ok())
}

pub fn judge(graph: &Operators, value: ValueId, sources: &Sources) -> Traced {
    let mut traced = Traced {
        value,
        name: graph.values[value].name.to_string(),
        type_name: graph
            .initializer(value)
            .map(|proto| proto.type_name().to_uppercase())
            .unwrap_or_default(),
        sources: Vec::new(),
        transform: String::new(),
        grade: Grade::Unchecked,
        reason: None,
        relative_error: None,
        is_named: false,
    };
    let Some(stored) = Stored::of(graph, value) else {
        return Traced {
            reason: Some("we cannot decode its values".into()),
            ..traced
        };
    };
    let names = names_of(graph, value);
    let is_learnt = stored::is_learnt(graph, value, &stored);
    // A node's name says where its matrix comes from, but not which of its other operands is the weight.
    let expected = names.iter().take(if is_learnt { names.len() } else { 1 }).find_map(|words| {
        let source = sources.named(words)?;
        Fit::best(&stored, |weight| {
            sources
                .best_block(source, weight)
                .filter(|block| block.rows == weight.nrows())
                .map(|block| vec![block])
        })
    });
    let judged = |fit: Fit| (fit.judge(&stored, sources), fit);
    let by_content = || Fit::best(&stored, |weight| sources.cover(weight)).map(judged);
    let (mut verdict, fit) = match expected.map(judged) {
        Some((mut verdict, fit)) => {
            traced.is_named = true;
            if verdict.grade == Grade::Differs
                && let Some((_, other)) = by_content().filter(|(other, _)| other.grade >= Grade::Consistent)
            {
                verdict.reason = Some(format!(
                    "it holds what belongs in `{}`",
                    sources.words_of(other.blocks[0].source).join(".")
                ));
            }
            (verdict, fit)
        }
        None => match by_content().filter(|(verdict, _)| is_learnt || verdict.grade != Grade::Differs) {
            Some(found) => found,
            None if is_learnt => {
                return Traced {
                    grade: Grade::NoSource,
                    reason: Some("the checkpoint has no tensor that it could come from".into()),
                    ..traced
                };
            }
            None => {
                return Traced {
                    reason: Some("the checkpoint has nothing like it; the exporter may have computed it".into()),
                    ..traced
                };
            }
        },
    };
    let layers: Vec<_> = names.iter().skip(1).filter_map(|words| layer_number(words)).collect();
    let foreign = fit
        .blocks
        .iter()
        .filter_map(|block| layer_number(sources.words_of(block.source)))
        .find(|layer| !layers.contains(layer));
    if let Some(layer) = foreign.filter(|_| !traced.is_named && is_learnt && !layers.is_empty()) {
        verdict.grade = Grade::Differs;
        verdict.reason = Some(format!("it holds a weight of layer {layer}, but its node is in layer {}", layers[0]));
    }
    Traced {
        sources: fit.blocks.iter().map(|block| block.source).collect(),
        transform: fit.transform(&stored),
        grade: verdict.grade,
        reason: verdict.reason,
        relative_error: Some(verdict.relative_error),
        ..traced
    }
}
