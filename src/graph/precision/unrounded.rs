//! A model that computes in float32 and does not quantise its activations. Its weights keep their values.
//!
//! Rounding makes a cached step differ from a fresh pass, and a row in a batch from the same row alone. It excuses a
//! difference only if that is gone here.

use std::{collections::HashMap, sync::Arc};

use crate::{
    format::onnx::{
        Model,
        proto::{GraphProto, NodeProto},
    },
    graph::edit::{Draft, FreshNames, Splice},
    tensor::DType,
};

/// It fuses a `DequantizeLinear` and a `MatMul` into an operator that quantises its activations, and so must be off.
pub const QUANTISING_OPTIMISER: &str = "QDQSelectorActionTransformer";

/// Attributes that name an element type.
const TYPE_ATTRIBUTES: [&str; 3] = ["to", "dtype", "output_dtype"];
/// The least `accuracy_level` at which `MatMulNBits` rounds its activations.
const ROUNDING_LEVEL: i64 = 2;
/// Operators that quantise activations inside, where no rewrite reaches.
const CLOSED_QUANTISERS: [&str; 3] = ["QAttention", "DynamicQuantizeLSTM", "QMoE"];
/// Even for a weight, since ONNX Runtime's optimisers may make the operator that reads it round its activations.
const CONVERTERS: [&str; 3] = ["QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear"];

/// How a model rounds.
#[derive(Default)]
pub struct Rounding {
    /// Whether it has 16-bit floats or quantises its activations, or an optimiser may make it do so.
    pub is_present: bool,
    /// An operator whose rounding cannot be taken out.
    pub remains_in: Option<String>,
}

impl Rounding {
    pub fn of(models: &[Arc<Model>]) -> Self {
        let mut rewriter = Rewriter::default();
        for model in models {
            rewriter.quantised.clear();
            rewriter.main(&mut model.graph.clone(), &mut Splice::beside(&model.graph));
        }
        rewriter.rounding
    }
}

pub fn unrounded(model: &Model) -> Model {
    let mut draft = Draft::of(model);
    let mut splice = Splice::beside(&model.graph);
    let mut rewriter = Rewriter::default();
    rewriter.main(&mut draft.graph, &mut splice);
    for function in &mut draft.header.functions {
        function.value_info.clear();
        rewriter.nodes(&mut function.node, &mut splice);
    }
    draft.finish()
}

/// An activation that a node turns into integers.
struct Quantised {
    source: String,
    scale: String,
    zero_point: String,
}

#[derive(Default)]
struct Rewriter {
    rounding: Rounding,
    /// By the name of the integers.
    quantised: HashMap<String, Quantised>,
}

fn is_half(code: i64) -> bool {
    [DType::F16, DType::BF16].iter().any(|half| i64::from(half.onnx_code()) == code)
}

/// Empty for one that is left out.
fn input(node: &NodeProto, index: usize) -> &str {
    node.input.get(index).map_or("", String::as_str)
}

impl Rewriter {
    fn main(&mut self, graph: &mut GraphProto, splice: &mut Splice) {
        self.nodes(&mut graph.node, splice);
        self.widen_weights_and_ports(graph, &mut splice.names);
    }

    fn nodes(&mut self, nodes: &mut Vec<NodeProto>, splice: &mut Splice) {
        splice.replace_each(nodes, &mut |splice, mut node| {
            for body in node.bodies_mut() {
                self.widen_weights_and_ports(body, &mut splice.names);
            }
            self.widen_attributes(&mut node);
            self.node(node, splice);
        });
    }

    fn widen_weights_and_ports(&mut self, graph: &mut GraphProto, names: &mut FreshNames) {
        let mut casts = Vec::new();
        for weight in graph.initializer.iter_mut().filter(|weight| is_half(weight.data_type().into())) {
            self.rounding.is_present = true;
            let name = weight.name().to_owned();
            graph.input.retain(|input| input.name() != name);
            weight.name = Some(names.like(&name));
            casts.push(NodeProto::cast(weight.name(), &name, DType::F32));
        }
        graph.node.splice(..0, casts);
        graph.value_info.clear();
        for port in graph.input.iter_mut().chain(&mut graph.output) {
            if matches!(port.signature().dtype, Some(DType::F16 | DType::BF16)) {
                self.rounding.is_present = true;
                port.set_dtype(DType::F32);
            }
        }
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

    fn node(&mut self, mut node: NodeProto, splice: &mut Splice) {
        let Some(output) = node.output.first().cloned() else {
            return splice.push(node);
        };
        let name = node.name().to_owned();
        let constant = node.find("value").and_then(|value| value.t.as_ref());
        let holds_half = constant.is_some_and(|tensor| is_half(tensor.data_type().into()));
        let result = match node.op_type() {
            "Constant" | "ConstantOfShape" if holds_half => {
                node.name = None;
                let half = splice.names.like(&output);
                node.output[0].clone_from(&half);
                splice.push(node);
                widened(&half, splice)
            }
            "MatMulInteger" => self.integer_product(&node, [2, 3], splice),
            "ConvInteger" => self.integer_convolution(&node, splice),
            "MatMulIntegerToFloat" => {
                let product = self.integer_product(&node, [4, 5], splice);
                let scaled = add("Mul", &[&product, input(&node, 2)], splice);
                scaled_and_shifted(&scaled, input(&node, 3), input(&node, 6), splice)
            }
            "DynamicQuantizeMatMul" => {
                self.rounding.is_present = true;
                let weight = self.steps(input(&node, 1), input(&node, 3), splice);
                let product = add("MatMul", &[input(&node, 0), &weight], splice);
                scaled_and_shifted(&product, input(&node, 2), input(&node, 4), splice)
            }
            "DequantizeLinear" => match self.quantised.get(input(&node, 0)) {
                Some(own) if own.scale == input(&node, 1) && own.zero_point == input(&node, 2) => own.source.clone(),
                _ => return self.keep(node, splice),
            },
            _ => return self.keep(node, splice),
        };
        splice.push(NodeProto::of("Identity", &[&result], &output).named(name));
    }

    /// A quantiser stays, since its scale may be read. The nodes that are rewritten pass its integers by.
    fn keep(&mut self, node: NodeProto, splice: &mut Splice) {
        let op = node.op_type();
        let is_closed = CLOSED_QUANTISERS.contains(&op);
        let reads_integers = op != "Shape" && node.input.iter().any(|name| self.quantised.contains_key(name));
        let quantises_cache = node.find("k_quant_type").is_some_and(|kind| kind.s() != b"NONE");
        if is_closed || reads_integers || quantises_cache {
            self.rounding.remains_in.get_or_insert_with(|| op.into());
        }
        self.rounding.is_present |= is_closed || quantises_cache || CONVERTERS.contains(&op);

        let (scale, zero_point) = match (op, &node.output[..]) {
            ("DynamicQuantizeLinear", [_, scale, zero_point]) => (scale.clone(), zero_point.clone()),
            ("QuantizeLinear", _) => (input(&node, 1).into(), input(&node, 2).into()),
            _ => return splice.push(node),
        };
        let source = input(&node, 0).into();
        self.quantised
            .insert(node.output[0].clone(), Quantised { source, scale, zero_point });
        splice.push(node);
    }

    /// Of the node's first two inputs, whose zero points are the inputs at these places.
    fn integer_product(&self, node: &NodeProto, zero_points: [usize; 2], splice: &mut Splice) -> String {
        let left = self.steps(input(node, 0), input(node, zero_points[0]), splice);
        let right = self.steps(input(node, 1), input(node, zero_points[1]), splice);
        add("MatMul", &[&left, &right], splice)
    }

    fn integer_convolution(&self, node: &NodeProto, splice: &mut Splice) -> String {
        let picture = self.steps(input(node, 0), input(node, 2), splice);
        let kernel = self.steps(input(node, 1), input(node, 3), splice);
        let output = splice.names.like(&format!("{picture}/Conv"));
        splice.push(NodeProto {
            attribute: node.attribute.clone(),
            ..NodeProto::of("Conv", &[&picture, &kernel], &output)
        });
        output
    }

    /// The integers less their zero point, as floats. For an activation, they are not rounded to whole steps.
    fn steps(&self, integers: &str, zero_point: &str, splice: &mut Splice) -> String {
        if let Some(own) = self.quantised.get(integers).filter(|own| own.zero_point == zero_point) {
            return add("Div", &[&own.source, &own.scale], splice);
        }
        let floats = widened(integers, splice);
        if zero_point.is_empty() {
            return floats;
        }
        let zero_point = widened(zero_point, splice);
        add("Sub", &[&floats, &zero_point], splice)
    }
}

fn scaled_and_shifted(value: &str, scale: &str, bias: &str, splice: &mut Splice) -> String {
    let scaled = add("Mul", &[value, scale], splice);
    if bias.is_empty() {
        scaled
    } else {
        add("Add", &[&scaled, bias], splice)
    }
}

fn widened(value: &str, splice: &mut Splice) -> String {
    splice.cast(value, DType::F32, &format!("{value}/float32"))
}

/// Gives the name of the new node's output.
fn add(op: &str, inputs: &[&str], splice: &mut Splice) -> String {
    splice.add(op, inputs, &format!("{}/{op}", inputs[0]))
}
