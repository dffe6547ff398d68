//! The models that a recorded program has loaded, with their digests.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use bytes::Bytes;

use super::appends;
use crate::{
    format::{
        files,
        onnx::Model,
        record::{
            GraphFile, Header, Session,
            spool::{self, SpooledModel, SpooledSession},
        },
    },
    tensor::Digest,
};

/// A file's size, and when it was last changed.
type Stamp = (u64, u128);

/// What a record holds before its first call.
pub(super) struct Head {
    pub header: Header,
    /// By component: the models that have no file of their own.
    pub embedded: BTreeMap<String, Bytes>,
}

#[derive(Default)]
pub struct Models {
    digested: HashMap<(PathBuf, Stamp), GraphFile>,
}

impl Models {
    /// Reads the models loaded so far: for the recorder, and so that the user need not wait for digests at the end.
    pub fn read_ahead(&mut self, spool: &Path) {
        let sessions = spool::sessions(spool);
        for session in &sessions {
            // Without it the recording is only slower.
            _ = appends::tell_recorder(session);
        }
        for model in sessions.iter().filter_map(|session| session.model.as_ref()) {
            self.in_its_place(model);
        }
    }

    /// `None` if it had no file, or if that is gone or has changed.
    fn in_its_place(&mut self, model: &SpooledModel) -> Option<GraphFile> {
        let path = model.path.clone()?;
        let stamp = model.stamp?;
        if !model.is_intact_at(&path) {
            return None;
        }
        let key = (path, stamp);
        if !self.digested.contains_key(&key) {
            self.digested.insert(key.clone(), GraphFile::of(&Model::open(&key.0).ok()?));
        }
        self.digested.get(&key).cloned()
    }

    /// Gives the bytes too, if they must go into the record.
    fn describe(&mut self, name: &str, model: &SpooledModel) -> (GraphFile, Option<Bytes>) {
        if let Some(file) = self.in_its_place(model) {
            return (file, None);
        }
        // No file has this name, and external data are still looked for beside it.
        let path = model.path.as_ref().map_or(name.into(), |path| path.display().to_string()) + " (as loaded)";
        let bytes = match files::map(&model.kept) {
            Ok(bytes) if model.is_intact_at(&model.kept) => Some(bytes),
            _ => None,
        };
        let file = match bytes.clone().map(|bytes| Model::from_bytes(path.as_ref(), bytes)) {
            Some(Ok(model)) => GraphFile::of(&model),
            _ => {
                let sha256 = bytes.as_ref().map(|bytes| Digest::of(bytes).to_string()).unwrap_or_default();
                GraphFile {
                    path,
                    sha256,
                    external: Some(BTreeMap::new()),
                    embedded: None,
                }
            }
        };
        (file, bytes)
    }

    pub(super) fn add_session(&mut self, session: &SpooledSession, head: &mut Head) {
        let component = match &session.model {
            Some(model) => self.add_model(&session.component, model, head),
            None => session.component.clone(),
        };
        head.header.sessions.push(Session {
            component,
            providers: session.providers.clone(),
            options: session.options.clone(),
            process: session.process,
            site: session.site.clone(),
        });
    }

    /// Gives the component's name. Another model that has the name already makes it `NAME-2`, and so on.
    fn add_model(&mut self, name: &str, model: &SpooledModel, head: &mut Head) -> String {
        let graphs = &mut head.header.graphs;
        let (file, bytes) = self.describe(name, model);
        let is_other = |known: &GraphFile| known.sha256 != file.sha256 || known.external != file.external;
        let mut component = name.to_owned();
        let mut number = 1;
        while graphs.get(&component).is_some_and(is_other) {
            number += 1;
            component = format!("{name}-{number}");
        }
        if !graphs.contains_key(&component) {
            graphs.insert(component.clone(), file);
            head.embedded.extend(bytes.map(|bytes| (component.clone(), bytes)));
        }
        component
    }
}
