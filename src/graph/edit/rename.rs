//! A copy of a graph with none of its owner's names or notes. It is built up from the fields that a run needs.

use std::collections::HashMap;

use crate::format::onnx::proto::{
    AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, TensorShapeProto, TypeProto, ValueInfoProto,
    tensor_shape_proto::dimension, type_proto,
};

/// Numbers the names in the order in which it meets them.
#[derive(Default)]
pub struct Renamer {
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

    pub fn value(&mut self, name: &mut String) {
        self.rename(name, "value");
    }

    pub fn graph(&mut self, graph: GraphProto) -> GraphProto {
        GraphProto {
            name: Some("graph".into()),
            input: self.each(graph.input, Self::port),
            initializer: self.each(graph.initializer, Self::tensor),
            sparse_initializer: self.each(graph.sparse_initializer, Self::sparse),
            node: self.each(graph.node, Self::node),
            value_info: self.each(graph.value_info, Self::port),
            output: self.each(graph.output, Self::port),
            ..GraphProto::default()
        }
    }

    fn each<T>(&mut self, parts: Vec<T>, renamed: fn(&mut Self, T) -> T) -> Vec<T> {
        parts.into_iter().map(|part| renamed(self, part)).collect()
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
        use type_proto::Value;
        declared.denotation = None;
        match &mut declared.value {
            Some(Value::TensorType(tensor)) => tensor.shape.iter_mut().for_each(|shape| self.axes(shape)),
            Some(Value::SparseTensorType(tensor)) => tensor.shape.iter_mut().for_each(|shape| self.axes(shape)),
            Some(Value::SequenceType(of)) => of.elem_type.iter_mut().for_each(|inner| self.symbols(inner)),
            Some(Value::OptionalType(of)) => of.elem_type.iter_mut().for_each(|inner| self.symbols(inner)),
            Some(Value::MapType(of)) => of.value_type.iter_mut().for_each(|inner| self.symbols(inner)),
            Some(Value::OpaqueType(opaque)) => {
                let names = opaque.domain.iter_mut().chain(&mut opaque.name);
                names.for_each(|name| self.rename(name, "type"));
            }
            None => {}
        }
    }

    fn axes(&mut self, shape: &mut TensorShapeProto) {
        for dim in &mut shape.dim {
            dim.denotation = None;
            if let Some(dimension::Value::DimParam(symbol)) = &mut dim.value {
                self.rename(symbol, "size");
            }
        }
    }

    fn sparse(&mut self, sparse: SparseTensorProto) -> SparseTensorProto {
        SparseTensorProto {
            values: sparse.values.map(|tensor| self.tensor(tensor)),
            indices: sparse.indices.map(|tensor| self.tensor(tensor)),
            dims: sparse.dims,
        }
    }

    fn attribute(&mut self, mut own: AttributeProto) -> AttributeProto {
        own.tp.iter_mut().for_each(|declared| self.symbols(declared));
        own.type_protos.iter_mut().for_each(|declared| self.symbols(declared));
        AttributeProto {
            doc_string: None,
            ref_attr_name: None,
            t: own.t.map(|tensor| self.tensor(*tensor).into()),
            tensors: self.each(own.tensors, Self::tensor),
            sparse_tensor: own.sparse_tensor.map(|sparse| self.sparse(*sparse).into()),
            sparse_tensors: self.each(own.sparse_tensors, Self::sparse),
            ..own
        }
    }

    fn tensor(&mut self, mut tensor: TensorProto) -> TensorProto {
        tensor.name.iter_mut().for_each(|name| self.value(name));
        TensorProto {
            doc_string: None,
            metadata_props: Vec::new(),
            external_data: Vec::new(),
            ..tensor
        }
    }

    fn node(&mut self, mut node: NodeProto) -> NodeProto {
        self.nodes += 1;
        let name = Some(format!("{}{}", node.op_type(), self.nodes));
        node.input.iter_mut().chain(&mut node.output).for_each(|name| self.value(name));
        node.bodies_mut().for_each(|body| *body = self.graph(std::mem::take(body)));
        NodeProto {
            name,
            attribute: self.each(node.attribute, Self::attribute),
            input: node.input,
            output: node.output,
            op_type: node.op_type,
            domain: node.domain,
            ..Default::default()
        }
    }
}
