//! A long job on the command line: a progress bar, and Ctrl-C to call it off.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};

use super::{report::tell, signals};
use crate::{
    engine::context::{Cancelled, Context, Progress, Settings},
    finding::{Finding, printable},
};

/// Without a terminal, a line stands for the bar this often.
const LINE_INTERVAL: Duration = Duration::from_secs(15);

pub fn with_bar<T>(label: &'static str, work: impl FnOnce(&Progress) -> Result<T, Cancelled>) -> Result<T, Finding> {
    let progress = Progress::default();
    let (running, ended) = mpsc::channel::<()>();
    let interrupt = progress.interrupt.clone();
    let watched = progress.clone();
    signals::on_termination(move || interrupt.raise(), || {});
    let painter = thread::spawn(move || {
        let style = ProgressStyle::with_template("{msg} [{bar:30}] {pos}%  {elapsed}  {prefix:.60}")
            .expect("the template is valid");
        let bar = ProgressBar::new(100)
            .with_style(style.progress_chars("=> "))
            .with_message(label);
        let mut next_line = LINE_INTERVAL;
        while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
            bar.set_position(watched.percent());
            let newest = watched.notes(1).pop().map(|note| note.to_string()).unwrap_or_default();
            bar.set_prefix(printable(&newest).into_owned());
            if bar.is_hidden() && bar.elapsed() >= next_line {
                let seconds = bar.elapsed().as_secs();
                tell(&format!("{label}: {}% after {seconds} s  {}", watched.percent(), printable(&newest)));
                next_line += LINE_INTERVAL;
            }
        }
        bar.finish_and_clear();
    });
    let result = work(&progress);
    drop(running);
    _ = painter.join();
    result.map_err(|cancelled| cancelled.during(label))
}

/// What is announced goes to standard error.
pub fn context(settings: Settings, progress: &Progress) -> Context {
    Context::new(settings, progress.clone(), Arc::new(tell))
}
