//! Arguments, one file for each subcommand, text and JSON output, and the terminal loop.

mod answer;
mod args;
mod census;
mod crash;
mod demo;
mod diagnose;
mod digest;
mod doctor;
mod explain;
#[cfg(test)]
mod fuzz;
mod interface;
mod lines;
mod look;
mod manual;
mod progress;
mod record;
mod repair;
mod repair_keys;
mod report;
mod run;
mod seal;
mod signals;
mod slice;

use args::{Arguments, Subcommand};
use report::{Outcome, Usage};

/// Runs the command line, and ends the process with its exit status.
pub fn main() -> ! {
    crate::engine::serve_if_child();
    let arguments = Arguments::of_process();
    // A recorded program's environment is its own.
    match &arguments.subcommand {
        Some(Subcommand::Record(_)) => {}
        Some(Subcommand::Diagnose(command)) if !command.program.command.is_empty() => {}
        _ => switch_off_telemetry(),
    }
    crash::prepare();
    let json = arguments.json;
    let outcome = match arguments.subcommand {
        Some(Subcommand::Diagnose(command)) => diagnose::diagnose(&command, json),
        Some(Subcommand::Repair(repair)) => repair::repair(&repair),
        Some(Subcommand::Census(census)) => census::census(&census),
        Some(Subcommand::Demo(demo)) => demo::demo(demo, json),
        Some(Subcommand::Digest { path, stored }) => digest::digest(&path, &stored),
        Some(Subcommand::Slice { manifest, source_name }) => slice::slice(&manifest, &source_name),
        Some(Subcommand::Seal { manifest, write }) => seal::seal(&manifest, &write),
        Some(Subcommand::Completions { shell }) => Ok(manual::completions(shell)),
        Some(Subcommand::Man { write }) => manual::man(write.as_deref()),
        Some(Subcommand::Licenses) => Ok(manual::licenses()),
        Some(Subcommand::Doctor { offline }) => Ok(doctor::doctor(offline)),
        Some(Subcommand::Explain { rule }) => explain::explain(rule.as_deref()),
        Some(Subcommand::Record(record)) => record::record(&record),
        Some(Subcommand::Run(run)) => run::run(&run.path, &run.options, &run.shapes, json),
        None => match &arguments.path {
            Some(path) => interface::open(path, &arguments.interface, &arguments.folding, json),
            None => Err(Usage("name a package or a file to open, or try `lineage-tui demo`".into())),
        },
    };
    // Exit handlers would tear ONNX Runtime down under a thread that may still be in it.
    signal_hook::low_level::exit(report::print(outcome, json, arguments.strict))
}

/// By the time its API can switch telemetry off, ONNX Runtime has stored a device id and started an uploader.
fn switch_off_telemetry() {
    // SAFETY: this is called before any other thread is started.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") };
}

type CommandResult = Result<Outcome, Usage>;
