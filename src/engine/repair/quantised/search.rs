//! Finding how many of the ranked layers must be restored.

use crate::{
    engine::{
        minimise::least,
        repair::{Kept, Part, Point, RepairError, Target, bench::Bench},
    },
    tensor::counted,
};

/// Each of so many restored layers is also tried without, in case later ones have made it needless.
const MOST_PRUNED: usize = 16;

/// Keeps the shortest start of the ranking that reaches the aim, less what it can spare.
pub fn choose(part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError> {
    let worst = |count| -> Kept { part.layers[..count].iter().map(|layer| layer.id).collect() };
    let mut curve = Vec::new();
    let shortest = shortest_start(part.layers.len(), |count| {
        let point = measure(part, &worst(count), aim, bench)?;
        let suffices = aim.is_met(&point.score);
        curve.push(point);
        Ok::<_, RepairError>(suffices)
    })?;
    let mut kept = worst(shortest.unwrap_or(part.layers.len()));
    if let Some(count @ ..=MOST_PRUNED) = shortest {
        // The last one is known to be needed.
        for layer in part.layers[..count].iter().rev().skip(1) {
            kept.remove(&layer.id);
            if !aim.is_met(&measure(part, &kept, aim, bench)?.score) {
                kept.insert(layer.id);
            }
        }
    }
    part.curve = curve;
    part.kept = kept;
    part.measure(bench)
}

fn measure(part: &Part, kept: &Kept, aim: Target, bench: &Bench) -> Result<Point, RepairError> {
    let point = bench.measure(&*part.remedy, kept, &part.calls)?;
    let subject = format!("{} restored", counted(kept.len(), "layer"));
    bench.progress.note_result(subject, point.score.text(aim));
    Ok(point)
}

/// Doubles the count until it suffices, and then bisects. `None` if not even all the layers do.
fn shortest_start<E>(layers: usize, mut suffices: impl FnMut(usize) -> Result<bool, E>) -> Result<Option<usize>, E> {
    let mut least_possible = 0;
    let mut count = 0;
    while !suffices(count)? {
        if count == layers {
            return Ok(None);
        }
        least_possible = count + 1;
        count = (count * 2).clamp(1, layers);
    }
    least(least_possible..count, suffices).map(Some)
}
