//! Some nodes of a graph as a model of their own, with the values that they really read as its inputs.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use typed_index_collections::TiVec;

use crate::{
    engine::{
        probe::{Call, Spool, Spooled},
        runtime::rules::BISECT_TRIAL,
        task::Context,
    },
    finding::Finding,
    format::onnx::{
        GraphDim, Model, Signature,
        proto::{GraphProto, ModelProto, TensorProto, ValueInfoProto},
    },
    graph::operators::{MAIN, NodeId, Operators, Source, ValueId},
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
    pub fn graph(&self) -> Result<Arc<Operators>, Finding> {
        let graph = Operators::new(self.model.clone()).map_err(|mut faults| faults.swap_remove(0))?;
        Ok(graph.into())
    }

    /// The same, with these values of the main graph among its outputs.
    pub fn exposing<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut proto = self.model.to_proto();
        let outputs = &mut proto.graph.get_or_insert_default().output;
        let mut listed: HashSet<_> = outputs.iter().map(|output| output.name().to_owned()).collect();
        for name in names.into_iter().filter(|&name| listed.insert(name.into())) {
            outputs.push(ValueInfoProto { name: Some(name.into()), ..Default::default() });
        }
        proto.visit_tensors(&mut self.model.referrer());
        Self {
            model: self.model.derived(proto).into(),
            ..self.clone()
        }
    }
}

pub struct Cutter<'a> {
    call: &'a Call,
    context: &'a Context,
    varies: TiVec<ValueId, bool>,
    /// What the nodes of the main graph make when nothing is optimised, each with its type.
    values: HashMap<ValueId, (Spooled, Signature)>,
    /// `None` until they are gathered.
    spool: Option<Spool>,
}

fn spool_fault(error: std::io::Error) -> Finding {
    Finding::error(&BISECT_TRIAL, format!("a temporary file cannot be used: {error}"))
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

    pub fn whole(&self) -> Case {
        Case {
            model: self.graph().model.clone(),
            inputs: self.call.ordered_inputs(),
            pinned: 0,
        }
    }

    /// Gives the node of the main graph that fails, if one does.
    pub fn gather_values(&mut self) -> Result<Option<NodeId>, Finding> {
        let graph = self.graph();
        let mut prober = self.call.exact_prober(&self.context.uncounted())?;
        let mut spool = Spool::new().map_err(spool_fault)?;
        let swept = spool
            .fill(
                &mut prober,
                self.call.inputs.clone(),
                |value, tensor| graph.values[value].body == MAIN && tensor.dtype().is_dense(),
                |value, tensor, spooled| _ = self.values.insert(value, (spooled, open_signature(tensor))),
            )
            .map_err(spool_fault)?;
        self.context.check_cancelled()?;
        self.spool = Some(spool);
        Ok(swept
            .err()
            .map(|failure| graph.holders(failure.path.node).first().copied().unwrap_or(failure.path.node)))
    }

    /// `nodes` are in the order of the graph. `None` if they read a value that we do not have.
    pub fn case(&mut self, nodes: &[NodeId]) -> Result<Option<Case>, Finding> {
        let graph = self.graph();
        let source = &graph.model;
        let kept: HashSet<_> = nodes.iter().copied().collect();
        let read: BTreeSet<_> = nodes.iter().flat_map(|&node| graph.nodes[node].reads()).collect();
        let mut cut = GraphProto {
            name: source.graph.name.clone(),
            ..GraphProto::default()
        };
        let mut inputs = NamedTensors::new();
        for &value in read
            .iter()
            .filter(|&&value| graph.producer(value).is_none_or(|node| !kept.contains(&node)))
        {
            if !self.add_operand(value, &mut cut, &mut inputs)? {
                return Ok(None);
            }
        }
        for &node in nodes {
            cut.node.push(graph.proto(node).clone());
            self.add_outputs(node, &read, &mut cut);
        }
        let inner: HashSet<_> = read
            .iter()
            .filter(|&&value| graph.producer(value).is_some_and(|node| kept.contains(&node)))
            .map(|&value| &*graph.values[value].name)
            .collect();
        cut.value_info = source
            .graph
            .value_info
            .iter()
            .filter(|info| inner.contains(info.name()))
            .cloned()
            .collect();

        let mut proto = ModelProto { graph: Some(cut), ..source.header.clone() };
        // From version 4 on, an initializer need not be listed as an input.
        proto.ir_version = Some(proto.ir_version().max(4));
        if !nodes.iter().any(|&node| graph.nodes[node].is_holder()) {
            proto.functions.clear();
        }
        proto.visit_tensors(&mut source.referrer());
        Ok(Some(Case {
            model: source.derived(proto).into(),
            inputs,
            pinned: 0,
        }))
    }

    /// A constant stays one, so that the fusion which needs it still fires. Gives whether the value is at hand.
    fn add_operand(
        &mut self,
        value: ValueId,
        cut: &mut GraphProto,
        inputs: &mut NamedTensors,
    ) -> Result<bool, Finding> {
        let graph = self.graph();
        let name = &*graph.values[value].name;
        if graph.producer(value).is_none() {
            let is_port = matches!(graph.values[value].source, Source::Input { default, .. } if default.is_none() || graph.model.header.ir_version() >= 4);
            cut.input.extend(graph.declaration(value).filter(|_| is_port).cloned());
            cut.initializer.extend(graph.initializer(value).cloned());
            cut.sparse_initializer.extend(graph.sparse_initializer(value).cloned());
            inputs.extend(self.call.inputs.get(&value).map(|tensor| (name.into(), tensor.clone())));
            return Ok(true);
        }
        let Some(((spooled, _), spool)) = self.values.get(&value).zip(self.spool.as_mut()) else {
            return Ok(false);
        };
        let tensor = spool.get(spooled).map_err(spool_fault)?;
        let proto = TensorProto::of(name, &tensor);
        if self.varies[value] {
            cut.input.push(proto.as_input());
            inputs.push((name.into(), tensor));
        } else {
            cut.initializer.push(proto);
        }
        Ok(true)
    }

    /// What a kept node reads is no output, since that would keep the two from being fused.
    fn add_outputs(&self, node: NodeId, read: &BTreeSet<ValueId>, cut: &mut GraphProto) {
        let graph = self.graph();
        let operator = &graph.nodes[node];
        let is_used =
            |value: ValueId| !graph.values[value].readers.is_empty() || graph.main().outputs.contains(&Some(value));
        let is_idle = !operator.makes().any(is_used);
        for value in operator.makes() {
            let name = &*graph.values[value].name;
            if let Some(declared) = graph
                .model
                .graph
                .output
                .iter()
                .find(|output| output.name() == name && output.r#type.is_some())
            {
                cut.output.push(declared.clone());
            } else if (is_used(value) || is_idle) && !read.contains(&value)
                || graph.main().outputs.contains(&Some(value))
            {
                // A node that fails has made nothing, and ONNX's checker still wants a type.
                let guessed = || {
                    Some(Signature {
                        dtype: Some(graph.types()[value].filter(|dtype| dtype.is_dense())?),
                        shape: Some(Vec::new()),
                    })
                };
                let signature = self.values.get(&value).map(|(_, signature)| signature.clone()).or_else(guessed);
                cut.output.push(ValueInfoProto {
                    name: Some(name.into()),
                    r#type: signature.map(|signature| signature.to_proto()),
                    ..Default::default()
                });
            }
        }
    }
}
