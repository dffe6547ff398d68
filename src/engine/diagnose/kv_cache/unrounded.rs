//! A decoder that computes in float32 and does not quantise its activations. Its weights keep their values.
//!
//! Rounding makes a cached step differ from a fresh pass. It excuses a difference only if that is gone here.

use std::collections::HashMap;

use crate::{
    format::onnx::{
        FreshNames, Model,
        proto::{GraphProto, NodeProto, ValueInfoProto, type_proto},
    },
    tensor::DType,
};

/// Attributes that name an element type.
const TYPE_ATTRIBUTES: [&str; 3] = ["to", "dtype", "output_dtype"];
/// The least `accuracy_level` at which `MatMulNBits` rounds its activations.
const ROUNDING_LEVEL: i64 = 2;
/// Operators that quantise activations inside, where no rewrite reaches.
const CLOSED_QUANTISERS: [&str; 3] = ["QAttention", "DynamicQuantizeLSTM", "QMoE"];
/// Even for a weight, since ONNX Runtime's optimisers may make the operator that reads it round its activations.
const CONVERTERS: [&str; 3] = ["QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear"];

/// How a decoder rounds.
#[derive(Default)]
pub struct Rounding {
    /// Whether it has 16-bit floats or quantises its activations, or an optimiser may make it do so.
    pub is_present: bool,
    /// An operator whose rounding cannot be taken out.
    pub remains_in: Option<String>,
}

impl Rounding {
    pub fn of<'a>(models: impl Iterator<Item = &'a Model>) -> Self {
        let mut rounding = Self::default();
        for model in models {
            Rewriter::new(model, &mut rounding).graph(&mut model.graph.clone());
        }
        rounding
    }
}

pub fn unrounded(model: &Model) -> Model {
    let mut proto = model.to_proto();
    let mut rounding = Rounding::default();
    let mut rewriter = Rewriter::new(model, &mut rounding);
    proto.graph.iter_mut().for_each(|graph| rewriter.graph(graph));
    for function in &mut proto.functions {
        function.value_info.clear();
        function.node = rewriter.nodes(std::mem::take(&mut function.node));
    }
    proto.visit_tensors(&mut model.referrer());
    model.derived(proto)
}

/// An activation that a node turns into integers.
#[derive(Clone)]
struct Quantised {
    source: String,
    scale: String,
    zero_point: String,
}

struct Rewriter<'a> {
    rounding: &'a mut Rounding,
    names: FreshNames,
    /// By the name of the integers.
    quantised: HashMap<String, Quantised>,
    /// What has been made of the present list of nodes so far.
    made: Vec<NodeProto>,
}

fn is_half(code: i64) -> bool {
    [DType::F16, DType::BF16].iter().any(|half| i64::from(half.onnx_code()) == code)
}

/// Empty for one that is left out.
fn input(node: &NodeProto, index: usize) -> &str {
    node.input.get(index).map_or("", String::as_str)
}

impl<'a> Rewriter<'a> {
    fn new(model: &Model, rounding: &'a mut Rounding) -> Self {
        Self {
            rounding,
            names: FreshNames::beside(&model.graph),
            quantised: HashMap::new(),
            made: Vec::new(),
        }
    }

    fn graph(&mut self, graph: &mut GraphProto) {
        let mut casts = Vec::new();
        for weight in graph.initializer.iter_mut().filter(|weight| is_half(weight.data_type().into())) {
            self.rounding.is_present = true;
            let name = weight.name().to_owned();
            graph.input.retain(|input| input.name() != name);
            weight.name = Some(self.names.like(&name));
            casts.push(NodeProto::cast(weight.name(), &name, DType::F32));
        }
        graph.value_info.clear();
        graph
            .input
            .iter_mut()
            .chain(&mut graph.output)
            .for_each(|port| self.widen_port(port));
        casts.extend(self.nodes(std::mem::take(&mut graph.node)));
        graph.node = casts;
    }

    fn widen_port(&mut self, port: &mut ValueInfoProto) {
        if let Some(type_proto::Value::TensorType(tensor)) = port.r#type.as_mut().and_then(|kind| kind.value.as_mut())
            && is_half(tensor.elem_type().into())
        {
            self.rounding.is_present = true;
            tensor.elem_type = Some(DType::F32.onnx_code());
        }
    }

    fn nodes(&mut self, nodes: Vec<NodeProto>) -> Vec<NodeProto> {
        let outer = std::mem::take(&mut self.made);
        for mut node in nodes {
            node.bodies_mut().for_each(|body| self.graph(body));
            self.widen_attributes(&mut node);
            self.node(node);
        }
        std::mem::replace(&mut self.made, outer)
    }

    fn widen_attributes(&mut self, node: &mut NodeProto) {
        for attribute in &mut node.attribute {
            if TYPE_ATTRIBUTES.contains(&attribute.name()) && is_half(attribute.i()) {
                self.rounding.is_present = true;
                attribute.i = Some(DType::F32.onnx_code().into());
            } else if attribute.name() == "accuracy_level" && attribute.i() >= ROUNDING_LEVEL {
                self.rounding.is_present = true;
                attribute.i = Some(0);
            }
        }
    }

    fn node(&mut self, mut node: NodeProto) {
        let Some(output) = node.output.first().cloned() else {
            return self.made.push(node);
        };
        let holds_half = node
            .find("value")
            .and_then(|value| value.t.as_ref())
            .is_some_and(|tensor| is_half(tensor.data_type().into()));
        let result = match node.op_type() {
            "Constant" | "ConstantOfShape" if holds_half => {
                let half = self.names.like(&output);
                node.output[0].clone_from(&half);
                self.made.push(node);
                self.cast(&half)
            }
            "MatMulInteger" => self.integer_product(&node, [2, 3]),
            "MatMulIntegerToFloat" => {
                let product = self.integer_product(&node, [4, 5]);
                let scaled = self.add("Mul", &[&product, input(&node, 2)]);
                self.scaled_and_shifted(&scaled, input(&node, 3), input(&node, 6))
            }
            "DynamicQuantizeMatMul" => {
                self.rounding.is_present = true;
                let weight = self.steps(input(&node, 1), input(&node, 3));
                let product = self.add("MatMul", &[input(&node, 0), &weight]);
                self.scaled_and_shifted(&product, input(&node, 2), input(&node, 4))
            }
            "DequantizeLinear" => match self.quantised.get(input(&node, 0)) {
                Some(own) if own.scale == input(&node, 1) && own.zero_point == input(&node, 2) => own.source.clone(),
                _ => return self.keep(node),
            },
            _ => return self.keep(node),
        };
        self.made.push(NodeProto::of("Identity", &[&result], &output));
    }

    /// A quantiser stays, since its scale may be read. The nodes that are rewritten pass its integers by.
    fn keep(&mut self, node: NodeProto) {
        let op = node.op_type();
        let is_closed = CLOSED_QUANTISERS.contains(&op);
        let reads_integers = op != "Shape" && node.input.iter().any(|name| self.quantised.contains_key(name));
        let quantises_cache = node.find("k_quant_type").is_some_and(|kind| kind.s() != b"NONE");
        if is_closed || reads_integers || quantises_cache {
            self.rounding.remains_in.get_or_insert_with(|| op.into());
        }
        self.rounding.is_present |= is_closed || quantises_cache || CONVERTERS.contains(&op);

        let parameters = match (op, &node.output[..]) {
            ("DynamicQuantizeLinear", [_, scale, zero_point]) => Some((&**scale, &**zero_point)),
            ("QuantizeLinear", _) => Some((input(&node, 1), input(&node, 2))),
            _ => None,
        };
        if let Some((scale, zero_point)) = parameters {
            let quantised = Quantised {
                source: input(&node, 0).into(),
                scale: scale.into(),
                zero_point: zero_point.into(),
            };
            self.quantised.insert(node.output[0].clone(), quantised);
        }
        self.made.push(node);
    }

    /// Of the node's first two inputs, whose zero points are the inputs at these places.
    fn integer_product(&mut self, node: &NodeProto, zero_points: [usize; 2]) -> String {
        let left = self.steps(input(node, 0), input(node, zero_points[0]));
        let right = self.steps(input(node, 1), input(node, zero_points[1]));
        self.add("MatMul", &[&left, &right])
    }

    /// The integers less their zero point, as floats. For an activation, they are not rounded to whole steps.
    fn steps(&mut self, integers: &str, zero_point: &str) -> String {
        if let Some(own) = self.quantised.get(integers).filter(|own| own.zero_point == zero_point).cloned() {
            return self.add("Div", &[&own.source, &own.scale]);
        }
        let floats = self.cast(integers);
        if zero_point.is_empty() {
            return floats;
        }
        let zero_point = self.cast(zero_point);
        self.add("Sub", &[&floats, &zero_point])
    }

    fn scaled_and_shifted(&mut self, value: &str, scale: &str, bias: &str) -> String {
        let scaled = self.add("Mul", &[value, scale]);
        if bias.is_empty() {
            scaled
        } else {
            self.add("Add", &[&scaled, bias])
        }
    }

    fn cast(&mut self, value: &str) -> String {
        let output = self.names.like(&format!("{value}/float32"));
        self.made.push(NodeProto::cast(value, &output, DType::F32));
        output
    }

    /// Gives the name of the new node's output.
    fn add(&mut self, op: &str, inputs: &[&str]) -> String {
        let output = self.names.like(&format!("{}/{op}", inputs[0]));
        self.made.push(NodeProto::of(op, inputs, &output));
        output
    }
}
