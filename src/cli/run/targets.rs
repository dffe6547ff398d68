//! The files that a run is asked to write, judged before it starts.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use crate::{
    cli::{Outcome, Usage, args::RunOptions, report::write_failure},
    engine::{pipeline::Pipeline, run::outputs},
    format::files::{self, Content},
    graph::workflow::Plan,
};

/// Gives the outcome if a target cannot be written. The run's inputs must have been read, so that they are known.
pub fn refusal(options: &RunOptions, plan: &Plan) -> Result<Option<Outcome>, Usage> {
    check_distinct(options, plan)?;
    let of_files = target_files(options).map(|(_, file)| files::check_writable(file, Content::Other));
    let of_folder = options.out.iter().map(|folder| outputs::check_writable(plan, folder));
    let errors = of_files.chain(of_folder).filter_map(Result::err);
    // Wrong usage comes first.
    errors
        .min_by_key(|error| !error.is_wrong_target())
        .map(write_failure)
        .transpose()
}

/// The same for the interface, whose run starts later and on another thread.
pub fn refusal_before_opening(
    options: &RunOptions,
    pipeline: &(dyn Pipeline + 'static),
) -> Result<Option<Outcome>, Usage> {
    let has_target = target_files(options).next().is_some() || options.out.is_some();
    if has_target && pipeline.program().can_start() {
        // Starting reads the inputs and runs nothing. What is wrong with them is the interface's to say.
        _ = pipeline.start(&options.request(), &mut Vec::new());
    }
    refusal(options, &pipeline.program().plan)
}

/// Each with the name of its flag.
fn target_files(options: &RunOptions) -> impl Iterator<Item = (&'static str, &Path)> {
    let record = options.record.as_deref().map(|file| ("record", file));
    let of_surveys = options
        .surveys
        .0
        .iter()
        .filter_map(|survey| Some((survey.name(), survey.target()?)));
    record.into_iter().chain(of_surveys)
}

fn check_distinct(options: &RunOptions, plan: &Plan) -> Result<(), Usage> {
    let places: Vec<_> = target_files(options)
        .filter(|(_, file)| !files::is_stream(file))
        .map(|(flag, file)| (flag, resolved(file)))
        .collect();
    let clash = |first: &str, second: &str, file: &Path| {
        Err(Usage(format!("--{first} and --{second} would both write {}", file.display())))
    };
    for (index, (flag, file)) in places.iter().enumerate() {
        for (other_flag, other) in &places[index + 1..] {
            if file.starts_with(other) || other.starts_with(file) {
                return clash(flag, other_flag, file);
            }
        }
    }
    let Some(folder) = options.out.as_deref().map(resolved) else {
        return Ok(());
    };
    for (flag, file) in places {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if folder.starts_with(&file) || (file.parent() == Some(&folder) && outputs::may_write(plan, &name)) {
            return clash(flag, "out", &file);
        }
    }
    Ok(())
}

/// One spelling for a path whose last parts may not exist yet.
fn resolved(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in path::absolute(path).unwrap_or_default().components() {
        if part == path::Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
        }
        resolved = fs::canonicalize(&resolved).unwrap_or(resolved);
    }
    resolved
}
