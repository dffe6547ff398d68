//! The `:` commands that the interface starts with: what its flags ask for, and its script.

use std::path::Path;

use crate::{
    cli::{
        Usage,
        args::{Folding, Interface},
        lines::read_lines,
    },
    engine::open::Opened,
};

pub fn read_script(file: &Path) -> Result<Vec<String>, Usage> {
    Ok(read_lines(file)?
        .iter()
        .map(|line| line.trim().to_owned())
        .filter(|line| !line.starts_with('#'))
        .collect())
}

pub fn commands(opened: &Opened, options: &Interface, folding: &Folding) -> Result<Vec<String>, Usage> {
    let Interface { run, census, lineage, why, .. } = options;
    if folding.write.is_some() && opened.subjects.len() > 1 && census.component.is_none() {
        return Err(Usage("--write saves one graph; choose it with --component".into()));
    }
    let export = opened.record.as_ref().and_then(|record| record.header.export.as_ref());
    let mut lines = Vec::from_iter(export.map(|graph| format!("diff {graph}")));
    if lineage.artifacts.is_some() && opened.lineage.is_some() {
        lines.push("verify".into());
    }
    if census.component.is_some() || folding.is_asked() {
        lines.push(format!("component {}", census.component.as_deref().unwrap_or_default()));
    }
    lines.extend(census.shapes.iter().map(|pin| format!("pin {pin}")));
    lines.extend(census.dim.iter().map(|(symbol, size)| format!("dim {symbol}={size}")));
    lines.extend(why.iter().map(|node| format!("why {node}")));
    lines.extend(folding.verify.then(|| "verify".into()));
    lines.extend(folding.write.iter().map(|file| format!("write {}", file.display())));
    lines.extend(run.conditions.iter().map(|condition| format!("break {condition}")));
    if !run.conditions.is_empty() && opened.pipeline.as_ref().is_some_and(|pipeline| pipeline.program().can_start()) {
        // The run has come to its first pause already, and a condition may hold there.
        lines.push("restart".into());
    }
    let tensors = if run.no_tensors { " --no-tensors" } else { "" };
    lines.extend(run.record.iter().map(|file| format!("record {}{tensors}", file.display())));
    for survey in &run.surveys.0 {
        let file = survey.target().map(|file| format!(" {}", file.display()));
        lines.push(format!("{}{}", survey.name(), file.unwrap_or_default()));
    }
    Ok(lines)
}
