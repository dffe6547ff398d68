//! The tree of steps, with the position, breakpoints and timings.

use super::RunTab;
use crate::{
    app::{Acted, Mark, Pane, Piece, Row, Rows, Shell, Tone, tree::Fold},
    engine::debugger::Timing,
    graph::workflow::{StepId, StepShape},
    tensor::duration,
};

impl RunTab {
    pub(super) fn selected_step(&self, shell: &Shell) -> Option<StepId> {
        self.visible.get(shell.selected(Pane::Steps)).or(self.visible.last()).copied()
    }

    /// On a step that holds no others, closing goes to its parent and toggling to its ports.
    pub(super) fn fold_step(&mut self, fold: Fold, shell: &mut Shell) -> Acted {
        let Some(step) = self.selected_step(shell) else {
            return Ok(());
        };
        let is_open = self.has_children(step) && !self.folded.contains(&step);
        match fold {
            Fold::Close | Fold::Toggle if is_open => _ = self.folded.insert(step),
            Fold::Close => shell.select(Pane::Steps, self.reveal(self.plan().steps[step].parent.unwrap_or(step))),
            Fold::Toggle if !self.has_children(step) => shell.focus = Pane::Ports,
            Fold::Open | Fold::Toggle => _ = self.folded.remove(&step),
        }
        self.refold();
        Ok(())
    }

    fn has_children(&self, step: StepId) -> bool {
        let next = self.plan().steps.get(StepId::new(step.index() + 1));
        next.is_some_and(|next| next.parent == Some(step))
    }

    pub(super) fn refold(&mut self) {
        let is_hidden = |step| self.plan().ancestry(step).skip(1).any(|above| self.folded.contains(&above));
        self.visible = self.plan().steps.keys().filter(|&step| !is_hidden(step)).collect();
    }

    /// Unfolds what hides the step, and gives its row.
    pub(super) fn reveal(&mut self, step: StepId) -> usize {
        let above: Vec<_> = self.plan().ancestry(step).skip(1).collect();
        self.folded.retain(|step| !above.contains(step));
        self.refold();
        self.visible.binary_search(&step).unwrap_or(0)
    }

    pub(super) fn current_step(&self) -> Option<StepId> {
        let op = self.plan().ops.get(self.state().position)?;
        self.has_started().then_some(op.step)
    }

    /// The row of the next step or of the folded one that holds it; after the end, of the last invocation.
    pub(super) fn current_row(&self) -> Option<usize> {
        let step = self.current_step().or(self.last().map(|(step, _)| step))?;
        self.plan().ancestry(step).find_map(|at| self.visible.binary_search(&at).ok())
    }

    pub(super) fn step_rows(&self) -> Rows<'_> {
        let current = self.current_step().and(self.current_row()).map(|row| self.visible[row]);
        Rows::new(self.visible.len(), move |row| self.step_row(self.visible[row], current))
    }

    /// A workflow file gives none, so there the name of the first output tells two calls of one component apart.
    fn note_of(&self, step: StepId) -> &str {
        let plan = self.plan();
        if plan.steps[step].origin.place.is_some()
            && let Some(invoke) = self.invoke_of(step)
            && invoke.component.is_some_and(|component| plan.calls[component].len() > 1)
            && let Some(&(_, first_output)) = invoke.outputs.first()
        {
            return &plan.values[first_output].name;
        }
        &plan.steps[step].note
    }

    /// Of the step and the steps inside it, as far as they have run.
    fn timings(&self, id: StepId) -> Vec<&Timing> {
        let steps = &self.plan().steps;
        let is_inside = |&other: &StepId| other == id || steps[other].depth > steps[id].depth;
        let inside = steps.keys().skip(id.index()).take_while(is_inside);
        let timings = inside.filter_map(|step| self.snapshot.moment.timings.get(step));
        timings.filter(|timing| timing.calls > 0).collect()
    }

    fn is_broken(&self, step: StepId) -> bool {
        let Some(invoke) = self.invoke_of(step) else {
            return false;
        };
        invoke.component.is_none_or(|id| self.program().fault_of(id).is_some())
    }

    fn step_row(&self, id: StepId, current: Option<StepId>) -> Row {
        let step = &self.plan().steps[id];
        let timings = self.timings(id);
        let is_current = current == Some(id);
        let mark = match id {
            _ if is_current && self.failure().is_some() => Mark::FAILED,
            _ if is_current => Mark::CURRENT,
            _ if self.has_children(id) => Mark::new(if self.folded.contains(&id) { '▸' } else { '▾' }, Tone::Dim),
            _ if self.is_broken(id) => Mark::new('!', Tone::Bad),
            _ if !timings.is_empty() && step.ops.end <= self.state().position => Mark::PASSED,
            _ => Mark::NONE,
        };
        let has_breakpoint = self.breakpoints.steps.contains(&id);
        let row = Row::of(if has_breakpoint { "●" } else { " " }, Tone::Bad)
            .then(format!("{}{} ", " ".repeat(step.depth), mark.symbol), mark.tone)
            .then(&step.label, if is_current { Tone::Strong } else { Tone::Plain })
            .then(format!(" {}", self.note_of(id)), Tone::Dim);
        let frames = &self.state().frames;
        if let Some(frame) = frames.iter().find(|frame| step.shape == StepShape::Loop(frame.index)) {
            let row = row.right_piece(Piece::Bar(frame.iteration as f64 / frame.limit.max(1) as f64));
            return row.right(format!(" {}/{}", frame.iteration, frame.limit), Tone::Plain);
        }
        match &timings[..] {
            [] => row,
            [only] if !self.has_children(id) => row.right(duration(only.last), Tone::Dim),
            all => row.right(duration(all.iter().map(|timing| timing.total).sum()), Tone::Dim),
        }
    }
}
