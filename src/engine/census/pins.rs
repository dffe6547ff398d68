//! Fixing the shapes of a graph's inputs.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    str::FromStr,
};

use super::{
    CensusError,
    fact::{Blocker, Dim, Fact, Open, Shape},
};
use crate::{
    format::onnx::GraphDim,
    graph::operators::{Operators, ValueId},
    tensor::dims,
};

/// `input_ids=1,10`, with `?` for an extent that stays open. A symbol's pin has one extent.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    pub name: String,
    pub extents: Vec<Option<usize>>,
}

#[derive(Debug, thiserror::Error)]
pub enum PinError {
    #[error("there is no `=`")]
    NoEquals,
    #[error("`{0}` is not an extent; write whole numbers from 0 up, as in 1,10")]
    NotAnExtent(String),
    #[error("a dimension takes one number")]
    NotOneNumber,
}

impl Pin {
    /// As the size of a named dimension.
    pub fn into_symbol(self) -> Result<(String, usize), PinError> {
        match self.extents[..] {
            [Some(size)] => Ok((self.name, size)),
            _ => Err(PinError::NotOneNumber),
        }
    }
}

impl FromStr for Pin {
    type Err = PinError;

    fn from_str(text: &str) -> Result<Self, PinError> {
        let (name, extents) = text.rsplit_once('=').ok_or(PinError::NoEquals)?;
        let words = extents.trim().trim_matches(['[', ']', '(', ')']).split_terminator([',', 'x']);
        let extents = words.map(parse_extent).collect::<Result<_, _>>()?;
        Ok(Self { name: name.trim().into(), extents })
    }
}

fn parse_extent(word: &str) -> Result<Option<usize>, PinError> {
    let word = word.trim();
    match word.parse::<usize>() {
        _ if word == "?" => Ok(None),
        Ok(extent) if extent <= i64::MAX as usize => Ok(Some(extent)),
        _ => Err(PinError::NotAnExtent(word.into())),
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = |extent: &Option<usize>| extent.map_or("?".into(), |n| n.to_string());
        let extents: Vec<_> = self.extents.iter().map(text).collect();
        write!(f, "{}={}", self.name, extents.join(","))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pins {
    pub shapes: BTreeMap<String, Vec<Option<usize>>>,
    /// A dimension that the model leaves unnamed goes by `input[axis]`.
    pub symbols: BTreeMap<String, usize>,
}

/// What the pins leave open.
#[derive(Default)]
pub struct FreeDims {
    pub list: Vec<FreeDim>,
    /// The index into `list` of each identity, from identity 1 on.
    /// Inputs that share a symbol are not taken to be equal.
    identities: Vec<usize>,
    by_name: HashMap<String, usize>,
}

pub struct FreeDim {
    pub name: String,
    /// Where it first appears. Without an axis, the input's rank is not declared.
    pub input: ValueId,
    pub axis: Option<usize>,
}

impl FreeDims {
    /// All but those that stand for an input of no declared rank.
    pub fn axes(&self) -> impl Iterator<Item = &FreeDim> {
        self.list.iter().filter(|free| free.axis.is_some())
    }

    pub fn last_identity(&self) -> u32 {
        self.identities.len() as u32
    }

    pub fn name_of(&self, identity: u32) -> Option<&str> {
        let index = *self.identities.get((identity as usize).checked_sub(1)?)?;
        Some(&self.list[index].name)
    }

    /// Adds the dimension if it is new.
    fn index_of(&mut self, name: String, input: ValueId, axis: Option<usize>) -> usize {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            self.list.push(FreeDim { name, input, axis });
            self.list.len() - 1
        })
    }

    fn open(&mut self, name: String, input: ValueId, axis: usize) -> Dim {
        let index = self.index_of(name, input, Some(axis));
        self.identities.push(index);
        let cause = Blocker::Unpinned(index);
        Dim::Open(Open {
            identity: self.last_identity(),
            cause,
            is_extent: true,
        })
    }
}

impl Operators {
    pub fn input_names(&self) -> Vec<&str> {
        self.inputs().map(|(input, _)| &*self.values[input].name).collect()
    }

    /// The names of the inputs' dimensions that the model does not fix.
    pub fn symbols(&self) -> Vec<String> {
        let (_, free) = Pins::default().apply(self).unwrap_or_default();
        free.axes().map(|free| free.name.clone()).collect()
    }
}

impl Pins {
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty() && self.symbols.is_empty()
    }

    /// The fact of each input.
    pub(super) fn apply(&self, graph: &Operators) -> Result<(Vec<(ValueId, Fact)>, FreeDims), CensusError> {
        let mut free = FreeDims::default();
        let fact = |(input, _)| Ok((input, self.fact(graph, input, &mut free)?));
        let facts = graph.inputs().map(fact).collect::<Result<_, CensusError>>()?;
        Ok((facts, free))
    }

    fn fact(&self, graph: &Operators, input: ValueId, free: &mut FreeDims) -> Result<Fact, CensusError> {
        let name = &*graph.values[input].name;
        let signature = graph.signature(input);
        let pin = self.shapes.get(name).map(Vec::as_slice);
        let pinned = || extents_text(pin.unwrap_or_default());
        if pin.is_some_and(|pin| !signature.allows(None, pin.len(), |axis| pin[axis])) {
            let declared = signature.to_string();
            return Err(CensusError::AgainstModel { input: name.into(), pinned: pinned(), declared });
        }
        let Some(declared) = signature.shape.or_else(|| Some(vec![GraphDim::Unknown; pin?.len()])) else {
            let unpinned = Blocker::Unpinned(free.index_of(name.into(), input, None));
            return Ok(Fact::of_input(input, signature.dtype, Err(unpinned)));
        };
        let extent = |(axis, dim): (usize, GraphDim)| {
            let symbol = match dim {
                GraphDim::Fixed(extent) => return Ok(Dim::Known(extent as i128)),
                GraphDim::Symbol(symbol) => symbol,
                GraphDim::Unknown => axis_name(name, axis),
            };
            match (pin.and_then(|pin| *pin.get(axis)?), self.symbols.get(&symbol).copied()) {
                (Some(own), Some(size)) if own != size => {
                    Err(CensusError::AgainstSymbol { input: name.into(), pinned: pinned(), symbol, size })
                }
                (Some(extent), _) | (_, Some(extent)) => Ok(Dim::Known(extent as i128)),
                (None, None) => Ok(free.open(symbol, input, axis)),
            }
        };
        let shape = declared.into_iter().enumerate().map(extent).collect::<Result<Shape, _>>()?;
        Ok(Fact::of_input(input, signature.dtype, Ok(shape)))
    }
}

/// What a dimension goes by if the model leaves it unnamed.
pub fn axis_name(input: &str, axis: usize) -> String {
    format!("{input}[{axis}]")
}

fn extents_text(extents: &[Option<usize>]) -> String {
    let dim = |extent: &Option<usize>| extent.map_or(GraphDim::Unknown, GraphDim::Fixed);
    dims(&extents.iter().map(dim).collect::<Vec<_>>())
}
