//! Which of a call's overflows spoils its outputs.

use std::{collections::HashSet, sync::Arc};

use super::harm::Harm;
use crate::{
    engine::{
        diagnose::case::{Contrast, Focus, Lab, LabError, Observed},
        minimise::least,
        probe::{Blame, PastRange},
    },
    graph::{
        operators::{Operators, ValueId},
        precision::{Emulation, Typed},
    },
    tensor::{
        NamedTensors,
        compare::tolerance::cause::{MAY_BE_ROUNDING, OTHER_PROVIDER},
    },
};

pub struct Culprit<'a> {
    pub blame: &'a Blame,
    /// That of all the overflows together, which is what a run shows.
    pub harm: Harm,
    /// How the outputs change without them.
    pub cure: String,
}

/// The call in float32, with only some of its values rounded.
struct Experiment<'a> {
    lab: &'a mut Lab,
    call: &'a Observed,
    inputs: NamedTensors,
    typed: Typed,
    emulation: Emulation,
}

impl Experiment<'_> {
    fn rounding(&mut self, is_rounded: impl Fn(ValueId) -> bool) -> Result<NamedTensors, LabError> {
        self.lab
            .run_on(self.emulation.rounding_only(&self.typed, is_rounded)?, self.call, &self.inputs)
    }

    fn with_overflows(&mut self, overflows: &[Blame]) -> Result<NamedTensors, LabError> {
        let values: HashSet<_> = overflows.iter().map(|blame| blame.value).collect();
        self.rounding(|value| values.contains(&value))
    }
}

/// The first overflow with which those so far do harm. `None` if not even all of them do.
pub fn find<'a>(
    lab: &mut Lab,
    call: &Observed,
    graph: &Arc<Operators>,
    emulation: Emulation,
    found: &'a PastRange,
) -> Result<Option<Culprit<'a>>, LabError> {
    let quantises = graph.nodes.keys().any(|node| graph.quantises(node));
    let rounding = if quantises { MAY_BE_ROUNDING } else { OTHER_PROVIDER };
    let mut experiment = Experiment {
        lab,
        call,
        inputs: call.inputs().ok_or(LabError::NotKept)?,
        typed: Typed::as_written(graph),
        emulation,
    };
    let exact = experiment.rounding(|_| false)?;
    let harm_of = |spoilt: &NamedTensors| Harm::worst(&exact, spoilt).filter(|harm| harm.size > rounding);

    let overflows = &found.overflows;
    let mut spoilt = experiment.with_overflows(overflows)?;
    let blame = if harm_of(&spoilt).is_some() {
        let does_harm = |count| Ok::<_, LabError>(harm_of(&experiment.with_overflows(&overflows[..count])?).is_some());
        overflows[..least(1..overflows.len(), does_harm)?].last()
    } else if found.underflow.is_some() {
        // Any value before the division may have become the 0.
        spoilt = experiment.rounding(|_| true)?;
        found.underflow.as_ref()
    } else {
        None
    };
    let Some((blame, harm)) = blame.zip(harm_of(&spoilt)) else {
        return Ok(None);
    };
    let contrast = Contrast::of(lab, call, Some(&spoilt), &exact, &Focus::Whole);
    let in_words = contrast.filter(|contrast| contrast.error > rounding);
    let cure = in_words.map_or_else(|| harm.text(), |contrast| contrast.text);
    Ok(Some(Culprit { blame, harm, cure }))
}
