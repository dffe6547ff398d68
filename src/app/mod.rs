//! The interface's state. [`App::update`] turns an event into new state and commands; it does no I/O itself.

mod actions;
mod census_tab;
mod commands;
mod compound;
mod contents;
mod findings_tab;
mod jobs;
mod keys;
mod lineage_tab;
mod links;
mod messages;
mod mouse;
mod pane;
mod popup;
mod record_tab;
mod reference;
mod row;
mod run_tab;
mod search;
mod trace_tab;
mod tree;
mod viewer;
mod weights_tab;
pub mod wires;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use census_tab::CensusTab;
pub use compound::compound_rows;
pub use keys::{Action, Motion, Scope};
use lineage_tab::LineageTab;
pub use messages::{Command, Event, Opened, Preferences};
pub use pane::{Cursor, Hit, Pane, Tab, Target};
pub use popup::{Popup, Purpose};
use record_tab::RecordTab;
pub use row::{Line, Link, Piece, Row, Rows, Subject, Tone};
pub use run_tab::RunTab;
use trace_tab::TraceTab;
pub use viewer::{Mode, Plane, Shown, Viewer};
use weights_tab::WeightsTab;

use crate::{
    engine::{
        debugger::Comparison,
        jobs::{COUNTING, Job},
        run::Request,
    },
    finding::{Finding, accepted},
    tensor::counted,
};

#[derive(Default)]
pub struct App {
    pub opened: Opened,
    pub run: Option<RunTab>,
    lineage: Option<LineageTab>,
    weights: Option<WeightsTab>,
    record: Option<RecordTab>,
    trace: Option<TraceTab>,
    census: Option<CensusTab>,
    /// Whether the next census answers a change of pins by the user.
    awaits_census: bool,
    /// Those of opening the files, then those of verifying them, then those of the run.
    pub findings: Vec<Finding>,
    findings_of_files: usize,
    findings_tab: findings_tab::FindingsTab,
    jobs: Vec<jobs::Running>,
    jobs_started: u64,
    pub viewer: Option<Viewer>,
    /// Two forks side by side, over the Run tab.
    pub comparison: Option<Box<Comparison>>,
    pub popup: Option<Popup>,
    pub zoomed: bool,
    pub message: Option<(String, Tone)>,
    /// Every message since the owner last emptied this, for a script that has no screen.
    pub said: Vec<(String, Tone)>,
    /// Where things were at the last drawing.
    pub hits: Vec<Hit>,
    preferences: Preferences,
    focus: Option<Pane>,
    cursors: HashMap<Pane, Cursor>,
    /// Where each link that was followed started.
    trail: Vec<Link>,
    script: VecDeque<String>,
    /// Saves and reloads that have not ended.
    errands: usize,
    commands: Vec<Command>,
}

impl App {
    pub fn new(
        opened: Opened,
        request: Request,
        preferences: Preferences,
        script: Vec<String>,
    ) -> (Self, Vec<Command>) {
        let mut app = Self { script: script.into(), preferences, ..Self::default() };
        app.adopt(opened, request);
        let is_lone = app.opened.package.as_ref().is_some_and(|package| package.is_lone());
        app.focus = Some(match () {
            () if is_lone => Pane::Overview,
            () if accepted(&app.findings) => app.tabs()[0].panes()[0],
            () => Pane::Findings,
        });
        let commands = app.finish();
        (app, commands)
    }

    fn adopt(&mut self, opened: Opened, request: Request) {
        let earlier = self.run.take();
        self.run = opened.package.clone().map(|package| RunTab::new(package, request, earlier.as_ref()));
        self.findings.clone_from(&opened.findings);
        self.findings_of_files = self.findings.len();
        self.findings_tab = Default::default();
        self.lineage =
            opened.lineage.clone().map(|lineage| LineageTab::new(lineage, opened.artifacts.clone(), &self.findings));
        self.weights = opened.weights.clone().filter(|set| set.format().is_some()).map(WeightsTab::new);
        self.census = CensusTab::new(opened.subjects.clone(), self.census.as_ref());
        (self.record, self.comparison) = (opened.record.clone().map(RecordTab::new), None);
        self.opened = opened;
        self.jobs.clear();
        self.trace = self.opened.trace.clone().map(TraceTab::new);
        self.opened.trace.clone().into_iter().for_each(|trace| self.start(Job::Trace(trace)));
        self.popup = None;
        [Pane::Sources, Pane::Tensors].into_iter().for_each(|pane| self.selection_changed(pane));
        self.viewer = None;
        self.trail.clear();
        self.focus = self.focus.filter(|pane| self.tabs().contains(&pane.tab()));
    }

    pub fn update(&mut self, event: Event) -> Vec<Command> {
        match event {
            Event::Key(key) if self.popup.is_some() => self.popup_key(key),
            Event::Key(key) => {
                if let Some(action) = keys::action(key, &self.scopes()) {
                    self.message = None;
                    if self.comparison.take().is_some() && matches!(action, Action::Escape | Action::Back) {
                        return self.finish();
                    }
                    self.act(action);
                }
            }
            Event::Paste(text) => self.paste(&text),
            Event::Mouse(mouse) => self.mouse(mouse),
            Event::Run(package, report) => {
                // A worker that a reload has replaced may still have spoken.
                if self.opened.package.as_ref().is_some_and(|open| Arc::ptr_eq(open, &package)) {
                    self.receive(report);
                }
            }
            Event::Job(number, answer) => {
                let outcome = self.take_answer(number, answer);
                self.complain(outcome);
            }
            Event::Reloaded(result) => {
                self.errands -= 1;
                let outcome = result.map(|opened| {
                    let request = self.run.as_ref().map(|run| run.request.clone()).unwrap_or_default();
                    self.adopt(opened, request);
                    self.say(format!("reloaded: {}", counted(self.findings.len(), "finding")), Tone::Plain);
                });
                self.complain(outcome);
            }
            Event::Saved(result) => {
                self.errands -= 1;
                let outcome = result.map(|message| self.say(message, Tone::Good));
                self.complain(outcome);
            }
        }
        self.finish()
    }

    /// Goes on with the script while nothing is under way, and hands over the commands.
    fn finish(&mut self) -> Vec<Command> {
        self.check_when_shown();
        self.refresh_census();
        self.refresh_watches();
        while !self.is_busy()
            && let Some(line) = self.script.pop_front()
        {
            let outcome = self.execute(&line).map_err(|why| format!("the script stopped at `{line}`: {why}"));
            self.complain(outcome);
            self.refresh_census();
            self.refresh_watches();
        }
        let mut commands = std::mem::take(&mut self.commands);
        commands.splice(0..0, self.run.iter_mut().flat_map(|run| run.commands.drain(..)));
        commands
    }

    fn refresh_watches(&mut self) {
        if let Some(job) = self.run.as_mut().and_then(|run| run.refresh_inner_watches(&self.preferences.settings)) {
            self.start(job);
        }
    }

    pub fn is_busy(&self) -> bool {
        self.errands > 0 || !self.jobs.is_empty() || self.run.as_ref().is_some_and(RunTab::is_busy)
    }

    /// For the header: a word for the state of the work, and how far it is.
    pub fn status(&self) -> Option<(&'static str, Tone, Vec<String>)> {
        match self.jobs.iter().find(|job| job.label != COUNTING) {
            Some(job) => Some((job.label, Tone::Accent, vec![format!("{}%", job.progress.percent())])),
            None => self.run.as_ref().map(RunTab::status),
        }
    }

    fn say(&mut self, text: impl Into<String>, tone: Tone) {
        self.message = Some((text.into(), tone));
        self.said.extend(self.message.clone());
    }

    /// A failure also ends the script, whose later lines would count on this one.
    fn complain(&mut self, outcome: Result<(), String>) {
        if let Err(why) = outcome {
            self.script.clear();
            self.say(why, Tone::Bad);
        }
    }

    pub fn tabs(&self) -> Vec<Tab> {
        let has = |tab: &Tab| match tab {
            Tab::Run => self.run.is_some(),
            Tab::Lineage => self.lineage.is_some(),
            Tab::Weights => self.weights.is_some(),
            Tab::Census => self.census.is_some(),
            Tab::Record => self.record.is_some(),
            Tab::Trace => self.trace.is_some(),
            Tab::Findings => true,
        };
        Tab::ALL.into_iter().filter(has).collect()
    }

    pub fn focus(&self) -> Pane {
        self.focus.unwrap_or(Pane::Findings)
    }

    /// Whose keys apply now, the first winning.
    pub fn scopes(&self) -> Vec<Scope> {
        self.viewer.iter().map(|_| Scope::Viewer).chain([self.focus().tab().scope(), Scope::Everywhere]).collect()
    }

    pub fn cursor(&self, pane: Pane) -> Cursor {
        self.cursors.get(&pane).copied().unwrap_or_default()
    }

    pub fn scrolled(&mut self, pane: Pane, top: usize, page: usize) {
        let cursor = self.cursors.entry(pane).or_default();
        (cursor.top, cursor.page) = (top, page);
        if pane.is_text() {
            cursor.selected = top;
        }
    }

    fn select(&mut self, pane: Pane, index: usize) {
        if std::mem::replace(&mut self.cursors.entry(pane).or_default().selected, index) != index {
            self.selection_changed(pane);
        }
    }

    fn selection_changed(&mut self, pane: Pane) {
        pane.dependants().iter().for_each(|dependant| _ = self.cursors.remove(dependant));
        match (pane, &self.weights) {
            (Pane::Sources, _) => self.show_source(),
            (Pane::Tensors, Some(tab)) => {
                if let Some(index) =
                    tab.tree.leaf(self.cursor(pane).selected).filter(|&index| tab.measured[index].is_none())
                {
                    self.start(Job::MeasureEntry(tab.set.clone(), index));
                }
            }
            _ => {}
        }
    }
}
