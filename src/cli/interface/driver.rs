//! Carries out the app's commands. Whatever may take time runs on another thread and answers with an event.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use crossterm::{clipboard::CopyToClipboard, queue};

use super::inbox::{Inbox, Message};
use crate::{
    app::{App, Command, Event, Preferences},
    cli::{args::Interface, signals::Suspension},
    engine::{
        background::{
            jobs::{Activity, Job, JobError, Loaded},
            worker::Worker,
        },
        context::{Context, Progress, Settings, contain::contained},
        diagnose::Inquiry,
        open::Source,
    },
};

/// Frames are drawn only on events, so a job's progress needs some.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub struct Driver {
    pub app: App,
    pub has_quit: bool,
    /// Whether it was a signal or the terminal's end that made it quit.
    pub was_terminated: bool,
    pub suspension: Option<Suspension>,
    pub inbox: Inbox,
    settings: Settings,
    history_budget: usize,
    worker: Option<Worker>,
    /// Files being written, which are finished before we go.
    writers: Vec<JoinHandle<()>>,
}

impl Driver {
    pub fn new(loaded: Loaded, source: Source, options: &Interface, script: Vec<String>, inbox: Inbox) -> Self {
        let preferences = Preferences {
            out: options.run.out.clone(),
            tolerance: options.tolerance.tolerance(),
            fold_budget: options.census.budget,
            source,
        };
        let (app, commands) = App::new(loaded, options.run.request(), preferences, script);
        let settings = options.run.runtime.settings();
        let mut driver = Self {
            app,
            has_quit: false,
            was_terminated: false,
            suspension: None,
            inbox,
            settings,
            history_budget: options.run.history_budget,
            worker: None,
            writers: Vec::new(),
        };
        commands.into_iter().for_each(|command| driver.carry_out(command));
        driver
    }

    /// Takes in all that has piled up, and at least one message unless the app has work of its own.
    pub fn take_in(&mut self) {
        let mut next = self.inbox.take_if_there();
        if next.is_none() && self.app.shell.is_searching() {
            return self.app.shell.search_further();
        }
        next = next.or_else(|| self.inbox.wait());
        while let Some(message) = next
            && !self.has_quit
        {
            match message {
                Message::App(event) => self.handle(event),
                Message::Redraw => {}
                Message::Suspend => self.suspension = Some(Suspension::Process),
                Message::Terminate => {
                    self.has_quit = true;
                    self.was_terminated = true;
                }
            }
            next = self.inbox.take_if_there();
        }
    }

    pub fn begin(&mut self, inquiry: Inquiry) {
        self.app.begin(inquiry).into_iter().for_each(|command| self.carry_out(command));
    }

    fn handle(&mut self, event: Event) {
        self.app.update(event).into_iter().for_each(|command| self.carry_out(command));
    }

    fn start(&mut self, number: u64, job: Job, progress: Progress) {
        let (running, ended) = mpsc::channel::<()>();
        let ticker = self.inbox.sender.clone();
        thread::spawn(move || {
            while ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                _ = ticker.send(Message::App(Event::Progress));
            }
        });
        let is_saving = job.activity() == Activity::SAVING;
        let sender = self.inbox.sender.clone();
        let settings = self.settings.clone();
        let thread = thread::spawn(move || {
            let answer = contained(|| job.run(&Context::silent(settings, progress)))
                .map_err(JobError::Panicked)
                .flatten();
            drop(running);
            _ = sender.send(Message::App(Event::Job { number, answer: answer.into() }));
        });
        if is_saving {
            self.writers.push(thread);
        }
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Attach(pipeline) => {
                let sender = self.inbox.sender.clone();
                let program = pipeline.program().clone();
                let report =
                    move |report| _ = sender.send(Message::App(Event::Run { program: program.clone(), report }));
                self.worker = Some(Worker::spawn(pipeline, self.settings.clone(), self.history_budget, report));
            }
            Command::Order(order) => _ = self.worker.as_mut().map(|worker| worker.send(order)),
            Command::Pause => self.worker.iter().for_each(Worker::pause),
            Command::Job { number, job, progress } => self.start(number, *job, progress),
            Command::Copy(text) => _ = queue!(io::stdout(), CopyToClipboard::to_clipboard_from(text)),
            Command::Suspend => self.suspension = Some(Suspension::Job),
            Command::Quit => self.has_quit = true,
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.worker = None;
        self.writers.drain(..).for_each(|writer| _ = writer.join());
    }
}
