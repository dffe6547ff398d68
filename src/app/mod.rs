//! The interface's state. [`App::update`] turns an event into new state and commands; it does no I/O itself.

mod actions;
mod commands;
mod findings_tab;
mod keys;
mod pane;
mod popup;
mod reference;
mod row;
mod run_tab;
mod viewer;

use std::{
    collections::{HashMap, VecDeque},
    path::PathBuf,
    sync::Arc,
};

use crossterm::event::{KeyEvent, MouseEvent};
pub use keys::{Action, Motion, Scope};
pub use pane::{Cursor, Hit, Pane, Tab, Target};
pub use popup::{Popup, Purpose};
pub use row::{Line, Link, Piece, Row, Rows, Subject, Tone};
pub use run_tab::RunTab;
pub use viewer::{Mode, Plane, Shown, Viewer};

use crate::{
    engine::{
        run::{Request, Run},
        worker::{Order, Report},
    },
    finding::{Finding, accepted},
    graph::workflow::Package,
    tensor::counted,
};

/// What a path turned out to hold.
#[derive(Default)]
pub struct Opened {
    pub name: String,
    pub findings: Vec<Finding>,
    pub package: Option<Arc<Package>>,
}

pub enum Event {
    Key(KeyEvent),
    Paste(String),
    Mouse(MouseEvent),
    /// From the worker on this package.
    Run(Arc<Package>, Report),
    Reloaded(Result<Opened, String>),
    /// Saving has ended, well or badly.
    Saved(Result<String, String>),
}

pub enum Command {
    /// Starts a worker on this package, in place of any other.
    Attach(Arc<Package>),
    Order(Order),
    Pause,
    Reload,
    Save(PathBuf, Shown),
    /// Writes the outputs of a finished run into a folder.
    SaveOutputs(PathBuf, Arc<Package>, Run),
    Copy(String),
    Quit,
}

#[derive(Default)]
pub struct App {
    pub opened: Opened,
    pub run: Option<RunTab>,
    /// Those of the files, then those of the run.
    pub findings: Vec<Finding>,
    pub viewer: Option<Viewer>,
    pub popup: Option<Popup>,
    pub zoomed: bool,
    pub message: Option<(String, Tone)>,
    /// Every message since the owner last emptied this, for a script that has no screen.
    pub said: Vec<(String, Tone)>,
    /// Where things were at the last drawing.
    pub hits: Vec<Hit>,
    /// Where the outputs go whenever the run finishes.
    out: Option<PathBuf>,
    focus: Option<Pane>,
    cursors: HashMap<Pane, Cursor>,
    /// Where each link that was followed started.
    trail: Vec<(Pane, usize)>,
    script: VecDeque<String>,
    /// Saves and reloads that have not ended.
    errands: usize,
    commands: Vec<Command>,
}

impl App {
    pub fn new(opened: Opened, request: Request, out: Option<PathBuf>, script: &str) -> (Self, Vec<Command>) {
        let lines = script.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
        let script = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect();
        let mut app = Self { script, out, ..Self::default() };
        app.adopt(opened, request);
        app.focus = Some(if accepted(&app.findings) { app.tabs()[0].panes()[0] } else { Pane::Findings });
        let commands = app.finish();
        (app, commands)
    }

    fn adopt(&mut self, opened: Opened, request: Request) {
        let earlier = self.run.take();
        self.run = opened.package.clone().map(|package| RunTab::new(package, request, earlier.as_ref()));
        self.findings.clone_from(&opened.findings);
        self.opened = opened;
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
        while !self.is_busy()
            && let Some(line) = self.script.pop_front()
        {
            let outcome = self.execute(&line).map_err(|why| format!("the script stopped at `{line}`: {why}"));
            self.complain(outcome);
        }
        let mut commands = std::mem::take(&mut self.commands);
        commands.splice(0..0, self.run.iter_mut().flat_map(|run| run.commands.drain(..)));
        commands
    }

    pub fn is_busy(&self) -> bool {
        self.errands > 0 || self.run.as_ref().is_some_and(RunTab::is_busy)
    }

    /// For the header: a word for the state of the work, and how far it is.
    pub fn status(&self) -> Option<(&'static str, Tone, Vec<String>)> {
        self.run.as_ref().map(RunTab::status)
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
            pane.dependants().iter().for_each(|dependant| _ = self.cursors.remove(dependant));
        }
    }

    pub fn selected(&self, pane: Pane) -> Option<Row> {
        let rows = self.rows(pane);
        rows.get(self.cursor(pane).within(&rows))
    }

    pub fn rows(&self, pane: Pane) -> Rows<'_> {
        match (pane, &self.run) {
            (Pane::Steps, Some(run)) => run.step_rows(),
            (Pane::Values, Some(run)) => run.value_rows(),
            (Pane::Ports, Some(run)) => run.port_rows(self.selected_step(), self.opened.findings.len()).into(),
            (Pane::Steps | Pane::Values | Pane::Ports, None) => Vec::new().into(),
            (Pane::Findings, _) => self.finding_rows(),
            (Pane::Explanation, _) => self.explanation_rows().into(),
            (Pane::Choices | Pane::Page, _) => self.popup.as_ref().map_or(Vec::new().into(), Popup::rows),
        }
    }

    pub fn title(&self, pane: Pane) -> String {
        match (pane, &self.run) {
            (Pane::Ports, Some(run)) => run.ports_title(self.selected_step()),
            (Pane::Choices | Pane::Page, _) => self.popup.as_ref().map(|popup| popup.title.clone()).unwrap_or_default(),
            _ => format!("{pane:?}"),
        }
    }

    pub fn shown(&self, subject: &Subject) -> Option<Shown> {
        match subject {
            Subject::Fixed(name, tensor) => Some(Shown { name: name.clone(), tensor: tensor.clone(), range: None }),
            live => self.run.as_ref()?.shown(live),
        }
    }
}
