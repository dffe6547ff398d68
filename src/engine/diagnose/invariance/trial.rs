//! One experiment: a small call, a larger one that holds it, and whether their outputs agree where they overlap.

use super::{Subject, part::Part, parting, training::is_noisy};
use crate::{
    engine::{
        diagnose::case::{Form, LabError, is_cache_name, named, percent},
        probe::rounding::Nudge,
    },
    finding::{Finding, Rule},
    tensor::{
        NamedTensors, Tensor,
        compare::tolerance::{
            Arithmetic,
            cause::{INVARIANT, NOTICEABLE},
            noise,
        },
    },
};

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
            let node = parting::first_node(subject, form, [self.small, self.large], self.part, &gap.output, gap.error);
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
