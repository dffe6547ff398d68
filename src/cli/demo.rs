//! `demo`: the package in `fixtures/shapes` and the language model in `fixtures/stories`, built into the binary.

use std::{collections::BTreeMap, fs, io::Write, path::Path};

use include_dir::{Dir, include_dir};

use super::{
    CommandResult, Outcome, Usage,
    args::{Demo, Folding},
    interface,
};
use crate::{
    engine::pipeline::PROMPT,
    format::{
        files::{Batch, Content, WriteError},
        manifest,
    },
};

static SHAPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/shapes");

static OVERFLOW: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/shapes-overflow");

static STORIES: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/stories");

const STORY_PROMPT: &str = "One day, the fox";

pub fn demo(mut arguments: Demo, json: bool) -> CommandResult {
    let unwritable = |error: WriteError| Usage(error.to_string());
    if let Some(folder) = &arguments.write {
        if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Usage(format!("{} is not empty; name a new folder", folder.display())));
        }
        unpack(folder, &arguments).map_err(unwritable)?;
        return Ok(Outcome::default().line(format!("wrote the demo to {}", folder.display())));
    }
    // ONNX Runtime and everything else then read it as they read any package.
    let scratch = tempfile::tempdir().map_err(|error| Usage(format!("cannot make a folder for the demo: {error}")))?;
    let folder = scratch.path().join(if arguments.text { "stories" } else { "shapes" });
    if arguments.text {
        arguments.interface.run.inputs.default_to(&PROMPT, STORY_PROMPT);
    }
    unpack(&folder, &arguments).map_err(unwritable)?;
    interface::open(&folder, &arguments.interface, &Folding::default(), json)
}

fn unpack(folder: &Path, arguments: &Demo) -> Result<(), WriteError> {
    let mut contents = BTreeMap::new();
    gather(if arguments.text { &STORIES } else { &SHAPES }, &mut contents);
    if arguments.overflow {
        gather(&OVERFLOW, &mut contents);
        // The manifest does not speak for the variant's weights.
        contents.remove(Path::new(manifest::FILE_NAME));
    }
    let mut batch = Batch::default();
    for (path, bytes) in contents {
        batch.add(&folder.join(path), Content::Other, |file| file.write_all(bytes))?;
    }
    batch.commit()
}

fn gather(dir: &'static Dir, contents: &mut BTreeMap<&Path, &[u8]>) {
    contents.extend(dir.files().map(|file| (file.path(), file.contents())));
    dir.dirs().for_each(|inner| gather(inner, contents));
}
