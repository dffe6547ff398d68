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
        ValuesError,
        proto::{GraphProto, ModelProto, NodeProto, TensorProto},
    },
    graph::{
        edit::{Draft, Splice},
        operators::{BodyId, MAIN, NodeId, Operators, ValueId},
    },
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

/// The name of each cast that a body has made, by its source and its type.
type Casts = HashMap<(String, DType), String>;

struct Rewriter<'a> {
    typed: &'a Typed,
    graph: &'a Operators,
    precision: &'a Precision,
    splice: Splice,
    held: HashMap<ValueId, Held>,
    /// Each value as it was before emulation rounded it.
    unrounded: HashMap<ValueId, Held>,
    /// For each body that is being written, the innermost last.
    casts: Vec<Casts>,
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
            splice: Splice::beside(&graph.model.graph),
            held: HashMap::new(),
            unrounded: HashMap::new(),
            casts: Vec::new(),
            main_outputs: graph.main().results().collect(),
        };
        Ok(Draft::with_graph(&graph.model, rewriter.body(MAIN)?).into_proto())
    }
}

impl Rewriter<'_> {
    fn body(&mut self, body: BodyId) -> Result<GraphProto, ValuesError> {
        let graph = self.graph;
        let mut proto = graph.body_proto(body).clone();
        self.splice.begin_body();
        self.casts.push(Casts::new());
        self.convert_initializers(body, &mut proto)?;
        self.hold_given(body);
        for &node in &graph.bodies[body].order {
            self.node(node)?;
        }
        let mut delivered = HashMap::new();
        for (port, value) in proto.output.iter_mut().zip(&graph.bodies[body].outputs) {
            if let Some(value) = *value {
                port.name = Some(delivered.entry(value).or_insert_with(|| self.deliver(body, value)).clone());
            }
        }
        self.casts.pop();
        proto.node = self.splice.end_body();
        self.redeclare(body, &mut proto);
        Ok(proto)
    }

    fn convert_initializers(&self, body: BodyId, proto: &mut GraphProto) -> Result<(), ValuesError> {
        for stored in &mut proto.initializer {
            if let Some(converted) = self.converted(self.graph.find_in(body, stored.name()))? {
                *stored = TensorProto::of(stored.name(), &converted);
            }
        }
        Ok(())
    }

    /// Holds the floats among the body's inputs and initializers.
    fn hold_given(&mut self, body: BodyId) {
        let graph = self.graph;
        for value in graph.values_of(body) {
            if graph.producer(value).is_none()
                && let Some(own) = self.typed.float(value)
            {
                let dtype = self.precision.stored[value].unwrap_or(own);
                self.hold(value, Held { name: graph.values[value].name.to_string(), dtype });
            }
        }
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

    fn acts_as_converter(&self) -> bool {
        self.precision.converter_limit.is_some()
    }

    fn possible_mask(&self, value: ValueId) -> Option<Tensor> {
        if !self.acts_as_converter() || self.typed.float(value) != Some(DType::F32) {
            return None;
        }
        let graph = self.graph;
        let readers = &graph.values[value].readers;
        let reads_weights = |&reader: &NodeId| WEIGHT_READERS.contains(&graph.proto(reader).op_type());
        // In an excerpt, its readers may be missing.
        let may_be_rounded = self.precision.rounded[value].is_some() || readers.is_empty();
        if readers.iter().any(reads_weights) || !may_be_rounded {
            return None;
        }
        graph.constant(value)
    }

    /// `None` if the constant stays as it is.
    fn clamped_mask(&self, constant: &Tensor) -> Option<Tensor> {
        let limit = self.precision.converter_limit?;
        Mask::of(constant).map(|_| clamped(constant, limit))
    }

    fn redeclare(&self, body: BodyId, proto: &mut GraphProto) {
        for port in &mut proto.input {
            let value = self.graph.find_in(body, port.name());
            if let Some(dtype) = value.and_then(|value| self.precision.stored[value]) {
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
        let graph = self.graph;
        let operator = &graph.nodes[node];
        if let Some(source) = self.typed.cast_source(node) {
            for value in operator.makes() {
                self.hold(value, self.held[&source].clone());
                self.unrounded.insert(value, self.unrounded[&source].clone());
            }
            return Ok(());
        }

        let (mut proto, compute) = self.with_new_attributes(node)?;
        self.cast_operands(node, &mut proto, compute);
        for (subgraph, &body) in proto.bodies_mut().zip(&operator.bodies) {
            *subgraph = self.body(body)?;
        }
        let made = self.name_results(node, &mut proto, compute);
        self.splice.push(proto);
        for (value, held) in made {
            self.hold(value, held);
        }
        Ok(())
    }

    /// A copy of the node, and the type that it is to compute in.
    fn with_new_attributes(&self, node: NodeId) -> Result<(NodeProto, Option<DType>), ValuesError> {
        let operator = &self.graph.nodes[node];
        let mut proto = self.graph.proto(node).clone().named(self.graph.label(node));
        if proto.is("Constant") {
            let Some(tensor) = self.converted(operator.makes().next())? else {
                return Ok((proto, None));
            };
            proto.attribute.clear();
            return Ok((proto.with_tensor("value", &tensor), Some(tensor.dtype())));
        }
        let compute = self.precision.compute[node];
        if let Some(dtype) = compute
            && operator.makes().any(|value| self.typed.float(value).is_some())
        {
            proto = self.making(proto, dtype)?;
        }
        Ok((proto, compute))
    }

    fn cast_operands(&mut self, node: NodeId, proto: &mut NodeProto, compute: Option<DType>) {
        let typed = self.typed;
        for (position, value) in typed.graph.nodes[node].operands() {
            let Some(own) = typed.float(value) else { continue };
            let takes_half = typed.takes_half(node, position);
            let is_spared = self.acts_as_converter()
                && !takes_half
                && (typed.is_setting(node, position) || !typed.is_computed_in_half(value));
            let held = self.as_held(value, is_spared).clone();
            let wanted = match compute {
                _ if typed.takes_any_float(node) => held.dtype,
                Some(dtype) if takes_half => dtype,
                _ => own,
            };
            proto.input[position] = self.read(&held, wanted);
        }
    }

    /// A value that is spared is as it was before emulation rounded it.
    fn as_held(&self, float: ValueId, is_spared: bool) -> &Held {
        if is_spared {
            &self.unrounded[&float]
        } else {
            &self.held[&float]
        }
    }

    /// Gives the floats that the node makes.
    fn name_results(&mut self, node: NodeId, proto: &mut NodeProto, compute: Option<DType>) -> Vec<(ValueId, Held)> {
        let typed = self.typed;
        let mut made = Vec::new();
        for (position, value) in typed.graph.nodes[node].results() {
            let Some(own) = typed.float(value) else { continue };
            let dtype = match compute {
                Some(dtype) if typed.gives_half(node, position) => dtype,
                _ => own,
            };
            let name = &mut proto.output[position];
            // The port's name is needed for what leaves the graph.
            let is_port = self.main_outputs.contains(&value) && (dtype != own || self.rounding(value, dtype).is_some());
            if is_port || (dtype != own && self.has_namesake(value)) {
                *name = self.splice.names.like(&format!("{name}_{dtype}"));
            }
            made.push((value, Held { name: name.clone(), dtype }));
        }
        made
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
        Ok(match proto.op_type() {
            "Cast" => proto.with_dtype("to", dtype),
            op if GENERATORS.contains(&op) => proto.with_dtype("dtype", dtype),
            "ConstantOfShape" => {
                let value = proto.find("value").and_then(|value| value.t.as_deref());
                let value = value.map(|value| self.graph.model.values(value)).transpose()?;
                let value = value.unwrap_or_else(|| Tensor::from_f32(vec![1], [0.0]));
                proto.with_tensor("value", &self.clamped_mask(&value).unwrap_or(value).cast(dtype))
            }
            _ => proto,
        })
    }

    fn rounding(&self, value: ValueId, held_as: DType) -> Option<DType> {
        self.precision.rounded[value].filter(|&dtype| dtype != held_as)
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
        if let Some(name) = self.casts.iter().find_map(|casts| casts.get(&key)) {
            return name.clone();
        }
        let name = self.splice.names.like(&format!("{}_{dtype}", held.name));
        self.convey(held, dtype, &name);
        let innermost = self.casts.last_mut().expect("a body is being written");
        innermost.insert(key, name.clone());
        name
    }

    fn convey(&mut self, held: &Held, dtype: DType, name: &str) {
        let node = if held.dtype == dtype {
            NodeProto::of("Identity", &[&held.name], name)
        } else {
            NodeProto::cast(&held.name, name, dtype)
        };
        let label = self.splice.names.like(&format!("{name}/{}", node.op_type()));
        self.splice.push(node.named(label));
    }

    /// Gives the name under which a body's output leaves it, in its declared type.
    fn deliver(&mut self, body: BodyId, value: ValueId) -> String {
        let own_name = self.graph.values[value].name.to_string();
        let Some(dtype) = self.typed.float(value) else {
            return own_name;
        };
        let is_spared = (body == MAIN && self.precision.spares_outputs)
            || (self.acts_as_converter() && !self.typed.is_computed_in_half(value));
        let held = self.as_held(value, is_spared).clone();
        let is_passed_through = body == MAIN && self.graph.producer(value).is_none();
        if is_passed_through || (held.name == own_name && held.dtype == dtype) {
            return own_name;
        }
        let name = if body == MAIN {
            own_name
        } else {
            self.splice.names.like(&format!("{own_name}_{dtype}"))
        };
        self.convey(&held, dtype, &name);
        name
    }
}
