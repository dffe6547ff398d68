//! All that the interface waits for comes through one channel: input, signals and the answers of other threads.

use std::{
    collections::VecDeque,
    sync::mpsc::{self, Receiver, Sender},
    time::Duration,
};

use super::screen;
use crate::{app::Event, cli::signals};

pub enum Message {
    App(Event),
    Redraw,
    Suspend,
    Terminate,
}

pub struct Inbox {
    pub sender: Sender<Message>,
    receiver: Receiver<Message>,
    /// They came before there was an app to take them.
    early: VecDeque<Message>,
}

impl Inbox {
    /// From now on, a request to terminate comes as a message.
    pub fn open() -> Self {
        let (sender, receiver) = mpsc::channel();
        let signalled = sender.clone();
        signals::on_termination(move || _ = signalled.send(Message::Terminate), screen::restore);
        Self { sender, receiver, early: VecDeque::new() }
    }

    pub fn wait(&mut self) -> Option<Message> {
        self.early.pop_front().or_else(|| self.receiver.recv().ok())
    }

    pub fn wait_at_most(&mut self, patience: Duration) -> Option<Message> {
        self.early.pop_front().or_else(|| self.receiver.recv_timeout(patience).ok())
    }

    pub fn take_if_there(&mut self) -> Option<Message> {
        self.early.pop_front().or_else(|| self.receiver.try_recv().ok())
    }

    /// They will come again, before any other.
    pub fn put_back(&mut self, events: Vec<Event>) {
        self.early.extend(events.into_iter().map(Message::App));
    }
}
