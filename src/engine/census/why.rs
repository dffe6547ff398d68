//! Why a node did not fold, in words, and which causes hold most nodes back.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Blocker, Census, Coverage, Depth, Status,
    fact::{Content, Lack, Part},
};
use crate::{
    graph::operators::{NodeId, ValueId, is_random_op},
    tensor::dims,
};

/// A long chain is shown by this many nodes at each end.
const CHAIN_ENDS: usize = 5;

/// One sentence of a chain, and the node that it is about.
pub struct Reason {
    pub node: Option<NodeId>,
    pub text: String,
}

/// The nodes that share a first blocker. A missing kernel or shape rule is one cause for all nodes of its op.
pub struct Cause {
    pub label: String,
    /// The first node at which it arises, if it is not an input.
    pub node: Option<NodeId>,
    pub held: Vec<NodeId>,
}

impl Blocker {
    fn node(self) -> Option<NodeId> {
        match self {
            Self::Input(_) | Self::Unpinned(_) | Self::Unreadable(_) => None,
            Self::Random(node)
            | Self::DataShape(node)
            | Self::NoShapeRule(node)
            | Self::Unregistered(node)
            | Self::Guard(node)
            | Self::Refused(node) => Some(node),
        }
    }
}

impl Census {
    /// From the node to its first blocker, or if a fixed size keeps it from running, to the constant that holds that.
    pub fn why(&self, start: NodeId) -> Vec<Reason> {
        let Some(misfit) = self.misfit(start) else {
            return self.why_not_folded(start);
        };
        let fault = self.rulings[start].fault.as_deref().unwrap_or_default();
        let mut reasons = vec![Reason {
            node: Some(start),
            text: format!("{} cannot run: {fault}{}", self.graph.title(start), self.operands_text(start)),
        }];
        let step = |&node: &NodeId| Reason {
            node: Some(node),
            text: format!(
                "the size {} comes through {}{}",
                misfit.size,
                self.graph.title(node),
                self.operands_text(node)
            ),
        };
        reasons.extend(misfit.chain.iter().map(step));
        reasons.push(Reason {
            node: self.graph.producer(misfit.constant),
            text: self.misfit_text(&misfit),
        });
        reasons
    }

    fn why_not_folded(&self, start: NodeId) -> Vec<Reason> {
        let said = |node, text| Reason { node: Some(node), text };
        let Some(blocker) = self.rulings[start].blocker else {
            let how = match self.rulings[start].status {
                Status::Constant => "holds its value itself",
                _ if self.graph.nodes[start].reads().all(|value| self.facts[value].blocker.is_none()) => {
                    "reads only known values"
                }
                _ => "needs only dimensions that are known",
            };
            return vec![said(start, format!("{} {how}", self.graph.title(start)))];
        };
        let above = |&node: &NodeId| self.graph.producer(self.rulings[node].via?);
        let chain: Vec<_> = std::iter::successors(Some(start), above).collect();
        let mut reasons = Vec::new();
        for (at, &node) in chain.iter().enumerate() {
            let title = self.graph.title(node);
            match (self.rulings[node].via, self.graph.nodes[node].reads().next()) {
                _ if chain.len() > 2 * CHAIN_ENDS + 1 && (CHAIN_ENDS..chain.len() - CHAIN_ENDS).contains(&at) => {
                    let text = || format!("… and so on through {} nodes …", chain.len() - 2 * CHAIN_ENDS);
                    reasons.extend((at == CHAIN_ENDS).then(|| said(node, text())));
                }
                // Exporters name most values after their nodes, and the next line names the node.
                (Some(value), _)
                    if chain
                        .get(at + 1)
                        .is_some_and(|&next| self.graph.values[value].name.starts_with(&self.graph.label(next))) =>
                {
                    reasons.push(said(node, format!("{title} reads {} from the next", self.fact_text(value))))
                }
                (Some(value), _) => reasons.push(said(node, format!("{title} reads {}", self.operand_text(value)))),
                (None, Some(value)) if self.rulings[node].status == Status::Symbolic => {
                    reasons.push(said(node, format!("{title} needs the shape of {}", self.operand_text(value))))
                }
                _ => {}
            }
        }
        reasons.push(Reason { node: blocker.node(), text: self.explain(blocker) });
        reasons
    }

    /// `` `shape` int64[3] = [?,12,64] ``
    pub fn operand_text(&self, value: ValueId) -> String {
        format!("`{}` {}", self.graph.values[value].name, self.fact_text(value))
    }

    fn fact_text(&self, value: ValueId) -> String {
        self.type_text(value) + &self.elements_text(value).map_or(String::new(), |text| format!(" = {text}"))
    }

    /// The elements of a short value, as far as they are known.
    pub fn elements_text(&self, value: ValueId) -> Option<String> {
        const SHOWN: usize = 8;
        let fact = &self.facts[value];
        let shape = fact
            .complete_shape()
            .filter(|shape| crate::tensor::element_count(shape).is_some_and(|count| count <= SHOWN))?;
        let part = |part: &Part| match part {
            Part::Known(scalar) => scalar.brief(),
            Part::Open(open) => self.free.name_of(open.identity).unwrap_or("?").into(),
        };
        let elements: Vec<_> = match &fact.content {
            Content::Parts(parts) => parts.iter().map(part).collect(),
            Content::Value(tensor) => tensor.scalars().map(|scalar| scalar.brief()).collect(),
            Content::Stored => self.graph.stored(value).ok()?.scalars().map(|scalar| scalar.brief()).collect(),
            Content::Unknown => return None,
        };
        Some(if shape.is_empty() {
            elements.concat()
        } else {
            dims(&elements)
        })
    }

    /// What the registry says of the node.
    pub fn guard_text(&self, node: NodeId) -> String {
        match &self.rulings[node].coverage {
            Coverage::GuardTrue => "its guard is true".into(),
            Coverage::GuardNotTrue(Lack::Invalid(why)) => format!("its guard is false: {why}"),
            Coverage::GuardNotTrue(Lack::Unknown(blocker)) => format!("its guard is unknown: {}", self.label(*blocker)),
            Coverage::Unregistered(why) => why.clone(),
        }
    }

    fn operands_text(&self, node: NodeId) -> String {
        let operands: Vec<_> = self.graph.nodes[node]
            .reads()
            .take(8)
            .map(|value| self.operand_text(value))
            .collect();
        if operands.is_empty() {
            String::new()
        } else {
            format!(". Its operands: {}", operands.join(", "))
        }
    }

    pub(super) fn explain(&self, blocker: Blocker) -> String {
        let (graph, title) = (&self.graph, blocker.node().map(|node| self.graph.title(node)).unwrap_or_default());
        match blocker {
            Blocker::Input(value) if let Some(holder) = graph.bodies[graph.values[value].body].holder() => {
                format!("`{}` gets its value from {} as that runs", graph.values[value].name, graph.title(holder))
            }
            Blocker::Input(value) if graph.storage(value).is_some() => {
                format!(
                    "`{}` is an initializer that is listed as an input too, so a run may replace it",
                    graph.values[value].name
                )
            }
            Blocker::Input(value) => {
                format!("`{}` is an input, so its value comes at run time", graph.values[value].name)
            }
            Blocker::Random(node) if is_random_op(graph.proto(node).op_type()) => {
                format!("{title} draws random numbers, which differ between runs even with a seed")
            }
            Blocker::Random(_) => format!("{title} may draw random numbers, as training Dropout does or in its body"),
            Blocker::Unpinned(index) => {
                let free = &self.free.list[index];
                let input = &graph.values[free.input].name;
                match free.axis {
                    Some(axis) => format!("`{}`, axis {axis} of the input `{input}`, is not pinned", free.name),
                    None => format!("the input `{input}` declares no shape, and is not pinned"),
                }
            }
            Blocker::DataShape(node) => {
                format!(
                    "the shape that {title} gives follows values of the run, so no pin fixes it{}",
                    self.operands_text(node)
                )
            }
            Blocker::NoShapeRule(node) => match &self.rulings[node].coverage {
                Coverage::Unregistered(why) if !why.contains("shape rule") => {
                    format!("the shape that {title} gives is not known: {why}")
                }
                _ => format!("the shape rule of {title} does not cover this case{}", self.operands_text(node)),
            },
            Blocker::Unregistered(node) | Blocker::Guard(node) => {
                format!("{title} has all it needs, but {}{}", self.guard_text(node), self.operands_text(node))
            }
            Blocker::Refused(node) => {
                let why = self.rulings[node].fault.as_deref().unwrap_or_default();
                format!("{title} fails: {why}{}", self.operands_text(node))
            }
            Blocker::Unreadable(value) => {
                let constant = graph
                    .producer(value)
                    .and_then(|node| graph.proto(node).find("value")?.t.as_deref());
                let why = match (graph.producer(value), constant) {
                    (None, _) => graph.stored(value).err(),
                    (_, tensor) => tensor.and_then(|tensor| graph.model.values(tensor).err()),
                };
                let why = why.map_or("it is not a dense tensor of numbers".into(), |why| why.to_string());
                format!("`{}` has a shape but no value: {why}", graph.values[value].name)
            }
        }
    }

    fn label(&self, blocker: Blocker) -> String {
        let op = |node| self.graph.proto(node).full_op();
        match blocker {
            Blocker::Input(value) => format!("the input `{}`", self.graph.values[value].name),
            Blocker::Random(node) => format!("random {}", self.graph.title(node)),
            Blocker::Unpinned(index) => format!("`{}` is not pinned", self.free.list[index].name),
            Blocker::DataShape(node) => format!("run-time shape of {}", self.graph.title(node)),
            Blocker::NoShapeRule(node) => format!("no shape rule for {}", op(node)),
            Blocker::Unregistered(node) => format!("no kernel for {}", op(node)),
            Blocker::Guard(node) => format!("the guard of {}", op(node)),
            Blocker::Refused(node) => format!("failing {}", self.graph.title(node)),
            Blocker::Unreadable(_) => "weights that cannot be read".into(),
        }
    }

    /// The causes that hold most nodes back come first.
    pub fn causes(&self, depth: Depth) -> Vec<Cause> {
        let mut by_blocker = BTreeMap::<_, Vec<_>>::new();
        for (node, ruling) in self.rulings_at(depth).iter_enumerated() {
            ruling
                .blocker
                .into_iter()
                .for_each(|blocker| by_blocker.entry(blocker).or_default().push(node));
        }
        let mut by_label = BTreeMap::new();
        for (blocker, held) in by_blocker {
            let label = self.label(blocker);
            by_label
                .entry(label.clone())
                .or_insert(Cause { label, node: blocker.node(), held: Vec::new() })
                .held
                .extend(held);
        }
        let mut causes: Vec<_> = by_label.into_values().collect();
        causes.sort_by_key(|cause| Reverse(cause.held.len()));
        causes
    }
}
