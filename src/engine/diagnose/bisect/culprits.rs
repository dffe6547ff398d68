//! A smallest set of optimisers whose disabling cures a fault.

use std::slice;

use super::{BisectError, case::Case, judge::Judge};
use crate::{
    engine::{
        context::{Optimize, Progress},
        minimise::minimise,
        runtime::onnx::is_group,
    },
    finding::listed,
};

/// Searches on the reduced case, whose trials are quick, and takes only an answer that cures the whole model too.
///
/// `names` are in the order in which they run. The result is empty if even disabling them all is no cure.
pub fn find(
    judge: &mut Judge,
    reduced: &Case,
    whole: &Case,
    mut names: Vec<String>,
    progress: &Progress,
) -> Result<Vec<String>, BisectError> {
    let mut cures = |case: &Case, disabled: &[String]| is_cured(judge, case, disabled, progress);
    // An early optimiser may only prepare what a later one gets wrong, so the later is preferred.
    for name in names.iter().rev().filter(|name| !is_group(name)) {
        let single = slice::from_ref(name);
        if cures(reduced, single)? && cures(whole, single)? {
            return Ok(single.to_vec());
        }
    }
    // The earliest are dropped first, so a group is blamed only if its rules are no cure.
    names.sort_by_key(|name| !is_group(name));
    for case in [reduced, whole] {
        let mut culprits = names.clone();
        if cures(case, &culprits)? {
            minimise(&mut culprits, |fewer| cures(case, fewer))?;
            if cures(whole, &culprits)? {
                return Ok(culprits);
            }
        }
    }
    Ok(Vec::new())
}

fn is_cured(judge: &mut Judge, case: &Case, disabled: &[String], progress: &Progress) -> Result<bool, BisectError> {
    let mut options = judge.sides.suspect.at(Optimize::All);
    options.disabled.extend_from_slice(disabled);
    let is_cured = judge.observe_with(case, &options)?.symptom.is_none();
    let result = if is_cured { "cured" } else { "the fault shows" };
    progress.note_result(format!("without {}", listed(disabled)), result);
    Ok(is_cured)
}
