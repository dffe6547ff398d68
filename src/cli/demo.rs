//! `demo`: the package in `fixtures/shapes`, built into the binary.

use std::{fs, path::Path};

use include_dir::{Dir, include_dir};

use super::{
    CommandResult, Outcome, Usage,
    args::{Demo, Folding},
    interface,
};
use crate::format::manifest;

static SHAPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/shapes");

static OVERFLOW: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/shapes-overflow");

pub fn demo(arguments: &Demo, json: bool) -> CommandResult {
    if let Some(folder) = &arguments.write {
        if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Usage(format!("{} is not empty; name a new folder", folder.display())));
        }
        unpack(folder, arguments.overflow)?;
        return Ok(Outcome::default().line(format!("wrote the demo to {}", folder.display())));
    }
    // ONNX Runtime and everything else then read it as they read any package.
    let scratch = tempfile::tempdir().map_err(|error| Usage(format!("cannot make a folder for the demo: {error}")))?;
    let folder = scratch.path().join("shapes");
    unpack(&folder, arguments.overflow)?;
    interface::open(&folder, &arguments.interface, &Folding::default(), json)
}

fn unpack(folder: &Path, overflows: bool) -> Result<(), Usage> {
    let unpacked = fs::create_dir_all(folder).and_then(|()| SHAPES.extract(folder)).and_then(|()| {
        // The manifest does not speak for the variant's weights.
        let vary = || OVERFLOW.extract(folder).and_then(|()| fs::remove_file(folder.join(manifest::FILE_NAME)));
        if overflows { vary() } else { Ok(()) }
    });
    unpacked.map_err(|error| Usage(format!("cannot write the demo to {}: {error}", folder.display())))
}
