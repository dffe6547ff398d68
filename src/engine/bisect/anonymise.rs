//! A case with none of its owner's names, and with as few of their values as the fault allows.

use std::collections::HashMap;

use super::{Fault, Symptom, case::Case, judge::Judge};
use crate::{
    engine::random,
    finding::Finding,
    format::onnx::{
        Model,
        proto::{
            AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto,
            tensor_shape_proto::dimension, type_proto,
        },
    },
    graph::operators::Operators,
    tensor::{Scalar, Tensor},
};

/// A new value is drawn this often before the old one is kept.
const DRAWS: u64 = 3;

#[derive(Default)]
struct Renamer {
    names: HashMap<String, String>,
    nodes: usize,
}

impl Renamer {
    fn rename(&mut self, name: &mut String, kind: &str) {
        if !name.is_empty() {
            let next = format!("{kind}{}", self.names.len());
            name.clone_from(self.names.entry(format!("{kind} {name}")).or_insert(next));
        }
    }

    fn value(&mut self, name: &mut String) {
        self.rename(name, "value");
    }

    fn graph(&mut self, graph: GraphProto) -> GraphProto {
        let mut new = GraphProto {
            name: Some("graph".into()),
            ..GraphProto::default()
        };
        new.input = graph.input.into_iter().map(|port| self.port(port)).collect();
        new.initializer = graph.initializer.into_iter().map(|tensor| self.tensor(tensor)).collect();
        for mut sparse in graph.sparse_initializer {
            sparse.values = sparse.values.map(|tensor| self.tensor(tensor));
            sparse.indices = sparse.indices.map(|tensor| self.tensor(tensor));
            new.sparse_initializer.push(sparse);
        }
        new.node = graph.node.into_iter().map(|node| self.node(node)).collect();
        new.value_info = graph.value_info.into_iter().map(|port| self.port(port)).collect();
        new.output = graph.output.into_iter().map(|port| self.port(port)).collect();
        new
    }

    fn port(&mut self, mut port: ValueInfoProto) -> ValueInfoProto {
        port.name.iter_mut().for_each(|name| self.value(name));
        port.r#type.iter_mut().for_each(|declared| self.symbols(declared));
        ValueInfoProto {
            name: port.name,
            r#type: port.r#type,
            ..Default::default()
        }
    }

    fn symbols(&mut self, declared: &mut TypeProto) {
        declared.denotation = None;
        match &mut declared.value {
            Some(type_proto::Value::TensorType(tensor)) => {
                for dim in tensor.shape.iter_mut().flat_map(|shape| &mut shape.dim) {
                    dim.denotation = None;
                    if let Some(dimension::Value::DimParam(symbol)) = &mut dim.value {
                        self.rename(symbol, "size");
                    }
                }
            }
            Some(type_proto::Value::SequenceType(of)) => of.elem_type.iter_mut().for_each(|inner| self.symbols(inner)),
            Some(type_proto::Value::OptionalType(of)) => of.elem_type.iter_mut().for_each(|inner| self.symbols(inner)),
            _ => {}
        }
    }

    fn tensor(&mut self, mut tensor: TensorProto) -> TensorProto {
        tensor.name.iter_mut().for_each(|name| self.value(name));
        TensorProto {
            doc_string: None,
            metadata_props: Vec::new(),
            ..tensor
        }
    }

    fn node(&mut self, mut node: NodeProto) -> NodeProto {
        self.nodes += 1;
        let name = Some(format!("{}{}", node.op_type(), self.nodes));
        node.input.iter_mut().chain(&mut node.output).for_each(|name| self.value(name));
        node.bodies_mut().for_each(|body| *body = self.graph(std::mem::take(body)));
        let attribute = node.attribute.into_iter().map(|own| AttributeProto {
            doc_string: None,
            t: own.t.map(|tensor| self.tensor(*tensor).into()),
            ..own
        });
        NodeProto {
            name,
            attribute: attribute.collect(),
            input: node.input,
            output: node.output,
            op_type: node.op_type,
            domain: node.domain,
            ..Default::default()
        }
    }
}

/// Functions are inlined, since their names and domains are the user's too.
fn renamed(case: &Case) -> Result<Case, Finding> {
    let graph = Operators::new(case.model.clone()).map_err(|mut faults| faults.remove(0))?;
    let source = graph
        .inlined()
        .self_contained()
        .map_err(|why| Finding::error("onnx/external-data", why.to_string()))?;
    let mut renamer = Renamer::default();
    let is_used = |domain: &str| {
        domain.is_empty()
            || graph
                .order
                .iter()
                .any(|&node| !graph.nodes[node].is_call && graph.proto(node).domain() == domain)
    };
    let proto = ModelProto {
        ir_version: source.ir_version,
        opset_import: source
            .opset_import
            .into_iter()
            .filter(|import| is_used(crate::format::onnx::plain_domain(import.domain())))
            .collect(),
        graph: source.graph.map(|graph| renamer.graph(graph)),
        ..ModelProto::default()
    };
    let mut inputs = case.inputs.clone();
    inputs.iter_mut().for_each(|(name, _)| renamer.value(name));
    Ok(Case {
        model: Model {
            path: "model.onnx".into(),
            ..case.model.derived(proto)
        }
        .into(),
        inputs,
    })
}

/// Random numbers of the same sign and the same order of magnitude. `None` if that gives the same tensor.
fn stand_in(tensor: &Tensor, seed: u64) -> Option<Tensor> {
    let dtype = tensor.dtype();
    if !dtype.is_numeric() || (dtype.is_float() && dtype.size() == 1) {
        return None;
    }
    let stats = tensor.stats();
    let size = if stats.absmax() > 0.0 {
        stats.absmax().log2().ceil().exp2()
    } else {
        1.0
    };
    let lowest = if stats.min < 0.0 { -size } else { 0.0 };
    let draw = |index: usize| {
        let share = random::uniform(seed, index as u64);
        match lowest + share * (size - lowest) {
            x if dtype.is_float() => Scalar::Float(x),
            x if dtype.is_integer() => Scalar::Int((x as i128).max(1.min(stats.min as i128))),
            _ => Scalar::Bool(share < 0.5),
        }
    };
    Some(Tensor::from_scalars(dtype, tensor.shape().to_vec(), (0..tensor.len()).map(draw))).filter(|new| new != tensor)
}

/// The inputs, then every tensor of the model. One that we cannot read is `None`.
fn values_of(case: &Case) -> Vec<(String, Option<Tensor>)> {
    let mut values: Vec<_> = case
        .inputs
        .iter()
        .map(|(name, tensor)| (name.clone(), Some(tensor.clone())))
        .collect();
    case.model
        .to_proto()
        .visit_tensors(&mut |tensor| values.push((tensor.name().into(), case.model.values(tensor).ok())));
    values
}

/// `index` counts as [`values_of`] does.
fn with_value(case: &Case, index: usize, tensor: &Tensor) -> Case {
    let mut inputs = case.inputs.clone();
    inputs
        .iter_mut()
        .skip(index)
        .take(1)
        .for_each(|(_, input)| input.clone_from(tensor));
    let mut proto = case.model.to_proto();
    let mut position = inputs.len();
    proto.visit_tensors(&mut |old| {
        if position == index {
            *old = TensorProto::of(old.name(), tensor);
        }
        position += 1;
    });
    Case { model: case.model.derived(proto).into(), inputs }
}

/// Leaves `kept_values` unset if the fault does not outlive the renaming.
pub fn anonymise(fault: &mut Fault, judge: &mut Judge) -> Result<(), Finding> {
    let mut case = renamed(&fault.case)?;
    let mut shown = judge.observe(&case)?;
    if !shown.is_like(&fault.shown) {
        return Err(Finding::error("bisect/trial", "the fault does not show once the names are replaced"));
    }
    let mut kept = Vec::new();
    'values: for (index, (name, tensor)) in values_of(&case).into_iter().enumerate() {
        let draws = tensor
            .iter()
            .flat_map(|tensor| (0..DRAWS).filter_map(move |draw| stand_in(tensor, index as u64 * DRAWS + draw)));
        for new in draws {
            let changed = with_value(&case, index, &new);
            let observed = judge.observe(&changed)?;
            // Other numbers may make any model fail, so an error must stay the very same.
            if observed.is_like(&shown) && (fault.symptom != Symptom::Error || observed.detail == shown.detail) {
                case = changed;
                shown = observed;
                continue 'values;
            }
        }
        let described = tensor.map(|tensor| {
            format!(
                " {tensor}{}",
                tensor.elements_text(8).map(|text| format!(" = {text}")).unwrap_or_default()
            )
        });
        kept.push(format!("`{name}`{}", described.unwrap_or_default()));
    }
    let graph = Operators::new(case.model.clone()).map_err(|mut faults| faults.remove(0))?;
    let holds_values =
        |node: &&NodeProto| node.domain() == "ai.onnx.ml" || (node.is("Constant") && node.find("value").is_none());
    kept.extend(
        graph
            .order
            .iter()
            .map(|&node| graph.proto(node))
            .filter(holds_values)
            .map(|node| format!("the attributes of `{}`", node.name())),
    );
    fault.case = case;
    fault.shown = shown;
    fault.kept_values = Some(kept);
    Ok(())
}
