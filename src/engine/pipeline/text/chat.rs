//! Rendering a chat template in a child process, so that no template can overflow our stack or fill our memory.

use std::{io, process::ExitStatus, time::Duration};

use crate::{
    engine::runtime::child::{Child, ChildError, Death, Service},
    format::text::Chat,
};

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A template chooses the words of its own errors, and so their length.
const MAX_ERROR_CHARS: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum ChatError {
    #[error("{why}")]
    Template { why: String },
    #[error("no process could be started to render it: {0}")]
    NoProcess(io::Error),
    #[error("the template engine gave up on one of its expressions")]
    Panic,
    #[error("its process ended with {status}, as it does when an expression or a value nests too deeply")]
    Crash { status: ExitStatus },
    #[error(transparent)]
    Child(ChildError),
}

impl From<ChildError> for ChatError {
    fn from(error: ChildError) -> Self {
        match error {
            ChildError::Unreachable(error) => Self::NoProcess(error),
            ChildError::Died { death: Death::Exit, .. } => Self::Panic,
            ChildError::Died { status, .. } => Self::Crash { status },
            other => Self::Child(other),
        }
    }
}

#[derive(Default)]
pub struct ChatRenderer;

impl Service for ChatRenderer {
    const NAME: &str = "render-chat";
    const MEMORY_LIMIT: Option<usize> = Some(128 << 20);

    type Request = Chat;
    /// The text, or why there is none.
    type Answer = Result<String, String>;

    fn answer(&mut self, chat: Chat) -> Self::Answer {
        chat.render()
            .map_err(|error| error.to_string().chars().take(MAX_ERROR_CHARS).collect())
    }
}

pub fn render(chat: &Chat) -> Result<String, ChatError> {
    let answer = Child::<ChatRenderer>::new(TIME_LIMIT).ask(chat)?;
    answer.map_err(|why| ChatError::Template { why })
}
