//! The graph's inputs, from the arguments of the module's call: by name, and else in order.

use super::{
    error::ModuleDiffError,
    names::{CacheSlot, named_after, traced_place},
};
use crate::{
    engine::probe::as_taken,
    format::onnx::Signature,
    graph::operators::Operators,
    tensor::{DType, NamedTensors, Scalar, Tensor},
};

/// Arguments of transformers' models. One of these never stands in for another.
const STANDARD: [&str; 6] = [
    "attention_mask",
    "input_ids",
    "labels",
    "position_ids",
    "token_type_ids",
    "use_cache_branch",
];
const MOST_PAIRINGS: usize = 32;
/// Of the search for pairings, which can take exponential time.
const MOST_STEPS: usize = 100_000;

struct Input<'a> {
    name: &'a str,
    signature: Signature,
    /// The argument that it is named after.
    named: Option<usize>,
}

struct Pairer<'a> {
    graph: &'a Operators,
    inputs: Vec<Input<'a>>,
    arguments: &'a NamedTensors,
    /// The module's outputs.
    results: &'a NamedTensors,
    steps: usize,
}

/// By input, its argument. `None` leaves it to its default.
type Pairing = Vec<Option<usize>>;

fn is_standard(name: &str) -> bool {
    STANDARD.contains(&name) || CacheSlot::of(name).is_some()
}

/// Each way to feed the graph. There are several if the exporter has dropped an unused argument, and named none.
pub fn feeds(
    graph: &Operators,
    arguments: &NamedTensors,
    results: &NamedTensors,
) -> Result<Vec<NamedTensors>, ModuleDiffError> {
    let paths: Vec<_> = arguments.iter().map(|(path, _)| path.as_str()).collect();
    let required = graph.inputs().filter(|&(_, has_default)| !has_default);
    let inputs = required.map(|(value, _)| {
        let name = &*graph.values[value].name;
        let signature = graph.signature(value);
        let fits = |&place: &usize| arguments.get(place).is_some_and(|(_, tensor)| signature.admits(tensor));
        Input {
            name,
            signature: signature.clone(),
            named: named_after(name, &paths).or_else(|| traced_place(name).filter(fits)),
        }
    });
    let mut pairer = Pairer {
        graph,
        inputs: inputs.collect(),
        arguments,
        results,
        steps: 0,
    };
    let mut pairings = Vec::new();
    pairer.extend(&mut Pairing::new(), 0, &mut pairings);
    if pairings.is_empty() {
        pairings.push(pairer.in_plain_order());
    }
    pairings.iter().map(|pairing| pairer.feed(pairing)).collect()
}

impl Pairer<'_> {
    fn is_free_for(&self, argument: usize, input: &Input) -> bool {
        let is_another = is_standard(input.name) && is_standard(&self.arguments[argument].0);
        !is_another && self.inputs.iter().all(|other| other.named != Some(argument))
    }

    /// Adds each pairing that starts so, and goes on in order from the argument `next`.
    fn extend(&mut self, start: &mut Pairing, next: usize, pairings: &mut Vec<Pairing>) {
        self.steps += 1;
        if pairings.len() == MOST_PAIRINGS || self.steps > MOST_STEPS {
            return;
        }
        let Some(input) = self.inputs.get(start.len()) else {
            return pairings.push(start.clone());
        };
        let fits = |&argument: &usize| {
            self.is_free_for(argument, input) && input.signature.admits(&self.converted(input, argument))
        };
        if input.named.is_some() {
            return self.extend_with(input.named, start, next, pairings);
        }
        let fitting: Vec<_> = (next..self.arguments.len()).filter(fits).collect();
        if fitting.is_empty() && is_standard(input.name) && !self.has_misfit(input, next) {
            self.extend_with(None, start, next, pairings);
        }
        for argument in fitting {
            self.extend_with(Some(argument), start, argument + 1, pairings);
        }
    }

    fn extend_with(&mut self, argument: Option<usize>, start: &mut Pairing, next: usize, pairings: &mut Vec<Pairing>) {
        start.push(argument);
        self.extend(start, next, pairings);
        start.pop();
    }

    /// Whether an argument of the input's rank is left, which a default would wrongly pass over.
    fn has_misfit(&self, input: &Input, next: usize) -> bool {
        let rank = input.signature.shape.as_ref().map(Vec::len);
        (next..self.arguments.len()).any(|argument| {
            let tensor = self.converted(input, argument);
            self.is_free_for(argument, input)
                && Some(tensor.rank()) == rank
                && Some(tensor.dtype()) == input.signature.dtype
        })
    }

    /// When nothing fits, this is the pairing to complain of.
    fn in_plain_order(&self) -> Pairing {
        let mut rest = 0..self.arguments.len();
        let mut next_for = |input: &Input| rest.find(|&argument| self.is_free_for(argument, input));
        self.inputs
            .iter()
            .map(|input| input.named.or_else(|| next_for(input)))
            .collect()
    }

    /// Floats in the graph's own precision, and integers in its own width if that holds them.
    fn converted(&self, input: &Input, argument: usize) -> Tensor {
        let tensor = &self.arguments[argument].1;
        match input.signature.dtype {
            Some(dtype) if dtype.is_integer() && tensor.scalars().all(|number| dtype.holds(number)) => {
                tensor.cast(dtype)
            }
            _ => as_taken(self.graph, input.name, tensor),
        }
    }

    fn feed(&self, pairing: &Pairing) -> Result<NamedTensors, ModuleDiffError> {
        let mut feed = NamedTensors::new();
        let mut defaulted = Vec::new();
        for (input, &argument) in self.inputs.iter().zip(pairing) {
            match argument {
                Some(argument) => feed.push((input.name.into(), self.admitted(input, argument)?)),
                None => defaulted.push(input),
            }
        }
        let tokens = Tokens::among(&feed);
        for input in defaulted {
            let default = tokens.as_ref().and_then(|tokens| tokens.default_for(input, self.results));
            let Some(default) = default.filter(|made| input.signature.admits(made)) else {
                return Err(ModuleDiffError::NoArgument { input: input.name.into() });
            };
            feed.push((input.name.into(), default));
        }
        Ok(feed)
    }

    fn admitted(&self, input: &Input, argument: usize) -> Result<Tensor, ModuleDiffError> {
        let tensor = self.converted(input, argument);
        if input.signature.admits(&tensor) {
            return Ok(tensor);
        }
        let (path, given) = self.arguments[argument].clone();
        let signature = input.signature.clone().into();
        Err(ModuleDiffError::Misfit { input: input.name.into(), signature, path, given })
    }
}

/// The extents of a transformer's call.
struct Tokens {
    batch: usize,
    new: usize,
    past: usize,
}

impl Tokens {
    fn among(feed: &NamedTensors) -> Option<Self> {
        let is_own_cache = |name: &str| CacheSlot::of(name).is_some_and(|slot| !slot.is_cross_attention);
        let cache = feed.iter().find(|(name, _)| is_own_cache(name));
        let (_, ids) = feed.iter().find(|(name, _)| name == "input_ids").or(feed.first())?;
        let &[batch, new, ..] = ids.shape() else { return None };
        let past = cache.and_then(|(_, tensor)| tensor.shape().iter().rev().nth(1).copied());
        Some(Self { batch, new, past: past.unwrap_or(0) })
    }

    /// What transformers takes for an argument that is left out.
    fn default_for(&self, input: &Input, results: &NamedTensors) -> Option<Tensor> {
        let Self { batch, new, past } = *self;
        let dtype = input.signature.dtype?;
        let filled = |shape, number| Tensor::filled(dtype, shape, Scalar::Int(number)).ok();
        match input.name {
            "attention_mask" => filled(vec![batch, past + new], 1),
            "token_type_ids" => filled(vec![batch, new], 0),
            "position_ids" => {
                let positions = (0..batch).flat_map(|_| past as i64..(past + new) as i64);
                Some(Tensor::from_i64(vec![batch, new], positions).cast(dtype))
            }
            "use_cache_branch" if dtype == DType::Bool => Some(Tensor::from_bool(vec![1], past > 0)),
            name if past == 0 => {
                let slot = CacheSlot::of(name)?;
                let [_, heads, _, width] = input.signature.shape.as_deref()? else {
                    return None;
                };
                // Where the graph leaves an extent open, the cache that the module returns has it.
                let returned = results.iter().find(|(path, _)| CacheSlot::of(path) == Some(slot));
                let extent = |axis: usize| returned.and_then(|(_, cache)| cache.shape().get(axis).copied());
                filled(vec![batch, heads.fixed().or(extent(1))?, 0, width.fixed().or(extent(3))?], 0)
            }
            _ => None,
        }
    }
}
