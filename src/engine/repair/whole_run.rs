//! A whole run on the repaired graphs, where errors build up from one invocation to the next.

use std::fmt;

use serde::Serialize;

use super::score::{decibels, signal_to_noise};
use crate::{
    engine::{
        debugger::{Debugger, Unfinished},
        pipeline::{Generated, Request, TokenGenerator},
        run::outputs::{self, OutputView},
    },
    tensor::{Tensor, counted},
};

#[derive(Clone, Default, Serialize)]
pub struct RunOutput {
    pub name: String,
    pub equal: bool,
    /// Of outputs that are not equal, but have the same shape.
    pub snr: Option<f64>,
    /// Only of a text's tokens, which are judged by their logits.
    #[serde(skip)]
    choices: Option<Choices>,
    /// The sample, and how it was run.
    #[serde(skip)]
    pub place: String,
}

#[derive(Clone, Copy)]
struct Choices {
    steps: usize,
    /// The steps at which another token is the likeliest.
    changed: usize,
}

/// `exact` has just run the request.
pub fn compare(exact: &Debugger, repaired: &mut Debugger, request: &Request) -> Result<Vec<RunOutput>, Unfinished> {
    let pipeline = repaired.pipeline.clone();
    match exact.pipeline.as_token_generator().zip(pipeline.as_token_generator()) {
        Some((original, generator)) => compare_texts(&original.generated(&exact.now.run), generator, repaired, request),
        None => compare_outputs(exact, repaired, request),
    }
}

fn outputs_of(debugger: &Debugger) -> Vec<OutputView> {
    outputs::list(&debugger.program().plan, &debugger.now.run, 0, |_, slot| slot.joined())
}

fn compare_outputs(exact: &Debugger, repaired: &mut Debugger, request: &Request) -> Result<Vec<RunOutput>, Unfinished> {
    let expected = outputs_of(exact);
    if expected.is_empty() {
        return Ok(Vec::new());
    }
    repaired.run(request)?;
    let actual = outputs_of(repaired);
    let pair = |expected: OutputView| {
        let actual = actual.iter().find(|actual| actual.name == expected.name);
        RunOutput::of(&expected.name, &expected.tensor, actual.map(|view| &view.tensor), of_whole)
    };
    Ok(expected.into_iter().map(pair).collect())
}

/// Two texts that part at a near tie have nothing more in common. So the repaired graphs are given the same tokens, and
/// make their own KV cache of them.
fn compare_texts(
    expected: &Generated,
    generator: &dyn TokenGenerator,
    repaired: &mut Debugger,
    request: &Request,
) -> Result<Vec<RunOutput>, Unfinished> {
    let Some(expected_logits) = &expected.all_logits else {
        return Ok(Vec::new());
    };
    repaired.run(&generator.forcing(request, &expected.tokens))?;
    let actual = generator.generated(&repaired.now.run);

    let likeliest = |text: &Generated, step: usize| text.candidates(step).next().map(|(token, _)| token);
    let steps = expected.len();
    let is_changed = |&step: &usize| likeliest(expected, step) != likeliest(&actual, step);
    let changed = (0..steps).filter(is_changed).count();
    let labels = generator.labels();
    let tokens = RunOutput {
        name: labels.tokens_output.into(),
        equal: changed == 0,
        choices: Some(Choices { steps, changed }),
        ..RunOutput::default()
    };
    let logits = RunOutput::of(labels.logits_output, expected_logits, actual.all_logits.as_ref(), of_worst_row);
    Ok(vec![tokens, logits])
}

fn of_whole(reference: &Tensor, other: &Tensor) -> f64 {
    signal_to_noise(None, reference, other)
}

fn of_worst_row(reference: &Tensor, other: &Tensor) -> f64 {
    let [reference, other] = [reference, other].map(Tensor::contiguous);
    let of_row = |row| of_whole(&reference.index_axis(0, row), &other.index_axis(0, row));
    (0..reference.shape()[0]).map(of_row).fold(f64::INFINITY, f64::min)
}

impl RunOutput {
    pub(super) fn of(
        name: &str,
        expected: &Tensor,
        actual: Option<&Tensor>,
        measure: impl Fn(&Tensor, &Tensor) -> f64,
    ) -> Self {
        let equal = actual == Some(expected);
        let comparable = actual.filter(|actual| !equal && actual.shape() == expected.shape());
        Self {
            name: name.into(),
            equal,
            snr: comparable.map(|actual| measure(expected, actual)),
            ..Self::default()
        }
    }

    /// What is compared with the target.
    pub fn figure(&self) -> f64 {
        if self.equal || self.choices.is_some() {
            f64::INFINITY
        } else {
            self.snr.unwrap_or(f64::NEG_INFINITY)
        }
    }

    pub fn is_worse_than(&self, other: &Self) -> bool {
        match self.choices.zip(other.choices) {
            Some((ours, theirs)) => ours.changed > theirs.changed,
            None => self.figure() < other.figure(),
        }
    }
}

impl fmt::Display for RunOutput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.choices, self.snr) {
            (Some(Choices { changed: 0, .. }), _) => write!(f, "the likeliest token is the same at every step"),
            (Some(Choices { steps, changed }), _) => {
                write!(f, "the likeliest token is another at {changed} of {}", counted(steps, "step"))
            }
            _ if self.equal => write!(f, "`{}` is the same", self.name),
            (_, Some(snr)) => write!(f, "`{}` is {}", self.name, decibels(snr)),
            (_, None) => write!(f, "`{}` has another shape", self.name),
        }
    }
}
