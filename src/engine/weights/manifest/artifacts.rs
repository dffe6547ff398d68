//! Finding the file behind each artifact: by name, else by size and digest.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use crate::{
    engine::{
        task::{Cancelled, Progress},
        weights::file_digest,
    },
    format::{files::Mapped, manifest::Manifest, workflow::leaves_package},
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

/// A file with the right name and the wrong size is taken only if no other has the right content.
pub fn locate(manifest: &Manifest, folder: &Path, progress: &Progress) -> Result<Vec<Option<Found>>, Cancelled> {
    let open = |path: PathBuf| {
        Some(Found {
            file: Mapped::open(&path).ok()?,
            path,
            digest: None,
        })
    };
    let (mut listing, mut digests, mut located) = (None, HashMap::new(), Vec::new());
    for artifact in &manifest.artifacts {
        let id = &*artifact.artifact_id;
        let names = [id, id.rsplit(['/', '\\']).next().unwrap_or(id)];
        let mut found = names
            .into_iter()
            .filter(|name| !leaves_package(name))
            .find_map(|name| open(folder.join(name)));
        if found.as_ref().is_none_or(|found| found.file.len() as u64 != artifact.byte_len) {
            let same_size = listing
                .get_or_insert_with(|| list(folder))
                .get(&artifact.byte_len)
                .into_iter()
                .flatten();
            for candidate in same_size.filter_map(|path| open(path.clone())) {
                if !digests.contains_key(&candidate.path) {
                    progress.expect(artifact.byte_len / 4);
                    digests.insert(candidate.path.clone(), file_digest(&candidate.file, progress)?);
                }
                if digests[&candidate.path].to_string() == *artifact.sha256 {
                    found = Some(Found {
                        digest: Some(digests[&candidate.path]),
                        ..candidate
                    });
                    break;
                }
            }
        }
        located.push(found);
    }
    Ok(located)
}

/// The files in and a little below the folder, by size.
fn list(folder: &Path) -> HashMap<u64, Vec<PathBuf>> {
    let (mut files, mut level) = (HashMap::<_, Vec<_>>::new(), vec![folder.to_owned()]);
    for _ in 0..MAX_DEPTH {
        let entries = std::mem::take(&mut level)
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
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
