//! Opening the two sides of a trace. A missing part stops it, so that it is not taken for missing weights.

use std::path::Path;

use crate::{
    finding::Finding,
    format::weights::{PARTS_RULE, WeightSet},
};

const USAGE: &str = "trace CHECKPOINT MODEL.gguf";

pub fn open_checkpoint(path: &Path) -> Result<WeightSet, Finding> {
    let set = WeightSet::checkpoint(path).map_err(as_input_fault)?;
    match set.format() {
        Some(format) if format.starts_with("GGUF") => Err(wrong_order(path, &format)),
        _ => complete(set),
    }
}

pub fn open_gguf(path: &Path) -> Result<WeightSet, Finding> {
    if path.is_dir() {
        return Err(input_fault(path, format!("is a folder, and the GGUF file comes second: {USAGE}")));
    }
    let set = WeightSet::gguf(path);
    match set.format() {
        Some(format) if !format.starts_with("GGUF") => Err(wrong_order(path, &format)),
        _ => complete(set),
    }
}

fn complete(set: WeightSet) -> Result<WeightSet, Finding> {
    let of_set = set.faults.iter().find(|finding| finding.is_error());
    match of_set.or_else(|| set.files.iter().find_map(|(_, file)| file.fatal_finding())) {
        Some(finding) => Err(as_input_fault(finding.clone())),
        None => Ok(set),
    }
}

fn as_input_fault(mut finding: Finding) -> Finding {
    if finding.rule == PARTS_RULE {
        finding.rule = "trace/input";
    }
    finding
}

fn wrong_order(path: &Path, format: &str) -> Finding {
    input_fault(path, format!("is {format}, so the arguments are in the wrong order: {USAGE}"))
}

fn input_fault(path: &Path, what: String) -> Finding {
    Finding::error("trace/input", format!("{} {what}", path.display())).about(path.display().to_string())
}
