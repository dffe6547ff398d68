//! Fixing the shapes of a graph's inputs.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    str::FromStr,
};

use super::{
    fact::{Blocker, Dependence, Dim, Fact, Open},
    rules::CENSUS_PIN,
};
use crate::{
    finding::Finding,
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
        Ok(Self {
            name: name.trim().into(),
            extents: words.map(parse_extent).collect::<Result<_, _>>()?,
        })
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
        let extents: Vec<_> = self
            .extents
            .iter()
            .map(|extent| extent.map_or("?".into(), |n| n.to_string()))
            .collect();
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
    /// By identity, from 1: the index into `list`. Inputs that share a symbol are not taken to be equal.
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
    pub fn name_of(&self, identity: u32) -> Option<&str> {
        Some(&self.list[*self.identities.get((identity as usize).checked_sub(1)?)?].name)
    }

    fn blocker(&mut self, name: String, input: ValueId, axis: Option<usize>) -> usize {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            self.list.push(FreeDim { name, input, axis });
            self.list.len() - 1
        })
    }

    fn open(&mut self, name: String, input: ValueId, axis: usize) -> Dim {
        let index = self.blocker(name, input, Some(axis));
        self.identities.push(index);
        Dim::Open(Open {
            identity: self.identities.len() as u32,
            cause: Blocker::Unpinned(index),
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
        let free = Pins::default().apply(self).map(|(_, free)| free.list).unwrap_or_default();
        free.into_iter()
            .filter(|free| free.axis.is_some())
            .map(|free| free.name)
            .collect()
    }
}

impl Pins {
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty() && self.symbols.is_empty()
    }

    /// The fact of each input.
    pub(super) fn apply(&self, graph: &Operators) -> Result<(Vec<(ValueId, Fact)>, FreeDims), Finding> {
        let mut free = FreeDims::default();
        let facts = graph
            .inputs()
            .map(|(input, _)| Ok((input, self.fact(graph, input, &mut free)?)));
        Ok((facts.collect::<Result<_, Finding>>()?, free))
    }

    fn fact(&self, graph: &Operators, input: ValueId, free: &mut FreeDims) -> Result<Fact, Finding> {
        let (name, signature) = (&*graph.values[input].name, graph.signature(input));
        let pin = self.shapes.get(name);
        let contradiction = |with: String| {
            let extents: Vec<_> = pin
                .into_iter()
                .flatten()
                .map(|extent| extent.map_or(GraphDim::Unknown, GraphDim::Fixed))
                .collect();
            Finding::error(&CENSUS_PIN, format!("`{name}` is pinned to {}, but {with}", dims(&extents))).about(name)
        };
        if pin.is_some_and(|pin| !signature.allows(None, pin.len(), |axis| pin[axis])) {
            return Err(contradiction(format!("the model declares {signature}")));
        }
        let declared = signature.shape.or_else(|| Some(vec![GraphDim::Unknown; pin?.len()]));
        let mut extent = |(axis, dim): (usize, GraphDim)| {
            let symbol = match dim {
                GraphDim::Fixed(extent) => return Ok(Dim::Known(extent as i128)),
                GraphDim::Symbol(symbol) => symbol,
                GraphDim::Unknown => format!("{name}[{axis}]"),
            };
            match (pin.and_then(|pin| pin[axis]), self.symbols.get(&symbol).copied()) {
                (Some(own), Some(shared)) if own != shared => {
                    Err(contradiction(format!("`{symbol}` is pinned to {shared}")))
                }
                (Some(extent), _) | (_, Some(extent)) => Ok(Dim::Known(extent as i128)),
                (None, None) => Ok(free.open(symbol, input, axis)),
            }
        };
        let shape = match declared {
            Some(declared) => Ok(declared.into_iter().enumerate().map(&mut extent).collect::<Result<_, _>>()?),
            None => Err(Blocker::Unpinned(free.blocker(name.into(), input, None))),
        };
        let blocker = Some(Blocker::Input(input));
        Ok(Fact {
            dependence: Dependence::Runtime,
            blocker,
            ..Fact::new(signature.dtype, shape)
        })
    }
}
