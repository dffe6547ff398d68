//! Finding how many of the ranked layers must be restored.

use crate::{
    engine::{
        minimise::least,
        repair::{Kept, Part, Point, RepairError, Target, bench::Bench},
    },
    graph::operators::NodeId,
    tensor::counted,
};

/// Each of so many restored layers is also tried without, in case later ones have made it needless.
const MOST_PRUNED: usize = 16;

struct Search<'a> {
    part: &'a Part,
    aim: Target,
    bench: &'a Bench,
    /// The worst first.
    ranked: Vec<NodeId>,
    /// Each start of the ranking that was measured.
    curve: Vec<Point>,
}

/// Keeps the shortest start of the ranking that reaches the aim, less what it can spare.
pub fn choose(part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError> {
    let ranked = part.layers.iter().map(|layer| layer.id).collect();
    let mut search = Search { part, aim, bench, ranked, curve: Vec::new() };
    let kept = match search.shortest_start()? {
        Some(count) if count <= MOST_PRUNED => search.pruned(count)?,
        Some(count) => search.worst(count),
        None => search.worst(search.ranked.len()),
    };
    part.curve = search.curve;
    part.kept = kept;
    part.measure(bench)
}

impl Search<'_> {
    fn worst(&self, count: usize) -> Kept {
        self.ranked[..count].iter().copied().collect()
    }

    fn measure(&self, kept: &Kept) -> Result<Point, RepairError> {
        let point = self.bench.measure(&*self.part.remedy, kept, &self.part.calls)?;
        let subject = format!("{} restored", counted(kept.len(), "layer"));
        self.bench.progress.note_result(subject, point.score.text(self.aim));
        Ok(point)
    }

    fn start_suffices(&mut self, count: usize) -> Result<bool, RepairError> {
        let point = self.measure(&self.worst(count))?;
        let suffices = self.aim.is_met(&point.score);
        self.curve.push(point);
        Ok(suffices)
    }

    /// Doubles the count until it suffices, and then bisects. `None` if not even all the layers do.
    fn shortest_start(&mut self) -> Result<Option<usize>, RepairError> {
        let mut least_possible = 0;
        let mut count = 0;
        while !self.start_suffices(count)? {
            if count == self.ranked.len() {
                return Ok(None);
            }
            least_possible = count + 1;
            count = (count * 2).clamp(1, self.ranked.len());
        }
        least(least_possible..count, |count| self.start_suffices(count)).map(Some)
    }

    fn pruned(&self, count: usize) -> Result<Kept, RepairError> {
        let mut kept = self.worst(count);
        // The last one is known to be needed.
        for &node in self.ranked[..count].iter().rev().skip(1) {
            kept.remove(&node);
            if !self.aim.is_met(&self.measure(&kept)?.score) {
                kept.insert(node);
            }
        }
        Ok(kept)
    }
}
