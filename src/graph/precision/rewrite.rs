//! Writing a graph anew with other float types.
//!
//! Each value is held in the type that its maker gives it, and is cast for a reader that wants another. The graph's
//! own casts between floats are dropped, so no cast is ever followed by its inverse. Ports keep their types.

use std::collections::{HashMap, HashSet};

use super::{
    Precision, Typed,
    masks::{Mask, clamped},
    support::GENERATORS,
};
use crate::{
    format::onnx::{
        FreshNames, ValuesError,
        proto::{GraphProto, ModelProto, NodeProto, TensorProto},
    },
    graph::operators::{BodyId, MAIN, NodeId, Operators, ValueId},
    tensor::{DType, Tensor},
};

/// A constant that one of these reads is a weight. It is not searched for the numbers of a mask.
const WEIGHT_READERS: [&str; 5] = ["Conv", "ConvTranspose", "Gather", "Gemm", "MatMul"];

/// A float in the new graph.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Held {
    name: String,
    dtype: DType,
}

/// A body that is being written.
#[derive(Default)]
struct Scope {
    nodes: Vec<NodeProto>,
    /// The name of each cast that it has made, by its source and its type.
    casts: HashMap<(String, DType), String>,
}

struct Rewriter<'a> {
    typed: &'a Typed,
    graph: &'a Operators,
    precision: &'a Precision,
    names: FreshNames,
    held: HashMap<ValueId, Held>,
    /// Each value as it was before emulation rounded it.
    unrounded: HashMap<ValueId, Held>,
    /// The innermost is last.
    scopes: Vec<Scope>,
    main_outputs: HashSet<ValueId>,
}

impl Typed {
    /// External data that are not converted stay where they are.
    pub fn rewrite(&self, precision: &Precision) -> Result<ModelProto, ValuesError> {
        let graph = &*self.graph;
        let mut rewriter = Rewriter {
            typed: self,
            graph,
            precision,
            names: FreshNames::beside(&graph.model.graph),
            held: HashMap::new(),
            unrounded: HashMap::new(),
            scopes: Vec::new(),
            main_outputs: graph.main().results().collect(),
        };
        Ok(ModelProto {
            graph: Some(rewriter.body(MAIN)?),
            ..graph.model.header.clone()
        })
    }
}

impl Rewriter<'_> {
    fn body(&mut self, body: BodyId) -> Result<GraphProto, ValuesError> {
        let graph = self.graph;
        let mut proto = graph.body_proto(body).clone();
        self.scopes.push(Scope::default());
        for stored in &mut proto.initializer {
            if let Some(converted) = self.converted(graph.find_in(body, stored.name()))? {
                *stored = TensorProto::of(stored.name(), &converted);
            }
        }
        for value in graph
            .values_of(body)
            .into_iter()
            .filter(|&value| graph.producer(value).is_none())
        {
            if let Some(own) = self.typed.float(value) {
                let dtype = self.precision.stored[value].unwrap_or(own);
                self.hold(value, Held { name: graph.values[value].name.to_string(), dtype });
            }
        }

        for &node in &graph.bodies[body].order {
            self.node(node)?;
        }
        let mut delivered = HashMap::new();
        for (port, value) in proto.output.iter_mut().zip(&graph.bodies[body].outputs) {
            if let Some(value) = *value {
                port.name = Some(delivered.entry(value).or_insert_with(|| self.deliver(body, value)).clone());
            }
        }

        proto.node = self.scopes.pop().unwrap_or_default().nodes;
        self.redeclare(body, &mut proto);
        Ok(proto)
    }

    /// The values of a constant, if it is to be stored otherwise than it is.
    fn converted(&self, value: Option<ValueId>) -> Result<Option<Tensor>, ValuesError> {
        let Some(value) = value else { return Ok(None) };
        let Some(dtype) = self.precision.stored[value] else {
            return Ok(self.possible_mask(value).and_then(|constant| self.clamped_mask(&constant)));
        };
        let tensor = match self.graph.producer(value) {
            Some(_) => self.graph.constant(value).ok_or(ValuesError::NotStored)?,
            None => self.graph.stored(value)?.clone(),
        };
        Ok(Some(tensor.cast(dtype)))
    }

    fn possible_mask(&self, value: ValueId) -> Option<Tensor> {
        let graph = self.graph;
        let reads_weights = |&reader: &NodeId| WEIGHT_READERS.contains(&graph.proto(reader).op_type());
        let is_weight = graph.values[value].readers.iter().any(reads_weights);
        let is_rounded = self.precision.rounding.through[value].is_some();
        // In an excerpt, its readers may be missing.
        let may_be = self.typed.float(value) == Some(DType::F32)
            && (is_rounded || graph.values[value].readers.is_empty())
            && !is_weight;
        (may_be && self.precision.rounding.converter_limit.is_some()).then(|| graph.constant(value))?
    }

    /// `None` if the constant stays as it is.
    fn clamped_mask(&self, constant: &Tensor) -> Option<Tensor> {
        let limit = self.precision.rounding.converter_limit?;
        Mask::of(constant).map(|_| clamped(constant, limit))
    }

    fn redeclare(&self, body: BodyId, proto: &mut GraphProto) {
        for port in &mut proto.input {
            if let Some(dtype) = self
                .graph
                .find_in(body, port.name())
                .and_then(|value| self.precision.stored[value])
            {
                port.set_dtype(dtype);
            }
        }
        proto.value_info.retain_mut(|info| {
            let Some(value) = self.graph.find_in(body, info.name()) else {
                return false;
            };
            let Some(held) = self.held.get(&value) else { return true };
            info.set_dtype(held.dtype);
            held.name == info.name()
        });
    }

    fn node(&mut self, node: NodeId) -> Result<(), ValuesError> {
        let (graph, typed) = (self.graph, self.typed);
        let operator = &graph.nodes[node];
        if let Some(source) = typed.cast_source(node) {
            for value in operator.makes() {
                self.hold(value, self.held[&source].clone());
                self.unrounded.insert(value, self.unrounded[&source].clone());
            }
            return Ok(());
        }

        let mut proto = NodeProto {
            name: Some(graph.label(node)),
            ..graph.proto(node).clone()
        };
        let mut compute = self.precision.compute[node];
        if proto.is("Constant") {
            let converted = self.converted(operator.makes().next())?;
            compute = converted.as_ref().map(Tensor::dtype);
            if let Some(tensor) = converted {
                proto.attribute.clear();
                proto = proto.with_tensor("value", &tensor);
            }
        } else if let Some(dtype) = compute.filter(|_| operator.makes().any(|value| typed.float(value).is_some())) {
            proto = self.making(proto, dtype)?;
        }

        for position in 0..operator.inputs.len() {
            let Some((value, own)) = operator.input(position).and_then(|value| Some((value, typed.float(value)?)))
            else {
                continue;
            };
            let is_spared = self.precision.rounding.converter_limit.is_some()
                && !typed.takes_half(node, position)
                && (typed.is_setting(node, position) || !typed.is_computed_in_half(value));
            let held = if is_spared {
                &self.unrounded[&value]
            } else {
                &self.held[&value]
            }
            .clone();
            let wanted = match compute {
                _ if typed.takes_any_float(node) => held.dtype,
                Some(dtype) if typed.takes_half(node, position) => dtype,
                _ => own,
            };
            proto.input[position] = self.read(&held, wanted);
        }
        for (subgraph, &body) in proto.bodies_mut().zip(&operator.bodies) {
            *subgraph = self.body(body)?;
        }

        let mut made = Vec::new();
        for (position, &output) in operator.outputs.iter().enumerate() {
            let Some((value, own)) = output.and_then(|value| Some((value, typed.float(value)?))) else {
                continue;
            };
            let dtype = compute.filter(|_| typed.gives_half(node, position)).unwrap_or(own);
            // The port's name is needed for what leaves the graph.
            let is_port = self.main_outputs.contains(&value) && (dtype != own || self.rounding(value, dtype).is_some());
            if is_port || (dtype != own && self.has_namesake(value)) {
                proto.output[position] = self.names.like(&format!("{}_{dtype}", proto.output[position]));
            }
            made.push((value, Held { name: proto.output[position].clone(), dtype }));
        }
        self.scope().nodes.push(proto);
        made.into_iter().for_each(|(value, held)| self.hold(value, held));
        Ok(())
    }

    /// Whether a body around the value's has another of its name, as a merged decoder's outputs do.
    /// ONNX's checker gives the inner one the outer one's type.
    fn has_namesake(&self, value: ValueId) -> bool {
        let graph = self.graph;
        let holders = graph.producer(value).map(|maker| graph.holders(maker)).unwrap_or_default();
        holders
            .iter()
            .any(|&holder| graph.find_in(graph.nodes[holder].body, &graph.values[value].name).is_some())
    }

    /// For the operators that have the type of their result in an attribute.
    fn making(&self, proto: NodeProto, dtype: DType) -> Result<NodeProto, ValuesError> {
        let code = dtype.onnx_code().into();
        Ok(match proto.op_type() {
            "Cast" => proto.with_int("to", code),
            op if GENERATORS.contains(&op) => proto.with_int("dtype", code),
            "ConstantOfShape" => {
                let value = proto.find("value").and_then(|value| value.t.as_deref());
                let value = value.map(|value| self.graph.model.values(value)).transpose()?;
                let value = value.unwrap_or_else(|| Tensor::from_f32(vec![1], [0.0]));
                proto.with_tensor("value", &self.clamped_mask(&value).unwrap_or(value).cast(dtype))
            }
            _ => proto,
        })
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a body is being written")
    }

    fn rounding(&self, value: ValueId, held_as: DType) -> Option<DType> {
        self.precision.rounding.through[value].filter(|&dtype| dtype != held_as)
    }

    fn hold(&mut self, value: ValueId, mut held: Held) {
        self.unrounded.insert(value, held.clone());
        if let Some(dtype) = self.rounding(value, held.dtype) {
            held = Held { name: self.read(&held, dtype), dtype };
        }
        self.held.insert(value, held);
    }

    /// The name of the value in that type.
    fn read(&mut self, held: &Held, dtype: DType) -> String {
        if held.dtype == dtype {
            return held.name.clone();
        }
        let key = (held.name.clone(), dtype);
        if let Some(name) = self.scopes.iter().find_map(|scope| scope.casts.get(&key)) {
            return name.clone();
        }
        let name = self.names.like(&format!("{}_{dtype}", held.name));
        self.convey(held, dtype, &name);
        self.scope().casts.insert(key, name.clone());
        name
    }

    fn convey(&mut self, held: &Held, dtype: DType, name: &str) {
        let node = if held.dtype == dtype {
            NodeProto::of("Identity", &[&held.name], name)
        } else {
            NodeProto::cast(&held.name, name, dtype)
        };
        let label = self.names.like(&format!("{name}/{}", node.op_type()));
        self.scope().nodes.push(NodeProto { name: Some(label), ..node });
    }

    /// Gives the name under which a body's output leaves it, in its declared type.
    fn deliver(&mut self, body: BodyId, value: ValueId) -> String {
        let own_name = self.graph.values[value].name.to_string();
        let rounding = &self.precision.rounding;
        let is_spared = (body == MAIN && rounding.spares_outputs)
            || (rounding.converter_limit.is_some() && !self.typed.is_computed_in_half(value));
        let held = if is_spared { &self.unrounded } else { &self.held }.get(&value);
        let Some((held, dtype)) = held.cloned().zip(self.typed.float(value)) else {
            return own_name;
        };
        let is_passed_through = body == MAIN && self.graph.producer(value).is_none();
        if is_passed_through || (held.name == own_name && held.dtype == dtype) {
            return own_name;
        }
        let name = if body == MAIN {
            own_name
        } else {
            self.names.like(&format!("{own_name}_{dtype}"))
        };
        self.convey(&held, dtype, &name);
        name
    }
}
