//! Telling a division by what rounding has made 0 from one that full precision has too.

use std::collections::HashMap;

use super::{Blame, Call, ProbeError, Values, each_node, sweep::stop_if};
use crate::{
    engine::context::{Context, Settings},
    graph::operators::{NodePath, ValueId},
    tensor::Stats,
};

/// A quotient that is not finite under emulation.
pub struct ByZero {
    pub path: NodePath,
    pub value: ValueId,
    pub stats: Stats,
}

/// The first quotient that has fewer such elements without emulation.
pub fn first_from_rounding(quotients: &[ByZero], call: &Call, context: &Context) -> Result<Option<Blame>, ProbeError> {
    if quotients.is_empty() {
        return Ok(None);
    }
    let by_place: HashMap<_, _> = quotients.iter().map(|quotient| (&quotient.path, quotient)).collect();
    let mut found = None;
    let visit = |path: &NodePath, values: &Values| {
        let is_better = |quotient: &&ByZero| {
            let exact = values.get(&quotient.value);
            exact.is_some_and(|exact| exact.stats().nonfinite() < quotient.stats.nonfinite())
        };
        found = by_place.get(path).copied().filter(is_better);
        stop_if(found.is_some())
    };
    let exact = Settings { emulation: None, ..context.settings.clone() };
    call.prober(&context.with_settings(exact))?
        .sweep_call(call, &mut each_node(visit))?;

    Ok(found.map(|ByZero { path, value, stats }| {
        let result = stats.nonfinite_text().unwrap_or_default();
        let text = format!("{} divides by what rounding has made 0, and gives {result}", call.graph.path_title(path));
        Blame::on(path, *value, text)
    }))
}
