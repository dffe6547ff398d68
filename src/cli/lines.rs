//! Reading a script, or a list of prompts.

use std::{fs::File, io::Read, path::Path};

use super::Usage;
use crate::format::files;

const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// The lines that are not blank, without their ends. The file may be a pipe.
pub fn read_lines(file: &Path) -> Result<Vec<String>, Usage> {
    files::mark_as_input(file);
    let mut text = String::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_SCRIPT_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| Usage::unopenable(file, error))?;
    if text.len() as u64 > MAX_SCRIPT_BYTES {
        return Err(Usage::unopenable(file, "it is past the limit of 1 MiB for a script or a list of prompts"));
    }
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    Ok(lines.filter(|line| !line.trim().is_empty()).map(str::to_owned).collect())
}
