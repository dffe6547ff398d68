//! What is shown while a run goes on: a text as it is generated, or else a progress bar.

use std::{io::Write, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    engine::{
        debugger::{Debugger, Stop},
        pipeline::{Pipeline, Stream, TokenGenerator},
    },
    finding::printable,
};

pub struct Display<'a> {
    /// Hidden if there is a text, which it would draw over.
    pub bar: ProgressBar,
    text: Option<(&'a dyn TokenGenerator, Stream)>,
}

impl<'a> Display<'a> {
    pub fn new(pipeline: &'a dyn Pipeline, json: bool) -> Self {
        if let Some(generator) = pipeline.as_token_generator()
            && !json
        {
            return Self {
                bar: ProgressBar::hidden(),
                text: Some((generator, Stream::default())),
            };
        }
        let style = ProgressStyle::with_template("[{bar:30}] iteration {pos}/{len}  {elapsed}  {wide_msg}")
            .expect("the template is valid");
        Self {
            bar: ProgressBar::no_length().with_style(style.progress_chars("=> ")),
            text: None,
        }
    }

    /// Runs to the end or to a stop. `observe` sees each moment.
    pub fn follow(&mut self, debugger: &mut Debugger, mut observe: impl FnMut(&Debugger)) -> Stop {
        let has_bar = !self.bar.is_hidden();
        if has_bar {
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
        let stop = debugger.go_to_end(|debugger| {
            observe(debugger);
            if let Some((generator, stream)) = &mut self.text {
                print_as_it_comes(&stream.advance(&debugger.now.run, *generator));
            } else if has_bar {
                show_progress(&self.bar, debugger);
            }
        });
        if self.text.is_some() {
            print_as_it_comes("\n\n");
        }
        self.bar.finish_and_clear();
        stop
    }
}

/// Line ends and tabs are the text's own. Any other control character is escaped.
fn print_as_it_comes(text: &str) {
    if text.is_empty() {
        return;
    }
    let escaped: String = text
        .chars()
        .map(|c| {
            if matches!(c, '\n' | '\t') {
                c.to_string()
            } else {
                printable(&c.to_string()).into_owned()
            }
        })
        .collect();
    let mut out = std::io::stdout().lock();
    _ = out.write_all(escaped.as_bytes()).and_then(|()| out.flush());
}

fn show_progress(bar: &ProgressBar, debugger: &Debugger) {
    let run = &debugger.now.run;
    if let Some(frame) = run.frames.first() {
        bar.set_length(frame.limit);
        bar.set_position(frame.iteration);
    }
    if let Some(invoke) = debugger.program().plan.invoke_at(run.position) {
        bar.set_message(printable(&invoke.name).into_owned());
    }
}
