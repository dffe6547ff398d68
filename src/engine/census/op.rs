//! One node as a shape rule, a guard or a kernel sees it.

use std::borrow::Cow;

use typed_index_collections::TiSlice;

use super::fact::{Blocker, Content, Dependence, Dim, Fact, Inferred, Lack, Open, Part, complete, invalid, require};
use crate::{
    format::onnx::proto::NodeProto,
    graph::operators::{NodeId, Operators, ValueId},
    tensor::{DType, Scalar, Tensor, dims, element_count},
};

/// Single elements are followed only in tensors of at most this many, and no shape has more axes.
pub const MAX_PARTS: usize = 64;
/// The most numbers in a list of axes, sizes or pads.
const MAX_LIST: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Op<'a> {
    pub graph: &'a Operators,
    pub facts: &'a TiSlice<ValueId, Fact>,
    pub id: NodeId,
    pub opset: i64,
    /// For each operand, a tensor that stands in for its value.
    pub stand_ins: &'a [Option<Tensor>],
}

/// The output that a kernel is to make.
pub struct Out<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    /// The shapes of the node's outputs before this one.
    pub earlier: &'a [Vec<usize>],
}

impl Out<'_> {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn with_bytes(&self, bytes: Vec<u8>) -> Inferred<Tensor> {
        Tensor::new(self.dtype, self.shape.to_vec(), bytes).map_err(Lack::invalid)
    }

    /// Refuses an element that the dtype does not hold, which is how overflow is caught.
    pub fn collect(&self, elements: impl IntoIterator<Item = Inferred<Scalar>>) -> Inferred<Tensor> {
        let mut data = Vec::with_capacity(self.len() * self.dtype.size());
        for element in elements {
            let element = element?;
            require(self.dtype.holds(element), || format!("{element} overflows {}", self.dtype))?;
            self.dtype.encode(element, &mut data);
        }
        self.with_bytes(data)
    }

    /// Each element is the one of `data` at the next index.
    pub fn pick(&self, data: &Tensor, indices: impl IntoIterator<Item = Inferred<usize>>) -> Inferred<Tensor> {
        let size = data.dtype().size();
        let mut bytes = Vec::new();
        for index in indices {
            bytes.extend_from_slice(&data.bytes()[index? * size..][..size]);
        }
        Tensor::new(data.dtype(), self.shape.to_vec(), bytes).map_err(Lack::invalid)
    }
}

/// Counts a negative bound of a slice from the end.
pub fn from_start(bound: i128, extent: i128) -> i128 {
    if bound < 0 { bound + extent } else { bound }
}

/// Counts a negative index from the end.
pub fn position(index: i128, extent: usize, what: &str) -> Inferred<usize> {
    let extent = extent as i128;
    require((-extent..extent).contains(&index), || {
        format!("the {what} {index} is outside {} to {}", -extent, extent - 1)
    })?;
    Ok(index.rem_euclid(extent) as usize)
}

pub fn axis_positions(axes: &[i128], rank: usize) -> Inferred<Vec<usize>> {
    axes.iter().map(|&axis| position(axis, rank, "axis")).collect()
}

pub fn distinct_axes(axes: &[i128], rank: usize) -> Inferred<Vec<usize>> {
    require(axes.len() <= rank, || format!("{} axes are named, but the rank is {rank}", axes.len()))?;
    let found = axis_positions(axes, rank)?;
    let repeats = found.iter().enumerate().any(|(at, axis)| found[..at].contains(axis));
    require(!repeats, || format!("the axes {} repeat", dims(axes)))?;
    Ok(found)
}

pub fn axes_or_all(axes: Option<Vec<i128>>, rank: usize) -> Inferred<Vec<usize>> {
    axes.map_or(Ok((0..rank).collect()), |axes| distinct_axes(&axes, rank))
}

/// For a dividend from 0 up and a divisor from 1 up.
pub fn ceil_div(dividend: i128, divisor: i128) -> i128 {
    (dividend + divisor - 1) / divisor
}

pub fn integer(scalar: Scalar) -> Inferred<i128> {
    match scalar {
        Scalar::Int(n) => Ok(n),
        _ => invalid(format!("{scalar} is not of an integer type")),
    }
}

impl<'a> Op<'a> {
    pub fn node(&self) -> &'a NodeProto {
        self.graph.proto(self.id)
    }

    pub fn arity(&self) -> usize {
        self.graph.nodes[self.id].inputs.len()
    }

    pub fn slots(&self) -> usize {
        self.graph.nodes[self.id].outputs.len()
    }

    /// The positions of the operands that are not omitted.
    pub fn given(&self) -> impl Iterator<Item = usize> {
        (0..self.arity()).filter(|&operand| self.has(operand))
    }

    /// The positions of the operands whose last bits may differ from ONNX Runtime's.
    pub fn inexact_operands(&self) -> impl Iterator<Item = usize> {
        (0..self.arity()).filter(|&operand| self.fact(operand).is_ok_and(|fact| fact.is_inexact))
    }

    pub fn has(&self, operand: usize) -> bool {
        self.input(operand).is_ok()
    }

    /// `None` if the operand is omitted.
    pub fn optional<T>(&self, operand: usize, read: fn(&Self, usize) -> Inferred<T>) -> Inferred<Option<T>> {
        self.has(operand).then(|| read(self, operand)).transpose()
    }

    pub fn input(&self, operand: usize) -> Inferred<ValueId> {
        let id = self.graph.nodes[self.id].input(operand);
        id.ok_or_else(|| Lack::Invalid(format!("its input {operand} is missing")))
    }

    pub fn fact(&self, operand: usize) -> Inferred<&'a Fact> {
        Ok(&self.facts[self.input(operand)?])
    }

    pub fn dtype(&self, operand: usize) -> Option<DType> {
        self.fact(operand).ok()?.dtype
    }

    pub fn shape(&self, operand: usize) -> Inferred<&'a [Dim]> {
        Ok(self.fact(operand)?.shape.as_ref().map_err(|&blocker| blocker)?)
    }

    pub fn shape_of_rank<const RANK: usize>(&self, operand: usize) -> Inferred<[Dim; RANK]> {
        let shape = self.shape(operand)?;
        let misfit = |_| Lack::Invalid(format!("its input {operand} is {}, not of rank {RANK}", dims(shape)));
        shape.try_into().map_err(misfit)
    }

    pub fn count(&self, operand: usize) -> Inferred<usize> {
        Ok(element_count(&complete(self.shape(operand)?)?).unwrap_or(usize::MAX))
    }

    /// What is to blame if a shape needs the operand's value and cannot have it.
    pub fn cause(&self, operand: usize) -> Inferred<Blocker> {
        let fact = self.fact(operand)?;
        Ok(match (fact.dependence, fact.blocker) {
            (Dependence::Runtime, _) => Blocker::DataShape(self.id),
            (_, Some(blocker)) => blocker,
            (_, None) if matches!(fact.content, Content::Stored) => Blocker::Unreadable(self.input(operand)?),
            (_, None) => Blocker::NoShapeRule(self.id),
        })
    }

    pub fn beyond_the_rule<T>(&self) -> Inferred<T> {
        Err(Blocker::NoShapeRule(self.id).into())
    }

    pub fn value(&self, operand: usize) -> Inferred<&'a Tensor> {
        match (self.stand_ins.get(operand), &self.fact(operand)?.content) {
            (Some(Some(tensor)), _) | (_, Content::Value(tensor)) => Ok(tensor),
            (_, Content::Stored) => self.graph.stored(self.input(operand)?).or(Err(self.cause(operand)?.into())),
            _ => Err(self.cause(operand)?.into()),
        }
    }

    /// The elements of a short operand, as far as they are known.
    pub fn parts(&self, operand: usize) -> Inferred<Cow<'a, [Part]>> {
        let count = self.count(operand)?;
        match (&self.fact(operand)?.content, self.value(operand)) {
            (Content::Parts(parts), _) => Ok(parts.into()),
            (_, Ok(_)) if count > MAX_LIST => self.beyond_the_rule(),
            (_, Ok(tensor)) => Ok(tensor.scalars().map(Part::Known).collect()),
            _ if count <= MAX_PARTS => Ok(vec![Part::open(self.cause(operand)?); count].into()),
            (_, Err(lack)) => Err(lack),
        }
    }

    /// A short list of integers, as far as they are known.
    pub fn list(&self, operand: usize) -> Inferred<Vec<Dim>> {
        let shape = self.shape(operand)?;
        require(shape.len() <= 1, || format!("its input {operand} must be a list, but is {}", dims(shape)))?;
        let dim = |part: &Part| match *part {
            Part::Known(scalar) => integer(scalar).map(Dim::Known),
            Part::Open(open) if matches!(open.cause, Blocker::Input(_) | Blocker::Random(_)) => {
                Ok(Dim::Open(Open { cause: Blocker::DataShape(self.id), ..open }))
            }
            Part::Open(open) => Ok(Dim::Open(open)),
        };
        self.parts(operand)?.iter().map(dim).collect()
    }

    pub fn single(&self, operand: usize) -> Inferred<Dim> {
        match self.list(operand)?[..] {
            [only] => Ok(only),
            _ => invalid(format!("its input {operand} must be one number")),
        }
    }

    pub fn scalar(&self, operand: usize) -> Inferred<Scalar> {
        let tensor = self.value(operand)?;
        require(tensor.len() == 1, || format!("its input {operand} must be one number, but is {tensor}"))?;
        Ok(tensor.scalar(0))
    }

    /// A list that was an attribute in early opsets and is an operand in later ones.
    pub fn parameter(&self, attribute: &str, operand: usize) -> Inferred<Option<Vec<Dim>>> {
        match self.ints(attribute) {
            Some(ints) => Ok(Some(ints.into_iter().map(Dim::Known).collect())),
            None => self.optional(operand, Self::list),
        }
    }

    pub fn known_parameter(&self, attribute: &str, operand: usize) -> Inferred<Option<Vec<i128>>> {
        let known = |list: Vec<Dim>| list.into_iter().map(|dim| Ok(dim.known()?)).collect();
        self.parameter(attribute, operand)?.map(known).transpose()
    }

    pub fn int(&self, attribute: &str, default: i64) -> i128 {
        self.node().find(attribute).map_or(default, |found| found.i()).into()
    }

    pub fn flag(&self, attribute: &str) -> bool {
        self.int(attribute, 0) != 0
    }

    /// A flag that is set unless the node says otherwise.
    pub fn flag_or_true(&self, attribute: &str) -> bool {
        self.int(attribute, 1) != 0
    }

    pub fn ints(&self, attribute: &str) -> Option<Vec<i128>> {
        Some(self.node().find(attribute)?.ints.iter().map(|&n| n.into()).collect())
    }

    pub fn float(&self, attribute: &str, default: f32) -> f64 {
        self.node().find(attribute).map_or(default, |found| found.f()).into()
    }

    pub fn text(&self, attribute: &str, default: &'a str) -> &'a str {
        let found = self.node().find(attribute);
        found.map_or(default, |found| str::from_utf8(found.s()).unwrap_or("?"))
    }

    /// The attribute `axis`, in a tensor of this rank.
    pub fn axis(&self, default: i64, rank: usize) -> Inferred<usize> {
        position(self.int("axis", default), rank, "axis")
    }

    /// The dtype that an attribute names by its number; 0 is as good as none.
    pub fn named_dtype(&self, attribute: &str, default: Option<DType>) -> Option<DType> {
        match self.int(attribute, 0) {
            0 => default,
            code => DType::from_onnx_code(code.try_into().ok()?),
        }
    }
}

/// The dtype and complete shape of each output.
pub struct Layout {
    pub dtypes: Vec<DType>,
    pub shapes: Vec<Vec<usize>>,
}

impl Layout {
    pub fn outs(&self) -> impl Iterator<Item = Out<'_>> {
        (0..self.shapes.len()).map(|slot| Out {
            dtype: self.dtypes[slot],
            shape: &self.shapes[slot],
            earlier: &self.shapes[..slot],
        })
    }
}
