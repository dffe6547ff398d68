//! One child with the library loaded, and what it has printed.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
    time::Duration,
};

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use super::{
    Library, LlamaError, LlamaService,
    protocol::{Exchange, Request},
};
use crate::{
    engine::{
        context::Interrupt,
        runtime::child::{Child, ChildError},
    },
    tensor::{DType, Tensor, byte_count},
};

/// A large model can take many minutes over a long prompt.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// A pause waits this long for the token under way, since ending the child means loading the model again.
const GRACE: Duration = Duration::from_secs(1);
/// Of what llama.cpp has printed, only the end is read.
const TAIL_BYTES: u64 = 1 << 16;
/// It follows the line that has the reason.
const NO_REASON: &str = "failed to load model";
const LINES_QUOTED: usize = 3;
const MAX_LINE_CHARS: usize = 300;

pub struct Connection {
    child: Child<LlamaService>,
    pub exchange: Exchange,
    pub version: Option<String>,
    /// The child's standard error, which is where an assertion or an exception says what it was.
    log: File,
}

impl Connection {
    pub fn open(library: &Library) -> Result<Self, LlamaError> {
        // The names go once the child has the files open, so that nothing is left however we end.
        let (exchange, exchange_path) = NamedTempFile::new()?.into_parts();
        let log = NamedTempFile::new()?;
        let errors = File::options().append(true).open(log.path())?;
        let folder = library.path.parent().map(Path::to_owned).unwrap_or_default();
        let child = Child::new(TIME_LIMIT).cancelled_by(&Interrupt::default()).with_grace(GRACE);
        let child = child.prepared_by(move |command| {
            // ggml would start a debugger to print its stack, and looks for backends in the working folder.
            command.env("GGML_NO_BACKTRACE", "1").current_dir(&folder);
            command.stderr(errors.try_clone()?);
            Ok(())
        });
        let mut connection = Self {
            child,
            exchange: Exchange(exchange),
            version: None,
            log: log.into_file(),
        };
        let start = Request::Start {
            library: library.path.clone().into(),
            exchange: exchange_path.as_os_str().into(),
        };
        connection.version = connection.ask(&start, None).map_err(|error| LlamaError::Unusable {
            library: library.path.clone(),
            why: error.to_string(),
        })?;
        Ok(connection)
    }

    pub fn is_alive(&self) -> bool {
        self.child.is_running()
    }

    pub fn ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        interrupt: Option<&Interrupt>,
    ) -> Result<T, LlamaError> {
        let printed_before = self.log.metadata()?.len();
        match self.child.ask_unless(request, interrupt) {
            Ok(Ok(answer)) => Ok(serde_json::from_value(answer).map_err(io::Error::from)?),
            Ok(Err(why)) => Err(LlamaError::Refused { why, said: self.said_since(printed_before)? }),
            Err(ChildError::Cancelled(cancelled)) => Err(cancelled.into()),
            Err(ChildError::Unreachable(error)) => Err(error.into()),
            Err(why) => Err(LlamaError::Died { why, said: self.said_since(printed_before)? }),
        }
    }

    /// The one that the child has left in the exchange.
    pub fn tensor(&mut self, dtype: DType, shape: Vec<usize>) -> Result<Tensor, LlamaError> {
        let bytes = self.exchange.read(byte_count(dtype, &shape).unwrap_or(0))?;
        Ok(Tensor::new(dtype, shape, bytes).map_err(io::Error::other)?)
    }

    fn said_since(&mut self, start: u64) -> io::Result<String> {
        let end = self.log.metadata()?.len();
        self.log.seek(SeekFrom::Start(start.max(end.saturating_sub(TAIL_BYTES))))?;
        let mut printed = Vec::new();
        self.log.read_to_end(&mut printed)?;
        Ok(last_words(&String::from_utf8_lossy(&printed)))
    }
}

/// The last few lines as one, without the folders in which llama.cpp was built.
fn last_words(printed: &str) -> String {
    let without_folder = |word: &'_ str| match word.strip_prefix('/').and_then(|path| path.rsplit_once('/')) {
        Some((_, place)) if place.ends_with(':') => place.to_owned(),
        _ => word.to_owned(),
    };
    let tidy = |line: &str| {
        let words: Vec<_> = line.split_whitespace().map(without_folder).collect();
        words.join(" ").chars().take(MAX_LINE_CHARS).collect::<String>()
    };
    let lines: Vec<_> = printed
        .lines()
        .map(tidy)
        .filter(|line| !line.is_empty() && !line.ends_with(NO_REASON))
        .collect();
    lines[lines.len().saturating_sub(LINES_QUOTED)..].join("; ")
}

#[cfg(test)]
mod tests {
    use super::last_words;

    #[test]
    fn an_assertion_is_quoted_without_the_builder_s_folders() {
        let printed =
            "one\ntwo\n\nthree /models/m.gguf\n/build/work/src/llama-vocab.cpp:21:  GGML_ASSERT(a == b) failed\n";
        let quoted = "two; three /models/m.gguf; llama-vocab.cpp:21: GGML_ASSERT(a == b) failed";
        assert_eq!(last_words(printed), quoted);
    }
}
