//! Forks: runs that part from another at one moment, with a value replaced or with another request.

use super::{Debugger, History, Moment, liveness::is_read_again};
use crate::{
    engine::run::Request,
    finding::listed,
    graph::workflow::{Package, ValueId},
    tensor::{DType, Scalar, Tensor},
};

const MAX_FORKS: usize = 16;

pub struct Fork {
    pub name: String,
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
                let derived = derived_edits(&package, target, &tensor);
                fork.edits.extend(derived.into_iter().map(|(id, tensor)| (self.now.ticks, id, tensor)));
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

    pub(super) fn find_fork(&self, name: &str) -> Result<usize, String> {
        let found = self.forks.iter().position(|fork| fork.name == name);
        found.ok_or_else(|| {
            format!("there is no fork `{name}`; there are {}", listed(self.forks.iter().map(|fork| &fork.name)))
        })
    }

    pub(super) fn enter(&mut self, fork: usize) {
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
}

/// The inputs that were derived from this one when the run started, and so must change with it.
fn derived_edits(package: &Package, target: &str, tensor: &Tensor) -> Vec<(ValueId, Tensor)> {
    if package.export().is_none() || target != "guidance_scale" {
        return Vec::new();
    }
    let is_guided = Tensor::from_scalars(DType::Bool, vec![1], [Scalar::Bool(tensor.stats().max > 1.0)]);
    package.plan.values_named("is_guided").into_iter().map(|id| (id, is_guided.clone())).collect()
}
