//! The interface's state. [`App::update`] turns an event into new state and commands; it does no I/O itself.
//!
//! Each tab owns its state and its actions, behind [`TabState`]. What they share is the [`Shell`].

mod actions;
mod answers;
mod asking;
mod census_tab;
mod commands;
mod compound;
mod cursor;
mod diagnosed;
mod events;
mod findings_tab;
mod keys;
mod lineage_tab;
mod link;
mod mark;
mod mouse;
mod pane;
mod record_tab;
mod reference;
mod results_tab;
mod row;
mod run_tab;
mod search;
mod shell;
mod tab_state;
mod tabs;
mod trace_tab;
mod tree;
mod typing;
mod viewer;
mod weights_tab;
pub mod wires;

use std::sync::Arc;

pub use compound::compound_rows;
pub use events::{Command, Event, Preferences};
pub use keys::{Action, Motion, Scope, action as action_of_key};
pub use link::{Link, Subject};
use mark::{Flow, Mark};
pub use mouse::{Hit, Target};
pub use pane::{Pane, Tab};
pub use row::{Line, Piece, Row, Rows, Tone, highest};
use shell::{Acted, Shell};
pub use shell::{Level, Popup, Purpose};
use tab_state::TabState;
use tabs::Tabs;
pub use viewer::{Mode, Plane, Shown, Viewer};

use crate::{
    engine::{
        background::jobs::{Job, Loaded},
        diagnose::{Inquiry, Selection},
        open::Opened,
        pipeline::{Meaning, Request},
    },
    finding::{Verdict, accepted},
};

pub struct App {
    pub opened: Arc<Opened>,
    pub tabs: Tabs,
    pub shell: Shell,
    /// Where things were at the last drawing.
    pub hits: Vec<Hit>,
}

/// For the header: a word for the state of the work, and how far it is.
pub struct Status {
    pub word: String,
    pub tone: Tone,
    pub facts: Vec<String>,
}

/// The pane that the user most likely came for.
fn first_focus(opened: &Opened, tabs: &Tabs) -> Pane {
    let is_accepted = accepted(&opened.findings);
    if let Some(record) = &opened.record {
        // A program's calls are there to be replayed. The record of one of our own runs is mostly read or compared.
        let is_replayable = !record.header.sessions.is_empty() && opened.subjects.len() == record.header.graphs.len();
        return match (is_accepted, is_replayable) {
            (false, _) => Pane::Findings,
            (true, true) => Pane::Steps,
            (true, false) => Pane::Invocations,
        };
    }
    let is_only_looked_at = opened
        .pipeline
        .as_ref()
        .is_some_and(|pipeline| !pipeline.expects_run(&Request::default()));
    if is_only_looked_at {
        Pane::Overview
    } else if is_accepted {
        tabs.present()[0].panes()[0]
    } else {
        Pane::Findings
    }
}

impl App {
    pub fn new(
        Loaded { opened, trace }: Loaded,
        request: Request,
        preferences: Preferences,
        script: Vec<String>,
    ) -> (Self, Vec<Command>) {
        let opened = Arc::new(opened);
        let mut shell = Shell::new(preferences, script, &opened.findings);
        let tabs = Tabs::new(&opened, trace, request, None, &mut shell);
        shell.focus = first_focus(&opened, &tabs);
        let mut app = Self { opened, tabs, shell, hits: Vec::new() };
        let commands = app.finish();
        (app, commands)
    }

    /// Asks the question that the subcommand was given. Its answer is the exit status.
    pub fn begin(&mut self, mut inquiry: Inquiry) -> Vec<Command> {
        // It is about all that the subcommand named, and not only the graph on screen.
        inquiry.question.selection = Some(Selection {
            opened: self.opened.clone(),
            graph: None,
            call: None,
        });
        self.shell.opened_for = inquiry.topic();
        let acted = self.pursue(inquiry);
        self.shell.complain(acted);
        self.finish()
    }

    /// Starts a job whose answer goes to the Results tab, and shows there what it has found so far.
    fn investigate(&mut self, job: Job) {
        let activity = job.activity();
        let progress = self.shell.start_watched(job);
        self.tabs.show(results_tab::Pending { activity, progress }, &mut self.shell);
    }

    /// Takes the files as they have been read again.
    fn reopen(&mut self, Loaded { opened, trace }: Loaded) {
        self.opened = Arc::new(opened);
        self.shell.reset(&self.opened.findings);
        let request = self.tabs.run.as_ref().map(|run| run.request.clone()).unwrap_or_default();
        self.tabs = Tabs::new(&self.opened, trace, request, Some(&self.tabs), &mut self.shell);
        if !self.tabs.present().contains(&self.shell.focus.tab()) {
            self.shell.focus = Pane::Findings;
        }
    }

    pub fn update(&mut self, event: Event) -> Vec<Command> {
        self.note_position();
        let acted = match event {
            Event::Key(key) if self.shell.popup.is_some() => self.popup_key(key),
            Event::Key(key) => keys::action(key, &self.scopes()).map_or(Ok(()), |action| {
                self.shell.messages.clear();
                self.act(action)
            }),
            Event::Paste(text) => {
                self.shell.paste(&text);
                Ok(())
            }
            Event::Mouse(mouse) => self.mouse(mouse),
            Event::Run { program, report } => self.take_report(&program, report),
            Event::Progress => {
                for (topic, listing) in self.shell.jobs.take_interim() {
                    self.shell.findings.add_diagnosis(topic, String::new(), listing);
                }
                Ok(())
            }
            Event::Job { number, answer } => match self.shell.jobs.finish(number) {
                Some(job) => self.take_answer(job.topic, *answer),
                None => Ok(()),
            },
        };
        self.shell.complain(acted);
        self.finish()
    }

    /// Goes on with the script while nothing is under way, and hands over the commands.
    fn finish(&mut self) -> Vec<Command> {
        self.settle();
        while !self.is_busy()
            && let Some(line) = self.shell.script.pop_front()
        {
            self.note_position();
            let acted = self.execute(&line).map_err(|why| match self.shell.script.is_empty() {
                true => format!("`{line}` failed: {}", why.0).into(),
                false => format!("`{line}` failed, so the commands after it were not run: {}", why.0).into(),
            });
            self.shell.complain(acted);
            self.settle();
        }
        let mut commands = self.tabs.run.as_mut().map(|run| run.take_commands()).unwrap_or_default();
        commands.append(&mut self.shell.commands);
        commands
    }

    /// Follows the links that tabs have left for other tabs, and lets each tab catch up with what has changed.
    fn settle(&mut self) {
        while let Some(link) = self.shell.pending_links.pop_front() {
            let acted = self.follow(link);
            self.shell.complain(acted);
        }
        self.tabs.sync(&mut self.shell);
        if !self.shell.pending_links.is_empty() {
            self.settle();
        }
    }

    fn note_position(&mut self) {
        let focus = self.shell.focus;
        let own = self.tabs.get(focus.tab()).and_then(|tab| tab.here(&self.shell));
        self.shell.here = Some(own.unwrap_or(Link::Row(focus, self.shell.selected(focus))));
    }

    pub fn is_busy(&self) -> bool {
        !self.shell.jobs.is_empty() || self.tabs.run.as_ref().is_some_and(|run| run.is_busy())
    }

    /// Whether Esc would end something. A census, a reload and a write go on to their end.
    pub fn can_stop(&self) -> bool {
        let has_job = self.shell.jobs.has_foreground();
        has_job || !self.shell.script.is_empty() || self.tabs.run.as_ref().is_some_and(|run| run.is_busy())
    }

    pub fn status(&self) -> Option<Status> {
        self.shell.jobs.status().or_else(|| Some(self.tabs.run.as_ref()?.status()))
    }

    /// What a script's run says of a `--break`.
    pub fn breakpoint_verdict(&self, text: &str) -> Verdict {
        let no_run = || Verdict::Unchecked("there is no run here".into());
        self.tabs.run.as_ref().map_or_else(no_run, |run| run.breakpoint_verdict(text))
    }

    /// Whose keys apply now, the first winning.
    pub fn scopes(&self) -> Vec<Scope> {
        let viewer = self.shell.viewer.as_ref().map(|_| Scope::Viewer);
        viewer
            .into_iter()
            .chain([self.shell.focus.tab().scope(), Scope::Everywhere])
            .collect()
    }

    pub fn rows(&self, pane: Pane) -> Rows<'_> {
        let rows = match pane {
            Pane::Choices | Pane::Page => self.shell.popup.as_ref().map(Popup::rows),
            _ => self.tabs.get(pane.tab()).map(|tab| tab.rows(pane, &self.shell)),
        };
        rows.unwrap_or_else(|| Vec::new().into())
    }

    pub fn title(&self, pane: Pane) -> String {
        let title = match pane {
            Pane::Choices | Pane::Page => self.shell.popup.as_ref().map(Popup::title),
            _ => self.tabs.get(pane.tab()).and_then(|tab| tab.title(pane, &self.shell)),
        };
        title.unwrap_or_else(|| format!("{pane:?}"))
    }

    pub fn shown(&self, subject: &Subject) -> Option<Shown> {
        let mut shown = Shown::of_fixed(subject).or_else(|| self.tabs.run.as_ref()?.shown(subject))?;
        let beside = |name: &str| match self.shell.focus.tab() {
            Tab::Run => self.tabs.run.as_ref()?.tensor_named(name),
            Tab::Record => self
                .tabs
                .record
                .as_ref()?
                .tensor_at(self.shell.selected(Pane::Invocations), name),
            _ => None,
        };
        let latent = || self.tabs.run.as_ref()?.latent_picture(&shown).map(Meaning::Latent);
        shown.meaning = self.opened.legend.meaning(&shown.name, &shown.tensor, &beside).or_else(latent);
        Some(shown)
    }

    /// The tensor for the preview pane.
    pub fn preview(&self) -> Option<Subject> {
        self.tabs.run.as_ref()?.preview(&self.shell)
    }
}
