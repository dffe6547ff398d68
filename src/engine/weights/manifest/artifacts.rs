//! Finding the file behind each artifact: by name, else by size and digest; and holding it to the artifact.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use super::damage::at_path;
use crate::{
    engine::{
        context::{Cancelled, Progress},
        weights::{
            cost_of_bytes, file_digest,
            rules::{BYTES_ARTIFACT_DIFFERS, BYTES_ARTIFACT_MISSING},
        },
    },
    finding::Finding,
    format::{
        files::Mapped,
        manifest::{Artifact, Manifest},
        workflow::leaves_package,
    },
    tensor::Digest,
};

const MAX_DEPTH: usize = 3;
const MAX_LISTED: usize = 100_000;

#[derive(Clone)]
pub struct Found {
    pub path: PathBuf,
    pub file: Mapped,
    /// Known if the file was found by it.
    pub digest: Option<Digest>,
}

#[derive(Default)]
struct Folder {
    path: PathBuf,
    /// Listed when the first file is not found by its name.
    by_size: Option<HashMap<u64, Vec<PathBuf>>>,
    digests: HashMap<PathBuf, Digest>,
}

/// By artifact. A file with the right name and the wrong size is taken only if no other has the right content.
pub fn locate(manifest: &Manifest, folder: &Path, progress: &Progress) -> Result<Vec<Option<Found>>, Cancelled> {
    let mut folder = Folder { path: folder.into(), ..Folder::default() };
    let mut located = Vec::new();
    for artifact in &manifest.artifacts {
        located.push(match folder.by_name(&artifact.artifact_id) {
            Some(named) if named.file.len() as u64 == artifact.byte_len => Some(named),
            named => folder.by_content(artifact, progress)?.or(named),
        });
    }
    Ok(located)
}

impl Found {
    fn open(path: PathBuf) -> Option<Self> {
        let file = Mapped::open(&path).ok()?;
        Some(Self { path, file, digest: None })
    }
}

impl Folder {
    fn by_name(&self, id: &str) -> Option<Found> {
        let file_name = id.rsplit(['/', '\\']).next().unwrap_or(id);
        let mut names = [id, file_name].into_iter().filter(|name| !leaves_package(name));
        names.find_map(|name| Found::open(self.path.join(name)))
    }

    fn by_content(&mut self, artifact: &Artifact, progress: &Progress) -> Result<Option<Found>, Cancelled> {
        let by_size = self.by_size.get_or_insert_with(|| list(&self.path));
        let same_size = by_size.get(&artifact.byte_len).into_iter().flatten();
        for candidate in same_size.cloned().filter_map(Found::open) {
            if !self.digests.contains_key(&candidate.path) {
                progress.expect(cost_of_bytes(candidate.file.len()));
                self.digests
                    .insert(candidate.path.clone(), file_digest(&candidate.file, progress)?);
            }
            let digest = self.digests[&candidate.path];
            if digest.to_string() == *artifact.sha256 {
                return Ok(Some(Found { digest: Some(digest), ..candidate }));
            }
        }
        Ok(None)
    }
}

/// The files in and a little below the folder, by size.
fn list(folder: &Path) -> HashMap<u64, Vec<PathBuf>> {
    let mut files = HashMap::<_, Vec<_>>::new();
    let mut level = vec![folder.to_owned()];
    for _ in 0..MAX_DEPTH {
        let listings = std::mem::take(&mut level).into_iter().flat_map(fs::read_dir);
        let entries = listings.flatten().flatten();
        for path in entries.take(MAX_LISTED).map(|entry| entry.path()) {
            match fs::metadata(&path) {
                Ok(facts) if facts.is_dir() => level.push(path),
                Ok(facts) => files.entry(facts.len()).or_default().push(path),
                Err(_) => {}
            }
        }
    }
    files
}

/// What is wrong with the file of the artifact at this index, if anything is.
pub fn check(
    manifest: &Manifest,
    index: usize,
    found: Option<&Found>,
    digest: Option<&Digest>,
    folder: &Path,
) -> Option<Finding> {
    let Artifact { artifact_id, byte_len, sha256, .. } = &manifest.artifacts[index];
    let fault = |rule, field: &str, what: String, sides| {
        let finding = Finding::error(rule, format!("the artifact `{artifact_id}` {what}")).about(&**artifact_id);
        Some(at_path(finding, format!("artifacts[{index}].{field}"), sides))
    };
    let Some(Found { file, path, .. }) = found else {
        let what = format!("is not in {}, by name or by size and digest", folder.display());
        return fault(&BYTES_ARTIFACT_MISSING, "artifact_id", what, None);
    };
    let size = file.len() as u64;
    if size != *byte_len {
        let side = if size < *byte_len { "short" } else { "too long" };
        let what = format!("has {byte_len} bytes, but {} is {} bytes {side}", path.display(), byte_len.abs_diff(size));
        return fault(&BYTES_ARTIFACT_DIFFERS, "byte_len", what, Some((byte_len.to_string(), size.to_string())));
    }
    let digest = digest?.to_string();
    if digest == **sha256 {
        return None;
    }
    let what = format!("does not have the digest of {}", path.display());
    fault(&BYTES_ARTIFACT_DIFFERS, "sha256", what, Some((sha256.to_string(), digest)))
}
