//! A case with none of its owner's names, and with as few of their values as the fault allows. The rest are listed.

mod names;
mod values;

use std::collections::BTreeSet;

use values::Holding;

use super::{BisectError, Symptom, bisection::Fault, case::Case, judge::Judge, observation::Observation};

/// A new value is drawn this often before the old one is kept.
const DRAWS: u64 = 3;

struct Anonymiser<'a, 'trials> {
    judge: &'a mut Judge<'trials>,
    case: Case,
    shown: Observation,
}

/// Leaves `kept_values` unset if the fault does not outlive the renaming.
pub fn anonymise(fault: &mut Fault, judge: &mut Judge) -> Result<(), BisectError> {
    let case = names::renamed(&fault.case)?;
    let shown = judge.observe(&case)?;
    if !shown.is_like(&fault.shown) || shown.pinned.is_some() {
        return Err(BisectError::LostByRenaming);
    }
    let holdings = values::holdings(&case);
    let mut kept = private_operators(&case)?;
    let mut anonymiser = Anonymiser { judge, case, shown };

    let with_words: Vec<_> = holdings.iter().filter(|holding| holding.has_words).collect();
    let is_reworded = !with_words.is_empty() && anonymiser.accepts(values::reworded(&anonymiser.case, &with_words))?;
    for holding in &holdings {
        let is_replaced = is_reworded && holding.has_words;
        if !is_replaced && !anonymiser.replaces(holding)? {
            kept.push(holding.description.clone());
        }
    }
    fault.case = anonymiser.case;
    fault.shown = anonymiser.shown;
    fault.kept_values = Some(kept);
    Ok(())
}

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

impl Anonymiser<'_, '_> {
    fn replaces(&mut self, holding: &Holding) -> Result<bool, BisectError> {
        for draw in 0..DRAWS {
            if let Some(changed) = values::redrawn(&self.case, holding, draw)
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
        let is_same_error = observed.symptom != Some(Symptom::Error) || observed.detail == self.shown.detail;
        let shows = observed.is_like(&self.shown) && observed.pinned.is_none() && is_same_error;
        if shows {
            self.case = changed;
            self.shown = observed;
        }
        Ok(shows)
    }
}
