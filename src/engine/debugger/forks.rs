//! Forks: runs that diverge from another at one moment, with a value replaced or with another request.

use std::{collections::BTreeSet, fmt, sync::Arc};

use super::{Debugger, ForkError, Goal, History, Moment, inner::Inner};
use crate::{
    engine::{
        pipeline::{self, Request},
        probe::Values,
        run::{Invocation, RunError},
    },
    graph::{
        operators,
        workflow::{Plan, Program, ValueId},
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

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={:.60}", self.target, self.text)
    }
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

    fn edits_at(&self, tick: u64) -> impl Iterator<Item = &Edit> {
        self.edits.iter().filter(move |edit| edit.tick == tick)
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
        for edit in self.forks[self.current].edits_at(self.now.ticks) {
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
        let parent = self.forks[self.current].parent.as_ref()?;
        let backend = &run.setup.backends[plan.invoke_at(run.position)?.component?];
        if parent.affected.contains(&run.position) || !backend.reads_only_ports() {
            return None;
        }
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
            return Err(ForkError::TooMany { limit: MAX_FORKS });
        }
        let values = self.program().plan.values_named(&change.target);
        let held = values.into_iter().rfind(|&id| self.now.run.value(id).is_some());
        let is_flag = self.pipeline.flags().iter().any(|flag| flag.name == change.target);
        match held {
            Some(value) if !is_flag => self.fork_with_value(name, value, change)?,
            None if !is_flag && let Some(inner) = self.find_inner(&change.target) => {
                self.fork_inside(name, inner, change)?
            }
            _ => self.fork_from_start(name, change)?,
        }
        let share = self.budget_of_each_fork().unwrap_or(0);
        for fork in &mut self.forks {
            fork.history.fit(share, fork.parked.run.invocations);
        }
        Ok(self.forks[self.current].view())
    }

    fn fork_with_value(&mut self, name: String, value: ValueId, change: &Change) -> Result<(), ForkError> {
        let Program { plan, dataflow, .. } = &**self.program();
        let run = &self.now.run;
        let old = match run.value(value) {
            Some(old) if dataflow.is_read_again(plan, run.position, value) => old,
            _ => return Err(ForkError::NotReadAgain(change.target.clone())),
        };
        let tensor = pipeline::replacement(&change.target, &change.text, old)?;

        let mut replaced = self.pipeline.derived_inputs(&change.target, &tensor);
        // Once its loop has ended, a cell is read through its copy.
        if let Some(carry) = plan.carries().find(|carry| carry.inside == value)
            && run.value(carry.after).is_some()
        {
            replaced.push((carry.after, tensor.clone()));
        }
        replaced.push((value, tensor));

        let affected = dataflow.affected_by(replaced.iter().map(|&(value, _)| value));
        let edits = replaced.into_iter().map(|(value, tensor)| (Target::Value(value), tensor));
        let origin = format!("{change} after {} invocations", run.invocations);
        self.branch_off(name, origin, edits.collect(), affected);
        Ok(())
    }

    /// Goes back to just before the invocation, if that has run already.
    fn fork_inside(&mut self, name: String, inner: Inner, change: &Change) -> Result<(), ForkError> {
        let tensor = self.inner_replacement(&inner, &change.text)?;
        self.go(Goal::Seek(inner.invocation), |_| {});
        let Program { plan, dataflow, .. } = &**self.program();
        let outputs = plan.invoke_at(inner.op).into_iter().flat_map(|invoke| &invoke.outputs);
        let mut affected = dataflow.affected_by(outputs.map(|&(_, value)| value));
        affected.insert(inner.op);
        let origin = format!("{change} inside invocation {}", inner.invocation);
        self.branch_off(name, origin, vec![(Target::Inner(inner.value), tensor)], affected);
        Ok(())
    }

    /// Enters a new fork that shares the current one's past, and has these edits at the present moment.
    fn branch_off(&mut self, name: String, origin: String, edits: Vec<(Target, Tensor)>, affected: BTreeSet<usize>) {
        let parent = &self.forks[self.current];
        let tick = self.now.ticks;
        let inherited = parent.edits.iter().filter(|edit| edit.tick <= tick).cloned();
        let own = edits.into_iter().map(|(target, tensor)| Edit { tick, target, tensor });
        self.add_fork(Fork {
            name,
            origin: format!("{origin} of {}", parent.name),
            request: parent.request.clone(),
            history: parent.history.up_to(self.now.run.invocations),
            edits: inherited.chain(own).collect(),
            parent: Some(Parent { fork: self.current, affected }),
            parked: self.now.clone(),
        });
    }

    /// The values that are replaced inside the next invocation.
    pub(super) fn inner_edits(&self) -> Values {
        let inner = |edit: &Edit| match edit.target {
            Target::Inner(value) => Some((value, edit.tensor.clone())),
            Target::Value(_) => None,
        };
        self.forks[self.current].edits_at(self.now.ticks).filter_map(inner).collect()
    }

    fn fork_from_start(&mut self, name: String, change: &Change) -> Result<(), RunError> {
        let parent = self.current;
        let mut request = self.forks[parent].request.clone();
        self.pipeline.assign(&mut request, &change.target, change.text.clone())?;
        let origin = format!("{change} from the start of {}", self.forks[parent].name);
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
        let names = self.forks.iter().map(|fork| &fork.name);
        let found = names.clone().position(|other| other == name);
        found.ok_or_else(|| ForkError::Unknown { name: name.into(), known: names.cloned().collect() })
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
