//! The inputs that a repair or a comparison rests on.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

use super::{
    Flag, Pipeline, Request,
    flags::{AUDIO, IMAGE, PROMPT},
    values::is_raw_name,
};
use crate::{
    format::{files::has_extension, picture::is_picture_name, sound::is_sound_name},
    tensor::counted,
};

const MAX_SAMPLES: usize = 1000;
/// The last of each group of this many is held out, unless there is only the one group.
const GROUP: usize = 4;
/// Pictures and sounds that we do not read.
const UNREAD: [&str; 10] = [
    "tif", "tiff", "gif", "heic", "avif", "opus", "m4a", "aac", "wma", "aiff",
];

#[derive(Clone)]
pub struct Samples {
    all: Vec<Sample>,
    /// What a folder of pictures or sounds has beside its samples, and might have been meant as one.
    pub passed_over: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Sample {
    pub request: Request,
    /// `sample 4 (samples/3.npy)`
    pub label: String,
    pub is_held_out: bool,
}

/// An input of the request that names a folder of samples.
struct Folder {
    named_by: Naming,
    /// In the order of their names.
    files: Vec<PathBuf>,
    passed_over: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
enum Naming {
    /// Its place among the request's inputs.
    Input(usize),
    Flag(&'static Flag),
}

#[derive(Debug, thiserror::Error)]
pub enum SamplesError {
    #[error("the samples in {} cannot be used: {cause}", folder.display())]
    Unreadable { folder: PathBuf, cause: io::Error },
    #[error(
        "the samples in {} cannot be used: it has no file of such an input, and no test_data_set folder",
        folder.display()
    )]
    Empty { folder: PathBuf },
    #[error("each input needs as many samples as the others, and they have {counts:?}")]
    Uneven { counts: Vec<usize> },
    #[error("{count} samples are past the limit of {MAX_SAMPLES}")]
    TooMany { count: usize },
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_test_data(folder: &Path) -> bool {
    folder.join("input_0.pb").exists()
}

impl Folder {
    fn all_of(request: &Request) -> Result<Vec<Self>, SamplesError> {
        let inputs = request
            .inputs
            .iter()
            .enumerate()
            .map(|(place, (_, path))| (Naming::Input(place), &**path));
        let flags = [&IMAGE, &AUDIO]
            .into_iter()
            .filter_map(|flag| Some((Naming::Flag(flag), request.get(flag)?)));
        let paths = inputs.chain(flags).map(|(named_by, path)| (named_by, Path::new(path)));
        let folders = paths.filter(|(_, path)| path.is_dir() && !is_test_data(path));
        folders.map(|(named_by, path)| Self::read(named_by, path)).collect()
    }

    fn read(named_by: Naming, folder: &Path) -> Result<Self, SamplesError> {
        let entries =
            fs::read_dir(folder).map_err(|cause| SamplesError::Unreadable { folder: folder.into(), cause })?;
        let is_array = |path: &Path| has_extension(path, "npy") || has_extension(path, "npz") || is_test_data(path);
        // Only the first of these kinds that it has counts, since a picture may lie beside its own dump.
        let kinds: &[&dyn Fn(&Path) -> bool] = match named_by {
            Naming::Flag(flag) if *flag == IMAGE => &[&is_picture_name],
            Naming::Flag(_) => &[&is_sound_name],
            Naming::Input(_) => &[&is_array, &is_raw_name, &is_picture_name, &is_sound_name],
        };
        let mut files: Vec<_> = entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| !is_hidden(path))
            .collect();
        let kind = kinds.iter().find(|is_of_kind| files.iter().any(|path| is_of_kind(path)));
        let is_unread =
            |path: &&PathBuf| path.is_dir() || UNREAD.iter().any(|extension| has_extension(path, extension));
        let passed_over = files
            .iter()
            .filter(is_unread)
            .filter(|path| !is_test_data(path))
            .cloned()
            .collect();
        files.retain(|path| kind.is_some_and(|is_of_kind| is_of_kind(path)));
        if files.is_empty() {
            return Err(SamplesError::Empty { folder: folder.into() });
        }
        files.sort();
        Ok(Self { named_by, files, passed_over })
    }

    /// Puts one of its files in its own place.
    fn fill_in(&self, mut request: Request, number: usize) -> Request {
        let file = self.files[number].display().to_string();
        match self.named_by {
            Naming::Input(place) => request.inputs[place].1 = file,
            Naming::Flag(flag) => request = request.with(flag, file),
        }
        request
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
    pub fn of(request: &Request, prompts: &[String], pipeline: &dyn Pipeline) -> Result<Self, SamplesError> {
        let folders = Folder::all_of(request)?;
        let count = sample_count(&folders, prompts)?;
        let sample = |number: usize| {
            let mut request = request.clone();
            if let Some(prompt) = prompts.get(number) {
                // A tab parts the texts of a model that takes several, such as a query and its passages.
                let mut texts = prompt.splitn(
                    if pipeline.takes_several_prompts() {
                        usize::MAX
                    } else {
                        1
                    },
                    '\t',
                );
                request = request.with(&PROMPT, texts.next().unwrap_or(prompt));
                request = texts.fold(request, |request, text| request.and(&PROMPT, text));
            }
            for folder in &folders {
                request = folder.fill_in(request, number);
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
        let passed_over = folders.iter().flat_map(|folder| folder.passed_over.clone()).collect();
        Ok(Self { all: (0..count).map(sample).collect(), passed_over })
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Sample> {
        self.all.iter()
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
