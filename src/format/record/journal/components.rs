//! Giving a journal's sessions their components, and the components their graphs.

use std::{collections::HashMap, path::Path};

use lineage_journal::frames::{Model, Setup};

use super::{Journal, Made};
use crate::format::record::{GraphFile, Header, LoadFailure, Session, graph_file::AS_LOADED};

const NEVER_LOADED: &str = "the program ended while it was loading";

/// Sessions of one name are one component if they compute the same. Another becomes `NAME-2`, and so on.
/// `has_seen_end` is whether the recording lasted as long as the program.
pub(super) fn name(sessions: &[Made], journal: &Journal, has_seen_end: bool, header: &mut Header) {
    let mut variants = HashMap::<&str, Vec<(&Model, &Setup, String)>>::new();
    for made in sessions {
        let session = &made.session;
        let loaded = made.loaded.clone().unwrap_or_default();
        let mut component = session.component.clone();
        let has_loaded = made.loaded.is_some() && loaded.error.is_none();
        if has_loaded && let Some(model) = &session.model {
            let known = variants.entry(&session.component).or_default();
            let is_alike = |(other, setup, _): &&(&Model, &Setup, String)| {
                other.sha256 == model.sha256 && other.external == model.external && **setup == session.setup
            };
            if let Some((_, _, name)) = known.iter().find(is_alike) {
                component.clone_from(name);
            } else {
                let numbered = (known.len().max(1) + 1..).map(|number| format!("{component}-{number}"));
                let mut names = std::iter::once(component.clone()).chain(numbered);
                component = names
                    .find(|name| !header.graphs.contains_key(name))
                    .expect("numbers do not run out");
                header
                    .graphs
                    .insert(component.clone(), graph_file(&session.component, model, journal));
                known.push((model, &session.setup, component.clone()));
            }
        }
        let never_loaded = made.loaded.is_none() && session.model.is_some() && has_seen_end;
        let error = loaded.error.or(never_loaded.then(|| NEVER_LOADED.into()));
        header.sessions.push(Session {
            component,
            providers: loaded.providers,
            options: loaded.options,
            process: session.process,
            site: session.site.clone(),
            setup: Some(session.setup.clone()),
            failure: error.map(|error| LoadFailure { error, was_caught: made.is_followed }),
        });
    }
}

fn graph_file(name: &str, model: &Model, journal: &Journal) -> GraphFile {
    let embedded = journal.kept.get(&model.key).copied();
    // A graph's name is text from a file, and must not steer a path.
    let made_up = || {
        Path::new(&model.folder)
            .join(crate::format::files::safe_name(name))
            .display()
            .to_string()
    };
    let mut path = model.path.clone().unwrap_or_else(made_up);
    let is_beside = Path::new(&path).with_file_name("") == Path::new(&model.folder);
    if embedded.is_some() || model.path.is_none() {
        path += AS_LOADED;
    }
    GraphFile {
        path,
        sha256: model.sha256.clone(),
        external: Some(model.external.clone()),
        embedded,
        data_folder: (!is_beside).then(|| model.folder.clone()),
        spare: model.spare.clone(),
    }
}
