//! Running two forks to their ends, and saying where they diverge.

use std::collections::{BTreeMap, BTreeSet};

use super::{Debugger, ForkError, Unfinished, Watch};
use crate::{
    engine::run::outputs::{self, OutputView},
    finding::{Checks, listed},
    graph::workflow::{Plan, ValueId},
    tensor::{
        Digest, Distance, Tensor,
        compare::{Measure, Tolerance, compare},
        counted,
    },
};

/// The plot has this many points for each doubling of the iterations. The verdict looks at every iteration.
const PLOT_POINTS: u64 = 128;

pub struct ForkComparison {
    /// Each fork's name, and its picture with the output that it goes to.
    pub sides: [(String, Option<(usize, Tensor)>); 2],
    /// The main cell, and how far the forks are apart in it as some of the iterations begin.
    pub cell: String,
    pub distances: Vec<(u64, Distance)>,
    /// Each output, with how far the forks are apart in it.
    pub outputs: Vec<(String, Measure)>,
    pub checks: Checks,
    /// In words.
    differences: Vec<String>,
}

/// What one fork gave, from its start to its end.
#[derive(Default)]
struct Trail {
    /// Of the main cell as each iteration begins, by the number of loop tests before it.
    digests: Vec<Option<Digest>>,
    samples: BTreeMap<u64, Tensor>,
    last_cell: Option<(u64, Tensor)>,
    invocations: usize,
    outputs: Vec<OutputView>,
}

impl Debugger {
    /// Runs the current fork and another to their ends. Without a name, the other is `main`, or from there the newest.
    pub fn compare_forks(&mut self, name: &str, mut watch: impl FnMut(&mut Self)) -> Result<ForkComparison, ForkError> {
        let own = self.current;
        let other = if !name.is_empty() {
            self.find_fork(name)?
        } else if own == 0 {
            self.forks.len() - 1
        } else {
            0
        };
        if other == own {
            return Err(ForkError::NoOtherFork);
        }
        let program = self.program().clone();
        let plan = &program.plan;
        let cell = self.pipeline.main_state();
        // The current fork goes last, so that it is the current one again whatever fails.
        let [first, second] = [other, own].map(|fork| self.trail_of(fork, cell, &mut watch));
        let [first, second] = [first?, second?];
        let side = |fork: usize, trail: &Trail| (self.forks[fork].name.clone(), trail.picture(plan));
        let cell = cell.map(|cell| plan.values[cell].name.to_string()).unwrap_or_default();
        let distances = distances(&first, &second);
        let mut differences = Vec::new();
        if !cell.is_empty() {
            differences.push(difference_in_cell(&first, &second, &cell, &distances));
        }
        differences.extend([
            difference_in_length(&first, &second),
            difference_in_outputs(&first, &second),
        ]);
        let passed = differences.iter().filter(|difference| difference.is_none()).count();
        let differences: Vec<_> = differences.into_iter().flatten().collect();
        Ok(ForkComparison {
            sides: [side(other, &first), side(own, &second)],
            cell,
            distances,
            outputs: measure_outputs(&first, &second),
            checks: Checks {
                passed,
                failed: differences.len(),
                unchecked: Vec::new(),
            },
            differences,
        })
    }

    fn trail_of(&mut self, fork: usize, cell: Option<ValueId>, watch: &mut Watch) -> Result<Trail, ForkError> {
        self.enter(fork);
        let mut trail = Trail::default();
        let stop = self.survey(|debugger| {
            trail.observe(debugger, cell);
            watch(debugger);
        });
        match stop.into_result() {
            Ok(_) => Ok(trail),
            Err(Unfinished::Failed(error)) => Err(ForkError::Failed { fork: self.forks[fork].name.clone(), error }),
            Err(Unfinished::Cancelled(cancelled)) => Err(cancelled.into()),
        }
    }
}

impl Trail {
    fn observe(&mut self, debugger: &Debugger, cell: Option<ValueId>) {
        let plan = &debugger.program().plan;
        let run = &debugger.now.run;
        let iteration = debugger.now.iterations;
        if run.is_at_loop_test(plan) {
            let tensor = cell.and_then(|cell| run.value(cell));
            self.digests.push(tensor.map(|tensor| *tensor.digest()));
            self.last_cell = tensor.map(|tensor| (iteration, tensor.clone()));
            let gap = (iteration / PLOT_POINTS + 1).next_power_of_two();
            if iteration.is_multiple_of(gap) {
                self.samples.extend(self.last_cell.clone());
            }
        } else if run.is_finished(plan) {
            self.samples.extend(self.last_cell.take());
            self.invocations = run.invocations;
            self.outputs = outputs::all(plan, run);
        }
    }

    fn picture(&self, plan: &Plan) -> Option<(usize, Tensor)> {
        let is_picture = |view: &&OutputView| plan.outputs[view.output].output.value_range.is_some();
        self.outputs
            .iter()
            .find(is_picture)
            .map(|view| (view.output, view.tensor.clone()))
    }

    fn outputs_by_name(&self) -> BTreeMap<&str, &Tensor> {
        self.outputs.iter().map(|view| (&*view.name, &view.tensor)).collect()
    }
}

fn measure_outputs(first: &Trail, second: &Trail) -> Vec<(String, Measure)> {
    let theirs = second.outputs_by_name();
    let measure = |view: &OutputView| {
        Some((view.name.clone(), compare(&view.tensor, theirs.get(&*view.name)?, Tolerance::EXACT)))
    };
    first.outputs.iter().filter_map(measure).collect()
}

fn distances(first: &Trail, second: &Trail) -> Vec<(u64, Distance)> {
    let distance = |(&iteration, a): (&u64, &Tensor)| {
        let b = second.samples.get(&iteration).filter(|b| a.shape() == b.shape())?;
        Some((iteration, Distance::between(a, b)))
    };
    first.samples.iter().filter_map(distance).collect()
}

fn difference_in_length(first: &Trail, second: &Trail) -> Option<String> {
    (first.invocations != second.invocations)
        .then(|| format!("in length, {} against {}", counted(first.invocations, "invocation"), second.invocations))
}

fn difference_in_outputs(first: &Trail, second: &Trail) -> Option<String> {
    let [ours, theirs] = [first, second].map(Trail::outputs_by_name);
    let names: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let differing: Vec<_> = names.into_iter().filter(|&name| ours.get(name) != theirs.get(name)).collect();
    (!differing.is_empty()).then(|| format!("in the outputs {}", listed(differing)))
}

fn difference_in_cell(first: &Trail, second: &Trail, cell: &str, distances: &[(u64, Distance)]) -> Option<String> {
    let iteration = first.digests.iter().zip(&second.digests).position(|(a, b)| a != b)?;
    let at_end = distances.last().map(|(_, distance)| format!(" (at the end: {distance})"));
    Some(format!("from iteration {iteration} in `{cell}`{}", at_end.unwrap_or_default()))
}

impl ForkComparison {
    pub fn summary(&self) -> String {
        let names = format!("{} and {}", self.sides[0].0, self.sides[1].0);
        if !self.differences.is_empty() {
            format!("{names} differ {}", self.differences.join("; "))
        } else if self.cell.is_empty() {
            format!("{names} agree in every output")
        } else {
            format!("{names} agree in every output, and in `{}` at every iteration", self.cell)
        }
    }
}
