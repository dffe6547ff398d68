//! Finding the models of a record, and holding them to their digests.

use std::{collections::BTreeMap, sync::Arc};

use super::error::ReplayError;
use crate::{
    engine::pipeline::rules::RECORD_MODEL,
    finding::Finding,
    format::{
        files::typed_path,
        onnx::Model,
        record::{GraphFile, Loading, Record, StaleGraph},
    },
    graph::workflow::Program,
};

/// By component: the files that `--model` named.
pub type ChosenModels = BTreeMap<String, String>;

/// A chosen model must open. Of the recorded ones that a call needs and that do not, the first is given.
pub fn attach(
    record: &Record,
    chosen: &ChosenModels,
    program: &mut Program,
) -> Result<Option<ReplayError>, ReplayError> {
    let graphs = &record.header.graphs;
    if let Some(unknown) = chosen.keys().find(|name| !graphs.contains_key(*name)) {
        return Err(ReplayError::UnknownGraph {
            name: unknown.clone(),
            known: graphs.keys().cloned().collect(),
        });
    }
    let mut first_fault = None;
    for (component, file) in graphs {
        let chosen = chosen.get(component).map(|path| open_chosen(path)).transpose()?;
        let Some(id) = program.plan.component_named(component) else {
            continue;
        };
        match load(record, component, file, chosen) {
            Ok((model, loading)) => {
                model.into_iter().for_each(|model| program.attach(component, model));
                program.loadings[id] = loading.into();
            }
            Err(fault) => _ = first_fault.get_or_insert(fault),
        }
    }
    Ok(first_fault)
}

fn open_chosen(path: &str) -> Result<Model, ReplayError> {
    Model::open(&typed_path(path.as_ref())).map_err(|why| ReplayError::UnreadableModel { path: path.into(), why })
}

/// Gives the graph, unless only ONNX Runtime can read the model.
fn load(
    record: &Record,
    component: &str,
    file: &GraphFile,
    chosen: Option<Model>,
) -> Result<(Option<Arc<Model>>, Loading), ReplayError> {
    let mut loading = record
        .loading_of(component)
        .map_err(|why| ReplayError::Weights { component: component.into(), why })?;
    if let Some(chosen) = &chosen {
        loading.keep_what_fits(chosen);
    }
    let model = match chosen.map_or_else(|| find_model(record, file), Ok) {
        Ok(model) => Arc::new(model),
        Err(why) => {
            let bytes = record.reopen_ort_format(file);
            let bytes = bytes.ok_or(ReplayError::Stale { component: component.into(), why })?;
            loading.ort_format = Some((file.path.clone().into(), bytes));
            return Ok((None, loading));
        }
    };
    let Some(supplied) = loading.supplied_to(&model) else {
        return Ok((Some(model), loading));
    };
    loading.own_model = Some(model);
    Ok((Some(supplied.into()), loading))
}

/// Digests take seconds, so on opening they are used only to choose among several files.
fn find_model(record: &Record, file: &GraphFile) -> Result<Model, StaleGraph> {
    match &record.places_of(file)[..] {
        [only] if file.embedded.is_none() => {
            record.open_at(file, only).ok_or_else(|| StaleGraph::Graph(file.path.clone()))
        }
        _ => record.reopen(file),
    }
}

/// Gives a warning for each chosen model that is not the recorded one.
pub fn check_digests(record: &Record, chosen: &ChosenModels, program: &Program) -> Result<Vec<Finding>, ReplayError> {
    let mut warnings = Vec::new();
    for (id, (component, _)) in program.plan.components.iter_enumerated() {
        let model = program.loadings[id].own_model.as_ref().or(program.graph(id));
        let Some((file, model)) = record.header.graphs.get(&**component).zip(model) else {
            continue;
        };
        match (file.check(model), chosen.get(&**component)) {
            (Ok(()), _) => {}
            (Err(why), None) => return Err(ReplayError::Stale { component: component.to_string(), why }),
            (Err(_), Some(other)) => {
                let message = format!("`{component}` is replayed on {other}, which is not the model that was recorded");
                warnings.push(Finding::warning(&RECORD_MODEL, message).about(component.to_string()));
            }
        }
    }
    Ok(warnings)
}
