//! Some nodes of a graph as a model of their own, with the values that they really read as its inputs.

use std::{collections::HashMap, sync::Arc};

use typed_index_collections::TiVec;

use super::BisectError;
use crate::{
    engine::{
        context::Context,
        probe::{Call, Spool, Spooled},
        runtime::isolated::{Failure, IsolatedError, IsolatedRuntime, SessionOptions},
    },
    format::onnx::{
        GraphDim, Model, Signature,
        proto::{TensorProto, ValueInfoProto},
    },
    graph::{
        edit::{Draft, Excerpt},
        operators::{GraphError, MAIN, NodeId, Operators, ValueId},
    },
    tensor::{NamedTensors, Tensor},
};

#[derive(Clone)]
pub struct Case {
    pub model: Arc<Model>,
    pub inputs: NamedTensors,
    /// How many of the last inputs stand for values at which the model was cut. They are never nudged.
    pub pinned: usize,
}

impl Case {
    pub fn whole(call: &Call) -> Self {
        Self {
            model: call.graph.model.clone(),
            inputs: call.ordered_inputs(),
            pinned: 0,
        }
    }

    pub fn graph(&self) -> Result<Arc<Operators>, GraphError> {
        Ok(Operators::of(self.model.clone())?.into())
    }

    pub fn run(
        &self,
        isolated: &mut IsolatedRuntime,
        options: &SessionOptions,
    ) -> Result<Result<NamedTensors, Failure>, IsolatedError> {
        isolated.run(&self.model, &self.inputs, options)
    }

    /// The same, with these values of the main graph among its outputs.
    pub fn exposing<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut draft = Draft::of(&self.model);
        draft.expose(names.into_iter().map(ValueInfoProto::untyped));
        Self { model: draft.finish().into(), ..self.clone() }
    }
}

pub struct Cutter<'a> {
    call: &'a Call,
    context: &'a Context,
    varies: TiVec<ValueId, bool>,
    /// What the nodes of the main graph make when nothing is optimised.
    values: HashMap<ValueId, Gathered>,
    /// `None` until they are gathered.
    spool: Option<Spool>,
}

struct Gathered {
    spooled: Spooled,
    signature: Signature,
}

/// With its rank but no extents, since a fault may change them.
pub fn open_signature(tensor: &Tensor) -> Signature {
    Signature {
        dtype: Some(tensor.dtype()),
        shape: Some(vec![GraphDim::Unknown; tensor.rank()]),
    }
}

impl<'a> Cutter<'a> {
    pub fn new(call: &'a Call, context: &'a Context) -> Self {
        Self {
            call,
            context,
            varies: call.graph.varying(),
            values: HashMap::new(),
            spool: None,
        }
    }

    fn graph(&self) -> &'a Operators {
        &self.call.graph
    }

    pub fn labels(&self, nodes: &[NodeId]) -> Vec<String> {
        nodes.iter().map(|&node| self.graph().label(node)).collect()
    }

    pub fn all_nodes(&self) -> Vec<NodeId> {
        self.graph().main().order.clone()
    }

    /// Gives the node of the main graph that fails, if one does.
    pub fn gather_values(&mut self) -> Result<Option<NodeId>, BisectError> {
        let graph = self.graph();
        let mut prober = self.call.exact_prober(&self.context.uncounted())?;
        let mut spool = Spool::new()?;
        let is_wanted = |value: ValueId, tensor: &Tensor| graph.values[value].body == MAIN && tensor.dtype().is_dense();
        let swept = spool.fill(&mut prober, self.call.inputs.clone(), is_wanted, |value, tensor, spooled| {
            let signature = open_signature(tensor);
            self.values.insert(value, Gathered { spooled, signature });
        })?;
        self.context.check_cancelled()?;
        self.spool = Some(spool);
        Ok(swept.err().map(|failure| graph.outermost(failure.path.node)))
    }

    /// `nodes` are in the order of the graph. `None` if they read a value that we do not have.
    pub fn case(&mut self, nodes: &[NodeId]) -> Result<Option<Case>, BisectError> {
        let graph = self.graph();
        let source = &graph.model;
        let excerpt = Excerpt::of(graph, nodes);
        let mut draft = excerpt.draft(source.header.clone());
        let mut inputs = NamedTensors::new();
        for value in excerpt.operands() {
            if !self.add_operand(value, &mut draft, &mut inputs)? {
                return Ok(None);
            }
        }
        let is_inner = |value| excerpt.makes(value) && excerpt.reads(value);
        let inner_types = source
            .graph
            .value_info
            .iter()
            .filter(|info| graph.find(info.name()).is_some_and(is_inner));
        draft.graph.name.clone_from(&source.graph.name);
        draft.graph.node = excerpt.protos().collect();
        draft.graph.output = nodes.iter().flat_map(|&node| self.outputs_of(node, &excerpt)).collect();
        draft.graph.value_info = inner_types.cloned().collect();
        Ok(Some(Case { model: draft.finish().into(), inputs, pinned: 0 }))
    }

    /// A constant stays one, so that the fusion which needs it still fires. Gives whether the value is at hand.
    fn add_operand(
        &mut self,
        value: ValueId,
        draft: &mut Draft,
        inputs: &mut NamedTensors,
    ) -> Result<bool, BisectError> {
        let graph = self.graph();
        let name = &*graph.values[value].name;
        if graph.producer(value).is_none() {
            // Before version 4, an initializer was listed as an input only because it had to be.
            let is_port = graph.storage(value).is_none() || graph.model.header.ir_version() >= 4;
            if is_port {
                draft.graph.input.extend(graph.declaration(value).cloned());
            }
            draft.copy_initializer(graph, value);
            inputs.extend(self.call.inputs.get(&value).map(|tensor| (name.into(), tensor.clone())));
            return Ok(true);
        }
        let (Some(gathered), Some(spool)) = (self.values.get(&value), &mut self.spool) else {
            return Ok(false);
        };
        let tensor = spool.get(&gathered.spooled)?;
        let proto = TensorProto::of(name, &tensor);
        if self.varies[value] {
            draft.graph.input.push(proto.as_input());
            inputs.push((name.into(), tensor));
        } else {
            draft.graph.initializer.push(proto);
        }
        Ok(true)
    }

    /// What a kept node reads is no output, since that would keep the two from being fused.
    fn outputs_of(&self, node: NodeId, excerpt: &Excerpt) -> Vec<ValueInfoProto> {
        let graph = self.graph();
        let operator = &graph.nodes[node];
        let is_used = |value: ValueId| !graph.values[value].readers.is_empty() || graph.is_output(value);
        let is_idle = !operator.makes().any(is_used);
        let is_end = |value: ValueId| (is_used(value) || is_idle) && !excerpt.reads(value);
        let outputs = operator.makes().filter(|&value| graph.is_output(value) || is_end(value));
        outputs.map(|value| self.port(value)).collect()
    }

    fn port(&self, value: ValueId) -> ValueInfoProto {
        let graph = self.graph();
        let name = &*graph.values[value].name;
        let mut outputs = graph.model.graph.output.iter();
        if let Some(declared) = outputs.find(|output| output.name() == name && output.r#type.is_some()) {
            return declared.clone();
        }
        // A node that fails has made nothing, and ONNX's checker still wants a type.
        let guessed = || {
            let dtype = graph.types()[value].filter(|dtype| dtype.is_dense())?;
            Some(Signature { dtype: Some(dtype), shape: Some(Vec::new()) })
        };
        let seen = self.values.get(&value).map(|gathered| gathered.signature.clone());
        match seen.or_else(guessed) {
            Some(signature) => ValueInfoProto::typed(name, signature.to_proto()),
            None => ValueInfoProto::untyped(name),
        }
    }
}
