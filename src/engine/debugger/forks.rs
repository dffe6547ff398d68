//! Forks: runs that part from another at one moment, with a value replaced or with another request.

use super::{Debugger, History, Moment, Stop};
use crate::{
    engine::run::Request,
    finding::listed,
    graph::workflow::{Plan, Producer, ValueId},
    tensor::{Distance, Tensor},
};

const MAX_FORKS: usize = 16;
/// A comparison keeps the cell at no more than twice this many iterations.
const PLOT_POINTS: u64 = 128;

pub struct Fork {
    name: String,
    /// How it differs from the fork that it was made from.
    origin: String,
    pub request: Request,
    pub history: History,
    /// Each with the tick at which it takes effect.
    pub edits: Vec<(u64, ValueId, Tensor)>,
    /// Where it stands while another fork is the current one.
    parked: Moment,
}

#[derive(Clone)]
pub struct ForkView {
    pub name: String,
    pub origin: String,
    pub request: Request,
    /// The most invocations that it has done.
    pub extent: usize,
}

pub struct Comparison {
    /// Each fork's name, and its picture with the output that it goes to.
    pub sides: [(String, Option<(usize, Tensor)>); 2],
    /// The main cell, and how far the forks are apart in it as each iteration begins.
    pub cell: String,
    pub distances: Vec<(u64, Distance)>,
}

impl Fork {
    pub fn main() -> Self {
        let (origin, request, history, edits, parked) = Default::default();
        Self { name: "main".into(), origin, request, history, edits, parked }
    }
}

impl Debugger {
    /// The forks, and the index of the current one.
    pub fn forks(&self) -> (Vec<ForkView>, usize) {
        let view = |fork: &Fork| ForkView {
            name: fork.name.clone(),
            origin: fork.origin.clone(),
            request: fork.request.clone(),
            extent: fork.history.extent(),
        };
        (self.forks.iter().map(view).collect(), self.current)
    }

    pub fn current_fork(&self) -> usize {
        self.current
    }

    pub(super) fn apply_edits(&mut self) {
        for (_, value, tensor) in self.forks[self.current].edits.iter().filter(|edit| edit.0 == self.now.ticks) {
            self.now.run.replace(*value, tensor.clone());
        }
    }

    /// A value that the run holds is replaced here and now. A flag such as `prompt` makes a fork from the start.
    pub fn fork(&mut self, name: Option<&str>, target: &str, text: &str) -> Result<String, String> {
        let (package, parent) = (self.package().clone(), &self.forks[self.current]);
        let name = name.map_or(format!("fork{}", self.forks.len()), str::to_owned);
        if self.find_fork(&name).is_ok() || self.forks.len() == MAX_FORKS {
            return Err(format!("there is a fork `{name}` already, or there are {MAX_FORKS}"));
        }
        let (plan, done) = (&package.plan, self.now.run.invocations);
        let held = plan.values_named(target).into_iter().rev().find_map(|id| Some((id, self.now.run.value(id)?)));
        let mut fork = Fork { name: name.clone(), request: parent.request.clone(), ..Fork::main() };
        match held.filter(|_| !Request::is_flag(target)) {
            Some((id, _)) if !is_read_again(plan, self.now.run.position, id) => {
                return Err(format!("no later step reads `{target}`; go back with S, N or C, and fork there"));
            }
            Some((id, old)) => {
                let tensor = crate::engine::run::replacement(text, old)
                    .map_err(|why| format!("`{target}` is {old}, and cannot be `{text:.200}`: {why}"))?;
                fork.edits = parent.edits.iter().filter(|edit| edit.0 <= self.now.ticks).cloned().collect();
                // Once its loop has ended, a cell is read through its copy.
                let copy = plan.carries().find(|carry| carry.inside == id).map(|carry| carry.after);
                let targets = [id].into_iter().chain(copy.filter(|&copy| self.now.run.value(copy).is_some()));
                fork.edits.extend(targets.map(|id| (self.now.ticks, id, tensor.clone())));
                (fork.history, fork.parked) = (parent.history.up_to(done), self.now.clone());
                fork.origin = format!("{target}={text:.60} after {done} invocations of {}", parent.name);
            }
            None => {
                fork.request.set(&package, target, text.into())?;
                fork.origin = format!("{target}={text:.60} from the start of {}", parent.name);
            }
        }
        let (parent, origin, request) =
            (self.current, fork.origin.clone(), fork.edits.is_empty().then(|| fork.request.clone()));
        self.forks.push(fork);
        self.enter(self.forks.len() - 1);
        if let Some(Err(finding)) = request.map(|request| self.start(&request)) {
            self.enter(parent);
            self.forks.pop();
            return Err(finding.message.clone());
        }
        let share = self.history_budget.unwrap_or(0) / self.forks.len();
        self.forks.iter_mut().for_each(|fork| fork.history.fit(share, fork.parked.run.invocations));
        Ok(format!("now in the fork {name}: {origin}"))
    }

    fn find_fork(&self, name: &str) -> Result<usize, String> {
        let found = self.forks.iter().position(|fork| fork.name == name);
        found.ok_or_else(|| {
            format!("there is no fork `{name}`; there are {}", listed(self.forks.iter().map(|fork| &fork.name)))
        })
    }

    fn enter(&mut self, fork: usize) {
        self.forks[self.current].parked = std::mem::take(&mut self.now);
        (self.now, self.current) = (self.forks[fork].parked.clone(), fork);
        self.stopped_at = Some(self.now.ticks);
        self.apply_edits();
    }

    /// Without a name, to the next one.
    pub fn switch(&mut self, name: &str) -> Result<String, String> {
        self.enter(if name.is_empty() { (self.current + 1) % self.forks.len() } else { self.find_fork(name)? });
        Ok(format!("now in the fork {}", self.forks[self.current].name))
    }

    /// Runs the current fork and another to their ends. Without a name, the other is `main`, or from there the newest.
    pub fn compare(&mut self, name: &str, mut watch: impl FnMut(&mut Self)) -> Result<Comparison, String> {
        let (package, own) = (self.package().clone(), self.current);
        let other = if !name.is_empty() {
            self.find_fork(name)?
        } else if own == 0 {
            self.forks.len() - 1
        } else {
            0
        };
        if other == own {
            return Err("there is no other fork to compare with; F makes one".into());
        }
        let cell = package.plan.main_cell();
        let [first, second] = [other, own].map(|fork| {
            self.enter(fork);
            let (mut samples, mut picture) = (Vec::new(), None);
            let stop = self.survey(|debugger| {
                let Moment { run, iterations, .. } = &debugger.now;
                if run.is_at_loop_test(&package.plan)
                    && iterations.is_multiple_of((iterations / PLOT_POINTS + 1).next_power_of_two())
                {
                    samples.extend(cell.and_then(|cell| Some((*iterations, run.value(cell)?.clone()))));
                } else if run.is_finished(&package.plan) {
                    let slot =
                        run.slots.iter().find(|(key, _)| package.plan.outputs[key.output].output.value_range.is_some());
                    picture = slot.map(|(key, slot)| (key.output, slot.joined()));
                }
                watch(debugger);
            });
            match stop {
                Stop::Finished => Ok(((self.forks[fork].name.clone(), picture), samples)),
                Stop::Failed(finding) => Err(format!("the fork {} fails: {}", self.forks[fork].name, finding.message)),
                _ => Err("comparing was cancelled".to_owned()),
            }
        });
        let ((first, before), (second, after)) = (first?, second?);
        let pairs = before.iter().zip(&after).filter(|((_, a), (_, b))| a.shape() == b.shape());
        let distances = pairs.map(|((iteration, a), (_, b))| (*iteration, Distance::between(a, b))).collect();
        Ok(Comparison {
            sides: [first, second],
            cell: cell.map(|cell| package.plan.values[cell].name.to_string()).unwrap_or_default(),
            distances,
        })
    }
}

/// Only an input is judged, and only by the invocations and emits that read it.
fn is_read_again(plan: &Plan, position: usize, value: ValueId) -> bool {
    let from = plan.loops.iter().filter(|each| (each.test..each.exit).contains(&position)).map(|each| each.test).min();
    let reads =
        |op: usize| plan.invoke_at(op).is_some_and(|invoke| invoke.inputs.iter().any(|(_, read)| read.value == value));
    let is_emitted = plan.emits().any(|(_, emit)| emit.value.as_ref().is_some_and(|read| read.value == value));
    let last_reader = (0..plan.ops.len()).rfind(|&op| reads(op));
    let is_judged = matches!(plan.values[value].producer, Producer::Input) && !is_emitted;
    position < plan.ops.len() && (!is_judged || last_reader.is_none_or(|last| last >= from.unwrap_or(position)))
}

impl Comparison {
    pub fn summary(&self) -> String {
        let names = format!("{} and {}", self.sides[0].0, self.sides[1].0);
        match (self.distances.iter().find(|(_, distance)| distance.max_absolute > 0.0), self.distances.last()) {
            (Some((iteration, _)), Some((_, last))) => {
                format!("{names} differ from iteration {iteration}; at the end: {last}")
            }
            (_, Some(_)) => format!("{names} agree in `{}` at every iteration", self.cell),
            _ => format!("{names} have no cell to compare"),
        }
    }
}
