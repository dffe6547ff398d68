//! What long work is handed: its settings, a way to show progress, and a way to be cancelled.

pub mod contain;
mod interrupt;
mod progress;
pub mod rules;
mod settings;

use std::sync::Arc;

pub use interrupt::Interrupt;
pub use progress::{Cancelled, Listing, Note, Progress};
pub use settings::{Log, Optimize, Settings};

/// Tells the user of something slow that is about to happen.
type Announce = Arc<dyn Fn(&str) + Send + Sync>;

/// Copies share their progress and their interrupt.
#[derive(Clone)]
pub struct Context {
    pub settings: Settings,
    pub progress: Progress,
    announce: Announce,
}

impl Context {
    pub fn new(settings: Settings, progress: Progress, announce: Announce) -> Self {
        Self { settings, progress, announce }
    }

    /// For work that announces nothing.
    pub fn silent(settings: Settings, progress: Progress) -> Self {
        Self::new(settings, progress, Arc::new(|_| {}))
    }

    /// The same work, with graphs loaded in another way.
    pub fn with_settings(&self, settings: Settings) -> Self {
        Self::new(settings, self.progress.clone(), self.announce.clone())
    }

    /// The same work, counted apart. It is still cancelled with the rest.
    pub fn uncounted(&self) -> Self {
        Self::new(self.settings.clone(), self.progress.uncounted(), self.announce.clone())
    }

    pub fn announce(&self, text: &str) {
        (self.announce)(text);
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.progress.interrupt
    }

    pub fn check_cancelled(&self) -> Result<(), Cancelled> {
        self.progress.check_cancelled()
    }
}
