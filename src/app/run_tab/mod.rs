//! The Run tab's state: the last snapshot of the run, and what the user has marked in it.

mod about;
mod breakpoints;
mod cache;
mod control;
mod faults;
mod inner_watches;
mod inputs;
mod names;
mod ports;
mod reports;
mod selection;
mod status;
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

use super::{Command, Row, Shown, Subject};
use crate::{
    engine::{
        background::worker::{Order, Snapshot, Status},
        debugger::{Breakpoints, ForkComparison, Goal, Stop},
        pipeline::{Pipeline, Request},
        run::{Invocation, Run, outputs::OutputView},
    },
    finding::Finding,
    graph::{
        lineage::Lineage,
        workflow::{ComponentId, Invoke, Plan, Program, StepId, StepShape, ValueId},
    },
    tensor::{Tensor, ValueRange},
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
    /// Whether a snapshot has come since the census last asked.
    has_new_snapshot: bool,
    /// Whether the run has gone to another moment or fork since the census last asked.
    has_moved: bool,
    snapshot: Snapshot,
    /// The pause before this one, against which changes are marked.
    before: Option<Snapshot>,
    orders_sent: u64,
    /// The number of the last order to move.
    last_move: u64,
    /// Where the last order to move was to go.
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
        let steps = &pipeline.program().plan.steps;
        let mut tab = Self {
            folded: steps.keys().filter(|&step| steps[step].shape == StepShape::Outputs).collect(),
            visible: Vec::new(),
            breakpoints: Breakpoints::default(),
            watches: Vec::new(),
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
        };
        tab.refold();
        if let Some(earlier) = earlier {
            tab.take_over(earlier);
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
        if !self.program().can_start() {
            return;
        }
        self.orders_sent += 1;
        match order {
            Order::Start(_) => self.goal = Goal::Settle,
            Order::Go(goal) => self.goal = goal,
            _ => {}
        }
        if matches!(order, Order::Start(_) | Order::Go(_)) {
            self.last_move = self.orders_sent;
        }
        self.commands.push(Command::Order(order));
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

    fn output_range(&self, output: usize) -> Option<ValueRange> {
        self.plan().outputs[output].output.value_range
    }

    /// What the step invokes, if it is itself an invocation.
    fn invoke_of(&self, step: StepId) -> Option<&Invoke> {
        let step = &self.plan().steps[step];
        match step.shape {
            StepShape::Invoke => self.plan().invoke_at(step.ops.start),
            _ => None,
        }
    }

    /// The last invocation, with its step.
    fn last(&self) -> Option<(StepId, &Invocation)> {
        let last = self.snapshot.moment.last.as_deref()?;
        Some((self.plan().ops[last.op].step, last))
    }

    /// The latest invocation of any of the operations that are meant.
    fn latest(&self, is_meant: impl Fn(usize) -> bool) -> Option<&Invocation> {
        let invocations = self.snapshot.moment.latest.iter().flatten();
        Some(invocations.filter(|done| is_meant(done.op)).max_by_key(|done| done.index)?)
    }

    /// The last value of this name that has been computed. A replay puts its component's name first.
    pub(super) fn tensor_named(&self, name: &str) -> Option<Tensor> {
        let values = self.plan().values.iter_enumerated().rev();
        let mut named = values.filter(|(_, value)| value.name.rsplit('.').next() == Some(name));
        named.find_map(|(id, _)| self.state().value(id)).cloned()
    }

    pub(super) fn latent_picture(&self, shown: &Shown) -> Option<Tensor> {
        // A small picture may have the shape of a latent.
        shown
            .range
            .is_none()
            .then(|| self.pipeline.latent_picture(self.state(), &shown.tensor))?
    }

    pub(super) fn shown(&self, subject: &Subject) -> Option<Shown> {
        Some(match subject {
            Subject::Value(id) => Shown::new(&self.plan().values[*id].name, self.state().value(*id)?, None),
            Subject::Output(name) => {
                let view = emitted(&self.snapshot, name)?;
                Shown::new(name, &view.tensor, self.output_range(view.output))
            }
            Subject::Decoded => {
                let decoded = self.snapshot.decoded.as_ref()?.as_ref().ok()?;
                Shown::new("decoded", &decoded.tensor, self.output_range(decoded.output))
            }
            Subject::Fixed(name, tensor) => Shown::new(name, tensor, None),
        })
    }
}

fn emitted<'a>(snapshot: &'a Snapshot, name: &str) -> Option<&'a OutputView> {
    snapshot.outputs.iter().find(|view| view.name == name)
}
