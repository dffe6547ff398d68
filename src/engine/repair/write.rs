//! Saving a repair: one model, or a copy of the pipeline's folder with the repaired graphs in it.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::{Question, Repair, RepairError};
use crate::engine::pipeline::is_hidden;
use crate::{
    engine::pipeline::{Pipeline, open_runnable},
    format::{
        files::{self, Batch, Content, Target, WriteError, has_extension, safe_name},
        manifest,
        onnx::Model,
    },
    graph::workflow::ComponentId,
    tensor::counted,
};

const COMMAND: &str = "repair";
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

/// One file of a repair.
struct Planned {
    path: PathBuf,
    origin: Origin,
}

#[derive(PartialEq)]
enum Origin {
    Repaired(ComponentId),
    Copied(PathBuf),
}

/// Refuses a bad target before the work starts.
pub fn check_writable(target: &Path, question: &Question) -> Result<(), WriteError> {
    let mut sources = [&question.path].into_iter().chain(question.reference());
    if sources.any(|source| files::is_same(source, target)) {
        return Err(WriteError::new(target, files::WriteCause::IsInput));
    }
    // Opening marks the reference's files as inputs, which nothing may replace.
    if let Some(reference) = question.reference() {
        _ = open_runnable(reference, &question.request);
    }
    // The repair itself says why a path does not open.
    let Ok(pipeline) = open_runnable(&question.path, &question.request) else {
        return Ok(());
    };

    // Only the repair knows whether a single graph of several is all that it changes.
    if has_extension(target, "onnx") {
        return files::check_writable(target, Content::Onnx);
    }
    let program = pipeline.program();
    let components = program.plan.components.keys();
    let graphs: Vec<_> = components.filter(|&id| program.graph(id).is_some()).collect();
    let mut checked = Target::new(COMMAND, target);
    plan_files(&*pipeline, &question.path, &graphs, target)?
        .iter()
        .try_for_each(|file| checked.check_writable(&file.path, Content::Onnx))
}

/// The files that make up the repair of these components.
fn plan_files(
    pipeline: &dyn Pipeline,
    source: &Path,
    repaired: &[ComponentId],
    target: &Path,
) -> Result<Vec<Planned>, WriteError> {
    let is_lone = source.is_file() && pipeline.owns_graphs();
    let graph_at = |path: PathBuf, id: ComponentId| Planned { path, origin: Origin::Repaired(id) };
    let named_after_component = |&id: &ComponentId| {
        let (name, _) = &pipeline.program().plan.components[id];
        graph_at(target.join(safe_name(name) + ".onnx"), id)
    };
    let names_a_file = has_extension(target, "onnx") || (is_lone && !target.is_dir());
    match *repaired {
        [id] if names_a_file => Ok(vec![graph_at(target.into(), id)]),
        _ if is_lone || !pipeline.owns_graphs() => Ok(repaired.iter().map(named_after_component).collect()),
        _ => plan_folder(pipeline, repaired, target).map_err(|why| WriteError::new(target, why)),
    }
}

fn plan_folder(pipeline: &dyn Pipeline, repaired: &[ComponentId], target: &Path) -> io::Result<Vec<Planned>> {
    let program = pipeline.program();
    let root = Path::new(".").join(&program.folder.path);
    let mut listed = Vec::new();
    list_files(&root, Path::new(""), target, &mut listed)?;

    let untouched = program.plan.components.keys().filter(|id| !repaired.contains(id));
    let needed: Vec<_> = untouched
        .filter_map(|id| program.graph(id))
        .flat_map(|model| files_of(model))
        .collect();
    let mut planned = Vec::new();
    for relative in listed {
        let original = root.join(&relative);
        files::mark_as_input(&original);
        let is_its_graph =
            |&id: &ComponentId| program.graph(id).is_some_and(|model| files::is_same(&model.path, &original));
        let is_heavy = HEAVY_EXTENSIONS.iter().any(|extension| has_extension(&original, extension));
        let is_wanted = !is_heavy || needed.iter().any(|file| files::is_same(file, &original));
        // A manifest describes the weights as they were.
        let is_stale = relative.ends_with(manifest::FILE_NAME);
        let path = target.join(&relative);
        if let Some(id) = repaired.iter().copied().find(is_its_graph) {
            planned.push(Planned { path, origin: Origin::Repaired(id) });
        } else if is_wanted && !is_stale {
            planned.push(Planned { path, origin: Origin::Copied(original) });
        }
    }
    Ok(planned)
}

/// Relative to `root`. Hidden files and the folder `skipped` are left out.
fn list_files(root: &Path, folder: &Path, skipped: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let relative = folder.join(entry?.file_name());
        let path = root.join(&relative);
        if is_hidden(&relative) || files::is_same(&path, skipped) {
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

impl Repair {
    /// Gives a line that says what was written.
    pub fn write(&self, target: &Path) -> Result<String, RepairError> {
        if !self.is_reached() {
            return Err(RepairError::TargetNotReached { path: target.into() });
        }
        let repaired: Vec<_> = self.parts.iter().map(|part| part.id).collect();
        let planned = plan_files(&*self.pipeline, &self.question.path, &repaired, target)?;
        let mut batch = Batch::new(COMMAND, target);
        for Planned { path, origin } in &planned {
            if let Origin::Copied(original) = origin {
                batch.add(path, Content::Other, |out| io::copy(&mut File::open(original)?, out).map(drop))?;
            }
        }
        for part in &self.parts {
            let files: Vec<_> = planned.iter().filter(|file| file.origin == Origin::Repaired(part.id)).collect();
            if files.is_empty() {
                return Err(RepairError::GraphOutsideFolder {
                    path: target.into(),
                    component: part.component.clone(),
                    folder: self.question.path.clone(),
                });
            }
            for file in files {
                let proto = part.remedy.source().resolve_all(part.build()?)?;
                proto.stage(&file.path, &mut batch)?;
            }
        }
        batch.commit()?;
        Ok(format!("wrote {} to {}", counted(self.parts.len(), "graph"), target.display()))
    }
}

fn files_of(model: &Model) -> Vec<PathBuf> {
    let data = model.data_files().into_iter().map(|name| model.path.with_file_name(name));
    data.chain([model.path.clone()]).collect()
}
