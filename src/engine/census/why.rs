//! Why a node did not fold, in words, and which causes hold most nodes back.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Blocker, Census, Coverage, Depth, Status,
    fact::{Dim, Lack, Part},
    registry::Unregistered,
};
use crate::{
    format::onnx::ValuesError,
    graph::operators::{NodeId, ValueId, is_random_op},
    tensor::{dims, element_count},
};

/// A long chain is shown by this many nodes at each end.
const CHAIN_ENDS: usize = 5;
const MAX_ELEMENTS_SHOWN: usize = 8;
const MAX_OPERANDS_SHOWN: usize = 8;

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
        let text = format!("{} cannot run: {fault}{}", self.graph.title(start), self.operands_text(start));
        let mut reasons = vec![Reason { node: Some(start), text }];
        for &node in &misfit.chain {
            let title = self.graph.title(node);
            let text = format!("the size {} comes through {title}{}", misfit.size, self.operands_text(node));
            reasons.push(Reason { node: Some(node), text });
        }
        let node = self.graph.producer(misfit.constant);
        reasons.push(Reason { node, text: self.misfit_text(&misfit) });
        reasons
    }

    fn why_not_folded(&self, start: NodeId) -> Vec<Reason> {
        let Some(blocker) = self.rulings[start].blocker else {
            return vec![Reason { node: Some(start), text: self.why_known(start) }];
        };
        let above = |&node: &NodeId| self.graph.producer(self.rulings[node].via?);
        let chain: Vec<_> = std::iter::successors(Some(start), above).collect();
        let link = |at: usize| {
            let text = self.link_text(chain[at], chain.get(at + 1).copied())?;
            Some(Reason { node: Some(chain[at]), text })
        };
        let mut reasons = Vec::new();
        let in_the_middle = chain.len().saturating_sub(2 * CHAIN_ENDS);
        if in_the_middle > 1 {
            let text = format!("… and so on through {in_the_middle} nodes …");
            reasons.extend((0..CHAIN_ENDS).filter_map(link));
            reasons.push(Reason { node: Some(chain[CHAIN_ENDS]), text });
            reasons.extend((chain.len() - CHAIN_ENDS..chain.len()).filter_map(link));
        } else {
            reasons.extend((0..chain.len()).filter_map(link));
        }
        reasons.push(Reason { node: blocker.node(), text: self.explain(blocker) });
        reasons
    }

    fn why_known(&self, node: NodeId) -> String {
        let how = if self.rulings[node].status == Status::Constant {
            "holds its value itself"
        } else if self.graph.nodes[node].reads().all(|value| self.facts[value].blocker.is_none()) {
            "reads only known values"
        } else {
            "needs only dimensions that are known"
        };
        format!("{} {how}", self.graph.title(node))
    }

    /// How the blocker reaches a node of the chain. `None` if it arises there, and says all that is to be said.
    fn link_text(&self, node: NodeId, next: Option<NodeId>) -> Option<String> {
        let title = self.graph.title(node);
        let Some(value) = self.rulings[node].via else {
            let measured = self.graph.nodes[node].reads().next()?;
            let is_symbolic = self.rulings[node].status == Status::Symbolic;
            return is_symbolic.then(|| format!("{title} needs the shape of {}", self.operand_text(measured)));
        };
        // Exporters name most values after their nodes, and the next line names the node.
        if next.is_some_and(|next| self.value_name(value).starts_with(&self.graph.label(next))) {
            return Some(format!("{title} reads {} from the next", self.fact_text(value)));
        }
        Some(format!("{title} reads {}", self.operand_text(value)))
    }

    /// `` `shape` int64[3] = [?,12,64] ``
    pub fn operand_text(&self, value: ValueId) -> String {
        format!("`{}` {}", self.value_name(value), self.fact_text(value))
    }

    fn fact_text(&self, value: ValueId) -> String {
        self.type_text(value) + &self.elements_text(value).map_or(String::new(), |text| format!(" = {text}"))
    }

    /// The elements of a short value, as far as they are known.
    pub fn elements_text(&self, value: ValueId) -> Option<String> {
        let shape = self.facts[value].complete_shape()?;
        if element_count(&shape)? > MAX_ELEMENTS_SHOWN {
            return None;
        }
        let text = |part: Part| match part {
            Part::Known(scalar) => scalar.brief(),
            Part::Open(open) => self.name_of(Dim::Open(open)).unwrap_or("?").into(),
        };
        let elements: Vec<_> = self.parts(value)?.into_iter().map(text).collect();
        if shape.is_empty() {
            return Some(elements.concat());
        }
        Some(dims(&elements))
    }

    /// What the registry says of the node.
    pub fn guard_text(&self, node: NodeId) -> String {
        match &self.rulings[node].coverage {
            Coverage::GuardTrue => "its guard is true".into(),
            Coverage::GuardNotTrue(Lack::Invalid(why)) => format!("its guard is false: {why}"),
            Coverage::GuardNotTrue(Lack::Unknown(blocker)) => format!("its guard is unknown: {}", self.label(*blocker)),
            Coverage::Unregistered(why) => why.to_string(),
        }
    }

    fn operands_text(&self, node: NodeId) -> String {
        let shown = self.graph.nodes[node].reads().take(MAX_OPERANDS_SHOWN);
        let operands: Vec<_> = shown.map(|value| self.operand_text(value)).collect();
        if operands.is_empty() {
            return String::new();
        }
        format!(". Its operands: {}", operands.join(", "))
    }

    /// Why the value of an input is not known.
    fn input_text(&self, value: ValueId) -> String {
        let graph = &self.graph;
        let name = self.value_name(value);
        match (graph.bodies[graph.values[value].body].holder(), graph.storage(value)) {
            (Some(holder), _) => format!("`{name}` gets its value from {} as that runs", graph.title(holder)),
            (_, Some(_)) => {
                format!("`{name}` is an initializer that is listed as an input too, so a run may replace it")
            }
            _ => format!("`{name}` is an input, so its value comes at run time"),
        }
    }

    pub(super) fn explain(&self, blocker: Blocker) -> String {
        let graph = &self.graph;
        let title = blocker.node().map(|node| graph.title(node)).unwrap_or_default();
        let operands = || blocker.node().map(|node| self.operands_text(node)).unwrap_or_default();
        match blocker {
            Blocker::Input(value) => self.input_text(value),
            Blocker::Random(node) if is_random_op(graph.proto(node).op_type()) => {
                format!("{title} draws random numbers, which differ between runs even with a seed")
            }
            Blocker::Random(_) => format!("{title} may draw random numbers, as training Dropout does or in its body"),
            Blocker::Unpinned(index) => {
                let free = &self.free.list[index];
                let input = self.value_name(free.input);
                match free.axis {
                    Some(axis) => format!("`{}`, axis {axis} of the input `{input}`, is not pinned", free.name),
                    None => format!("the input `{input}` declares no shape, and is not pinned"),
                }
            }
            Blocker::DataShape(_) => {
                format!("the shape that {title} gives follows values of the run, so no pin fixes it{}", operands())
            }
            Blocker::NoShapeRule(node) => match &self.rulings[node].coverage {
                Coverage::Unregistered(why) if !matches!(why, Unregistered::NoKernel(_)) => {
                    format!("the shape that {title} gives is not known: {why}")
                }
                _ => format!("the shape rule of {title} does not cover this case{}", operands()),
            },
            Blocker::Unregistered(node) | Blocker::Guard(node) => {
                format!("{title} has all it needs, but {}{}", self.guard_text(node), operands())
            }
            Blocker::Refused(node) => {
                let why = self.rulings[node].fault.as_deref().unwrap_or_default();
                format!("{title} fails: {why}{}", operands())
            }
            Blocker::Unreadable(value) => {
                let why = self.read_error(value).map(|why| why.to_string());
                let why = why.as_deref().unwrap_or("it is not a dense tensor of numbers");
                format!("`{}` has a shape but no value: {why}", self.value_name(value))
            }
        }
    }

    /// Why an initializer, or the dense tensor of a `Constant`, cannot be read.
    fn read_error(&self, value: ValueId) -> Option<ValuesError> {
        let Some(node) = self.graph.producer(value) else {
            return self.graph.stored(value).err();
        };
        self.graph.model.values(self.graph.proto(node).find("value")?.t.as_ref()?).err()
    }

    fn label(&self, blocker: Blocker) -> String {
        let op = |node| self.graph.proto(node).full_op();
        match blocker {
            Blocker::Input(value) => format!("the input `{}`", self.value_name(value)),
            Blocker::Random(node) => format!("random {}", self.graph.title(node)),
            Blocker::Unpinned(index) => format!("`{}` is not pinned", self.free.list[index].name),
            Blocker::DataShape(node) => format!("run-time shape of {}", self.graph.title(node)),
            Blocker::NoShapeRule(node) => format!("no shape rule for {}", op(node)),
            Blocker::Unregistered(node) => format!("no kernel for {}", op(node)),
            Blocker::Guard(node) => format!("the guard of {}", op(node)),
            Blocker::Refused(node) => format!("the failure of {}", self.graph.title(node)),
            Blocker::Unreadable(_) => "weights that cannot be read".into(),
        }
    }

    /// The causes that hold most nodes back come first.
    pub fn causes(&self, depth: Depth) -> Vec<Cause> {
        let mut by_blocker = BTreeMap::<_, Vec<_>>::new();
        for (node, ruling) in self.rulings_at(depth).iter_enumerated() {
            if let Some(blocker) = ruling.blocker {
                by_blocker.entry(blocker).or_default().push(node);
            }
        }
        let mut by_label = BTreeMap::new();
        for (blocker, held) in by_blocker {
            let label = self.label(blocker);
            let cause = Cause {
                label: label.clone(),
                node: blocker.node(),
                held: Vec::new(),
            };
            by_label.entry(label).or_insert(cause).held.extend(held);
        }
        let mut causes: Vec<_> = by_label.into_values().collect();
        causes.sort_by_key(|cause| Reverse(cause.held.len()));
        causes
    }
}
