//! A smallest set of optimisers whose disabling cures a fault.

use super::{case::Case, judge::Judge};
use crate::{
    engine::{
        minimise::minimise,
        runtime::onnx::is_group,
        task::{Optimize, Progress},
    },
    finding::{Finding, listed},
};

struct Search<'a, 'trials> {
    judge: &'a mut Judge<'trials>,
    progress: &'a Progress,
}

/// Searches on the reduced case, whose trials are quick, and takes only an answer that cures the whole model too.
///
/// `names` are in the order in which they run. The result is empty if even disabling them all is no cure.
pub fn find(
    judge: &mut Judge,
    reduced: &Case,
    whole: &Case,
    names: &[String],
    progress: &Progress,
) -> Result<Vec<String>, Finding> {
    let mut search = Search { judge, progress };
    // An early optimiser may only prepare what a later one gets wrong, so the later is preferred, and a group comes last.
    let mut names = names.to_vec();
    names.sort_by_key(|name| !is_group(name));
    for single in names.chunks(1).rev().filter(|single| !is_group(&single[0])) {
        if search.cures(reduced, single)? && search.cures(whole, single)? {
            return Ok(single.to_vec());
        }
    }
    for case in [reduced, whole] {
        let mut culprits = names.clone();
        if search.cures(case, &culprits)? {
            minimise(&mut culprits, |fewer| search.cures(case, fewer))?;
            if search.cures(whole, &culprits)? {
                return Ok(culprits);
            }
        }
    }
    Ok(Vec::new())
}

impl Search<'_, '_> {
    fn cures(&mut self, case: &Case, names: &[String]) -> Result<bool, Finding> {
        let mut setup = self.judge.sides[1].at(Optimize::All);
        setup.disabled.extend_from_slice(names);
        let cures = self.judge.observe_with(case, &setup)?.symptom.is_none();
        let result = if cures { "cured" } else { "the fault shows" };
        self.progress.note_result(format!("without {}", listed(names)), result);
        Ok(cures)
    }
}
