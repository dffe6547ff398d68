//! Operators that pick or place elements by index.

use super::{
    Entry, alike,
    elementwise::{cast, truth},
    entry, is_int64, like, like_first, values_then_indices,
};
use crate::{
    engine::census::{
        fact::{Blocker, Dim, Inferred, Lack, Shape, invalid, require},
        op::{Op, Out, axes_or_all, ceil_div, distinct_axes, from_start, integer, position},
    },
    tensor::{Scalar, Tensor, coordinates, dims, strides},
};

/// `NonZero` counts the elements of a constant up to this size to learn its shape.
const MAX_COUNTED: usize = 1 << 20;

pub fn entries() -> Vec<Entry> {
    vec![
        entry("Slice", slice)
            .attributes("starts<10 ends<10 axes<10")
            .moves(slice_values),
        entry("Gather", gather).attributes("axis").moves(gather_values),
        entry("GatherElements", |op| Ok(vec![op.shape(1)?.to_vec()]))
            .attributes("axis")
            .moves(gather_elements),
        entry("GatherND", gather_nd)
            .attributes("batch_dims")
            .guard(|op| require(!op.flag("batch_dims"), || "the kernel takes no batch_dims".into()))
            .moves(|op, out| out.pick(op.value(0)?, addressed(op)?)),
        entry("ScatterND", like_first)
            .attributes("reduction")
            .guard(|op| require(op.text("reduction", "none") == "none", || "the kernel takes no reduction".into()))
            .computes(scatter_nd),
        entry("Scatter ScatterElements TensorScatter", like_first).attributes("*"),
        entry("Pad", pad)
            .since(2)
            .attributes("mode pads<11 value<11")
            .guard(|op| alike(op, 0..1, |_| true))
            .computes(pad_values),
        entry("Trilu", like_first).attributes("upper").computes(triangle),
        entry("NonZero", non_zero).types(is_int64).computes(non_zero_values),
        entry("Compress", |op| Ok(vec![thinned(op, op.cause(1)?)?])).attributes("axis"),
        entry("Unique", unique).attributes("axis sorted").types(values_then_indices),
        entry("OneHot", one_hot).attributes("axis").types(like::<2>),
    ]
}

struct Cut {
    axis: usize,
    start: Dim,
    end: Dim,
    step: Dim,
}

/// The indices that a cut takes from its axis.
struct Taken {
    first: i128,
    step: i128,
    count: i128,
}

impl Cut {
    fn resolve(&self, extent: Dim) -> Result<Taken, Blocker> {
        let extent = extent.known()?;
        let step = self.step.known()?;

        let start = from_start(self.start.known()?, extent);
        let end = from_start(self.end.known()?, extent);
        let (first, length) = match step {
            _ if extent == 0 => (0, 0),
            1.. => (start.clamp(0, extent), end.clamp(0, extent) - start.clamp(0, extent)),
            _ => (start.clamp(0, extent - 1), start.clamp(0, extent - 1) - end.clamp(-1, extent - 1)),
        };
        let count = ceil_div(length.max(0), step.abs());
        Ok(Taken { first, step, count })
    }
}

fn cuts(op: &Op) -> Inferred<Vec<Cut>> {
    let (Some(starts), Some(ends)) = (op.parameter("starts", 1)?, op.parameter("ends", 2)?) else {
        return invalid("it has no starts or no ends");
    };
    let count = starts.len();
    let axes = op.known_parameter("axes", 3)?.unwrap_or_else(|| (0..count as i128).collect());
    let steps = op.parameter("steps", 4)?.unwrap_or_else(|| vec![Dim::Known(1); count]);
    require([ends.len(), axes.len(), steps.len()] == [count; 3], || {
        "its lists differ in length".into()
    })?;
    require(!steps.iter().any(|step| step.is(0)), || "a step is 0".into())?;
    let axes = distinct_axes(&axes, op.shape(0)?.len())?;
    // ONNX Runtime takes the largest integer as "to the very end" going backwards too, against the specification.
    let is_largest = |end: Dim| end.is(i64::MAX.into()) || end.is(i32::MAX.into());
    let is_disputed = |(step, &end): (&Dim, &Dim)| step.known().is_ok_and(i128::is_negative) && is_largest(end);
    if steps.iter().zip(&ends).any(is_disputed) {
        return op.beyond_the_rule();
    }
    let cut = |at: usize| Cut {
        axis: axes[at],
        start: starts[at],
        end: ends[at],
        step: steps[at],
    };
    Ok((0..count).map(cut).collect())
}

fn slice(op: &Op) -> Inferred<Vec<Shape>> {
    let mut shape = op.shape(0)?.to_vec();
    for cut in cuts(op)? {
        let extent = shape[cut.axis];
        let reaches_end = cut.end.same(extent) || cut.end.known().is_ok_and(|end| end >= i64::MAX.into());
        let takes_all = cut.start.is(0) && cut.step.is(1) && reaches_end;
        if !takes_all {
            shape[cut.axis] = cut.resolve(extent).map_or_else(Dim::open, |taken| Dim::Known(taken.count));
        }
    }
    Ok(vec![shape])
}

fn slice_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let mut steps: Vec<_> = strides(data.shape()).into_iter().map(|step| step as isize).collect();
    let mut first = 0;
    for cut in cuts(op)? {
        let taken = cut.resolve(Dim::Known(data.shape()[cut.axis] as i128))?;
        first += taken.first as usize * steps[cut.axis] as usize;
        // A step that is never taken may be too large to multiply by.
        if taken.count > 1 {
            steps[cut.axis] *= taken.step as isize;
        }
    }
    Ok(data.strided(out.shape.to_vec(), first, &steps))
}

fn gather(op: &Op) -> Inferred<Vec<Shape>> {
    let shape = op.shape(0)?;
    let axis = op.axis(0, shape.len())?;
    Ok(vec![[&shape[..axis], op.shape(1)?, &shape[axis + 1..]].concat()])
}

fn gather_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let (data, indices) = (op.value(0)?, op.value(1)?);
    let axis = op.axis(0, data.rank())?;
    let extent = data.shape()[axis];
    let inner = strides(data.shape())[axis];
    let source = |index: usize| {
        let row = position(integer(indices.scalar(index / inner % indices.len()))?, extent, "index")?;
        let outer = index / inner / indices.len();
        Ok((outer * extent + row) * inner + index % inner)
    };
    out.pick(data, (0..out.len()).map(source))
}

fn gather_elements(op: &Op, out: &Out) -> Inferred<Tensor> {
    let (data, indices) = (op.value(0)?, op.value(1)?);
    require(data.rank() == indices.rank(), || {
        format!("{data} and its indices {indices} differ in rank")
    })?;
    let axis = op.axis(0, data.rank())?;
    let steps = strides(data.shape());
    let source = |index: usize| {
        let mut at: Vec<_> = coordinates(index, out.shape).into_iter().map(|at| at as i128).collect();
        at[axis] = integer(indices.scalar(index))?;
        let offset = |axis: usize| Ok(position(at[axis], data.shape()[axis], "index")? * steps[axis]);
        (0..at.len()).map(offset).sum()
    };
    out.pick(data, (0..out.len()).map(source))
}

fn gather_nd(op: &Op) -> Inferred<Vec<Shape>> {
    let (data, indices) = (op.shape(0)?, op.shape(1)?);
    let misfit = || Lack::Invalid(format!("the indices {} do not fit {}", dims(indices), dims(data)));
    let (depth, outer) = indices.split_last().ok_or_else(misfit)?;
    let used = usize::try_from(depth.known()? + op.int("batch_dims", 0)).map_err(|_| misfit())?;
    Ok(vec![[outer, data.get(used..).ok_or_else(misfit)?].concat()])
}

/// The index of each element of operand 0 that the rows of operand 1 address.
fn addressed<'a>(op: &Op<'a>) -> Inferred<impl Iterator<Item = Inferred<usize>> + use<'a>> {
    let (data, indices) = (op.value(0)?, op.value(1)?);
    let depth = indices.shape().last().copied().unwrap_or(0);
    require((1..=data.rank()).contains(&depth), || format!("the indices {indices} do not fit {data}"))?;
    let steps = strides(data.shape());
    let inner = steps[depth - 1];
    Ok((0..(indices.len() / depth).saturating_mul(inner)).map(move |index| {
        let along =
            |axis: usize| position(integer(indices.scalar(index / inner * depth + axis))?, data.shape()[axis], "index");
        Ok((0..depth).map(|axis| Ok(along(axis)? * steps[axis])).sum::<Inferred<usize>>()? + index % inner)
    }))
}

fn scatter_nd(op: &Op, out: &Out) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let updates = op.value(2)?;
    let size = out.dtype.size();
    let targets = addressed(op)?.take(updates.len() + 1).collect::<Inferred<Vec<_>>>()?;
    require(targets.len() == updates.len() && updates.dtype() == out.dtype, || {
        format!("the updates {updates} do not fit")
    })?;
    let mut bytes = data.bytes().to_vec();
    let mut is_written = vec![false; data.len()];
    for (target, update) in targets.into_iter().zip(updates.bytes().chunks(size)) {
        let is_race = std::mem::replace(&mut is_written[target], true) && bytes[target * size..][..size] != *update;
        require(!is_race, || "an index repeats, and which update wins is not defined".into())?;
        bytes[target * size..][..size].copy_from_slice(update);
    }
    out.with_bytes(bytes)
}

/// By axis: what is added before, and after.
fn margins(op: &Op) -> Inferred<Vec<(Dim, Dim)>> {
    let rank = op.shape(0)?.len();
    let pads = match op.parameter("pads", 1) {
        Err(Lack::Unknown(cause)) => return Ok(vec![(Dim::open(cause), Dim::open(cause)); rank]),
        pads => pads?.unwrap_or_default(),
    };
    let axes = axes_or_all(op.known_parameter("axes", 3)?, rank)?;
    require(pads.len() == 2 * axes.len(), || {
        format!("the pads {} are not two for each of {} axes", dims(&pads), axes.len())
    })?;
    let mut margins = vec![(Dim::Known(0), Dim::Known(0)); rank];
    for (at, &axis) in axes.iter().enumerate() {
        margins[axis] = (pads[at], pads[at + axes.len()]);
    }
    Ok(margins)
}

fn pad(op: &Op) -> Inferred<Vec<Shape>> {
    let axes = op.shape(0)?.iter().zip(margins(op)?);
    let padded = axes.map(|(dim, (before, after))| dim.plus(before).plus(after));
    Ok(vec![padded.collect()])
}

fn pad_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let mode = op.text("mode", "constant");
    let margins = margins(op)?;
    let is_given = op.has(2) && op.count(2)? > 0;
    let filler = if is_given {
        op.scalar(2)?
    } else {
        cast(Scalar::Float(op.float("value", 0.0)), Some(out.dtype))?
    };
    let steps = strides(data.shape());
    out.collect((0..out.len()).map(|index| {
        let mut source = 0;
        for (axis, at) in coordinates(index, out.shape).into_iter().enumerate() {
            let (before, after) = margins[axis];
            let before = before.known()?;
            let after = after.known()?;
            // Negative pads cut first, and what is left is what is mirrored or repeated.
            let at = at as i128 - before.max(0);
            let kept = data.shape()[axis] as i128 + before.min(0) + after.min(0);
            let inside = match mode {
                _ if (0..kept).contains(&at) => at,
                "constant" => return Ok(filler),
                "edge" if kept > 0 => at.clamp(0, kept - 1),
                "wrap" if kept > 0 => at.rem_euclid(kept),
                "reflect" if kept > 1 => kept - 1 - (at.rem_euclid(2 * kept - 2) - (kept - 1)).abs(),
                _ => return invalid(format!("an axis of {kept} cannot be padded in the mode `{mode}`")),
            };
            source += (inside - before.min(0)) as usize * steps[axis];
        }
        Ok(data.scalar(source))
    }))
}

fn triangle(op: &Op, out: &Out) -> Inferred<Tensor> {
    let [.., rows, columns] = *out.shape else {
        return invalid("its input is no matrix");
    };
    let diagonal = if op.has(1) { integer(op.scalar(1)?)? } else { 0 };
    let is_upper = op.flag_or_true("upper");

    let zero = cast(Scalar::Int(0), Some(out.dtype))?;
    out.collect(op.value(0)?.scalars().enumerate().map(|(index, element)| {
        let offset = (index % columns) as i128 - (index / columns % rows) as i128;
        let is_cut_off = (is_upper && offset < diagonal) || (!is_upper && offset > diagonal);
        Ok(if is_cut_off { zero } else { element })
    }))
}

fn non_zero(op: &Op) -> Inferred<Vec<Shape>> {
    let count = match op.value(0) {
        Ok(data) if data.len() <= MAX_COUNTED => Dim::Known(data.scalars().filter(|&x| truth(x)).count() as i128),
        _ => Dim::open(op.cause(0)?),
    };
    // For a scalar the specification says 0 rows, and ONNX Runtime gives 1.
    match op.shape(0)?.len() {
        0 => op.beyond_the_rule(),
        rank => Ok(vec![vec![Dim::Known(rank as i128), count]]),
    }
}

fn non_zero_values(op: &Op, out: &Out) -> Inferred<Tensor> {
    let data = op.value(0)?;
    let found = || (0..data.len()).filter(|&index| truth(data.scalar(index)));
    let axes = strides(data.shape()).into_iter().zip(data.shape());
    out.collect(
        axes.flat_map(|(step, &extent)| found().map(move |index| Ok(Scalar::Int((index / step % extent) as i128)))),
    )
}

/// The operand's shape with an open extent on `axis`, or without that attribute a list of open length.
fn thinned(op: &Op, cause: Blocker) -> Inferred<Shape> {
    if op.node().find("axis").is_none() {
        return Ok(vec![Dim::open(cause)]);
    }
    let mut shape = op.shape(0)?.to_vec();
    let axis = op.axis(0, shape.len())?;
    shape[axis] = Dim::open(cause);
    Ok(shape)
}

fn unique(op: &Op) -> Inferred<Vec<Shape>> {
    let list = vec![Dim::open(op.cause(0)?)];
    Ok(vec![thinned(op, op.cause(0)?)?, list.clone(), list.clone(), list])
}

fn one_hot(op: &Op) -> Inferred<Vec<Shape>> {
    let mut shape = op.shape(0)?.to_vec();
    let unknown = Dim::open(op.cause(1)?);
    let depth = op.scalar(1).map_or(unknown, |depth| Dim::Known(depth.to_f64() as i128));
    shape.insert(op.axis(-1, shape.len() + 1)?, depth);
    Ok(vec![shape])
}
