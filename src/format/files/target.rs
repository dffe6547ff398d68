//! Which files a command may replace: those that the user named, and those that it wrote itself. Never an input.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use super::{
    error::{WriteCause, WriteError},
    has_any_extension,
    inputs::is_input,
    receipt::Receipt,
};

pub const ONNX_EXTENSIONS: [&str; 2] = ["onnx", "textproto"];
const WEIGHT_EXTENSIONS: [&str; 11] = [
    "gguf",
    "ggml",
    "safetensors",
    "bin",
    "pt",
    "pth",
    "ckpt",
    "ort",
    "pb",
    "onnx_data",
    "data",
];
/// A package's own manifest.
pub const MANIFEST_NAME: &str = "tensor_execution_manifest.json";
/// The files beside a model that it does not work without, whether or not this command reads them.
const SETTINGS_OF_A_MODEL: [&str; 20] = [
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "genai_config.json",
    "generation_config.json",
    "inference_metadata.json",
    "inference_metadata.yaml",
    "inference_metadata.yml",
    "merges.txt",
    "model.safetensors.index.json",
    "model_index.json",
    "preprocessor_config.json",
    "pytorch_model.bin.index.json",
    "scheduler_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
];

/// What is being written, which decides what it may replace in a file that the user named.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// An ONNX model. It may replace another, unless that is an input.
    Onnx,
    /// It may replace another GGUF, unless that is an input.
    Gguf,
    /// A manifest, which may replace a package's own.
    Manifest,
    Other,
}

/// The path that the user gave a command to write to: a file, or a folder in which the command chooses the names.
pub struct Target {
    command: &'static str,
    path: PathBuf,
    /// Read when the first name is chosen.
    pub(super) receipt: Option<Receipt>,
}

impl Target {
    pub fn new(command: &'static str, path: &Path) -> Self {
        Self { command, path: path.to_owned(), receipt: None }
    }

    /// Finds out before the work starts whether one of the command's files could be written.
    pub fn check_writable(&mut self, file: &Path, content: Content) -> Result<(), WriteError> {
        self.check_replaceable(file, content)?;
        check_place(file)
    }

    pub(super) fn check_replaceable(&mut self, file: &Path, content: Content) -> Result<(), WriteError> {
        check_resolves(file)?;
        if is_input(file) {
            return Err(WriteError::new(file, WriteCause::IsInput));
        }
        if file == self.path {
            return check_spares_models(file, content);
        }
        let command = self.command;
        let (name, receipt) = self.receipt_for(file)?;
        if file.symlink_metadata().is_err() || is_stream(file) {
            return Ok(());
        }
        receipt
            .check_own(command, name, file)
            .map_err(|cause| WriteError::new(file, cause))
    }

    /// `content` is the temporary file that will be renamed to `file`. Without it, `file` will be deleted.
    pub(super) fn note(&mut self, file: &Path, content: Option<&Path>) -> Result<(), WriteError> {
        if file == self.path {
            return Ok(());
        }
        let command = self.command;
        let (name, receipt) = self.receipt_for(file)?;
        receipt
            .note(command, name, content)
            .map_err(|error| WriteError::new(file, error))
    }

    /// With the file's name in it. It lies in a target that is a folder, and beside one that is a file.
    fn receipt_for<'a>(&mut self, file: &'a Path) -> Result<(&'a Path, &mut Receipt), WriteError> {
        let folder = if file.starts_with(&self.path) {
            self.path.clone()
        } else {
            self.path.with_file_name("")
        };
        let name = file.strip_prefix(&folder).unwrap_or(file);
        let receipt = match self.receipt.take() {
            Some(known) => known,
            None => Receipt::read(&folder)?,
        };
        Ok((name, self.receipt.insert(receipt)))
    }
}

/// Finds out before the work starts whether a file that the user named could be written.
pub fn check_writable(path: &Path, content: Content) -> Result<(), WriteError> {
    Target::new("", path).check_writable(path, content)
}

/// It leaves nothing behind.
fn check_place(path: &Path) -> Result<(), WriteError> {
    if path.is_dir() {
        return Err(WriteError::new(path, io::Error::from(io::ErrorKind::IsADirectory)));
    }
    if is_stream(path) {
        return Ok(());
    }
    let nearest = folder_of(path)
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(Path::new("."));
    tempfile::tempfile_in(nearest)
        .map(drop)
        .map_err(|error| WriteError::new(path, error))
}

/// `new/../model.onnx` names no file now, and names the model once we have made the folder `new`.
pub(super) fn check_resolves(path: &Path) -> Result<(), WriteError> {
    let mut folder = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir && !folder.join(".").is_dir() {
            return Err(WriteError::new(path, WriteCause::LeavesMissingFolder(folder)));
        }
        folder.push(component);
    }
    Ok(())
}

/// A file that the user named may be replaced, unless it belongs to a model.
fn check_spares_models(path: &Path, content: Content) -> Result<(), WriteError> {
    if content == Content::Gguf && starts_as_gguf(path) {
        return Ok(());
    }
    let is_protected = has_any_extension(path, &WEIGHT_EXTENSIONS)
        || (content != Content::Onnx && has_any_extension(path, &ONNX_EXTENSIONS));
    let is_named = |known: &str| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(known));
    let is_setting =
        SETTINGS_OF_A_MODEL.into_iter().any(is_named) || (content != Content::Manifest && is_named(MANIFEST_NAME));
    let has_data = fs::metadata(path).is_ok_and(|facts| facts.is_file() && facts.len() > 0);
    if has_data && (is_protected || is_setting || starts_as_gguf(path)) {
        return Err(WriteError::new(path, WriteCause::IsModel));
    }
    Ok(())
}

/// Model caches keep GGUF files under names with no extension.
fn starts_as_gguf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"GGUF"
}

/// A device, a pipe or `/dev/stdout`, which a rename would destroy.
pub fn is_stream(path: &Path) -> bool {
    let is_descriptor = path.parent().is_some_and(|folder| folder == "/dev" || folder == "/dev/fd");
    fs::metadata(path).is_ok_and(|facts| is_descriptor || !facts.is_file())
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
