//! The tree of steps, with the position, breakpoints and timings.

use super::RunTab;
use crate::{
    app::{Pane, Piece, Row, Rows, Shell, Tone},
    graph::workflow::{StepId, StepShape},
    tensor::duration,
};

impl RunTab {
    pub(super) fn selected_step(&self, shell: &Shell) -> Option<StepId> {
        self.visible.get(shell.selected(Pane::Steps)).or(self.visible.last()).copied()
    }

    /// `None` toggles. On a step that holds no others, folding goes to its parent and toggling to its ports.
    pub(super) fn fold_step(&mut self, fold: Option<bool>, shell: &mut Shell) {
        let Some(step) = self.selected_step(shell) else { return };
        let is_folded = self.folded.contains(&step);
        match fold {
            None if !self.has_children(step) => shell.focus = Pane::Ports,
            Some(true) if is_folded || !self.has_children(step) => {
                let parent = self.plan().steps[step].parent;
                shell.select(Pane::Steps, self.reveal(parent.unwrap_or(step)));
            }
            _ if fold.unwrap_or(!is_folded) => self.refold(|folded| _ = folded.insert(step)),
            _ => self.refold(|folded| _ = folded.remove(&step)),
        }
    }

    fn has_children(&self, step: StepId) -> bool {
        let next = self.plan().steps.get(StepId::new(step.index() + 1));
        next.is_some_and(|next| next.parent == Some(step))
    }

    pub(super) fn refold(&mut self, change: impl FnOnce(&mut std::collections::HashSet<StepId>)) {
        change(&mut self.folded);
        let is_hidden = |step| self.plan().ancestry(step).skip(1).any(|above| self.folded.contains(&above));
        self.visible = self.plan().steps.keys().filter(|&step| !is_hidden(step)).collect();
    }

    /// Unfolds what hides the step, and gives its row.
    pub(in crate::app) fn reveal(&mut self, step: StepId) -> usize {
        let above: Vec<_> = self.plan().ancestry(step).skip(1).collect();
        self.refold(|folded| folded.retain(|step| !above.contains(step)));
        self.visible.binary_search(&step).unwrap_or(0)
    }

    pub(super) fn current_step(&self) -> Option<StepId> {
        self.plan()
            .ops
            .get(self.state().position)
            .filter(|_| self.has_started())
            .map(|op| op.step)
    }

    /// The row of the next step or of the folded one that holds it; after the end, of the last invocation.
    pub(super) fn current_row(&self) -> Option<usize> {
        let step =
            self.current_step()
                .or(self.snapshot.moment.last.as_ref().map(|last| self.plan().ops[last.op].step))?;
        self.plan()
            .ancestry(step)
            .find_map(|step| self.visible.binary_search(&step).ok())
    }

    pub(in crate::app) fn step_rows(&self) -> Rows<'_> {
        let current = self.current_step().and(self.current_row());
        Rows::new(self.visible.len(), move |row| self.step_row(self.visible[row], current == Some(row)))
    }

    /// A workflow file gives none, so there the name of the first output tells two calls of one component apart.
    fn note_of(&self, step: StepId) -> &str {
        let plan = self.plan();
        let info = &plan.steps[step];
        let invoke = plan
            .invoke_at(info.ops.start)
            .filter(|_| info.shape == StepShape::Invoke && info.origin.place.is_some());
        let repeated =
            invoke.filter(|invoke| invoke.component.is_some_and(|component| plan.calls[component].len() > 1));
        repeated
            .and_then(|invoke| invoke.outputs.first())
            .map_or(&info.note, |&(_, value)| &plan.values[value].name)
    }

    fn step_row(&self, id: StepId, is_current: bool) -> Row {
        let (plan, run, timings) = (self.plan(), self.state(), &self.snapshot.moment.timings);
        let step = &plan.steps[id];
        let inside = plan
            .steps
            .keys()
            .skip(id.index())
            .take_while(|&other| other == id || plan.steps[other].depth > step.depth);
        let timed: Vec<_> = inside
            .filter_map(|step| timings.get(step))
            .filter(|timing| timing.calls > 0)
            .collect();
        let is_broken = plan.invoke_at(step.ops.start).filter(|_| step.shape == StepShape::Invoke);
        let is_broken = is_broken.is_some_and(|invoke| {
            invoke
                .component
                .is_none_or(|component| self.program().fault_of(component).is_some())
        });
        let (mark, tone) = if is_current && self.failure().is_some() {
            ('✗', Tone::Bad)
        } else if is_current {
            ('▶', Tone::Accent)
        } else if self.has_children(id) {
            (if self.folded.contains(&id) { '▸' } else { '▾' }, Tone::Dim)
        } else if is_broken {
            ('!', Tone::Bad)
        } else if !timed.is_empty() && step.ops.end <= run.position {
            ('✓', Tone::Good)
        } else {
            (' ', Tone::Plain)
        };
        let row = Row::of(
            if self.breakpoints.steps.contains(&id) {
                "●"
            } else {
                " "
            },
            Tone::Bad,
        )
        .then(format!("{}{mark} ", " ".repeat(step.depth)), tone)
        .then(&step.label, if is_current { Tone::Strong } else { Tone::Plain })
        .then(format!(" {}", self.note_of(id)), Tone::Dim);
        match (run.frames.iter().find(|frame| step.shape == StepShape::Loop(frame.index)), &timed[..]) {
            (Some(frame), _) => {
                let bar = Piece::Bar(frame.iteration as f64 / frame.limit.max(1) as f64);
                row.right_piece(bar)
                    .right(format!(" {}/{}", frame.iteration, frame.limit), Tone::Plain)
            }
            (None, []) => row,
            (None, [only]) if !self.has_children(id) => row.right(duration(only.last), Tone::Dim),
            (None, all) => row.right(duration(all.iter().map(|timing| timing.total).sum()), Tone::Dim),
        }
    }
}
