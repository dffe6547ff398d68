//! Making the parts of a graph.

use crate::{
    format::onnx::{
        Signature,
        proto::{
            AttributeProto, GraphProto, NodeProto, StringStringEntryProto, TensorProto, TypeProto, ValueInfoProto,
            attribute_proto::AttributeType,
        },
    },
    tensor::{DType, Tensor},
};

impl NodeProto {
    /// A standard operator with one output.
    pub fn of(op: &str, inputs: &[&str], output: &str) -> Self {
        Self {
            op_type: Some(op.into()),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: vec![output.into()],
            ..Self::default()
        }
    }

    pub fn cast(from: &str, to: &str, dtype: DType) -> Self {
        Self::of("Cast", &[from], to).with_dtype("to", dtype)
    }

    pub fn named(self, name: String) -> Self {
        Self { name: Some(name), ..self }
    }

    pub fn with_tensor(self, name: &str, tensor: &Tensor) -> Self {
        let t = Some(Box::new(TensorProto::of("", tensor)));
        self.with_attribute(name, AttributeType::Tensor, AttributeProto { t, ..Default::default() })
    }

    pub fn with_int(self, name: &str, value: i64) -> Self {
        self.with_attribute(name, AttributeType::Int, AttributeProto { i: Some(value), ..Default::default() })
    }

    pub fn with_text(self, name: &str, text: &'static str) -> Self {
        self.with_attribute(name, AttributeType::String, AttributeProto { s: Some(text.into()), ..Default::default() })
    }

    pub fn with_ints(self, name: &str, values: &[i64]) -> Self {
        let ints = values.to_vec();
        self.with_attribute(name, AttributeType::Ints, AttributeProto { ints, ..Default::default() })
    }

    /// A subgraph of these nodes, which reads only outer values and gives one result.
    pub fn with_branch(self, name: &str, nodes: Vec<Self>, result: &str) -> Self {
        let g = Some(Box::new(GraphProto {
            name: Some(name.into()),
            node: nodes,
            output: vec![ValueInfoProto::untyped(result)],
            ..GraphProto::default()
        }));
        self.with_attribute(name, AttributeType::Graph, AttributeProto { g, ..Default::default() })
    }

    pub fn with_float(self, name: &str, value: f32) -> Self {
        self.with_attribute(name, AttributeType::Float, AttributeProto { f: Some(value), ..Default::default() })
    }

    pub fn with_dtype(self, name: &str, dtype: DType) -> Self {
        self.with_int(name, dtype.onnx_code().into())
    }

    /// In place of any attribute of that name.
    fn with_attribute(mut self, name: &str, kind: AttributeType, mut attribute: AttributeProto) -> Self {
        attribute.name = Some(name.into());
        attribute.set_type(kind);
        self.attribute.retain(|other| other.name() != name);
        self.attribute.push(attribute);
        self
    }

    /// Makes it read another value. Its subgraphs still read the old one.
    pub fn redirect(&mut self, from: &str, to: &str) {
        for input in self.input.iter_mut().filter(|input| *input == from) {
            to.clone_into(input);
        }
    }
}

impl ValueInfoProto {
    /// For an output, whose type ONNX Runtime works out.
    pub fn untyped(name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    pub fn typed(name: &str, declared: TypeProto) -> Self {
        Self { r#type: Some(declared), ..Self::untyped(name) }
    }

    pub fn of_any_shape(name: &str, dtype: DType) -> Self {
        Self::typed(name, Signature { dtype: Some(dtype), shape: None }.to_proto())
    }
}

impl StringStringEntryProto {
    pub fn of(key: &str, value: &str) -> Self {
        Self { key: Some(key.into()), value: Some(value.into()) }
    }
}
