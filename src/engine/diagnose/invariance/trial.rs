//! One experiment: a small call, a larger one that holds it, and whether their outputs agree where they overlap.

use std::ops::Range;

use super::{Subject, parting};
use crate::{
    engine::{
        diagnose::case::{Form, LabError, is_cache_name, named, percent},
        probe::rounding::Nudge,
    },
    finding::{Finding, Rule},
    graph::operators::{NodeId, Operators, is_random_op},
    tensor::{
        Distance, NamedTensors, Tensor,
        compare::tolerance::{
            Arithmetic,
            cause::{INVARIANT, NOTICEABLE},
            noise,
        },
    },
};

/// Where the small call's values lie in the larger call's.
#[derive(Clone, Copy)]
pub enum Part {
    /// The two calls are the same.
    Whole,
    /// It is this row of a batch of two.
    Row(usize),
    /// It is the start of each axis that is longer, or its end.
    Start,
    End,
    /// Both have one length, and only so many tokens on axis 1 are no padding.
    Text {
        length: usize,
        is_at_end: bool,
    },
}

pub struct Trial<'a> {
    pub small: &'a NamedTensors,
    pub large: &'a NamedTensors,
    pub part: Part,
    /// Whether an output is compared, given its tensor in each call.
    pub is_compared: &'a dyn Fn(&str, &Tensor, &Tensor) -> bool,
}

/// An output that differs.
pub struct Gap {
    pub output: String,
    pub error: f64,
    /// The title and the label of the first node that breaks the invariance, if one was found.
    pub names: Option<(String, String)>,
}

pub enum Ruling {
    Holds,
    /// It holds without the model's rounding, which makes this gap.
    Rounding(Gap),
    Broken(Gap),
    /// With the reason.
    Open(String),
}

fn relative_error(small: &Tensor, part: &Tensor) -> f64 {
    let distance = Distance::between(small, part);
    if small.dtype().is_float() {
        // Two tensors of zeros agree.
        if distance.max_absolute == 0.0 {
            0.0
        } else {
            distance.relative()
        }
    } else {
        f64::from(distance.max_absolute > 0.0)
    }
}

impl Part {
    /// The relative error of that part. `None` if the larger tensor has no such part.
    pub fn error(self, small: &Tensor, large: &Tensor) -> Option<f64> {
        if small.rank() != large.rank() || !small.dtype().is_numeric() || small.is_empty() {
            return None;
        }
        let longer: Vec<_> = (0..small.rank())
            .filter(|&axis| small.shape()[axis] != large.shape()[axis])
            .collect();
        let extents = |axis: usize| (small.shape()[axis], large.shape()[axis]);
        let cut = |range_of: &dyn Fn(usize, usize) -> Range<usize>| {
            let fits = longer.iter().all(|&axis| extents(axis).0 < extents(axis).1);
            let sliced = |part: Tensor, &axis: &usize| part.slice(axis, range_of(extents(axis).0, extents(axis).1));
            fits.then(|| relative_error(small, &longer.iter().fold(large.clone(), sliced)))
        };
        match (self, &longer[..]) {
            (Self::Text { length, is_at_end }, []) if small.rank() == 3 && small.shape()[1] > length => {
                let start = if is_at_end { small.shape()[1] - length } else { 0 };
                let [small, large] = [small, large].map(|tensor| tensor.slice(1, start..start + length));
                Some(relative_error(&small, &large))
            }
            (_, []) => Some(relative_error(small, large)),
            (Self::Start, _) => cut(&|own, _| 0..own),
            (Self::End, _) => cut(&|own, all| all - own..all),
            (Self::Row(row), &[axis]) if extents(axis).1 == 2 * extents(axis).0 => {
                // An axis that has the batch merged into it may have it as the outer part, or as the inner one.
                let own = extents(axis).0;
                let mut split = large.shape().to_vec();
                split.splice(axis..=axis, [own, 2]);
                let inner = relative_error(small, &large.reshaped(split).index_axis(axis + 1, row));
                Some(inner.min(cut(&|own, _| row * own..(row + 1) * own)?))
            }
            _ => None,
        }
    }
}

/// Whether noise that the graph draws on purpose goes into the output.
pub fn is_noisy(graph: &Operators, output: &str) -> bool {
    let draws_on_purpose = |node: &NodeId| is_random_op(graph.proto(*node).op_type());
    let mut drawing = graph.nodes.keys().filter(draws_on_purpose).peekable();
    if drawing.peek().is_none() {
        return false;
    }
    let is_needed = graph.needed_for(graph.find(output).as_slice(), |_| false);
    drawing.any(|node| is_needed[graph.outermost(node)])
}

impl Trial<'_> {
    /// The output that differs most. `None` if none can be compared.
    fn measure(
        &self,
        subject: &mut Subject,
        form: Form,
        is_excused: &dyn Fn(&str) -> bool,
    ) -> Result<Option<Gap>, LabError> {
        let of_small = subject.lab.run(form, subject.call, self.small)?;
        let of_large = subject.lab.run(form, subject.call, self.large)?;
        let gap = |(name, small): &(String, Tensor)| {
            let large = named(&of_large, name)?;
            let is_judged = !is_cache_name(name) && !is_excused(name) && small.stats().nans == 0;
            let error =
                (is_judged && (self.is_compared)(name, small, large)).then(|| self.part.error(small, large))??;
            let gap = Gap { output: name.clone(), error, names: None };
            Some((small.dtype().is_float(), gap))
        };
        let mut gaps: Vec<_> = of_small.iter().filter_map(gap).collect();
        // Integers are mostly a choice among floats, which a tie may flip. The floats speak for them.
        if gaps.iter().any(|&(is_float, _)| is_float) {
            gaps.retain(|&(is_float, _)| is_float);
        }
        Ok(gaps.into_iter().map(|(_, gap)| gap).max_by(|a, b| a.error.total_cmp(&b.error)))
    }

    /// Whether a change in the last digits of the inputs moves the output about as far.
    fn is_ill_conditioned(&self, subject: &mut Subject, form: Form, gap: &Gap) -> Result<bool, LabError> {
        let plain = subject.lab.run(form, subject.call, self.small)?;
        for seed in 0..2 {
            let nudged = Nudge { size: noise::nudge(Arithmetic::Single), seed }.of_inputs(self.small);
            let moved = subject.lab.run(form, subject.call, &nudged)?;
            let both = named(&plain, &gap.output).zip(named(&moved, &gap.output));
            let noise = both.and_then(|(plain, moved)| Part::Whole.error(plain, moved));
            if noise.is_none_or(|noise| noise::WIDE_MARGIN * noise > gap.error.min(1.0)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn rule(&self, subject: &mut Subject) -> Result<Ruling, LabError> {
        let graph = subject.lab.graph(subject.call);
        let is_excused = |output: &str| graph.as_ref().is_some_and(|graph| is_noisy(graph, output));
        let Some(gap) = self.measure(subject, Form::AsItIs, &is_excused)? else {
            let is_all_noise = subject.call.output_outlines().iter().any(|output| is_excused(output.name));
            let why = if is_all_noise {
                "it draws noise on purpose"
            } else {
                "no output can be compared"
            };
            return Ok(Ruling::Open(why.into()));
        };
        if gap.error <= INVARIANT {
            return Ok(Ruling::Holds);
        }
        let is_repeat = matches!(self.part, Part::Whole) && std::ptr::eq(self.small, self.large);
        let form = if !is_repeat && subject.lab.rounds(subject.call) {
            Form::Unrounded
        } else {
            Form::AsItIs
        };
        let exact = match form {
            Form::Unrounded => self.measure(subject, form, &is_excused)?,
            Form::AsItIs => None,
        };
        let mut gap = match exact {
            Some(exact) if exact.error <= INVARIANT => return Ok(Ruling::Rounding(gap)),
            Some(exact) => exact,
            None => gap,
        };
        if !is_repeat && self.is_ill_conditioned(subject, form, &gap)? {
            return Ok(Ruling::Open(format!(
                "`{}` changes by chance or with the last digits of its inputs",
                gap.output
            )));
        }
        // Inside the graph, it is not known where the padding of a fixed length lies.
        if !matches!(self.part, Part::Text { .. })
            && let Ok(graph) = subject.lab.graph_in(form, subject.call)
        {
            let node = parting::first_node(subject, form, self, &gap);
            gap.names = node.map(|node| (graph.title(node), graph.label(node)));
        }
        Ok(Ruling::Broken(gap))
    }
}

impl Gap {
    /// `` `logits` changes by 12% ``
    pub fn change(&self) -> String {
        match self.error {
            error if error.is_finite() => format!("`{}` changes by {}", self.output, percent(error)),
            _ => format!("`{}` is no longer finite", self.output),
        }
    }

    /// `fault` says what the node does, or the model if no node was found.
    pub fn finding(&self, subject: &Subject, rule: &'static Rule, fault: &str, experiment: &str) -> Finding {
        let (title, label) = self.names.clone().unzip();
        let culprit = title.unwrap_or_else(|| subject.name.clone());
        let finding = Finding::error(rule, format!("{culprit} {fault}"))
            .proved(format!("{experiment}, {}", self.change()))
            .help(rule.mend.to_owned())
            .in_scene(subject.call.scene_at_node(label.clone()));
        let finding = match label {
            Some(label) => finding.about_node(label),
            None => finding.about(&subject.call.name),
        };
        if self.error > NOTICEABLE {
            finding
        } else {
            finding.lowered()
        }
    }
}
