//! Each output of the graph, run whole, against its own output of the module: by name, and else by place.

use super::names::{CacheSlot, named_after};
use crate::{
    engine::{
        probe::rounding::{self, Noise, Nudge},
        runtime::onnx::{Runtime, Session},
        task::{Context, Optimize, Settings},
    },
    finding::{Finding, Verdict},
    format::onnx::Model,
    graph::operators::{Operators, ValueId},
    tensor::{
        Distance, NamedTensors, Tensor,
        compare::{
            Mismatch, deviation,
            tolerance::{Arithmetic, export, noise},
        },
    },
};

const NUDGES: u64 = 4;

/// An output of the graph, or one of the module's that the graph lacks.
pub struct HeldOutput {
    pub in_graph: Option<String>,
    pub in_module: Option<String>,
    pub verdict: Verdict,
    /// In words, with both names.
    pub detail: String,
    pub(super) value: Option<ValueId>,
    pub(super) arithmetic: Arithmetic,
    /// In the L2 norm, if the two are floats of one shape.
    pub(super) relative_error: Option<f64>,
}

pub struct Outputs {
    pub held: Vec<HeldOutput>,
    /// ONNX Runtime's error, if the graph does not run.
    pub failure: Option<String>,
}

/// A tensor among the graph's outputs. A sequence has several.
struct Made {
    name: String,
    value: Option<ValueId>,
    tensor: Tensor,
}

/// A wrong output that noise might explain.
struct Doubtful<'a> {
    index: usize,
    expected: &'a Tensor,
    made: &'a Tensor,
}

pub struct Examiner<'a> {
    pub graph: &'a Operators,
    /// The module's outputs, by their paths.
    pub expected: &'a NamedTensors,
    pub context: &'a Context,
}

impl Outputs {
    pub fn wrong(&self) -> impl Iterator<Item = &HeldOutput> {
        self.held.iter().filter(|output| output.verdict == Verdict::Failed)
    }

    pub fn agree(&self) -> bool {
        self.failure.is_none() && self.wrong().next().is_none()
    }
}

/// `output.logits` is `logits`, and the only output has no path.
fn inner_path(path: &str) -> &str {
    path.split_once('.').map_or("", |(_, inner)| inner)
}

impl Examiner<'_> {
    pub fn load(&self, model: &Model, optimize: Optimize) -> Result<Session, Finding> {
        let context = self.context;
        let settings = Settings {
            optimize,
            is_frugal: true,
            ..context.settings.clone()
        };
        Ok(Session::load(
            Runtime::get(context)?,
            model,
            "the export",
            &context.with_settings(settings),
        )?)
    }

    /// The inner error is ONNX Runtime's.
    fn run(&self, session: &mut Session, feed: &NamedTensors) -> Result<Result<Vec<Made>, String>, Finding> {
        let progress = &self.context.progress;
        let names = self.graph.model.graph.output.iter().map(|output| output.name());
        let inputs = feed.iter().map(|(name, tensor)| (&**name, tensor));
        let ran = session.run(inputs, names.clone(), &progress.interrupt);
        progress.check_cancelled()?;
        let leaves_of = |(port, tensor): (&str, Tensor)| {
            let value = self.graph.find(port);
            let leaves = tensor.leaves(port).into_iter();
            leaves.map(move |(name, tensor)| Made { name, value, tensor })
        };
        Ok(match ran {
            Ok(tensors) => Ok(names.zip(tensors).flat_map(leaves_of).collect()),
            Err(why) => Err(why.reason()),
        })
    }

    pub fn examine(&self, session: &mut Session, feed: &NamedTensors) -> Result<Outputs, Finding> {
        let made = match self.run(session, feed)? {
            Ok(made) => made,
            Err(why) => return Ok(Outputs { held: Vec::new(), failure: Some(why) }),
        };
        let partners = self.partners(&made);
        let of_values = rounding::arithmetic_by_value(self.graph);
        let mut held = Vec::new();
        let mut doubtful = Vec::new();
        for (index, (made, &partner)) in made.iter().zip(&partners).enumerate() {
            let arithmetic = made.value.map_or(Arithmetic::Exact, |value| of_values[value]);
            let output = self.hold(made, partner, arithmetic);
            // What quantising or random numbers have changed is a difference from PyTorch, and no rounding.
            let is_doubtful = output.verdict == Verdict::Failed
                && output.relative_error.is_some()
                && output.arithmetic != Arithmetic::Quantised
                && !made.value.is_some_and(|value| self.graph.follows_from_draws(value));
            if is_doubtful && let Some(place) = partner {
                doubtful.push(Doubtful {
                    index,
                    expected: &self.expected[place].1,
                    made: &made.tensor,
                });
            }
            held.push(output);
        }
        self.excuse_by_noise(&mut held, doubtful, feed)?;
        let is_left_out = |place: &usize| !partners.contains(&Some(*place));
        held.extend((0..self.expected.len()).filter(is_left_out).map(|place| self.left_out(place)));
        Ok(Outputs { held, failure: None })
    }

    /// For each of the graph's outputs, the place of the module's.
    fn partners(&self, made: &[Made]) -> Vec<Option<usize>> {
        let paths: Vec<_> = self.expected.iter().map(|(path, _)| inner_path(path)).collect();
        let by_name = |made: &Made| named_after(&made.name, &paths).filter(|_| !self.is_named_by_exporter(made));
        let mut partners: Vec<_> = made.iter().map(by_name).collect();
        let mut rest = self.in_order_of_export(&paths);
        rest.retain(|&place| !partners.contains(&Some(place)));
        for (partner, place) in partners.iter_mut().filter(|partner| partner.is_none()).zip(rest) {
            *partner = Some(place);
        }
        partners
    }

    /// The `dynamo` exporter calls the result of the node `node_mean` `mean`, which may be a key only by chance.
    fn is_named_by_exporter(&self, made: &Made) -> bool {
        let producer = made.value.and_then(|value| self.graph.producer(value));
        producer.is_some_and(|node| self.graph.proto(node).name().strip_prefix("node_") == Some(&made.name))
    }

    /// A cache leaves a graph in the order in which it enters: layer by layer, or all keys before all values.
    fn in_order_of_export(&self, paths: &[&str]) -> Vec<usize> {
        let entering: Vec<_> = self.graph.input_names().into_iter().filter_map(CacheSlot::of).collect();
        let turn = |place: usize| entering.iter().position(|&slot| CacheSlot::of(paths[place]) == Some(slot));
        let mut of_cache: Vec<_> = (0..paths.len()).filter(|&place| turn(place).is_some()).collect();
        of_cache.sort_by_key(|&place| turn(place));
        let mut of_cache = of_cache.into_iter();
        let moved = |place: usize| turn(place).and_then(|_| of_cache.next()).unwrap_or(place);
        (0..paths.len()).map(moved).collect()
    }

    fn hold(&self, made: &Made, partner: Option<usize>, arithmetic: Arithmetic) -> HeldOutput {
        let name = &made.name;
        let mut output = HeldOutput {
            in_graph: Some(name.clone()),
            in_module: None,
            verdict: Verdict::Failed,
            detail: format!("the module gives nothing for the graph's output `{name}`"),
            value: made.value,
            arithmetic,
            relative_error: None,
        };
        let slot = CacheSlot::of(name);
        let Some((path, expected)) = partner.map(|place| &self.expected[place]) else {
            if slot.is_some() {
                output.verdict = Verdict::Unchecked("the module returned no such cache".into());
            }
            return output;
        };
        output.in_module = Some(path.clone());
        // Once it has a cache, Optimum's merged decoder gives an empty stand-in for the part that never changes.
        let is_merged = self.graph.input_names().contains(&"use_cache_branch");
        if is_merged && made.tensor.is_empty() && slot.is_some_and(|slot| slot.is_cross_attention) {
            output.detail = format!("the graph leaves its output `{name}` empty");
            output.verdict = Verdict::Unchecked("the graph leaves it empty, for its caller to keep".into());
            return output;
        }
        output.arithmetic = arithmetic.max(Arithmetic::of_type(expected.dtype()));
        let floor = export::floor(output.arithmetic);
        let off_by = deviation(expected, &made.tensor);
        if off_by <= floor {
            let is_all_nan = !expected.is_empty() && expected.stats().nans == expected.len();
            output.detail = format!("the graph's output `{name}` is the module's `{path}`");
            output.verdict = if is_all_nan {
                Verdict::Unchecked("it is all NaN on both sides".into())
            } else if expected.is_empty() {
                Verdict::Unchecked("it has no elements".into())
            } else {
                Verdict::Passed
            };
            return output;
        }
        let crossed = self.expected.iter().find(|(_, other)| deviation(other, &made.tensor) <= floor);
        let how = match crossed {
            Some((other, _)) => format!("it is the module's `{other}`"),
            None => match Mismatch::between(expected, &made.tensor) {
                Mismatch::Floats(distance) => distance.to_string(),
                mismatch => format!("it {mismatch}"),
            },
        };
        output.detail = format!("the graph's output `{name}` is not the module's `{path}`: {how}");
        if expected.dtype().is_float() && off_by.is_finite() {
            output.relative_error = Some(Distance::between(expected, &made.tensor).relative());
        }
        output
    }

    /// An export may leave out a named output, such as a cache. Without an item of a tuple, no caller can use it.
    fn left_out(&self, place: usize) -> HeldOutput {
        let path = &self.expected[place].0;
        let is_unnamed = inner_path(path).bytes().all(|byte| byte.is_ascii_digit());
        HeldOutput {
            in_graph: None,
            in_module: Some(path.clone()),
            verdict: if is_unnamed {
                Verdict::Failed
            } else {
                Verdict::Unchecked("the graph has no output for it".into())
            },
            detail: format!("the graph has no output for the module's `{path}`"),
            value: None,
            arithmetic: Arithmetic::Exact,
            relative_error: None,
        }
    }

    /// Excuses each doubtful output that a change in the last digits of the inputs moves as much.
    fn excuse_by_noise(
        &self,
        held: &mut [HeldOutput],
        mut doubtful: Vec<Doubtful>,
        feed: &NamedTensors,
    ) -> Result<(), Finding> {
        for seed in 0..NUDGES {
            let sizes = doubtful.iter().map(|doubt| noise::nudge(held[doubt.index].arithmetic));
            let Some(size) = sizes.reduce(f64::min) else { break };
            let nudge = Nudge { size, seed };
            let mut session = self.load(&nudge.of_model(&self.graph.model), Optimize::None)?;
            let nudged = self.run(&mut session, &nudge.of_inputs(feed))?.unwrap_or_default();
            let is_explained = |doubt: &mut Doubtful| {
                nudged
                    .get(doubt.index)
                    .is_some_and(|nudged| doubt.is_within(noise::MARGIN, &nudged.tensor))
            };
            for doubt in doubtful.extract_if(.., is_explained) {
                held[doubt.index].excuse();
            }
            doubtful.retain(|doubt| {
                nudged
                    .get(doubt.index)
                    .is_some_and(|nudged| !doubt.is_far_beyond(&nudged.tensor))
            });
        }
        Ok(())
    }
}

impl Doubtful<'_> {
    /// Each nudge is judged alone. One that makes an element infinite says nothing about rounding.
    fn is_within(&self, margin: f64, nudged: &Tensor) -> bool {
        if deviation(self.made, nudged).is_infinite() {
            return false;
        }
        let mut noise = Noise::default();
        noise.add(self.made, Some(nudged));
        noise.covers(self.made, self.expected, margin, 0.0)
    }

    /// Whether further nudges are of no use. One that moves nothing does not show that.
    fn is_far_beyond(&self, nudged: &Tensor) -> bool {
        nudged != self.made && !self.is_within(noise::WIDE_MARGIN, nudged)
    }
}

impl HeldOutput {
    fn excuse(&mut self) {
        const EVIDENCE: &str = "a change in the last digits of the inputs and biases moves it as much";
        if self.relative_error.is_some_and(|error| error > noise::SWAMPED) {
            self.verdict = Verdict::Unchecked(format!("it is too noisy to judge: {EVIDENCE}"));
        } else {
            self.verdict = Verdict::Passed;
            self.detail += &format!("; that is rounding, since {EVIDENCE}");
        }
    }
}
