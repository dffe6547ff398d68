//! Telling the recorder which outputs a graph makes by appending to an input, as it does a KV cache.
//!
//! The recorder then takes only their new rows. Any other output it must first compare with the input in full.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs, io,
};

use crate::format::{
    onnx::Model,
    record::spool::{SpooledModel, SpooledSession},
};

/// Does nothing if it has been done.
pub(super) fn tell_recorder(session: &SpooledSession) -> io::Result<()> {
    let Some(spooled) = &session.model else {
        return Ok(());
    };
    // `_spool.py` looks for it.
    let file = spooled.kept.with_added_extension("appends");
    if file.exists() {
        return Ok(());
    }
    // Another provider may round what it copies, and its faults are what the user is looking for.
    let is_exact = session.providers == ["CPUExecutionProvider"];
    let model = is_exact.then(|| as_loaded(spooled)).flatten();
    let found = model.as_ref().map(appends).unwrap_or_default();
    let unfinished = file.with_extension("unfinished");
    fs::write(&unfinished, serde_json::to_vec(&found)?)?;
    fs::rename(unfinished, file)
}

fn as_loaded(spooled: &SpooledModel) -> Option<Model> {
    let mut places = [&spooled.kept].into_iter().chain(&spooled.path);
    Model::open(places.find(|place| spooled.is_intact_at(place))?).ok()
}

/// By output: the input that is the first operand of the `Concat` that makes it.
fn appends(model: &Model) -> BTreeMap<&str, &str> {
    let graph = &model.graph;
    let inputs: HashSet<_> = graph.input.iter().map(|input| input.name()).collect();
    let concats: HashMap<_, _> = graph
        .node
        .iter()
        .filter(|node| node.is("Concat"))
        .filter_map(|node| Some((node.output.first()?.as_str(), node.input.first()?.as_str())))
        .collect();
    graph
        .output
        .iter()
        .filter_map(|output| Some((output.name(), *concats.get(output.name())?)))
        .filter(|(_, first)| inputs.contains(first))
        .collect()
}
