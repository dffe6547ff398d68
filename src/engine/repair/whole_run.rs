//! A whole run on the repaired graphs, where errors build up from one invocation to the next.

use std::fmt;

use serde::Serialize;

use super::score::{Choices, Target, class_axis, decibels, is_named_as_logits, signal_to_noise};
use crate::{
    engine::{
        debugger::{Debugger, Unfinished},
        pipeline::{Generated, Request, TokenGenerator},
        run::outputs::{self, OutputView},
    },
    tensor::{Tensor, brief, counted},
};

#[derive(Clone, Default, Serialize)]
pub struct RunOutput {
    pub name: String,
    pub equal: bool,
    /// Of outputs that are not equal, but have the same shape.
    pub snr: Option<f64>,
    /// Of logits, and of the tokens that they choose.
    #[serde(skip)]
    pub(super) choices: Option<Choices>,
    /// A text's tokens are judged by their logits.
    #[serde(skip)]
    is_tokens: bool,
    /// The sample with the lowest signal to noise, and how it was run.
    #[serde(skip)]
    pub place: String,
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

    let labels = generator.labels();
    let logits = RunOutput::of(labels.logits_output, expected_logits, actual.all_logits.as_ref(), of_worst_row);
    let tokens = RunOutput {
        name: labels.tokens_output.into(),
        equal: logits.choices.is_some_and(|choices| choices.changed == 0),
        choices: logits.choices,
        is_tokens: true,
        ..RunOutput::default()
    };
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
        // Only its graph says where a map has its classes, so that is judged by invocation alone.
        let axis =
            class_axis(expected.shape(), None, name).filter(|_| is_named_as_logits(name) && expected.rank() <= 3);
        Self {
            name: name.into(),
            equal,
            snr: comparable.map(|actual| measure(expected, actual)),
            choices: axis.and_then(|axis| Choices::of(expected, actual?, axis)),
            ..Self::default()
        }
    }

    /// Its signal to noise, as a target takes it.
    pub fn figure(&self) -> f64 {
        if self.equal || self.is_tokens {
            f64::INFINITY
        } else {
            self.snr.unwrap_or(f64::NEG_INFINITY)
        }
    }

    pub(super) fn margin(&self, target: Target) -> f64 {
        match self.is_tokens {
            true => Target { kl: None, ..target }.margin_of(f64::INFINITY, self.choices),
            false => Target { agreement: None, ..target }.margin_of(self.figure(), self.choices),
        }
    }

    fn take_worse_figure(&mut self, other: &Self) {
        if other.figure() < self.figure() {
            (self.snr, self.place) = (other.snr, other.place.clone());
        }
        self.equal &= other.equal;
    }

    /// Takes in the same output of another sample.
    pub(super) fn absorb(&mut self, other: Self) {
        self.take_worse_figure(&other);
        if let Some(choices) = other.choices {
            *self.choices.get_or_insert_default() += choices;
        }
    }

    /// Takes the figures of another set of samples where they are worse.
    pub(super) fn lower_to(&mut self, other: &Self) {
        self.take_worse_figure(other);
        let badness = |output: &Self| {
            let figure = |choices: Choices| {
                if output.is_tokens {
                    -choices.agreement()
                } else {
                    choices.kl()
                }
            };
            output.choices.map(figure)
        };
        if badness(other) > badness(self) {
            self.choices = other.choices;
        }
    }
}

impl fmt::Display for RunOutput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.choices, self.snr) {
            (Some(Choices { changed: 0, .. }), _) if self.is_tokens => {
                write!(f, "the likeliest token is the same at every step")
            }
            (Some(Choices { rows, changed, .. }), _) if self.is_tokens => {
                write!(f, "the likeliest token is another at {changed} of {}", counted(rows, "step"))
            }
            _ if self.equal => write!(f, "`{}` is the same", self.name),
            (Some(choices), Some(snr)) => write!(f, "`{}` is {}, KL {}", self.name, decibels(snr), brief(choices.kl())),
            (None, Some(snr)) => write!(f, "`{}` is {}", self.name, decibels(snr)),
            (_, None) => write!(f, "`{}` has another shape", self.name),
        }
    }
}
