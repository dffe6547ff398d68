//! What keys, links and commands do in the Run tab.

use super::{REFUSED, RunTab, about::pipeline_info};
use crate::{
    app::{
        Acted, Action, Level, Link, Motion, Pane, Row, Rows, Shell, Subject, Tab, TabState, search::Choices,
        shell::Refusal, tree::Fold,
    },
    engine::{
        background::worker::{Order, Status},
        debugger::{Goal, Stop, Stride},
    },
    finding::Finding,
};

impl TabState for RunTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        match pane {
            Pane::Steps => self.step_rows(),
            Pane::Values => self.value_rows(),
            Pane::Tokens => self.token_rows(),
            Pane::Candidates => self.candidate_rows(shell).into(),
            _ => self.port_rows(self.selected_step(shell), shell.findings.run_start()).into(),
        }
    }

    fn title(&self, pane: Pane, shell: &Shell) -> Option<String> {
        match pane {
            Pane::Ports => Some(self.ports_title(self.selected_step(shell))),
            Pane::Tokens => Some("Text: bold is under 50%, underlined under 10%".into()),
            Pane::Candidates => self.candidates_title(shell),
            _ => None,
        }
    }

    fn searchable(&self, _: &Shell) -> Choices {
        self.choices()
    }

    fn act(&mut self, action: Action, shell: &mut Shell) -> Option<Acted> {
        // Any key closes the comparison, and these two do nothing else.
        if self.comparison.take().is_some() && matches!(action, Action::Escape | Action::Back) {
            return Some(Ok(()));
        }
        Some(match action {
            Action::Move(Motion::Left) if shell.focus == Pane::Tokens => self.move_among_tokens(-1, shell),
            Action::Move(Motion::Right) if shell.focus == Pane::Tokens => self.move_among_tokens(1, shell),
            _ if shell.focus == Pane::Steps
                && let Some(fold) = Fold::of(action) =>
            {
                self.fold_step(fold, shell)
            }
            Action::Go(goal) => self.go(goal, shell),
            Action::Restart => self.restart(),
            Action::Breakpoint => self.break_at_selected(shell),
            Action::Watch => self.watch_selected(shell),
            Action::Decode => self.toggle_decoding(shell),
            Action::Edit => self.edit_selected(shell),
            Action::Fork => self.offer_fork(shell),
            Action::Into => self.step_into("", shell),
            Action::Weights => self.weights_of_step(shell),
            Action::Readers => self.list_readers(shell),
            _ => return None,
        })
    }

    fn offers(&self, action: Action, shell: &Shell) -> bool {
        match action {
            Action::Breakpoint | Action::Weights => shell.focus == Pane::Steps,
            Action::Watch | Action::Producer => shell.focus != Pane::Steps,
            Action::Edit => self.selected_input(shell).is_some(),
            Action::Decode => self.plan().outputs.iter().any(|slot| slot.output.value_range.is_some()),
            _ => true,
        }
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        match link {
            Link::Step(step) => {
                shell.jump(Pane::Steps, self.reveal(*step));
                Some(Ok(()))
            }
            Link::Invocation(index) => {
                if shell.focus.tab() != Tab::Run {
                    shell.jump(Pane::Steps, shell.selected(Pane::Steps));
                }
                Some(self.go(Goal::Seek(*index), shell))
            }
            Link::Watch(component, name) => {
                let (component, _) = &self.plan().components[*component];
                Some(self.watch(&format!("{component}:{name}"), shell))
            }
            _ => None,
        }
    }

    fn here(&self, shell: &Shell) -> Option<Link> {
        let step = self.selected_step(shell)?;
        (shell.focus == Pane::Steps).then_some(Link::Step(step))
    }

    fn link_to(&self, finding: &Finding) -> Option<Link> {
        let Some(scene) = &finding.scene else {
            return self.plan().step_at(finding.path.as_ref()?).map(Link::Step);
        };
        match scene.port.as_ref().and_then(|port| self.plan().input_named(port)) {
            Some(input) => Some(Link::Tensor(Subject::Value(input.value))),
            None => scene.invocation.map(Link::Invocation),
        }
    }

    fn names(&self, argument: &str) -> Vec<String> {
        self.argument_words(argument)
    }

    fn info(&self) -> Vec<Row> {
        pipeline_info(&*self.pipeline)
    }

    fn sync(&mut self, shell: &mut Shell) {
        if let Some(job) = self.refresh_inner_watches() {
            shell.start(job);
        }
    }
}

impl RunTab {
    pub(super) fn check_can_start(&self) -> Acted {
        if !self.program().can_start() {
            return Err(REFUSED.into());
        }
        Ok(())
    }

    /// Whether the run has its inputs. If not, the user is asked for one, and a script fails.
    fn has_inputs(&self, shell: &mut Shell) -> Result<bool, Refusal> {
        self.check_can_start()?;
        match &self.snapshot.status {
            _ if self.is_moving() => Ok(true),
            Status::NotStarted(finding) if !shell.script.is_empty() => Err(finding.into()),
            Status::NotStarted(finding) => {
                self.not_started(finding, shell);
                Ok(false)
            }
            _ => Ok(true),
        }
    }

    pub fn go(&mut self, goal: Goal, shell: &mut Shell) -> Acted {
        if !self.has_inputs(shell)? {
            return Ok(());
        }
        let is_finished = matches!(self.snapshot.status, Status::Stopped(Stop::Finished)) && !self.is_moving();
        if is_finished && matches!(goal, Goal::Forward(_)) {
            shell.say(Level::Info, "the run has finished; S goes back, r restarts it");
        } else if self.is_moving() && self.goal == Goal::Forward(Stride::All) {
            shell.say(Level::Info, "the run is under way; Esc pauses it");
        } else {
            self.order(Order::Go(goal));
        }
        Ok(())
    }

    pub fn restart(&mut self) -> Acted {
        self.order(Order::Start(self.request.clone()));
        self.check_can_start()
    }

    pub fn toggle_decoding(&mut self, shell: &mut Shell) -> Acted {
        if self.has_inputs(shell)? {
            self.decoding = !self.decoding;
            self.order(Order::Decode(self.decoding));
        }
        Ok(())
    }
}
