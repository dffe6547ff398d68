//! Carries out the app's commands. Whatever may take time runs on another thread and answers with an event.

use std::{
    io::{self, Write},
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use base64::prelude::*;

use super::Opener;
use crate::{
    app::{App, Command, Event, Opened, Preferences, Shown},
    cli::{Usage, args::Interface, signals},
    engine::{outputs, runtime::Settings, worker::Worker},
    format::{
        files::{has_extension, typed_path},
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
    pub fn new(opened: Opened, opener: Opener, options: &Interface, script: &str) -> Self {
        let script = [opening_commands(&opened, options), vec![script.into()]].concat();
        let preferences = Preferences {
            out: options.run.out.clone(),
            tolerance: options.tolerance.tolerance(),
            fold_budget: options.census.budget,
            settings: options.run.runtime.settings(),
        };
        let ((sender, inbox), (app, commands)) =
            (mpsc::channel(), App::new(opened, options.run.request(), preferences, &script.join("\n")));
        let signalled = sender.clone();
        signals::on_termination(move || _ = signalled.send(Message::Terminate), super::terminal::restore);
        let settings = options.run.runtime.settings();
        let mut driver = Self {
            app,
            has_quit: false,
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

    pub fn wait(&self) -> Message {
        self.inbox.recv().unwrap_or(Message::Terminate)
    }

    pub fn poll(&self) -> Option<Message> {
        self.inbox.try_recv().ok()
    }

    pub fn handle(&mut self, event: Event) {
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
                self.spawn(move || (Event::Job(number, job.run(&progress)), drop(running)).0);
            }
            Command::Reload => {
                let opener = self.opener.clone();
                self.spawn(move || Event::Reloaded(opener().map_err(|Usage(why)| why)));
            }
            Command::Save(path, shown) => self.writers.push(self.spawn(move || Event::Saved(save(&path, &shown)))),
            Command::SaveOutputs(folder, package, run) => {
                self.writers.push(self.spawn(move || {
                    let views = outputs::list(&package.plan, &run, usize::MAX, |_, slot| slot.joined());
                    let written =
                        outputs::write(&package.plan, &views, &folder).map_err(|finding| finding.message.clone());
                    Event::Saved(
                        written.map(|count| format!("wrote {} to {}", counted(count, "file"), folder.display())),
                    )
                }));
            }
            Command::Copy(text) => _ = write!(io::stdout(), "\x1b]52;c;{}\x07", BASE64_STANDARD.encode(text)),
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

/// What the flags ask for, as the `:` commands that do it.
fn opening_commands(opened: &Opened, Interface { run, census, lineage, why, .. }: &Interface) -> Vec<String> {
    let mut lines =
        Vec::from_iter((lineage.artifacts.is_some() && opened.lineage.is_some()).then(|| "verify".to_owned()));
    lines.extend(census.component.iter().map(|name| format!("component {name}")));
    lines.extend(census.shapes.iter().map(|pin| format!("pin {pin}")));
    lines.extend(census.dim.iter().map(|(symbol, size)| format!("dim {symbol}={size}")));
    lines.extend(why.iter().map(|node| format!("why {node}")));
    lines.extend(run.conditions.iter().map(|condition| format!("break {condition}")));
    lines.extend(
        run.record
            .iter()
            .map(|file| format!("record {}{}", file.display(), if run.no_tensors { " --no-tensors" } else { "" })),
    );
    lines.extend(run.headroom.iter().map(|file| format!("headroom {}", file.display())));
    lines
}

fn save(typed: &Path, shown: &Shown) -> Result<String, String> {
    let path = &typed_path(typed);
    let written = if has_extension(path, "npy") {
        npy::write(path, &shown.tensor)
    } else if has_extension(path, "png") {
        shown.tensor.stats();
        let picture = shown
            .picture()
            .ok_or_else(|| format!("{} is not shaped like a picture; view a plane of it first", shown.tensor))?;
        media::write_png(path, &picture)
    } else {
        return Err("the file's name must end in .npy or .png".into());
    };
    written.map(|()| format!("saved {} to {}", shown.name, path.display())).map_err(|finding| finding.message.clone())
}
