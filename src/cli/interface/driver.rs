//! Carries out the app's commands. Whatever may take time runs on another thread and answers with an event.

use std::{
    io,
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use crossterm::{clipboard::CopyToClipboard, queue};

use super::Opener;
use crate::{
    app::{App, Command, Event, Opened, Preferences, Shown},
    cli::{Usage, args::Interface, signals},
    engine::{outputs, runtime::Settings, worker::Worker},
    format::{
        files::{self, has_extension, typed_path},
        media, npy,
    },
    tensor::counted,
};

pub enum Message {
    App(Event),
    Redraw,
    Terminate,
}

pub struct Driver {
    pub app: App,
    pub has_quit: bool,
    /// Whether it was a signal or the terminal's end that made it quit.
    pub was_terminated: bool,
    pub wants_shell: bool,
    pub sender: Sender<Message>,
    inbox: Receiver<Message>,
    opener: Opener,
    settings: Settings,
    history_budget: usize,
    worker: Option<Worker>,
    /// Files being written, which are finished before we go.
    writers: Vec<JoinHandle<()>>,
}

impl Driver {
    pub fn new(opened: Opened, opener: Opener, options: &Interface, script: Vec<String>) -> Self {
        let preferences = Preferences {
            out: options.run.out.clone(),
            tolerance: options.tolerance.tolerance(),
            fold_budget: options.census.budget,
            settings: options.run.runtime.settings(),
        };
        let ((sender, inbox), (app, commands)) =
            (mpsc::channel(), App::new(opened, options.run.request(), preferences, script));
        let signalled = sender.clone();
        signals::on_termination(move || _ = signalled.send(Message::Terminate), super::restore);
        let settings = options.run.runtime.settings();
        let mut driver = Self {
            app,
            has_quit: false,
            was_terminated: false,
            wants_shell: false,
            sender,
            inbox,
            opener,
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
        let mut next = self.inbox.try_recv().ok();
        if next.is_none() && self.app.is_searching() {
            return self.app.search_further();
        }
        next = next.or_else(|| self.inbox.recv().ok());
        while let Some(message) = next.filter(|_| !self.has_quit) {
            match message {
                Message::App(event) => self.handle(event),
                Message::Redraw => {}
                Message::Terminate => (self.has_quit, self.was_terminated) = (true, true),
            }
            next = self.inbox.try_recv().ok();
        }
    }

    fn handle(&mut self, event: Event) {
        self.app.update(event).into_iter().for_each(|command| self.carry_out(command));
    }

    fn spawn(&self, work: impl FnOnce() -> Event + Send + 'static) -> JoinHandle<()> {
        let sender = self.sender.clone();
        thread::spawn(move || _ = sender.send(Message::App(work())))
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Attach(package) => {
                let (sender, shared) = (self.sender.clone(), package.clone());
                let report = move |report| _ = sender.send(Message::App(Event::Run(shared.clone(), report)));
                self.worker = Some(Worker::spawn(package, self.settings.clone(), self.history_budget, report));
            }
            Command::Order(order) => _ = self.worker.as_mut().map(|worker| worker.send(order)),
            Command::Pause => self.worker.iter().for_each(Worker::pause),
            Command::Job(number, job, progress) => {
                let (sender, (running, ended)) = (self.sender.clone(), mpsc::channel::<()>());
                // Frames are drawn only on events, so the job's progress needs some.
                thread::spawn(move || {
                    while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                        _ = sender.send(Message::Redraw);
                    }
                });
                self.spawn(move || {
                    let _running = running;
                    Event::Job(number, job.run(&progress))
                });
            }
            Command::Reload => {
                let opener = self.opener.clone();
                self.spawn(move || Event::Reloaded(opener().map_err(|Usage(why)| why)));
            }
            Command::Save(path, shown) => self.writers.push(self.spawn(move || Event::Saved(save(&path, &shown)))),
            Command::SaveOutputs(folder, package, run) => {
                self.writers.push(self.spawn(move || {
                    let views = outputs::list(&package.plan, &run, usize::MAX, |_, slot| slot.joined());
                    let written = outputs::write(&package.plan, &views, &folder).map_err(|error| error.to_string());
                    Event::Saved(
                        written.map(|count| format!("wrote {} to {}", counted(count, "file"), folder.display())),
                    )
                }));
            }
            Command::Copy(text) => _ = queue!(io::stdout(), CopyToClipboard::to_clipboard_from(text)),
            Command::Suspend => self.wants_shell = true,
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

fn save(typed: &Path, shown: &Shown) -> Result<String, String> {
    let path = &typed_path(typed);
    let written = if has_extension(path, "npy") {
        files::write(path, |file| npy::write(file, &shown.tensor))
    } else if has_extension(path, "png") {
        shown.tensor.stats();
        let picture = shown
            .picture()
            .ok_or_else(|| format!("{} is not shaped like a picture; view a plane of it first", shown.tensor))?;
        files::write(path, |file| media::write_png(file, &picture))
    } else {
        return Err("the file's name must end in .npy or .png".into());
    };
    written.map(|()| format!("saved {} to {}", shown.name, path.display())).map_err(|error| error.to_string())
}
