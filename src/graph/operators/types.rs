//! The dtype of every value, from the graph's declarations and each operator's rule. No shapes are worked out.

use std::collections::HashMap;

use typed_index_collections::{TiVec, ti_vec};

use super::{BodyId, Flow, MAIN, NodeId, Operators, Slot, ValueId};
use crate::{
    format::onnx::{plain_domain, proto::TypeProto},
    tensor::DType,
};

#[derive(Clone, Copy, Default)]
struct Type {
    /// Of a container, that of its elements.
    dtype: Option<DType>,
    /// A sequence or an optional.
    is_container: bool,
}

struct Inference<'a> {
    graph: &'a Operators,
    types: TiVec<ValueId, Type>,
}

impl Type {
    fn tensor(dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), is_container: false }
    }

    fn container(dtype: Option<DType>) -> Self {
        Self { dtype, is_container: true }
    }

    fn own_dtype(self) -> Option<DType> {
        if self.is_container {
            Some(DType::Sequence)
        } else {
            self.dtype
        }
    }

    fn declared(declared: &TypeProto) -> Option<Self> {
        let content = declared.content();
        let innermost = content.element().unwrap_or(content);
        let dtype = if innermost.is_string() {
            DType::String
        } else {
            innermost.signature().dtype?
        };
        Some(Self {
            dtype: Some(dtype),
            is_container: declared.is_optional() || content.element().is_some(),
        })
    }
}

impl Operators {
    /// By value. Sequences and optionals are [`DType::Sequence`], and `None` is not known.
    pub fn types(&self) -> TiVec<ValueId, Option<DType>> {
        let mut inference = Inference {
            graph: self,
            types: ti_vec![Type::default(); self.values.len()],
        };
        inference.visit(MAIN);
        inference.types.into_iter().map(Type::own_dtype).collect()
    }
}

impl Inference<'_> {
    /// Takes the types that the body gives its own values. An initializer's counts over a declaration.
    fn take_declared(&mut self, body: BodyId) {
        let graph = self.graph;
        let proto = graph.body_proto(body);
        let ports = proto.value_info.iter().chain(&proto.input).chain(&proto.output);
        let declared: HashMap<_, _> = ports
            .filter_map(|port| Some((port.name(), Type::declared(port.r#type.as_ref()?)?)))
            .collect();
        for (name, &value) in &graph.bodies[body].by_name {
            let sparse = || graph.sparse_initializer(value)?.values.as_ref();
            if let Some(stored) = graph.initializer(value).or_else(sparse) {
                self.types[value] = Type::tensor(stored.dtype());
            } else if let Some(&known) = declared.get(&**name) {
                self.types[value] = known;
            }
        }
    }

    fn visit(&mut self, body: BodyId) {
        let graph = self.graph;
        self.take_declared(body);
        for &node in &graph.bodies[body].order {
            for &inner in &graph.nodes[node].bodies {
                for Flow { from, to } in graph.flows_into(inner) {
                    self.types[to] = self.types[from];
                }
                self.visit(inner);
            }
            for (position, value) in graph.nodes[node].results() {
                if self.types[value].dtype.is_none() {
                    self.types[value] = self.output(node, position);
                }
            }
        }
    }

    fn of(&self, value: Option<ValueId>) -> Type {
        value.map(|value| self.types[value]).unwrap_or_default()
    }

    fn output(&self, node: NodeId, position: usize) -> Type {
        let operator = &self.graph.nodes[node];
        let proto = self.graph.proto(node);
        if !operator.bodies.is_empty() {
            let result = self.of(self.graph.result_for(node, position));
            return if proto.is("SequenceMap") {
                Type::container(result.dtype)
            } else {
                result
            };
        }
        if !["", "com.microsoft"].contains(&plain_domain(proto.domain())) {
            return Type::tensor(self.by_schema(node, position));
        }

        let input = |position: usize| self.of(operator.input(position)).dtype;
        let attribute = |name: &str| proto.find(name).map(|found| DType::from_onnx_code(found.i() as i32));
        let constant = || self.graph.constant(operator.makes().next()?);
        let first_float = || (0..operator.inputs.len()).filter_map(input).find(|dtype| dtype.is_float());
        Type::tensor(match (proto.op_type(), position) {
            ("Identity", _) => return self.of(operator.input(0)),
            ("SequenceConstruct" | "SplitToSequence" | "SequenceErase" | "Optional", _) => {
                return Type::container(input(0));
            }
            ("SequenceInsert", _) => return Type::container(input(1)),
            ("SequenceEmpty", _) => return Type::container(attribute("dtype").unwrap_or(Some(DType::F32))),
            // It may give a tensor or a sequence.
            ("OptionalGetElement", _) => None,
            ("Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "IsNaN" | "IsInf", _)
            | ("OptionalHasElement" | "RegexFullMatch", _)
            | ("Dropout", 1) => Some(DType::Bool),
            ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression" | "SequenceLength", _)
            | ("TopK" | "MaxPool" | "Unique" | "StringSplit", 1..) => Some(DType::I64),
            ("MatMulInteger" | "ConvInteger", _) | ("EmbedLayerNormalization", 1) => Some(DType::I32),
            ("DynamicQuantizeLinear", 1) | ("TfIdfVectorizer", _) => Some(DType::F32),
            ("DynamicQuantizeLinear" | "ImageDecoder", _) => Some(DType::U8),
            ("Cast" | "BitCast", _) => attribute("to").flatten(),
            ("DequantizeLinear", _) => attribute("output_dtype").flatten().or(input(1)),
            ("Where", _) => input(1).or(input(2)),
            ("CastLike" | "QLinearConcat" | "QLinearWhere", _) => input(1),
            ("OneHot" | "GatherBlockQuantized" | "MatMulIntegerToFloat", _) => input(2),
            ("QuantizeLinear", _) if operator.input(2).is_some() => input(2),
            ("QuantizeLinear", _) => attribute("output_dtype").unwrap_or(Some(DType::U8)),
            ("QGemm", _) => input(8).or(Some(DType::F32)),

            ("Constant", _) => constant().map(|tensor| tensor.dtype()),
            ("ConstantOfShape", _) => proto.find("value").map_or(Some(DType::F32), |value| value.t.as_ref()?.dtype()),
            ("RandomNormal" | "RandomUniform", _) => attribute("dtype").unwrap_or(Some(DType::F32)),
            ("RandomNormalLike" | "RandomUniformLike" | "EyeLike" | "Bernoulli", _) => {
                attribute("dtype").unwrap_or(input(0))
            }
            ("Multinomial", _) => attribute("dtype").unwrap_or(Some(DType::I32)),
            ("HannWindow" | "HammingWindow" | "BlackmanWindow" | "MelWeightMatrix", _) => {
                attribute("output_datatype").unwrap_or(Some(DType::F32))
            }
            (
                "LayerNormalization"
                | "SimplifiedLayerNormalization"
                | "SkipLayerNormalization"
                | "SkipSimplifiedLayerNormalization",
                1 | 2,
            ) => Some(DType::F32),
            ("EmbedLayerNormalization" | "QAttention", _) => first_float(),
            _ => self.by_schema(node, position).or(input(0)),
        })
    }

    fn by_schema(&self, node: NodeId, position: usize) -> Option<DType> {
        let graph = self.graph;
        if let Slot::Fixed(dtype) = graph.schema(node)?.output(position)? {
            return dtype;
        }
        let mut alike = graph.inputs_typed_like(node, position);
        alike.find_map(|input| self.of(graph.nodes[node].input(input)).dtype)
    }
}
