//! Operators whose result depends on a mode or on a subgraph.

use super::{Entry, entry, layout::keep_order};
use crate::{
    engine::census::{
        fact::{Blocker, Dim, Fact, Inferred, Lack, Shape, require},
        op::{Op, Out},
    },
    tensor::{DType, Scalar, Tensor},
};

pub fn entries() -> Vec<Entry> {
    vec![
        // The pass has already set aside a Dropout that may be training.
        entry("Dropout", |op| Ok(vec![op.shape(0)?.to_vec(); 2]))
            .since(7)
            .attributes("ratio<12 seed")
            .types(|op, slot| match slot {
                1.. if op.opset >= 10 => Some(DType::Bool),
                _ => op.dtype(0),
            })
            .guard(|op| require(op.slots() == 1 || op.opset >= 12, || "its mask is not defined at this opset".into()))
            .computes(dropout),
        entry("If", branch_shapes)
            .attributes("then_branch else_branch")
            .types(|op, slot| op.branch_results(slot).into_iter().flatten().find_map(|fact| fact.dtype)),
    ]
}

fn dropout(op: &Op, out: &Out) -> Inferred<Tensor> {
    match out.earlier {
        [] => keep_order(op, out),
        _ => Tensor::filled(out.dtype, out.shape.to_vec(), Scalar::Bool(true)).map_err(Lack::invalid),
    }
}

impl Op<'_> {
    /// For each branch that may be taken, the fact of one of its outputs.
    fn branch_results(&self, slot: usize) -> Vec<Option<&Fact>> {
        let graph = self.graph;
        let result = |name: &&str| {
            let mut bodies = graph.nodes[self.id].bodies.iter();
            let body = bodies.find(|&&body| graph.attribute_of(body) == Some(*name))?;
            Some(&self.facts[(*graph.bodies[*body].outputs.get(slot)?)?])
        };
        let names: &[&str] = match self.scalar(0) {
            Ok(Scalar::Bool(true)) => &["then_branch"],
            Ok(Scalar::Bool(false)) => &["else_branch"],
            Ok(_) => &[],
            Err(_) => &["then_branch", "else_branch"],
        };
        names.iter().map(result).collect()
    }
}

/// What the branches that may be taken agree on.
fn branch_shapes(op: &Op) -> Inferred<Vec<Shape>> {
    let is_decided = op.branch_results(0).len() == 1;
    let cause = if is_decided {
        Blocker::NoShapeRule(op.id)
    } else {
        op.cause(0)?
    };
    let agreed = |slot: usize| {
        let mut shapes = op.branch_results(slot).into_iter().map(|fact| fact?.shape.as_ref().ok());
        let first = shapes.next()??;
        let last = shapes.next().unwrap_or(Some(first))?;
        let extent = |(&a, &b): (&Dim, &Dim)| if !a.is_open() && a.same(b) { a } else { Dim::open(cause) };
        (first.len() == last.len()).then(|| first.iter().zip(last).map(extent).collect())
    };
    let shapes: Vec<_> = (0..op.slots()).map_while(agreed).collect();
    if shapes.is_empty() {
        return Err(cause.into());
    }
    Ok(shapes)
}
