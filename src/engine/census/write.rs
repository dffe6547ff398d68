//! Saving the folded model.

use std::{collections::HashSet, io::Write, path::Path};

use prost::Message;

use super::{Census, Status, rules::CENSUS_UNREADABLE};
use crate::{
    finding::Finding,
    format::{
        files::{self, Batch, Content, Target, WriteError},
        onnx::{
            DataFile, GraphDim, INLINE_BYTES, Model, Signature, ValuesError,
            proto::{GraphProto, ModelProto, TensorProto, ValueInfoProto},
        },
    },
    graph::operators::{MAIN, Operators, Source, ValueId},
    tensor::counted,
};

const COMMAND: &str = "census";

/// Finds out before the work starts whether the folded model could go there.
pub fn check_writable(source: &Model, path: &Path) -> Result<(), WriteError> {
    source
        .data_files()
        .into_iter()
        .for_each(|location| files::mark_as_input(&source.path.with_file_name(location)));
    let mut target = Target::new(COMMAND, path);
    target.check_writable(path, Content::Onnx)?;
    if source.data_files().is_empty() {
        return Ok(());
    }
    target.check_writable(&DataFile::beside(path).path, Content::Onnx)
}

/// Gives a summary, and a warning if external data could not be copied.
pub fn write(census: &Census, path: &Path) -> Result<(String, Option<Finding>), Finding> {
    let source = &census.graph.model;
    check_writable(source, path)?;
    let graph = folded_graph(census);
    let mut summary = format!(
        "wrote {}: {} of {}",
        path.display(),
        graph.node.len(),
        counted(source.graph.node.len(), "node")
    );
    if census.graph.bodies.len() > 1 {
        summary += ", with subgraphs and functions as they were";
    }
    let mut model = ModelProto { graph: Some(graph), ..source.header.clone() };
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
        return Err(files::unwritable(path, "it would pass protobuf's limit of 2 GiB; try a smaller --budget"));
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

fn folded_graph(census: &Census) -> GraphProto {
    let (graph, old) = (&census.graph, &census.graph.model.graph);
    let is_folded = |value: ValueId| {
        graph
            .producer(value)
            .is_some_and(|node| census.rulings[node].status == Status::Folded)
    };
    let results: Vec<_> = graph.main().results().collect();
    let is_kept = graph.needed_for(&results, is_folded);
    let outputs: HashSet<_> = results.iter().collect();
    let is_used =
        |value: ValueId| outputs.contains(&value) || graph.values[value].readers.iter().any(|&reader| is_kept[reader]);
    let mut new = GraphProto {
        name: old.name.clone(),
        doc_string: old.doc_string.clone(),
        ..GraphProto::default()
    };
    new.metadata_props.clone_from(&old.metadata_props);
    new.quantization_annotation.clone_from(&old.quantization_annotation);
    new.node = graph
        .main()
        .order
        .iter()
        .filter(|&&node| is_kept[node])
        .map(|&node| graph.proto(node).clone())
        .collect();
    for (id, value) in graph.values.iter_enumerated().filter(|(_, value)| value.body == MAIN) {
        match value.source {
            Source::Input { index, .. } => {
                new.input.push(declared(census, id, &old.input[index]));
                keep_initializer(&mut new, graph, id);
            }
            _ if !is_used(id) => {}
            Source::Initializer(_) => keep_initializer(&mut new, graph, id),
            Source::Node(_) => {
                let folded = census.facts[id].value().filter(|_| is_folded(id));
                new.initializer
                    .extend(folded.map(|tensor| TensorProto::of(&value.name, tensor)));
            }
        }
    }
    if (1..4).contains(&graph.model.header.ir_version()) {
        new.input.extend(new.initializer.iter().map(TensorProto::as_input));
    }
    new.output = results
        .iter()
        .zip(&old.output)
        .map(|(&id, output)| declared(census, id, output))
        .collect();
    new
}

fn keep_initializer(new: &mut GraphProto, graph: &Operators, value: ValueId) {
    new.initializer.extend(graph.initializer(value).cloned());
    new.sparse_initializer.extend(graph.sparse_initializer(value).cloned());
}

/// The declaration with every extent that the census knows. A stale one gives way.
fn declared(census: &Census, value: ValueId, old: &ValueInfoProto) -> ValueInfoProto {
    let (signature, mut new) = (old.signature(), old.clone());
    if let Some(extents) = census.facts[value].extents().filter(|_| signature.dtype.is_some()) {
        let before = signature.shape.filter(|shape| shape.len() == extents.len());
        let dim = |(axis, extent): (usize, Option<usize>)| match (extent, before.as_ref().map(|shape| &shape[axis])) {
            (Some(extent), _) => GraphDim::Fixed(extent),
            (None, Some(symbol @ GraphDim::Symbol(_))) => symbol.clone(),
            (None, _) => GraphDim::Unknown,
        };
        let shape = Some(extents.into_iter().enumerate().map(dim).collect());
        new.r#type = Some(Signature { dtype: signature.dtype, shape }.to_proto());
    }
    new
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
