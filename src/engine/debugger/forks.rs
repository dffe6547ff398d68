//! Forks: runs that diverge from another at one moment, with a value replaced or with another request.

use std::{collections::BTreeSet, sync::Arc};

use super::{Debugger, Goal, History, Moment, inner::Inner};
use crate::{
    engine::{
        pipeline::{self, Request},
        probe::Values,
        run::{Invocation, RunError},
        task::Cancelled,
    },
    finding::{Finding, listed},
    graph::{
        operators,
        workflow::{Plan, ValueId},
    },
    tensor::Tensor,
};

const MAX_FORKS: usize = 16;

/// What makes a fork.
pub struct Change {
    /// Of the fork. Without one it gets a number.
    pub name: Option<String>,
    /// A value, an input or a flag.
    pub target: String,
    pub text: String,
}

#[derive(Default)]
pub struct Fork {
    pub name: String,
    /// How it differs from the fork that it was made from.
    origin: String,
    pub request: Request,
    pub history: History,
    edits: Vec<Edit>,
    parent: Option<Parent>,
    /// Where it stands while another fork is the current one.
    parked: Moment,
}

#[derive(Clone)]
struct Edit {
    /// It takes effect whenever the run passes this tick.
    tick: u64,
    target: Target,
    tensor: Tensor,
}

#[derive(Clone, Copy)]
enum Target {
    Value(ValueId),
    /// A value inside the graph of the invocation that follows.
    Inner(operators::ValueId),
}

/// The fork in which a value was replaced to make this one.
struct Parent {
    fork: usize,
    /// The operations that depend on that value. The others give what they gave in the parent.
    affected: BTreeSet<usize>,
}

#[derive(Clone)]
pub struct ForkView {
    pub name: String,
    pub origin: String,
    pub request: Request,
    /// The most invocations that it has done.
    pub extent: usize,
    /// The operations that it computes anew, unless that is all of them.
    pub recomputed: Option<BTreeSet<usize>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ForkError {
    #[error("there is a fork `{0}` already")]
    NameTaken(String),
    #[error("there are {MAX_FORKS} forks already")]
    TooMany,
    #[error("there is no fork `{name}`; there are {}", listed(known))]
    Unknown { name: String, known: Vec<String> },
    #[error("no later step reads `{0}`")]
    NotReadAgain(String),
    #[error("{}", .0.message)]
    Refused(Finding),
    #[error("there is no other fork to compare with")]
    NoOtherFork,
    #[error("the fork {fork} fails: {error}")]
    Failed { fork: String, error: RunError },
    #[error("comparing was cancelled")]
    Cancelled(#[from] Cancelled),
}

impl Fork {
    pub fn main() -> Self {
        Self { name: "main".into(), ..Self::default() }
    }

    /// Edits were made to the run of one request, and mean nothing in that of another.
    pub fn reset(&mut self, request: &Request) {
        if self.request != *request {
            self.edits.clear();
            self.parent = None;
        }
        self.request = request.clone();
        self.history = History::default();
    }

    fn view(&self) -> ForkView {
        ForkView {
            name: self.name.clone(),
            origin: self.origin.clone(),
            request: self.request.clone(),
            extent: self.history.extent(),
            recomputed: self.parent.as_ref().map(|parent| parent.affected.clone()),
        }
    }
}

impl Debugger {
    pub fn forks(&self) -> Vec<ForkView> {
        self.forks.iter().map(Fork::view).collect()
    }

    pub fn current_fork(&self) -> usize {
        self.current
    }

    pub(super) fn apply_edits(&mut self) {
        for edit in self.forks[self.current].edits.iter().filter(|edit| edit.tick == self.now.ticks) {
            self.now.run.is_edited = true;
            if let Target::Value(value) = edit.target {
                self.now.run.replace(value, edit.tensor.clone());
            }
        }
    }

    /// The next invocation as the parent did it, if the fork's change cannot reach it.
    ///
    /// Besides saving time, this gives a graph with random operators the same draws, so that only the change differs.
    pub(super) fn invocation_of_parent(&self, plan: &Plan) -> Option<Arc<Invocation>> {
        let run = &self.now.run;
        let parent = self.forks[self.current]
            .parent
            .as_ref()
            .filter(|parent| !parent.affected.contains(&run.position))?;
        let kept = self.forks[parent.fork].history.after(run.invocations + 1)?;
        let done = kept.last.as_ref()?;
        // The parent may have been restarted since, or have taken another branch on the way.
        let is_same = Arc::ptr_eq(&kept.run.setup, &run.setup)
            && done.op == run.position
            && done.iteration == run.iteration()
            && run.next_inputs(plan)? == done.inputs;
        is_same.then(|| done.clone())
    }

    /// A value that the run holds is replaced here and now. A flag such as `prompt` makes a fork from the start.
    pub fn fork(&mut self, change: &Change) -> Result<ForkView, ForkError> {
        let name = change.name.clone().unwrap_or_else(|| format!("fork{}", self.forks.len()));
        if self.find_fork(&name).is_ok() {
            return Err(ForkError::NameTaken(name));
        }
        if self.forks.len() == MAX_FORKS {
            return Err(ForkError::TooMany);
        }
        let values = self.program().plan.values_named(&change.target);
        let held = values.into_iter().rfind(|&id| self.now.run.value(id).is_some());
        let is_flag = self.pipeline.flags().iter().any(|flag| flag.name == change.target);
        match held {
            Some(value) if !is_flag => {
                let fork = self.fork_with_value(value, change)?;
                self.add_fork(Fork { name, ..fork });
            }
            None if !is_flag && let Some(inner) = self.find_inner(&change.target) => {
                let fork = self.fork_inside(inner, change)?;
                self.add_fork(Fork { name, ..fork });
            }
            _ => self.fork_from_start(name, change).map_err(ForkError::Refused)?,
        }
        let share = self.history_budget.unwrap_or(0) / self.forks.len();
        for fork in &mut self.forks {
            fork.history.fit(share, fork.parked.run.invocations);
        }
        Ok(self.forks[self.current].view())
    }

    fn fork_with_value(&self, value: ValueId, Change { target, text, .. }: &Change) -> Result<Fork, ForkError> {
        let program = self.program();
        let run = &self.now.run;
        let parent = &self.forks[self.current];
        let old = run
            .value(value)
            .filter(|_| program.dataflow.is_read_again(&program.plan, run.position, value));
        let old = old.ok_or_else(|| ForkError::NotReadAgain(target.clone()))?;
        let tensor = pipeline::replacement(target, text, old).map_err(|error| ForkError::Refused(error.into()))?;

        let mut changes = self.pipeline.derived_inputs(target, &tensor);
        // Once its loop has ended, a cell is read through its copy.
        let copy = program
            .plan
            .carries()
            .find(|carry| carry.inside == value)
            .map(|carry| carry.after);
        changes.extend(
            copy.filter(|&copy| run.value(copy).is_some())
                .map(|copy| (copy, tensor.clone())),
        );
        changes.push((value, tensor));

        let tick = self.now.ticks;
        let affected = program.dataflow.affected_by(changes.iter().map(|&(value, _)| value));
        let inherited = parent.edits.iter().filter(|edit| edit.tick <= tick).cloned();
        let own = changes
            .into_iter()
            .map(|(value, tensor)| Edit { tick, target: Target::Value(value), tensor });
        Ok(Fork {
            name: String::new(),
            origin: format!("{target}={text:.60} after {} invocations of {}", run.invocations, parent.name),
            request: parent.request.clone(),
            history: parent.history.up_to(run.invocations),
            edits: inherited.chain(own).collect(),
            parent: Some(Parent { fork: self.current, affected }),
            parked: self.now.clone(),
        })
    }

    /// Goes back to just before the invocation, if that has run already.
    fn fork_inside(&mut self, inner: Inner, Change { target, text, .. }: &Change) -> Result<Fork, ForkError> {
        let tensor = self.inner_replacement(&inner, text).map_err(ForkError::Refused)?;
        self.go(Goal::Seek(inner.invocation), |_| {});
        let program = self.program();
        let parent = &self.forks[self.current];
        let tick = self.now.ticks;
        let outputs = program.plan.invoke_at(inner.op).into_iter().flat_map(|invoke| &invoke.outputs);
        let mut affected = program.dataflow.affected_by(outputs.map(|&(_, value)| value));
        affected.insert(inner.op);
        let inherited = parent.edits.iter().filter(|edit| edit.tick <= tick).cloned();
        Ok(Fork {
            name: String::new(),
            origin: format!("{target}={text:.60} inside invocation {} of {}", inner.invocation, parent.name),
            request: parent.request.clone(),
            history: parent.history.up_to(inner.invocation),
            edits: inherited
                .chain([Edit { tick, target: Target::Inner(inner.value), tensor }])
                .collect(),
            parent: Some(Parent { fork: self.current, affected }),
            parked: self.now.clone(),
        })
    }

    /// The values that are replaced inside the next invocation.
    pub(super) fn inner_edits(&self) -> Values {
        let due = self.forks[self.current].edits.iter().filter(|edit| edit.tick == self.now.ticks);
        due.filter_map(|edit| match edit.target {
            Target::Inner(value) => Some((value, edit.tensor.clone())),
            Target::Value(_) => None,
        })
        .collect()
    }

    fn fork_from_start(&mut self, name: String, Change { target, text, .. }: &Change) -> Result<(), Finding> {
        let parent = self.current;
        let mut request = self.forks[parent].request.clone();
        self.pipeline.assign(&mut request, target, text.clone())?;
        let origin = format!("{target}={text:.60} from the start of {}", self.forks[parent].name);
        self.add_fork(Fork { name, origin, ..Fork::default() });
        self.start(&request).inspect_err(|_| {
            self.enter(parent);
            self.forks.pop();
        })
    }

    fn add_fork(&mut self, fork: Fork) {
        self.forks.push(fork);
        self.enter(self.forks.len() - 1);
    }

    pub(super) fn find_fork(&self, name: &str) -> Result<usize, ForkError> {
        self.forks
            .iter()
            .position(|fork| fork.name == name)
            .ok_or_else(|| ForkError::Unknown {
                name: name.into(),
                known: self.forks.iter().map(|fork| fork.name.clone()).collect(),
            })
    }

    pub(super) fn enter(&mut self, fork: usize) {
        self.forks[self.current].parked = std::mem::take(&mut self.now);
        self.now = self.forks[fork].parked.clone();
        self.current = fork;
        self.stopped_at = Some(self.now.ticks);
        self.apply_edits();
    }

    /// Without a name, to the next one.
    pub fn switch(&mut self, name: &str) -> Result<ForkView, ForkError> {
        let fork = if name.is_empty() {
            (self.current + 1) % self.forks.len()
        } else {
            self.find_fork(name)?
        };
        self.enter(fork);
        Ok(self.forks[fork].view())
    }
}
