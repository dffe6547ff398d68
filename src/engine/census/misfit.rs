//! A size that was fixed at export where it should follow an input, traced back to the constant that holds it.
//!
//! The census with no pins tells the two apart: there a fixed extent is known, and one that follows an input is open.

use std::cmp::Reverse;

use super::{
    Census, Pins,
    fact::{Blocker, Dim, Part},
    rules::CENSUS_FIXED_AXIS,
};
use crate::{
    finding::Finding,
    graph::operators::{NodeId, ValueId},
    tensor::Scalar,
};

const BROADCASTING: &[&str] = &[
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Pow",
    "Mod",
    "Min",
    "Max",
    "Sum",
    "Mean",
    "Where",
    "And",
    "Or",
    "Xor",
    "Equal",
    "Less",
    "Greater",
    "LessOrEqual",
    "GreaterOrEqual",
    "PRelu",
    "Expand",
];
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
/// Each operator whose output starts where an operand says, with the position of that.
const STARTED_BY: [(&str, usize); 2] = [("Slice", 1), ("Range", 0)];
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
    held: Held,
}

/// How a value holds a size.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    AsExtent,
    AsElement,
}

/// A size that is being traced, and the value that holds it.
#[derive(Clone, Copy)]
struct Lead {
    value: ValueId,
    size: i128,
    held: Held,
}

/// An extent of a value, or one of its elements, by its index.
#[derive(Clone, Copy)]
struct Axis {
    value: ValueId,
    index: usize,
    held: Held,
}

impl Census {
    fn unpinned(&self) -> Option<&Self> {
        if self.pins.is_empty() {
            return Some(self);
        }
        let take = || Self::take(self.graph.clone(), Pins::default(), 0).ok().map(Box::new);
        self.unpinned.get_or_init(take).as_deref()
    }

    /// Of a short list of integers.
    fn elements(&self, value: ValueId) -> Option<Vec<Dim>> {
        let is_short_list = matches!(self.facts[value].complete_shape()?[..], [] | [..=MAX_ELEMENTS]);
        if !is_short_list {
            return None;
        }
        let size = |part: Part| match part {
            Part::Known(Scalar::Int(size)) => Some(Dim::Known(size)),
            Part::Known(_) => None,
            Part::Open(open) => Some(Dim::Open(open)),
        };
        self.parts(value)?.into_iter().map(size).collect()
    }

    fn sizes(&self, value: ValueId, held: Held) -> Option<Vec<Dim>> {
        match held {
            Held::AsExtent => self.facts[value].shape.clone().ok(),
            Held::AsElement => self.elements(value),
        }
    }

    fn size_at(&self, axis: Axis) -> Option<Dim> {
        self.sizes(axis.value, axis.held)?.get(axis.index).copied()
    }

    /// The pairs of sizes that the node needs to be equal.
    fn paired_axes(&self, node: NodeId) -> Vec<[Axis; 2]> {
        let proto = self.graph.proto(node);
        let operands = self.graph.nodes[node].inputs.iter().flatten().enumerate();
        let axes_of = |(position, &value): (usize, &ValueId)| {
            let is_target = proto.is("Expand") && position == 1;
            let held = if is_target { Held::AsElement } else { Held::AsExtent };
            let rank = self.sizes(value, held).map_or(0, |sizes| sizes.len());
            (0..rank).rev().map(|index| Axis { value, index, held }).collect::<Vec<_>>()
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
            (op, _) if BROADCASTING.contains(&op) => {}
            _ => return pairs,
        }
        operands.truncate(MAX_ELEMENTS);
        for (position, first) in operands.iter().enumerate() {
            for second in &operands[position + 1..] {
                pairs.extend(first.iter().zip(second).map(|(&a, &b)| [a, b]));
            }
        }
        pairs
    }

    /// In a census with no pins: each fixed size that the node needs to be equal to an open one, with that one.
    fn contradictions(&self, node: NodeId, may_clash: impl Fn([Axis; 2]) -> bool) -> Vec<(Lead, Dim)> {
        if self.graph.proto(node).is("Reshape") {
            return Vec::from_iter(self.fixed_in_target(node));
        }
        // A size of 1 fits any other, unless the node joins its operands.
        let least_size = if self.graph.proto(node).is("Concat") { 1 } else { 2 };
        let pairs = self.paired_axes(node).into_iter().filter(|&pair| may_clash(pair));
        let contradiction = |[fixed, other]: [Axis; 2]| match (self.size_at(fixed)?, self.size_at(other)?) {
            (Dim::Known(size), open @ Dim::Open(_)) if size >= least_size => {
                Some((Lead { value: fixed.value, size, held: fixed.held }, open))
            }
            _ => None,
        };
        pairs.flat_map(|[a, b]| [[a, b], [b, a]]).filter_map(contradiction).collect()
    }

    /// The element of a `Reshape`'s target that stands where its input has an open extent.
    fn fixed_in_target(&self, node: NodeId) -> Option<(Lead, Dim)> {
        let operator = &self.graph.nodes[node];
        let value = operator.input(1)?;
        let numbered = |value, held| Some(Vec::from_iter(self.sizes(value, held)?.into_iter().enumerate()));
        let mut source = numbered(operator.input(0)?, Held::AsExtent)?;
        let mut target = numbered(value, Held::AsElement)?;
        // What is the same on both sides cancels: first at the same axis, where 0 copies an extent, and then anywhere.
        let is_same = |a: Dim, b: Dim| a.same(b) || self.name_of(a).is_some_and(|name| self.name_of(b) == Some(name));
        cancel(&mut source, &mut target, |(axis, extent), (at, size)| {
            at == axis && (size.is(0) || is_same(size, extent))
        });
        cancel(&mut source, &mut target, |(_, extent), (_, size)| is_same(size, extent));

        let &(axis, open) = source.iter().find(|(_, extent)| extent.is_open())?;
        let product = |sizes: &[Numbered]| fixed_sizes(sizes).map(|(_, size)| size).fold(1, i128::saturating_mul);
        let size_at_export = product(&target) / product(&source);
        let (_, size) =
            fixed_sizes(&target).max_by_key(|&(at, size)| (size == size_at_export, at == axis, Reverse(at)))?;
        Some((Lead { value, size, held: Held::AsElement }, open))
    }

    /// One step back: the operand of the value's maker that has the size.
    fn behind(&self, node: NodeId, lead: Lead) -> Option<Lead> {
        let proto = self.graph.proto(node);
        let operator = &self.graph.nodes[node];
        let has = |value: ValueId, held: Held, size: i128| {
            let holds = self.sizes(value, held)?.iter().any(|dim| dim.is(size));
            holds.then_some(Lead { value, size, held })
        };
        if lead.held == Held::AsElement {
            let measures = proto.is("Shape");
            let held = if measures { Held::AsExtent } else { Held::AsElement };
            return operator.reads().find_map(|value| has(value, held, lead.size));
        }
        let operand_in = |table: &[(&str, usize)]| {
            let &(_, position) = table.iter().find(|(op, _)| proto.is(op))?;
            operator.input(position)
        };
        // A slice or a range that does not start at 0 ends as much later.
        let starts = operand_in(&STARTED_BY).and_then(|starts| self.elements(starts));
        let mut starts = starts.into_iter().flatten().filter_map(|start| start.known().ok()).chain([0]);
        let in_shaper = starts.find_map(|start| has(operand_in(&SHAPED_BY)?, Held::AsElement, lead.size + start));
        in_shaper.or_else(|| operator.reads().find_map(|value| has(value, Held::AsExtent, lead.size)))
    }

    fn trace(&self, (start, open): (Lead, Dim)) -> Option<Misfit> {
        let graph = &self.graph;
        let mut lead = start;
        let mut chain = Vec::new();
        while let Some(node) = graph.producer(lead.value)
            && !graph.proto(node).is("Constant")
        {
            chain.push(node);
            if chain.len() >= MAX_CHAIN {
                return None;
            }
            lead = self.behind(node, lead)?;
        }
        let is_constant = graph.producer(lead.value).is_some() || graph.storage(lead.value).is_some();
        is_constant.then(|| Misfit {
            constant: lead.value,
            size: start.size,
            operand: start.value,
            chain,
            follows: self.name_of(open).map(str::to_owned),
            held: lead.held,
        })
    }

    fn misfits(&self, node: NodeId, may_clash: impl Fn([Axis; 2]) -> bool) -> impl Iterator<Item = Misfit> {
        let contradictions = self.contradictions(node, may_clash);
        contradictions.into_iter().filter_map(|found| self.trace(found))
    }

    /// For a node that cannot run with these pins.
    pub fn misfit(&self, node: NodeId) -> Option<Misfit> {
        self.rulings[node].fault.as_ref()?;
        let unpinned = self.unpinned()?;
        let clash = |[a, b]: [Axis; 2]| match (self.size_at(a), self.size_at(b)) {
            (Some(Dim::Known(a)), Some(Dim::Known(b))) => a != b,
            _ => false,
        };
        unpinned.misfits(node, clash).next()
    }

    /// ``the constant `n` fixes the size 8 in `p`, where it should follow `length` ``
    pub fn misfit_text(&self, misfit: &Misfit) -> String {
        let Misfit { constant, size, operand, follows, .. } = misfit;
        let holder = match misfit.held {
            Held::AsExtent => "the shape of the constant",
            Held::AsElement => "the constant",
        };
        let mut text = format!("{holder} `{}` fixes the size {size}", self.value_name(*constant));
        if operand != constant {
            text += &format!(" in `{}`", self.value_name(*operand));
        }
        let follows = follows.as_ref().map_or("the inputs".into(), |symbol| format!("`{symbol}`"));
        format!("{text}, where it should follow {follows}")
    }

    /// A warning for each dimension that an input declares dynamic, and that a constant contradicts.
    pub fn fixed_axes(&self) -> Vec<Finding> {
        let Some(census) = self.unpinned() else {
            return Vec::new();
        };
        let graph = &self.graph;
        let mut warned = Vec::new();
        let mut findings = Vec::new();
        for &node in &graph.order {
            if !self.always_runs(node) || census.leaves_room(node) {
                continue;
            }
            for misfit in census.misfits(node, |_| true) {
                let Some(symbol) = &misfit.follows else { continue };
                if census.is_width_of_layer(node, &misfit) || warned.contains(symbol) {
                    continue;
                }
                let title = graph.title(node);
                let why = self.misfit_text(&misfit);
                let message = format!("`{symbol}` is declared dynamic, but {title} works at only one size: {why}");
                findings.push(Finding::warning(&CENSUS_FIXED_AXIS, message).about_node(graph.label(node)));
                warned.push(symbol.clone());
            }
        }
        findings
    }

    /// A layer's weights fix its number of features, and exporters often leave that axis dynamic.
    fn is_width_of_layer(&self, node: NodeId, misfit: &Misfit) -> bool {
        let is_vector = self.facts[misfit.constant].shape.as_ref().is_ok_and(|shape| shape.len() < 2);
        let is_weight = !misfit.chain.is_empty() || self.graph.proto(node).is("MatMul") || is_vector;
        misfit.held == Held::AsExtent && is_weight
    }

    /// Whether the node is a `Reshape` whose target can take up whatever its input has.
    fn leaves_room(&self, node: NodeId) -> bool {
        if !self.graph.proto(node).is("Reshape") {
            return false;
        }
        let sizes = |position, held| self.sizes(self.graph.nodes[node].input(position)?, held);
        let Some(target) = sizes(1, Held::AsElement) else {
            return false;
        };
        let source = sizes(0, Held::AsExtent).unwrap_or_default();
        let is_computed = |&dim: &Dim| match dim {
            Dim::Known(size) => size == -1,
            Dim::Open(open) => self.name_of(dim).is_none() || !matches!(open.cause, Blocker::Unpinned(_)),
        };
        let free_count = |sizes: &[Dim]| sizes.iter().filter(|dim| dim.is_open() || dim.is(0)).count();
        target.iter().any(is_computed) || free_count(&target) >= free_count(&source)
    }
}

/// A size, after the axis that it stands at.
type Numbered = (usize, Dim);

/// Takes out each extent of the source that has a twin in the target, and that twin.
fn cancel(source: &mut Vec<Numbered>, target: &mut Vec<Numbered>, are_twins: impl Fn(Numbered, Numbered) -> bool) {
    source.retain(|&extent| {
        let twin = target.iter().position(|&size| are_twins(extent, size));
        if let Some(twin) = twin {
            target.remove(twin);
        }
        twin.is_none()
    });
}

fn fixed_sizes(sizes: &[Numbered]) -> impl Iterator<Item = (usize, i128)> {
    sizes.iter().filter_map(|&(axis, dim)| match dim {
        Dim::Known(size @ 1..) => Some((axis, size)),
        _ => None,
    })
}
