//! What all tabs share: cursors, the message line, pop-ups, the viewer, findings and background jobs.

mod findings;
mod jobs;
mod messages;
mod popup;

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
};

pub use findings::{CheckResult, Findings};
use jobs::Jobs;
use messages::Messages;
pub use messages::{Acted, Level, Refusal};
pub use popup::{Popup, Purpose};

use super::{Command, Link, Pane, Preferences, Row, Rows, Viewer, cursor::Cursor};
use crate::{
    engine::{background::jobs::Job, context::Progress, diagnose::Topic},
    finding::{Checks, Finding},
    tensor::counted,
};

pub struct Shell {
    pub focus: Pane,
    pub zoomed: bool,
    pub viewer: Option<Viewer>,
    pub popup: Option<Popup>,
    pub messages: Messages,
    pub findings: Findings,
    /// The question that the interface was opened for, whose verdict is the exit status.
    pub(super) opened_for: Option<Topic>,
    /// The headline and the verdicts of the answer to `opened_for`.
    pub conclusion: Option<(String, Checks)>,
    /// The panes that their tab does not have for these files.
    pub absent_panes: &'static [Pane],
    pub(super) jobs: Jobs,
    pub(super) preferences: Preferences,
    pub(super) script: VecDeque<String>,
    pub(super) commands: Vec<Command>,
    /// The links that a tab wants followed, and that lead to other tabs.
    pub(super) pending_links: VecDeque<Link>,
    /// A link to where the cursor stood before the present event.
    pub(super) here: Option<Link>,
    /// Where each link that was followed started.
    pub(super) trail: Vec<Link>,
    cursors: HashMap<Pane, Cursor>,
}

impl Shell {
    pub(super) fn new(preferences: Preferences, script: Vec<String>, findings: &[Finding]) -> Self {
        Self {
            focus: Pane::Findings,
            zoomed: false,
            viewer: None,
            popup: None,
            messages: Messages::default(),
            findings: Findings::new(findings),
            opened_for: None,
            conclusion: None,
            absent_panes: &[],
            jobs: Jobs::default(),
            preferences,
            script: script.into(),
            commands: Vec::new(),
            pending_links: VecDeque::new(),
            here: None,
            trail: Vec::new(),
            cursors: HashMap::new(),
        }
    }

    /// Drops what was about the files as they were last read.
    pub(super) fn reset(&mut self, findings: &[Finding]) {
        self.findings = Findings::new(findings);
        self.jobs.cancel_all();
        self.popup = None;
        self.viewer = None;
        self.trail.clear();
    }

    pub fn cursor(&self, pane: Pane) -> Cursor {
        self.cursors.get(&pane).copied().unwrap_or_default()
    }

    pub fn selected(&self, pane: Pane) -> usize {
        self.cursor(pane).selected
    }

    pub fn selected_row(&self, pane: Pane, rows: &Rows) -> Option<Row> {
        rows.get(self.cursor(pane).within(rows))
    }

    pub fn scrolled(&mut self, pane: Pane, on_screen: Range<usize>) {
        let cursor = self.cursors.entry(pane).or_default();
        cursor.top = on_screen.start;
        cursor.page = on_screen.len();
        if pane.is_text() {
            cursor.selected = cursor.top;
        }
    }

    pub fn select(&mut self, pane: Pane, index: usize) {
        if std::mem::replace(&mut self.cursors.entry(pane).or_default().selected, index) != index {
            self.forget_cursors(pane.dependants());
        }
    }

    pub fn forget_cursors(&mut self, panes: &[Pane]) {
        self.cursors.retain(|pane, _| !panes.contains(pane));
    }

    pub fn go_to(&mut self, pane: Pane, index: usize) {
        self.focus = pane;
        self.viewer = None;
        self.select(pane, index);
    }

    /// Goes there so that `Backspace` returns.
    pub fn jump(&mut self, pane: Pane, index: usize) {
        self.trail.extend(self.here.take());
        self.go_to(pane, index);
    }

    pub fn next_pane(&mut self, by: isize) {
        let mut panes = self.focus.tab().panes().to_vec();
        panes.retain(|pane| !self.absent_panes.contains(pane));
        let at = panes.iter().position(|&pane| pane == self.focus).unwrap_or(0);
        self.focus = panes[(at as isize + by).rem_euclid(panes.len() as isize) as usize];
    }

    pub fn follow(&mut self, link: Link) {
        self.pending_links.push_back(link);
    }

    pub fn start(&mut self, job: Job) {
        self.start_watched(job);
    }

    pub fn start_watched(&mut self, job: Job) -> Progress {
        let (number, progress) = self.jobs.add(job.activity(), job.topic());
        let job = Box::new(job);
        self.commands.push(Command::Job { number, job, progress: progress.clone() });
        progress
    }

    pub fn say(&mut self, level: Level, text: impl Into<String>) {
        self.messages.add(level, text.into());
    }

    /// A refusal also ends the script, whose later lines would count on this one.
    pub fn complain(&mut self, acted: Acted) {
        if let Err(Refusal(why)) = acted {
            self.script.clear();
            self.say(Level::Error, why);
        }
    }

    /// Says how a check ended, and lists what it found.
    pub fn conclude(&mut self, topic: Topic, summary: String, checks: &Checks, findings: Vec<Finding>) {
        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        match Level::of(checks.conclusion()) {
            _ if errors > 0 => {
                self.say(Level::Error, format!("{summary}; {} in the Findings tab", counted(errors, "error")))
            }
            Level::Success if !findings.is_empty() => self.say(Level::Warning, &summary),
            level => self.say(level, &summary),
        }
        self.file(topic, summary, checks, findings);
    }

    /// Lists what a check found, with no message.
    pub fn file(&mut self, topic: Topic, summary: String, checks: &Checks, findings: Vec<Finding>) {
        if self.opened_for.as_ref() == Some(&topic) {
            self.conclusion = Some((summary.clone(), checks.clone()));
        }
        let unchecked = checks.unchecked.clone();
        let result = CheckResult { summary, findings, passed: Vec::new(), unchecked };
        self.findings.add_check(topic, result);
    }
}
