//! The Run tab's state: the last snapshot of the run, and what the user has marked in it.

mod about;
mod breakpoints;
mod cache;
mod control;
mod faults;
mod inner_watches;
mod inputs;
mod ports;
mod reports;
mod selection;
mod steps;
mod summary;
mod tasks;
mod tokens;
mod values;
mod weights;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    Command, Link, Row, Shown, Subject, Tone,
    search::{Choice, Choices},
    shell::Refusal,
};
use crate::{
    engine::{
        debugger::{Breakpoints, Condition, ForkComparison, Goal, Provenance, Stop},
        pipeline::{Pipeline, Request},
        run::Run,
        worker::{Order, Snapshot, Status},
    },
    finding::{Finding, did_you_mean},
    graph::{
        lineage::Lineage,
        workflow::{ComponentId, Plan, Producer, Program, StepId, StepShape, ValueId},
    },
    tensor::counted,
};

const REFUSED: &str = "the workflow is refused, so it cannot run; see the Findings tab";

pub struct RunTab {
    pub(super) request: Request,
    /// By component, a line about its census.
    pub(super) census_notes: HashMap<ComponentId, Row>,
    /// Two forks side by side, over the panes.
    pub comparison: Option<Box<ForkComparison>>,
    pub text: tokens::Text,
    commands: Vec<Command>,
    pipeline: Arc<dyn Pipeline>,
    lineage: Option<Arc<Lineage>>,
    /// Whether a snapshot has come, and whether one has shown another moment, since the census last asked.
    has_new_snapshot: bool,
    has_moved: bool,
    snapshot: Snapshot,
    /// The pause before this one, against which changes are marked.
    before: Option<Snapshot>,
    orders_sent: u64,
    /// The number and the goal of the last order to move.
    last_move: u64,
    goal: Goal,
    breakpoints: Breakpoints,
    /// The texts of the breakpoints that a move has stopped at.
    fired: HashSet<String>,
    /// Whether a move has reached the end with the breakpoints in force.
    has_run_through: bool,
    faults: Vec<faults::Fault>,
    watches: Vec<ValueId>,
    inner_watches: Vec<inner_watches::InnerWatch>,
    decoding: bool,
    folded: HashSet<StepId>,
    /// The steps that are not inside a folded one.
    visible: Vec<StepId>,
}

impl RunTab {
    /// Breakpoints and watches are taken over from `earlier` where their steps and values are still there.
    pub fn new(
        pipeline: Arc<dyn Pipeline>,
        lineage: Option<Arc<Lineage>>,
        request: Request,
        earlier: Option<&Self>,
    ) -> Self {
        let plan = &pipeline.program().plan;
        let same_step = |old: &Self, step: StepId| {
            let old = &old.plan().steps[step];
            plan.steps
                .position(|new| (&new.origin.path, &new.label) == (&old.origin.path, &old.label))
        };
        let same_value = |old: &Self, id: ValueId| plan.values.position(|new| new.name == old.plan().values[id].name);
        let mut tab = Self {
            breakpoints: Breakpoints {
                steps: earlier
                    .iter()
                    .flat_map(|old| old.breakpoints.steps.iter().filter_map(|&step| same_step(old, step)))
                    .collect(),
                conditions: earlier
                    .iter()
                    .flat_map(|old| &old.breakpoints.conditions)
                    .flat_map(|old| Condition::parse(&old.text, plan))
                    .collect(),
            },
            watches: earlier
                .iter()
                .flat_map(|old| old.watches.iter().filter_map(|&id| same_value(old, id)))
                .collect(),
            visible: plan.steps.keys().collect(),
            commands: vec![Command::Attach(pipeline.clone())],
            pipeline,
            lineage,
            census_notes: HashMap::new(),
            comparison: None,
            text: tokens::Text::default(),
            has_new_snapshot: false,
            has_moved: false,
            request,
            snapshot: Snapshot::default(),
            before: None,
            orders_sent: 0,
            last_move: 0,
            goal: Goal::Settle,
            fired: HashSet::new(),
            has_run_through: false,
            faults: Vec::new(),
            inner_watches: Vec::new(),
            decoding: false,
            folded: HashSet::new(),
        };
        let outputs: Vec<_> = tab
            .plan()
            .steps
            .keys()
            .filter(|&step| tab.plan().steps[step].shape == StepShape::Outputs)
            .collect();
        tab.refold(|folded| folded.extend(outputs));
        for watch in earlier.iter().flat_map(|old| &old.inner_watches) {
            tab.toggle_inner_watch(&watch.name);
        }
        tab.order(Order::Start(tab.request.clone()));
        tab.order(Order::Breakpoints(tab.breakpoints.clone()));
        tab.order(Order::Watches(tab.watches.clone()));
        tab
    }

    pub fn program(&self) -> &Arc<Program> {
        self.pipeline.program()
    }

    fn plan(&self) -> &Plan {
        &self.program().plan
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    pub fn take_has_moved(&mut self) -> bool {
        std::mem::take(&mut self.has_moved)
    }

    fn state(&self) -> &Run {
        &self.snapshot.moment.run
    }

    /// A refused workflow has no run to give orders to.
    fn order(&mut self, order: Order) {
        if self.program().can_start() {
            self.orders_sent += 1;
            match order {
                Order::Start(_) => (self.last_move, self.goal) = (self.orders_sent, Goal::Settle),
                Order::Go(goal) => (self.last_move, self.goal) = (self.orders_sent, goal),
                _ => {}
            }
            self.commands.push(Command::Order(order));
        }
    }

    pub fn is_busy(&self) -> bool {
        self.snapshot.orders_done < self.orders_sent
    }

    fn is_moving(&self) -> bool {
        self.snapshot.orders_done < self.last_move
    }

    fn has_started(&self) -> bool {
        self.program().can_start() && !matches!(self.snapshot.status, Status::NotStarted(_))
    }

    fn failure(&self) -> Option<Finding> {
        match &self.snapshot.status {
            Status::NotStarted(finding) => Some(finding.clone()),
            Status::Stopped(Stop::Failed(error)) => Some(error.clone().into()),
            _ => None,
        }
    }

    pub fn status(&self) -> super::Status {
        let (word, tone) = match &self.snapshot.status {
            _ if !self.program().can_start() => ("refused", Tone::Bad),
            Status::Running => ("running", Tone::Accent),
            _ if self.is_moving() && self.goal != Goal::Settle => ("running", Tone::Accent),
            _ if self.snapshot.orders_done == 0 && self.is_busy() => ("starting", Tone::Accent),
            Status::NotStarted(_) => ("needs input", Tone::Warning),
            Status::Stopped(Stop::Paused | Stop::Interrupted) => ("paused", Tone::Strong),
            Status::Stopped(Stop::Breakpoint(_) | Stop::Condition(_) | Stop::Nonfinite(_)) => {
                ("breakpoint", Tone::Warning)
            }
            Status::Stopped(Stop::Finished) => ("finished", Tone::Good),
            Status::Stopped(Stop::Failed(_)) => ("failed", Tone::Bad),
        };
        let iteration = self
            .state()
            .frames
            .last()
            .map(|frame| format!("{} {}/{}", self.pipeline.iteration_noun(), frame.iteration, frame.limit));
        let invocations = self.has_started().then(|| counted(self.state().invocations, "invocation"));
        super::Status {
            word: word.into(),
            tone,
            facts: iteration.into_iter().chain(invocations).collect(),
        }
    }

    /// The invocations done, how many the line stands for, and the words beside it.
    pub fn timeline(&self) -> (usize, usize, Row) {
        let done = self.state().invocations;
        let fork = self.snapshot.forks.get(self.snapshot.fork);
        let extent = fork.map_or(0, |fork| fork.extent).max(done);
        let name = fork
            .filter(|_| self.snapshot.forks.len() > 1)
            .map_or(String::new(), |fork| format!("{}  ", fork.name));
        let caveat = match self.snapshot.moment.provenance {
            Provenance::Original => "",
            Provenance::Unchecked => "recomputed, unchecked  ",
            Provenance::Differs(_) => "recomputed, NOT the original  ",
        };
        let mut count = counted(done, "invocation");
        if done < extent {
            count += &format!(" of {extent}");
        }
        (
            done,
            extent.max(self.pipeline.expected_invocations(self.state())),
            Row::of(" ", Tone::Plain)
                .then(caveat, Tone::Bad)
                .then(name, Tone::Accent)
                .then(count + " ", Tone::Plain),
        )
    }

    pub(super) fn shown(&self, subject: &Subject) -> Option<Shown> {
        let range = |output: usize| self.plan().outputs[output].output.value_range;
        let (name, tensor, range) = match subject {
            Subject::Value(id) => (self.plan().values[*id].name.to_string(), self.state().value(*id)?, None),
            Subject::Output(name) => {
                let view = self.snapshot.outputs.iter().find(|view| view.name == *name)?;
                (name.clone(), &view.tensor, range(view.output))
            }
            Subject::Decoded => {
                let decoded = self.snapshot.decoded.as_ref()?.as_ref().ok()?;
                ("decoded".into(), &decoded.tensor, range(decoded.output))
            }
            Subject::Fixed(..) => return Shown::of_fixed(subject),
        };
        Some(Shown { name, tensor: tensor.clone(), range })
    }

    /// An output, else a value; of several values of one name, the last that the run has computed.
    pub(super) fn named(&self, name: &str) -> Result<Subject, Refusal> {
        let (values, is_output) = (&self.plan().values, self.snapshot.outputs.iter().any(|view| view.name == name));
        let ids = || self.plan().values_named(name).into_iter();
        match ids().rfind(|&id| self.state().value(id).is_some()).or(ids().next()) {
            _ if is_output => Ok(Subject::Output(name.into())),
            Some(id) => Ok(Subject::Value(id)),
            None if name == "decoded" => Ok(Subject::Decoded),
            None if self.plan().output_named(name).is_some() => Ok(Subject::Output(name.into())),
            None => {
                let hint = did_you_mean(name, values.iter().map(|value| &*value.name));
                Err(format!("there is no value `{name}`; {}", hint.as_deref().unwrap_or("Tab completes")).into())
            }
        }
    }

    /// What can stand for a command's argument.
    fn argument_words(&self, argument: &str) -> Vec<String> {
        let plan = self.plan();
        let mut names: Vec<String> = match argument {
            "[STEP]" => plan.steps.iter().map(|step| step.label.clone()).collect(),
            "WHERE" => [
                self.argument_words("[STEP]"),
                Condition::words().collect(),
                self.argument_words("VALUE"),
            ]
            .concat(),
            "[FORK]" => self.snapshot.forks.iter().map(|fork| fork.name.clone()).collect(),
            "CHANGE" => [self.argument_words("VALUE"), self.argument_words("INPUT TEXT")]
                .concat()
                .into_iter()
                .map(|name| name + "=")
                .collect(),
            "VALUE" => plan
                .values
                .iter()
                .map(|value| value.name.to_string())
                .chain(self.snapshot.outputs.iter().map(|view| view.name.clone()))
                .collect(),
            "INPUT TEXT" => {
                let flags = self.pipeline.flags().iter().map(|flag| flag.name.to_owned());
                plan.inputs.iter().map(|input| input.name.to_string()).chain(flags).collect()
            }
            _ => Vec::new(),
        };
        names.sort();
        names
    }

    fn choices(&self) -> Choices {
        let plan = self.plan();
        let steps = plan
            .steps
            .iter_enumerated()
            .map(|(id, step)| (step.label.clone(), "step", Link::Step(id)));
        let outputs = self
            .snapshot
            .outputs
            .iter()
            .map(|view| (view.name.clone(), "output", Link::Tensor(Subject::Output(view.name.clone()))));
        let values = plan
            .values
            .iter_enumerated()
            .filter(|(id, _)| !plan.carries().any(|carry| carry.after == *id))
            .filter_map(|(id, value)| {
                Some(match (self.state().value(id), &value.producer) {
                    (Some(_), _) => (value.name.to_string(), "value", Link::Tensor(Subject::Value(id))),
                    (None, Producer::Input) => (
                        value.name.to_string(),
                        "input",
                        Link::Row(super::Pane::Values, self.value_row_of(&Subject::Value(id))?),
                    ),
                    (None, producer) => {
                        (value.name.to_string(), "value, not yet computed", Link::Step(producer.step()?))
                    }
                })
            });
        steps
            .chain(outputs)
            .chain(values)
            .map(|(text, note, link)| Choice::new(&text, note, link))
            .collect()
    }
}
