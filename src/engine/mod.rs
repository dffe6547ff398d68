//! Work on the graphs. Nothing here knows of a terminal.

pub mod background;
pub mod catalogue;
pub mod census;
pub mod context;
pub mod debugger;
pub mod diagnose;
mod minimise;
pub mod open;
pub mod pipeline;
pub mod probe;
pub mod record;
pub mod repair;
pub mod run;
pub mod runtime;
pub mod weights;

use runtime::child::serve_if_asked;

/// In a child process, does the work that it was started for and ends it. Otherwise does nothing.
pub fn serve_if_child() {
    serve_if_asked::<pipeline::chat::ChatRenderer>();
    serve_if_asked::<diagnose::check::Loader>();
    serve_if_asked::<runtime::isolated::TrialService>();
    serve_if_asked::<runtime::llama::LlamaService>();
}
