//! Saving the folded model.

use std::{
    collections::HashSet,
    io::{self, Write},
    path::Path,
};

use prost::Message;

use super::{Census, Status, rules::CENSUS_UNREADABLE};
use crate::{
    finding::Finding,
    format::{
        files::{self, Batch, Content, Target, WriteError},
        onnx::{
            DataFile, GraphDim, INLINE_BYTES, Model, Signature, ValuesError,
            proto::{GraphProto, TensorProto, ValueInfoProto},
        },
    },
    graph::{
        edit::{Draft, Excerpt},
        operators::{MAIN, Source, ValueId},
    },
    tensor::counted,
};

const COMMAND: &str = "census";

/// Finds out before the work starts whether the folded model could go there.
pub fn check_writable(source: &Model, path: &Path) -> Result<(), WriteError> {
    let data_files = source.data_files();
    for location in &data_files {
        files::mark_as_input(&source.path.with_file_name(location));
    }
    let mut target = Target::new(COMMAND, path);
    target.check_writable(path, Content::Onnx)?;
    if data_files.is_empty() {
        return Ok(());
    }
    target.check_writable(&DataFile::beside(path).path, Content::Onnx)
}

/// Gives a summary, and a warning if external data could not be copied.
pub fn write(census: &Census, path: &Path) -> Result<(String, Option<Finding>), WriteError> {
    let source = &census.graph.model;
    check_writable(source, path)?;
    let draft = folded(census);
    let all_nodes = counted(source.graph.node.len(), "node");
    let mut summary = format!("wrote {}: {} of {all_nodes}", path.display(), draft.graph.node.len());
    if census.graph.bodies.len() > 1 {
        summary += ", with subgraphs and functions as they were";
    }
    let mut model = draft.into_proto();
    let mut data = DataFile::beside(path);
    let mut warning = None;
    if !source.data_files().is_empty() {
        let is_moved = !files::is_same(&path.with_file_name("."), &source.path.with_file_name("."));
        model.visit_tensors(&mut |tensor| {
            if let Err(why) = move_out(&mut data, source, tensor, is_moved) {
                let message =
                    format!("`{}` was not copied, so put its file beside the new model: {why}", tensor.name());
                warning.get_or_insert(Finding::warning(&CENSUS_UNREADABLE, message).about(tensor.name()));
            }
        });
    }
    if model.is_too_large() {
        let why = io::Error::other("it would pass protobuf's limit of 2 GiB; try a smaller --budget");
        return Err(WriteError::new(path, why));
    }
    let mut batch = Batch::new(COMMAND, path);
    data.stage(&mut batch)?;
    if !data.is_empty() {
        summary += &format!(", with weights in {}", data.path.display());
    }
    batch.add(path, Content::Onnx, |out| out.write_all(&model.encode_to_vec()))?;
    batch.commit()?;
    Ok((summary, warning))
}

fn folded(census: &Census) -> Draft<'_> {
    let graph = &*census.graph;
    let old = &graph.model.graph;
    let status_of = |value: ValueId| graph.producer(value).map(|node| census.rulings[node].status);
    let is_folded = |value: ValueId| status_of(value) == Some(Status::Folded);
    let outputs: HashSet<_> = graph.main().results().collect();
    let computed: Vec<_> = graph.main().results().filter(|&value| !is_folded(value)).collect();
    let kept = Excerpt::leading_to(graph, &computed, is_folded);
    let declared_outputs = graph.main().results().zip(&old.output);
    let main = GraphProto {
        name: old.name.clone(),
        doc_string: old.doc_string.clone(),
        metadata_props: old.metadata_props.clone(),
        quantization_annotation: old.quantization_annotation.clone(),
        node: kept.protos().collect(),
        output: declared_outputs.map(|(value, port)| declared(census, value, port)).collect(),
        ..GraphProto::default()
    };

    let mut draft = Draft::with_graph(&graph.model, main);
    for value in graph.values_of(MAIN) {
        let is_used = outputs.contains(&value) || kept.reads(value);
        match graph.values[value].source {
            Source::Input { index, .. } => {
                draft.graph.input.push(declared(census, value, &old.input[index]));
                draft.copy_initializer(graph, value);
            }
            Source::Initializer(_) if is_used => draft.copy_initializer(graph, value),
            Source::Node(_) if is_used && is_folded(value) => {
                let stored = |tensor| TensorProto::of(census.value_name(value), tensor);
                draft.graph.initializer.extend(census.facts[value].value().map(stored));
            }
            _ => {}
        }
    }
    if graph.model.lists_weights_as_inputs() {
        let weights = draft.graph.initializer.iter().map(TensorProto::as_input);
        draft.graph.input.extend(weights);
    }
    draft
}

/// The declaration with every extent that the census knows. A stale one gives way.
fn declared(census: &Census, value: ValueId, old: &ValueInfoProto) -> ValueInfoProto {
    let Signature { dtype, shape } = old.signature();
    let (Some(_), Some(extents)) = (dtype, census.facts[value].extents()) else {
        return old.clone();
    };
    let before = shape.filter(|shape| shape.len() == extents.len()).unwrap_or_default();
    let dim = |(axis, extent): (usize, Option<usize>)| match (extent, before.get(axis)) {
        (Some(extent), _) => GraphDim::Fixed(extent),
        (None, Some(symbol @ GraphDim::Symbol(_))) => symbol.clone(),
        (None, _) => GraphDim::Unknown,
    };
    let shape = Some(extents.into_iter().enumerate().map(dim).collect());
    ValueInfoProto {
        r#type: Some(Signature { dtype, shape }.to_proto()),
        ..old.clone()
    }
}

/// In the model's own folder, a tensor that is external already stays where it is.
fn move_out(data: &mut DataFile, source: &Model, tensor: &mut TensorProto, is_moved: bool) -> Result<(), ValuesError> {
    let bytes = match (tensor.external(), &tensor.raw_data) {
        (Some(_), _) if is_moved => source.external_bytes(tensor)?,
        (None, Some(raw)) if raw.len() > INLINE_BYTES => raw.clone(),
        _ => return Ok(()),
    };
    data.take(tensor, bytes);
    Ok(())
}
