//! What the adapters for pictures and for sounds share: their section of the metadata, their ports, and their errors.

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::{
    engine::{
        pipeline::{error::Cause, media::error::MediaError},
        run::Ports,
    },
    finding::listed,
    format::{
        workflow::preprocessing::{Product, Recipe},
        yaml::Node,
    },
    tensor::{DType, Tensor},
};

const MAX_TRANSFORMS: usize = 64;
/// No count in a transform may be larger, so that their products cannot overflow.
const MAX_COUNT: usize = 1 << 27;
/// Of one tensor that is made.
const MAX_ELEMENTS: usize = 1 << 28;

pub struct Section {
    key: &'static str,
    node: Option<Node>,
}

#[derive(Debug, thiserror::Error)]
pub enum RecipeError {
    #[error("the package has no section `preprocessing.{0}`")]
    NoSection(&'static str),
    #[error("the section `preprocessing.{key}` cannot be read: {why}")]
    Section { key: &'static str, why: serde_json::Error },
    #[error("its list of transforms is past the limit of {MAX_TRANSFORMS}")]
    TooLong,
    #[error("it takes one port, with the bytes of a file as uint8 of rank 1")]
    NotEncoded,
    #[error("its input cannot be decoded: {0}")]
    Undecodable(Cause),
    #[error("the transform `{0}` is not implemented")]
    UnknownTransform(String),
    #[error("the transform `{op}` {why}")]
    Transform { op: String, why: Flaw },
    #[error("no entry of its `outputs` is named `{value}` or `{port}`")]
    NoProduct { value: String, port: String },
    #[error("the output `{name}` {why}")]
    Product { name: String, why: Flaw },
    #[error(transparent)]
    Media(#[from] MediaError),
}

/// Each completes a sentence about a transform or an output.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("needs `{0}`")]
    Missing(&'static str),
    #[error("needs `{field}` to be {wanted}")]
    Value { field: &'static str, wanted: String },
    #[error("has the {field} `{given}`, and only {} are implemented", listed(known))]
    Choice {
        field: &'static str,
        given: String,
        known: Vec<&'static str>,
    },
    #[error("reads `{0}`, which no earlier transform gives")]
    UnknownValue(String),
    #[error("needs {0} before it")]
    Lacks(&'static str),
    #[error("is out of place: {0}")]
    Order(&'static str),
    #[error("does not fit this input: {0}")]
    Misfit(String),
    #[error("would make a tensor past the limit of {MAX_ELEMENTS} elements")]
    TooLarge,
}

impl Flaw {
    pub fn of(self, op: &str) -> RecipeError {
        RecipeError::Transform { op: op.into(), why: self }
    }
}

pub fn needed<T>(field: &'static str, value: Option<T>) -> Result<T, Flaw> {
    value.ok_or(Flaw::Missing(field))
}

pub fn count(field: &'static str, value: Option<usize>) -> Result<usize, Flaw> {
    match needed(field, value)? {
        count @ 1..=MAX_COUNT => Ok(count),
        _ => Err(Flaw::Value { field, wanted: format!("from 1 to {MAX_COUNT}") }),
    }
}

/// Each choice has its words with spaces between them. The first is the default.
pub fn choice<T: Copy>(field: &'static str, given: Option<&str>, choices: &[(&'static str, T)]) -> Result<T, Flaw> {
    let Some(given) = given else { return Ok(choices[0].1) };
    let chosen = choices.iter().find(|(words, _)| words.split(' ').any(|word| word == given));
    chosen.map(|&(_, value)| value).ok_or_else(|| Flaw::Choice {
        field,
        given: given.into(),
        known: choices.iter().filter_map(|(words, _)| words.split(' ').next()).collect(),
    })
}

/// The product of the extents, if a tensor may be that large.
pub fn elements(extents: &[usize]) -> Result<usize, Flaw> {
    crate::tensor::element_count(extents)
        .filter(|&count| count <= MAX_ELEMENTS)
        .ok_or(Flaw::TooLarge)
}

impl Section {
    pub fn of(file: &Node, key: &'static str) -> Self {
        Self {
            key,
            node: file.get("preprocessing").and_then(|section| section.get(key)).cloned(),
        }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<Recipe<T>, RecipeError> {
        let key = self.key;
        let node = self.node.as_ref().ok_or(RecipeError::NoSection(key))?;
        let recipe: Recipe<T> =
            serde_json::from_value(node.to_json()).map_err(|why| RecipeError::Section { key, why })?;
        if recipe.transforms.len() > MAX_TRANSFORMS {
            return Err(RecipeError::TooLong);
        }
        Ok(recipe)
    }
}

pub fn encoded(ports: &Ports) -> Result<Bytes, RecipeError> {
    match ports.inputs {
        [only] if only.dtype() == DType::U8 && only.rank() == 1 => Ok(only.bytes().clone()),
        _ => Err(RecipeError::NotEncoded),
    }
}

/// What each of the step's output ports gets, in their order.
pub fn products<'a>(ports: &Ports, declared: &'a [Product]) -> Result<Vec<&'a Product>, RecipeError> {
    let named = |name: &str| declared.iter().find(|product| product.name == name);
    let bound = ports.invoke.defined_values().map(|(port, value)| {
        let value = &ports.program.plan.values[value].name;
        let missing = || RecipeError::NoProduct { value: value.to_string(), port: port.to_string() };
        named(value).or(named(port)).ok_or_else(missing)
    });
    bound.collect()
}

/// Gives what was made for the product its declared dtype.
pub fn finished(product: &Product, made: Result<Tensor, Flaw>) -> Result<Tensor, RecipeError> {
    let dtype = DType::from_name(&product.dtype.replace("fp", "float").replace("bf16", "bfloat16"));
    let dtype = dtype.ok_or(Flaw::Value { field: "dtype", wanted: "a type of numbers".into() });
    let cast = made.and_then(|tensor| {
        let dtype = dtype?;
        let cast = tensor.cast(dtype);
        match dtype.is_float() || cast.cast(tensor.dtype()) == tensor {
            true => Ok(cast),
            false => Err(Flaw::Value {
                field: "dtype",
                wanted: format!("one that holds its values, and {dtype} does not"),
            }),
        }
    });
    cast.map_err(|why| RecipeError::Product { name: product.name.clone(), why })
}
