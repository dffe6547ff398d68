//! The inputs that a repair rests on.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

use crate::{
    engine::pipeline::{PROMPT, Request},
    format::files::has_extension,
    graph::workflow::Plan,
    tensor::counted,
};

const MAX_SAMPLES: usize = 1000;
/// The last of each group of this many is held out, unless there is only the one group.
const GROUP: usize = 4;

#[derive(Clone)]
pub struct Samples(Vec<Sample>);

#[derive(Clone)]
pub struct Sample {
    pub request: Request,
    /// `sample 4 (samples/3.npy)`
    pub label: String,
    pub is_held_out: bool,
}

/// An input of the request that names a folder of samples.
struct Folder {
    /// Its place among the request's inputs.
    input: usize,
    /// In the order of their names.
    files: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum SamplesError {
    #[error("the samples in {} cannot be used: {cause}", folder.display())]
    Unreadable { folder: PathBuf, cause: io::Error },
    #[error(
        "the samples in {} cannot be used: it has no .npy or .npz file, and no test_data_set folder",
        folder.display()
    )]
    Empty { folder: PathBuf },
    #[error("each input needs as many samples as the others, and they have {counts:?}")]
    Uneven { counts: Vec<usize> },
    #[error("{count} samples are past the limit of {MAX_SAMPLES}")]
    TooMany { count: usize },
}

pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_test_data(folder: &Path) -> bool {
    folder.join("input_0.pb").exists()
}

impl Folder {
    fn all_of(request: &Request) -> Result<Vec<Self>, SamplesError> {
        let paths = request.inputs.iter().map(|(_, path)| Path::new(path)).enumerate();
        let folders = paths.filter(|(_, path)| path.is_dir() && !is_test_data(path));
        folders.map(|(input, path)| Self::read(input, path)).collect()
    }

    fn read(input: usize, folder: &Path) -> Result<Self, SamplesError> {
        let entries =
            fs::read_dir(folder).map_err(|cause| SamplesError::Unreadable { folder: folder.into(), cause })?;
        let is_sample = |path: &PathBuf| {
            !is_hidden(path) && (has_extension(path, "npy") || has_extension(path, "npz") || is_test_data(path))
        };
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_sample).collect();
        if files.is_empty() {
            return Err(SamplesError::Empty { folder: folder.into() });
        }
        files.sort();
        Ok(Self { input, files })
    }

    /// Puts one of its files in its own place.
    fn fill_in(&self, request: &mut Request, number: usize, plan: &Plan) {
        let file = &self.files[number];
        let (name, path) = &mut request.inputs[self.input];
        *path = file.display().to_string();
        if let [only] = &plan.inputs[..]
            && name.is_empty()
            && has_extension(file, "npy")
        {
            *name = only.name.to_string();
        }
    }
}

fn sample_count(folders: &[Folder], prompts: &[String]) -> Result<usize, SamplesError> {
    let mut counts: Vec<_> = folders.iter().map(|folder| folder.files.len()).collect();
    if !prompts.is_empty() {
        counts.push(prompts.len());
    }
    let count = counts.first().copied().unwrap_or(1);
    if counts.iter().any(|&other| other != count) {
        return Err(SamplesError::Uneven { counts });
    }
    if count > MAX_SAMPLES {
        return Err(SamplesError::TooMany { count });
    }
    Ok(count)
}

impl Samples {
    /// Each input that is a folder gives a file to each sample, and `prompts` gives a line.
    pub(super) fn of(request: &Request, prompts: &[String], plan: &Plan) -> Result<Self, SamplesError> {
        let folders = Folder::all_of(request)?;
        let count = sample_count(&folders, prompts)?;
        let sample = |number: usize| {
            let mut request = request.clone();
            if let Some(prompt) = prompts.get(number) {
                request = request.with(&PROMPT, prompt);
            }
            for folder in &folders {
                folder.fill_in(&mut request, number, plan);
            }
            let ordinal = number + 1;
            let label = match folders.first() {
                Some(folder) => format!("sample {ordinal} ({})", folder.files[number].display()),
                None if count == 1 => "the sample".into(),
                None => format!("sample {ordinal}"),
            };
            let is_held_out = count > GROUP && ordinal.is_multiple_of(GROUP);
            Sample { request, label, is_held_out }
        };
        Ok(Self((0..count).map(sample).collect()))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Sample> {
        self.0.iter()
    }

    pub fn held_out(&self) -> usize {
        self.iter().filter(|sample| sample.is_held_out).count()
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.held_out() {
            0 => write!(f, "on {}", counted(self.count(), "sample")),
            held_out => write!(f, "on {} samples, {held_out} of them held out", self.count()),
        }
    }
}
