//! Holding every node of a manifest against real bytes, each of which is hashed once.

use std::{collections::HashMap, path::Path, sync::Arc};

use rayon::prelude::*;

use super::{Replay, Verification, artifacts::Found, blame::Judge};
use crate::{
    engine::{
        task::{Cancelled, Progress},
        weights::{Digests, Values, digests, file_digest},
    },
    graph::lineage::{Lineage, Vertex},
    tensor::Digest,
};

/// Which values of a node are hashed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Own(Vertex),
    /// Those of a stored node, as its edge would make them.
    Remade(Vertex),
}

enum Task<'a> {
    File(usize, &'a Found),
    /// The node that is the first to need it stands for all that share its recipe, codec and shape.
    Weight(Slot, Arc<Values>),
}

enum Done {
    File(usize, Digest),
    Weight(Slot, Digests),
}

pub fn verify(lineage: &Lineage, folder: &Path, progress: &Progress) -> Result<Verification, Cancelled> {
    let (replay, nodes) = (Replay::plan(lineage, folder, progress)?, lineage.nodes());
    let unknown = replay
        .files
        .iter()
        .enumerate()
        .filter_map(|(index, found)| Some((index, found.as_ref().filter(|found| found.digest.is_none())?)));
    let mut tasks: Vec<_> = unknown.map(|(index, found)| Task::File(index, found)).collect();
    let (mut first_with, mut slots) = (HashMap::new(), HashMap::new());
    for (vertex, node) in nodes.iter_enumerated() {
        let remade = (node.artifact_region.is_some() && replay.recipes[vertex].is_ok())
            .then(|| replay.redo(vertex).ok())
            .flatten();
        for (slot, values) in [
            (Slot::Own(vertex), replay.recipes[vertex].clone().ok()),
            (Slot::Remade(vertex), remade),
        ] {
            let Some(values) = values else { continue };
            let key = (Arc::as_ptr(&values), node.codec.layout().map(|codec| codec.to_string()), &node.shape);
            let first = *first_with.entry(key).or_insert_with(|| {
                tasks.push(Task::Weight(slot, values));
                slot
            });
            slots.insert(slot, first);
        }
    }
    let cost = |task: &Task| match task {
        Task::File(_, found) => found.file.len() as u64 / 4,
        Task::Weight(_, values) => values.len as u64,
    };
    // The longest go first, so that no core is left with one of them at the end.
    tasks.sort_by_key(|task| (matches!(task, Task::Weight(..)), std::cmp::Reverse(cost(task))));
    progress.expect(tasks.iter().map(cost).sum());
    let run = |task: &Task| match task {
        Task::File(index, found) => Ok(Done::File(*index, file_digest(&found.file, progress)?)),
        Task::Weight(slot, values) => {
            let (Slot::Own(vertex) | Slot::Remade(vertex)) = *slot;
            let node = &nodes[vertex];
            Ok(Done::Weight(
                *slot,
                digests(values, node.codec.layout().expect("it has a recipe"), &node.shape, progress, |_| {})?,
            ))
        }
    };
    let (mut files, mut weights) = (HashMap::new(), HashMap::new());
    for done in tasks.iter().par_bridge().map(run).collect::<Result<Vec<_>, _>>()? {
        match done {
            Done::File(index, digest) => _ = files.insert(index, digest),
            Done::Weight(slot, digests) => _ = weights.insert(slot, digests),
        }
    }
    let mut judge = Judge::new(lineage, &replay);
    for vertex in lineage.order().filter(|&vertex| lineage.node(vertex).is_some()) {
        let [own, remade] = [Slot::Own(vertex), Slot::Remade(vertex)].map(|slot| weights.get(slots.get(&slot)?));
        judge.decide(vertex, own, remade);
    }
    Ok(judge.finish(folder, &files))
}
