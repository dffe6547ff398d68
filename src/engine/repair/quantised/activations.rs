//! The reference's values at the cuts of the quantised layers, kept on disk for the experiments.

use std::collections::{HashMap, HashSet};

use super::matching::{Matching, Span};
use crate::{
    engine::{
        probe::{Call, ProbeError, Prober, Spool, Spooled, Values},
        repair::{RepairError, error::in_temp_dir},
    },
    graph::operators::ValueId,
};

pub struct Activations {
    spool: Spool,
    /// By call.
    kept: Vec<HashMap<ValueId, Spooled>>,
}

impl Activations {
    pub fn take(matching: &Matching, calls: &[Call], prober: &mut Prober) -> Result<Self, RepairError> {
        let wanted: HashSet<_> = matching.spans.iter().flat_map(Span::cuts).map(|cut| cut.original).collect();
        let mut spool = Spool::new().map_err(in_temp_dir)?;
        let mut kept = Vec::new();
        for call in calls {
            let inputs = call.on(&matching.reference).inputs;
            let mut of_call = HashMap::new();
            for (&value, tensor) in &inputs {
                of_call.insert(value, Spooled::InMemory(tensor.clone()));
            }
            let keep = |value, _: &_, spooled| _ = of_call.insert(value, spooled);
            let filled = spool.fill(prober, inputs, |value, _| wanted.contains(&value), keep);
            filled.map_err(in_temp_dir)?.map_err(ProbeError::from)?;
            kept.push(of_call);
        }
        Ok(Self { spool, kept })
    }

    /// Those that the span reads and makes in one call, by the reference's value.
    pub fn around(&mut self, span: &Span, call: usize) -> Result<Values, RepairError> {
        let mut values = Values::new();
        for cut in span.cuts() {
            if let Some(spooled) = self.kept[call].get(&cut.original) {
                values.insert(cut.original, self.spool.get(spooled).map_err(in_temp_dir)?);
            }
        }
        Ok(values)
    }
}
