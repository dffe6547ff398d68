//! The message line.

use std::fmt::Display;

use crate::{app::Tone, finding::Conclusion};

/// Why a key or command was not carried out, in words for the message line.
pub struct Refusal(pub String);

impl<T: Display> From<T> for Refusal {
    fn from(why: T) -> Self {
        Self(why.to_string())
    }
}

pub type Acted = Result<(), Refusal>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Info,
    /// About work that is under way. It goes when the run moves on.
    Notice,
    Success,
    Warning,
    /// It makes a script fail.
    Error,
}

#[derive(Clone)]
pub struct Message {
    pub level: Level,
    pub text: String,
}

#[derive(Default)]
pub struct Messages {
    pub current: Option<Message>,
    /// Every message since the log was last taken, for a script that has no screen.
    log: Vec<Message>,
}

impl Level {
    /// A success only when everything was checked.
    pub fn of(conclusion: Conclusion) -> Self {
        match conclusion {
            Conclusion::Passed => Self::Success,
            Conclusion::PassedInPart => Self::Warning,
            Conclusion::NothingChecked | Conclusion::Failed => Self::Error,
        }
    }

    pub fn tone(self) -> Tone {
        match self {
            Self::Info => Tone::Plain,
            Self::Notice => Tone::Accent,
            Self::Success => Tone::Good,
            Self::Warning => Tone::Warning,
            Self::Error => Tone::Bad,
        }
    }
}

impl Messages {
    pub(super) fn add(&mut self, level: Level, text: String) {
        let message = Message { level, text };
        self.log.push(message.clone());
        self.current = Some(message);
    }

    pub fn clear(&mut self) {
        self.current = None;
    }

    pub fn clear_notice(&mut self) {
        self.current.take_if(|message| message.level == Level::Notice);
    }

    pub fn take_log(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.log)
    }
}
