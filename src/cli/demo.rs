//! `demo`: the package in `fixtures/shapes`, built into the binary.

use std::{fs, path::Path};

use include_dir::{Dir, include_dir};

use super::{CommandResult, Outcome, Usage, args::Demo, interface};

static SHAPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/shapes");

pub fn demo(arguments: &Demo, json: bool) -> CommandResult {
    if let Some(folder) = &arguments.write {
        if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Usage(format!("{} is not empty; name a new folder", folder.display())));
        }
        unpack(folder)?;
        return Ok(Outcome::default().line(format!("wrote the demo to {}", folder.display())));
    }
    // ONNX Runtime and everything else then read it as they read any package.
    let scratch = tempfile::tempdir().map_err(|error| Usage(format!("cannot make a folder for the demo: {error}")))?;
    let folder = scratch.path().join("shapes");
    unpack(&folder)?;
    interface::open(&folder, &arguments.interface, json)
}

fn unpack(folder: &Path) -> Result<(), Usage> {
    let unpacked = fs::create_dir_all(folder).and_then(|()| SHAPES.extract(folder));
    unpacked.map_err(|error| Usage(format!("cannot write the demo to {}: {error}", folder.display())))
}
