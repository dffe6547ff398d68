//! A size that was fixed at export where it should follow an input, traced back to the constant that holds it.
//!
//! The census with no pins tells the two apart: there a fixed extent is known, and one that follows an input is open.

use super::{
    Census, Pins,
    fact::{Blocker, Content, Dim, Part},
    rules::CENSUS_FIXED_AXIS,
};
use crate::{
    finding::Finding,
    graph::operators::{NodeId, ValueId},
    tensor::Scalar,
};

const BROADCASTING: &str =
    "Add Sub Mul Div Pow Mod Min Max Sum Mean Where And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual PRelu";
/// Each operator whose output's shape is given by the elements of an operand, with the position of that.
const SHAPED_BY: [(&str, usize); 8] = [
    ("Reshape", 1),
    ("Expand", 1),
    ("Slice", 2),
    ("Tile", 1),
    ("ConstantOfShape", 0),
    ("Range", 1),
    ("Resize", 3),
    ("TopK", 1),
];
const MAX_ELEMENTS: usize = 16;
const MAX_CHAIN: usize = 500;

pub struct Misfit {
    /// An initializer, or the output of a `Constant`.
    pub constant: ValueId,
    pub size: i128,
    /// The operand that does not fit.
    operand: ValueId,
    /// The nodes from the operand back to the constant.
    pub chain: Vec<NodeId>,
    /// The input's dimension that it should follow, if it is that very one.
    follows: Option<String>,
    /// Whether the size is an extent of the constant, and not a number in it.
    is_extent: bool,
}

/// A size, as an extent of a value or as one of its elements.
#[derive(Clone, Copy)]
struct Lead {
    value: ValueId,
    size: i128,
    is_extent: bool,
}

/// An extent of a value, or one of its elements, by its index.
#[derive(Clone, Copy)]
struct Axis {
    value: ValueId,
    index: usize,
    is_extent: bool,
}

impl Census {
    fn unpinned(&self) -> Option<&Self> {
        if self.pins.is_empty() {
            return Some(self);
        }
        self.unpinned
            .get_or_init(|| Self::take(self.graph.clone(), Pins::default(), 0).ok().map(Box::new))
            .as_deref()
    }

    /// Of a short list of integers.
    fn elements(&self, value: ValueId) -> Option<Vec<Dim>> {
        let fact = &self.facts[value];
        fact.complete_shape()
            .filter(|shape| shape.len() <= 1 && shape.iter().all(|&extent| extent <= MAX_ELEMENTS))?;
        let known = |scalar: Scalar| {
            if let Scalar::Int(size) = scalar {
                Some(Dim::Known(size))
            } else {
                None
            }
        };
        match &fact.content {
            Content::Parts(parts) => parts
                .iter()
                .map(|part| match *part {
                    Part::Known(scalar) => known(scalar),
                    Part::Open(open) => Some(Dim::Open(open)),
                })
                .collect(),
            Content::Value(tensor) => tensor.scalars().map(known).collect(),
            Content::Stored => self.graph.stored(value).ok()?.scalars().map(known).collect(),
            Content::Unknown => None,
        }
    }

    fn sizes(&self, value: ValueId, is_extent: bool) -> Option<Vec<Dim>> {
        if is_extent {
            self.facts[value].shape.clone().ok()
        } else {
            self.elements(value)
        }
    }

    fn size_at(&self, axis: Axis) -> Option<Dim> {
        self.sizes(axis.value, axis.is_extent)?.get(axis.index).copied()
    }

    /// The pairs of sizes that the node needs to be equal.
    fn paired_axes(&self, node: NodeId) -> Vec<[Axis; 2]> {
        let proto = self.graph.proto(node);
        let operands = self.graph.nodes[node].inputs.iter().flatten().enumerate();
        let axes_of = |(position, &value): (usize, &ValueId)| {
            let is_extent = !(proto.is("Expand") && position == 1);
            let rank = self.sizes(value, is_extent).map_or(0, |sizes| sizes.len());
            (0..rank)
                .rev()
                .map(|index| Axis { value, index, is_extent })
                .collect::<Vec<_>>()
        };
        // From the last axis to the first.
        let mut operands: Vec<_> = operands.map(axes_of).collect();
        let mut pairs = Vec::new();
        match (proto.op_type(), &mut operands[..]) {
            ("MatMul", [a, b]) => {
                pairs.extend(a.first().zip(b.get(1).or(b.first())).map(|(&a, &b)| [a, b]));
                operands.iter_mut().for_each(|axes| _ = axes.drain(..axes.len().min(2)));
            }
            ("Concat", _) => {
                let joined = proto.find("axis").map_or(0, |axis| axis.i());
                for axes in &mut operands {
                    let joined = joined.rem_euclid(axes.len().max(1) as i64) as usize;
                    axes.retain(|axis| axis.index != joined);
                }
            }
            (op, _) if op == "Expand" || BROADCASTING.split(' ').any(|known| known == op) => {}
            _ => return pairs,
        }
        operands.truncate(MAX_ELEMENTS);
        for (position, first) in operands.iter().enumerate() {
            pairs.extend(
                operands[position + 1..]
                    .iter()
                    .flat_map(|second| first.iter().zip(second))
                    .map(|(&a, &b)| [a, b]),
            );
        }
        pairs
    }

    fn name_of(&self, dim: Dim) -> Option<String> {
        let Dim::Open(open) = dim else { return None };
        self.free.name_of(open.identity).map(str::to_owned)
    }

    /// In a census with no pins: each fixed size that the node needs to be equal to an open one, with that one.
    fn contradictions(&self, node: NodeId, may_clash: impl Fn([Axis; 2]) -> bool) -> Vec<(Lead, Dim)> {
        if self.graph.proto(node).is("Reshape") {
            return Vec::from_iter(self.fixed_in_target(node));
        }
        let broadcasts = !self.graph.proto(node).is("Concat");
        let both_ways = self
            .paired_axes(node)
            .into_iter()
            .filter(|&pair| may_clash(pair))
            .flat_map(|[a, b]| [[a, b], [b, a]]);
        let contradiction = |[fixed, other]: [Axis; 2]| match (self.size_at(fixed)?, self.size_at(other)?) {
            (Dim::Known(size), open @ Dim::Open(_)) if size > i128::from(broadcasts) => Some((
                Lead {
                    value: fixed.value,
                    size,
                    is_extent: fixed.is_extent,
                },
                open,
            )),
            _ => None,
        };
        both_ways.filter_map(contradiction).collect()
    }

    /// The element of a `Reshape`'s target that stands where its input has an open extent.
    fn fixed_in_target(&self, node: NodeId) -> Option<(Lead, Dim)> {
        let operator = &self.graph.nodes[node];
        let value = operator.input(1)?;
        let mut source: Vec<_> = self.sizes(operator.input(0)?, true)?.into_iter().enumerate().collect();
        let mut target: Vec<_> = self.elements(value)?.into_iter().enumerate().collect();
        // What is the same on both sides cancels: first at the same axis, where 0 copies an extent, and then anywhere.
        for is_aligned in [true, false] {
            source.retain(|&(axis, extent)| {
                let is_same = |dim: Dim| {
                    dim.same(extent) || (self.name_of(dim).is_some() && self.name_of(dim) == self.name_of(extent))
                };
                let twin = target.iter().position(|&(at, dim)| {
                    if is_aligned {
                        at == axis && (dim.is(0) || is_same(dim))
                    } else {
                        is_same(dim)
                    }
                });
                twin.map(|twin| target.remove(twin)).is_none()
            });
        }
        let &(axis, open) = source.iter().find(|(_, extent)| extent.known().is_err())?;
        let known = |sizes: &[(usize, Dim)]| {
            sizes
                .iter()
                .filter_map(|&(at, dim)| Some((at, dim.known().ok().filter(|&size| size > 0)?)))
                .collect::<Vec<_>>()
        };
        let product = |sizes: &[(usize, Dim)]| {
            known(sizes)
                .iter()
                .fold(1, |product: i128, (_, size)| product.saturating_mul(*size))
        };
        let traced = product(&target) / product(&source);
        let (_, size) = known(&target)
            .into_iter()
            .max_by_key(|&(at, size)| (size == traced, at == axis, std::cmp::Reverse(at)))?;
        Some((Lead { value, size, is_extent: false }, open))
    }

    /// One step back: the operand of the value's maker that has the size.
    fn behind(&self, node: NodeId, lead: Lead) -> Option<Lead> {
        let proto = self.graph.proto(node);
        let operator = &self.graph.nodes[node];
        let has = |value: ValueId, is_extent: bool, size: i128| {
            let holds = self.sizes(value, is_extent)?.iter().any(|dim| dim.is(size));
            holds.then_some(Lead { value, size, is_extent })
        };
        if !lead.is_extent {
            return operator.reads().find_map(|value| has(value, proto.is("Shape"), lead.size));
        }
        let shaper = SHAPED_BY
            .iter()
            .find(|(op, _)| proto.is(op))
            .and_then(|&(_, position)| operator.input(position));
        // A slice or a range that does not start at 0 ends as much later.
        let start = [("Slice", 1), ("Range", 0)]
            .iter()
            .find(|(op, _)| proto.is(op))
            .and_then(|&(_, position)| self.elements(operator.input(position)?));
        let starts = start.into_iter().flatten().filter_map(|start| start.known().ok());
        let of_shaper = starts.chain([0]).find_map(|start| has(shaper?, false, lead.size + start));
        of_shaper.or_else(|| operator.reads().find_map(|value| has(value, true, lead.size)))
    }

    fn trace(&self, (start, open): (Lead, Dim)) -> Option<Misfit> {
        let mut lead = start;
        let mut chain = Vec::new();
        while let Some(node) = self
            .graph
            .producer(lead.value)
            .filter(|&node| !self.graph.proto(node).is("Constant"))
        {
            chain.push(node);
            lead = self.behind(node, lead).filter(|_| chain.len() < MAX_CHAIN)?;
        }
        let is_constant = self.graph.producer(lead.value).is_some() || self.graph.storage(lead.value).is_some();
        let follows = self.name_of(open);
        is_constant.then_some(Misfit {
            constant: lead.value,
            size: start.size,
            operand: start.value,
            chain,
            follows,
            is_extent: lead.is_extent,
        })
    }

    /// For a node that cannot run with these pins.
    pub fn misfit(&self, node: NodeId) -> Option<Misfit> {
        let unpinned = self.unpinned()?;
        let clash = |[a, b]: [Axis; 2]| match (self.size_at(a), self.size_at(b)) {
            (Some(Dim::Known(a)), Some(Dim::Known(b))) => a != b,
            _ => false,
        };
        self.rulings[node].fault.as_ref()?;
        unpinned
            .contradictions(node, clash)
            .into_iter()
            .find_map(|found| unpinned.trace(found))
    }

    /// ``the constant `n` fixes the size 8 in `p`, where it should follow `length` ``
    pub fn misfit_text(&self, misfit: &Misfit) -> String {
        let name = |value: ValueId| &self.graph.values[value].name;
        let holder = if misfit.is_extent {
            "the shape of the constant"
        } else {
            "the constant"
        };
        let place = if misfit.operand == misfit.constant {
            String::new()
        } else {
            format!(" in `{}`", name(misfit.operand))
        };
        let follows = misfit
            .follows
            .as_ref()
            .map_or("the inputs".into(), |symbol| format!("`{symbol}`"));
        format!(
            "{holder} `{}` fixes the size {}{place}, where it should follow {follows}",
            name(misfit.constant),
            misfit.size
        )
    }

    /// A warning for each dimension that an input declares dynamic, and that a constant contradicts.
    pub fn fixed_axes(&self) -> Vec<Finding> {
        let Some(census) = self.unpinned() else {
            return Vec::new();
        };
        let graph = &self.graph;
        let mut warned = Vec::new();
        let mut findings = Vec::new();
        for &node in graph
            .order
            .iter()
            .filter(|&&node| graph.holders(node).iter().all(|&holder| graph.nodes[holder].is_call))
        {
            // A -1 or a computed extent in the target may take up whatever the input has.
            let target = graph.nodes[node]
                .input(1)
                .filter(|_| graph.proto(node).is("Reshape"))
                .and_then(|target| census.elements(target));
            if target.is_some_and(|target| census.leaves_room(node, &target)) {
                continue;
            }
            for misfit in census
                .contradictions(node, |_| true)
                .into_iter()
                .filter_map(|found| census.trace(found))
            {
                // A layer's weights fix its number of features, and exporters often leave that axis dynamic.
                let is_of_layer = misfit.is_extent
                    && (!misfit.chain.is_empty()
                        || graph.proto(node).is("MatMul")
                        || census.facts[misfit.constant].shape.as_ref().is_ok_and(|shape| shape.len() < 2));
                let Some(symbol) = misfit.follows.clone().filter(|symbol| !is_of_layer && !warned.contains(symbol))
                else {
                    continue;
                };
                let message = format!(
                    "`{symbol}` is declared dynamic, but {} works at only one size: {}",
                    graph.title(node),
                    self.misfit_text(&misfit)
                );
                findings.push(Finding::warning(&CENSUS_FIXED_AXIS, message).about_node(graph.label(node)));
                warned.push(symbol);
            }
        }
        findings
    }

    /// Whether a `Reshape`'s target has as many sizes that are not fixed as its input has.
    fn leaves_room(&self, node: NodeId, target: &[Dim]) -> bool {
        let source = self.graph.nodes[node]
            .input(0)
            .and_then(|input| self.sizes(input, true))
            .unwrap_or_default();
        let is_computed = |dim: &Dim| {
            dim.is(-1)
                || matches!(dim, Dim::Open(open) if self.name_of(*dim).is_none() || !matches!(open.cause, Blocker::Unpinned(_)))
        };
        let free = |sizes: &[Dim]| sizes.iter().filter(|dim| dim.known().is_err() || dim.is(0)).count();
        target.iter().any(is_computed) || free(target) >= free(&source)
    }
}
