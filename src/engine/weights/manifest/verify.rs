//! Holding every node of a manifest against real bytes, each of which is hashed once.

use std::{cmp::Reverse, collections::HashMap, path::Path, sync::Arc};

use rayon::prelude::*;

use super::{Replay, Verification, blame::Blame};
use crate::{
    engine::{
        context::{Cancelled, Progress},
        weights::{Digests, Values, cost_of_bytes, digests, file_digest},
    },
    format::files::Mapped,
    graph::lineage::{Lineage, Vertex},
    tensor::{Codec, Digest},
};

/// Which values of a node are hashed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Own(Vertex),
    /// Those of a stored node, as its edge would make them.
    Remade(Vertex),
}

/// All the slots that have one recipe, codec and shape.
struct Weight<'a> {
    values: Arc<Values>,
    codec: Codec,
    shape: &'a [u64],
    slots: Vec<Slot>,
}

enum Task<'a> {
    File { artifact: usize, file: &'a Mapped },
    Weight(Weight<'a>),
}

enum Done<'a> {
    File { artifact: usize, digest: Digest },
    Weight { slots: &'a [Slot], digests: Digests },
}

impl Task<'_> {
    fn cost(&self) -> u64 {
        match self {
            Self::File { file, .. } => cost_of_bytes(file.len()),
            Self::Weight(weight) => weight.values.len as u64,
        }
    }

    fn run(&self, progress: &Progress) -> Result<Done<'_>, Cancelled> {
        Ok(match self {
            &Self::File { artifact, file } => Done::File { artifact, digest: file_digest(file, progress)? },
            Self::Weight(Weight { values, codec, shape, slots }) => Done::Weight {
                slots,
                digests: digests(values, *codec, shape, progress)?,
            },
        })
    }
}

pub fn verify(lineage: &Lineage, folder: &Path, progress: &Progress) -> Result<Verification, Cancelled> {
    let replay = Replay::plan(lineage, folder, progress)?;
    let mut tasks = unhashed_files(&replay);
    tasks.extend(distinct_weights(lineage, &replay).into_iter().map(Task::Weight));
    // The longest go first, so that no core is left with one of them at the end.
    tasks.sort_by_key(|task| (matches!(task, Task::Weight(_)), Reverse(task.cost())));
    progress.expect(tasks.iter().map(Task::cost).sum());

    let mut of_files = HashMap::new();
    let mut of_slots = HashMap::new();
    let done: Result<Vec<_>, _> = tasks.iter().par_bridge().map(|task| task.run(progress)).collect();
    for done in done? {
        match done {
            Done::File { artifact, digest } => _ = of_files.insert(artifact, digest),
            Done::Weight { slots, digests } => of_slots.extend(slots.iter().map(|&slot| (slot, digests))),
        }
    }

    let mut blame = Blame::new(lineage, &replay);
    for vertex in lineage.order().filter(|&vertex| lineage.node(vertex).is_some()) {
        blame.decide(vertex, of_slots.get(&Slot::Own(vertex)), of_slots.get(&Slot::Remade(vertex)));
    }
    Ok(blame.finish(folder, &of_files))
}

fn unhashed_files<'a>(replay: &'a Replay) -> Vec<Task<'a>> {
    let files = replay.files.iter().enumerate().filter_map(|(artifact, found)| {
        let found = found.as_ref()?;
        found.digest.is_none().then_some(Task::File { artifact, file: &found.file })
    });
    files.collect()
}

fn distinct_weights<'a>(lineage: &'a Lineage, replay: &Replay) -> Vec<Weight<'a>> {
    let mut weights = Vec::new();
    let mut index_of = HashMap::new();
    for (vertex, node) in lineage.nodes().iter_enumerated() {
        let Ok(own) = &replay.recipes[vertex] else { continue };
        let codec = node.codec.layout().expect("it has a recipe");
        let mut add = |slot, values: Arc<Values>| {
            let key = (Arc::as_ptr(&values), codec.to_string(), &node.shape);
            let index = *index_of.entry(key).or_insert_with(|| {
                weights.push(Weight {
                    values,
                    codec,
                    shape: &node.shape,
                    slots: Vec::new(),
                });
                weights.len() - 1
            });
            weights[index].slots.push(slot);
        };
        add(Slot::Own(vertex), own.clone());
        if node.artifact_region.is_some()
            && let Ok(remade) = replay.redo(vertex)
        {
            add(Slot::Remade(vertex), remade);
        }
    }
    weights
}
