//! Saving a repair: one model, or a copy of the pipeline's folder with the repaired graphs in it.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::{Part, Repair};
use crate::{
    finding::Finding,
    format::{
        files::{self, Batch, Content, WriteError, has_extension, safe_name, unwritable},
        manifest,
        onnx::Model,
    },
    tensor::counted,
};

/// Files that a copy of the folder leaves out, unless its run needs them: other variants, and checkpoints.
const HEAVY_EXTENSIONS: [&str; 10] = [
    "onnx",
    "onnx_data",
    "data",
    "safetensors",
    "bin",
    "gguf",
    "pt",
    "pth",
    "ckpt",
    "run",
];
const MAX_DEPTH: usize = 8;

/// Refuses a bad target before the work starts. `sources` are the paths that were named.
pub fn check_writable<'a>(target: &Path, mut sources: impl Iterator<Item = &'a Path>) -> Result<(), WriteError> {
    if sources.any(|source| files::is_same(source, target)) {
        return Err(WriteError::new(target, files::WriteCause::IsInput));
    }
    files::check_writable(
        &if target.is_dir() {
            target.join("model.onnx")
        } else {
            target.into()
        },
        Content::Onnx,
    )
}

/// Relative to `root`. Hidden files and the folder `skipped` are left out.
fn list_files(root: &Path, folder: &Path, skipped: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let relative = folder.join(entry?.file_name());
        let path = root.join(&relative);
        if relative
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            || files::is_same(&path, skipped)
        {
            continue;
        }
        if path.is_file() {
            found.push(relative);
        } else if path.is_dir() && relative.components().count() < MAX_DEPTH {
            list_files(root, &relative, skipped, found)?;
        }
    }
    Ok(())
}

impl Part {
    fn stage(&self, path: &Path, batch: &mut Batch) -> Result<(), Finding> {
        let proto = self.remedy.source().resolve_all(self.remedy.build(&self.kept)?)?;
        Ok(proto.stage(path, batch)?)
    }
}

impl Repair {
    /// Gives a line that says what was written.
    pub fn write(&self, target: &Path) -> Result<String, Finding> {
        if !self.is_reached() {
            return Err(Finding::error(
                "repair/target",
                format!("{} was not written, since the target is not reached", target.display()),
            ));
        }
        let mut batch = Batch::default();
        let is_lone = self.question.path.is_file() && self.pipeline.record().is_none();
        let program = self.pipeline.program();
        match &self.parts[..] {
            [part] if has_extension(target, "onnx") || (is_lone && !target.is_dir()) => {
                part.stage(target, &mut batch)?
            }
            parts if is_lone || self.pipeline.record().is_some() => parts
                .iter()
                .try_for_each(|part| part.stage(&target.join(safe_name(&part.component) + ".onnx"), &mut batch))?,
            _ => self.stage_folder(&program.folder.path, target, &mut batch)?,
        }
        batch.commit()?;
        Ok(format!("wrote {} to {}", counted(self.parts.len(), "graph"), target.display()))
    }

    fn stage_folder(&self, root: &Path, target: &Path, batch: &mut Batch) -> Result<(), Finding> {
        let root = if root.as_os_str().is_empty() {
            Path::new(".")
        } else {
            root
        };
        let program = self.pipeline.program();
        let mut listed = Vec::new();
        list_files(root, Path::new(""), target, &mut listed).map_err(|why| unwritable(target, why))?;

        let untouched = (0..program.plan.components.len()).filter(|&id| self.parts.iter().all(|part| part.id != id));
        let needed: Vec<_> = untouched
            .filter_map(|id| program.graph(id))
            .flat_map(|model| files_of(model))
            .collect();
        let mut staged = HashSet::new();
        for relative in listed {
            let (path, copy) = (root.join(&relative), target.join(&relative));
            let is_its_graph =
                |part: &&Part| program.graph(part.id).is_some_and(|model| files::is_same(&model.path, &path));
            let is_heavy = HEAVY_EXTENSIONS.iter().any(|extension| has_extension(&path, extension));
            // A manifest describes the weights as they were.
            let is_stale = relative.ends_with(manifest::FILE_NAME);
            if let Some(part) = self.parts.iter().find(is_its_graph) {
                part.stage(&copy, batch)?;
                staged.insert(part.id);
            } else if !is_stale && (!is_heavy || needed.iter().any(|file| files::is_same(file, &path))) {
                let content = if is_heavy { Content::Onnx } else { Content::Other };
                files::mark_as_input(&path);
                batch.add(&copy, content, |out| io::copy(&mut File::open(&path)?, out).map(drop))?;
            }
        }
        match self.parts.iter().find(|part| !staged.contains(&part.id)) {
            Some(part) => Err(unwritable(
                target,
                format!("the graph of `{}` lies outside {}", part.component, root.display()),
            )),
            None => Ok(()),
        }
    }
}

fn files_of(model: &Model) -> Vec<PathBuf> {
    model
        .data_files()
        .into_iter()
        .map(|data| model.path.with_file_name(data))
        .chain([model.path.clone()])
        .collect()
}
