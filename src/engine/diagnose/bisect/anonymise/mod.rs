//! A case with none of its owner's names, and with as few of their values as the fault allows. The rest are listed.

mod names;
mod values;

use std::collections::BTreeSet;

use values::Holding;

use super::{BisectError, Symptom, case::Case, narrow::Narrowing};

/// A new value is drawn this often before the old one is kept.
const DRAWS: u64 = 3;

/// An operator of the user's own is found by its name and its domain, so those stay.
fn private_operators(case: &Case) -> Result<Vec<String>, BisectError> {
    let graph = case.graph()?;
    let nodes = graph.order.iter().map(|&node| graph.proto(node));
    let names: BTreeSet<_> = nodes
        .filter(|node| !values::is_public(node))
        .map(|node| format!("the names of the operator `{}` and of its attributes", node.full_op()))
        .collect();
    Ok(names.into_iter().collect())
}

impl Narrowing<'_> {
    /// Leaves `kept_values` unset if it does not come to the end, as when the fault does not outlive the renaming.
    pub fn anonymise(&mut self) -> Result<(), BisectError> {
        let case = names::renamed(&self.fault.case)?;
        let shown = self.judge.observe(&case)?;
        if !shown.is_like(&self.fault.shown) || shown.pinned.is_some() {
            return Err(BisectError::LostByRenaming);
        }
        let holdings = values::holdings(&case);
        let mut kept = private_operators(&case)?;
        self.fault.case = case;
        self.fault.shown = shown;

        let with_words: Vec<_> = holdings.iter().filter(|holding| holding.has_words).collect();
        let is_reworded = !with_words.is_empty() && self.accepts(values::reworded(&self.fault.case, &with_words))?;
        for holding in &holdings {
            let is_replaced = is_reworded && holding.has_words;
            if !is_replaced && !self.replaces(holding)? {
                kept.push(holding.description.clone());
            }
        }
        self.fault.kept_values = Some(kept);
        Ok(())
    }

    fn replaces(&mut self, holding: &Holding) -> Result<bool, BisectError> {
        for draw in 0..DRAWS {
            if let Some(changed) = values::redrawn(&self.fault.case, holding, draw)
                && self.accepts(changed)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes the changed case if it shows the same fault.
    fn accepts(&mut self, changed: Case) -> Result<bool, BisectError> {
        let observed = self.judge.observe(&changed)?;
        // Other numbers may make any model fail, so an error must stay the very same.
        let is_same_error = observed.symptom != Some(Symptom::Error) || observed.detail == self.fault.shown.detail;
        let shows = observed.is_like(&self.fault.shown) && observed.pinned.is_none() && is_same_error;
        if shows {
            self.fault.case = changed;
            self.fault.shown = observed;
        }
        Ok(shows)
    }
}
