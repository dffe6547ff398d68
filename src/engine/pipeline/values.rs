//! From what was typed for an input, a literal or a path, to its tensor.

use std::{collections::BTreeMap, path::Path};

use super::{
    error::{Cause, RequestError, ValueError},
    request::Request,
};
use crate::{
    engine::run::{Supplied, Supply},
    finding::did_you_mean,
    format::{files, npy, onnx, workflow::InputSource},
    graph::workflow::{InputSlot, Plan},
    tensor::{DType, Literal, Tensor, element_count},
};

/// By the name of the input.
pub type Tensors = BTreeMap<String, Tensor>;

/// The dtype that a literal gets, and the shape that a lone scalar fills.
pub struct Template {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

/// The text that was typed for one value.
pub struct TypedValue<'a> {
    name: &'a str,
    text: &'a str,
    /// Starts a refusal: ``the input `x`, float32[2],``.
    subject: String,
}

impl<'a> TypedValue<'a> {
    pub fn for_input(slot: &'a InputSlot, text: &'a str) -> Self {
        Self {
            name: &slot.name,
            text,
            subject: format!("the input `{}`, {},", slot.name, slot.input.contract),
        }
    }

    fn refuse(&self, why: ValueError) -> RequestError {
        RequestError::Value {
            name: self.name.into(),
            subject: self.subject.clone(),
            text: self.text.into(),
            why: why.into(),
        }
    }

    fn unreadable(&self, why: impl Into<Cause>) -> RequestError {
        self.refuse(ValueError::Unreadable(why.into()))
    }

    pub fn parse(&self, dtype: DType) -> Result<Supplied, RequestError> {
        let path = files::typed_path(Path::new(self.text));
        let tensor = match Literal::parse(self.text) {
            Ok(literal) if literal.shape.is_empty() => {
                literal.check(dtype).map_err(|why| self.unreadable(why))?;
                return Ok(Supplied::Scalar(literal));
            }
            Ok(literal) => literal
                .to_tensor(dtype, literal.shape.clone())
                .map_err(|why| self.unreadable(why))?,
            Err(_) if names_tensor_file(&path) || path.exists() => self.read_file(&path)?,
            Err(why) => return Err(self.unreadable(why)),
        };
        Ok(Supplied::Tensor(tensor))
    }

    /// Of an archive: the array of this name, or the only one.
    fn read_file(&self, path: &Path) -> Result<Tensor, RequestError> {
        if files::has_extension(path, "pb") {
            let (_, tensor) = onnx::read_tensor(path).map_err(|why| self.unreadable(why))?;
            return Ok(tensor);
        }
        if !files::has_extension(path, "npz") {
            return npy::read(path).map_err(|why| self.unreadable(why));
        }
        let arrays = npy::read_archive(path).map_err(|why| self.unreadable(why))?;
        match arrays.iter().find(|(key, _)| key == self.name || arrays.len() == 1) {
            Some((_, tensor)) => Ok(tensor.clone()),
            None => Err(self.refuse(ValueError::NoArray {
                arrays: arrays.iter().map(|(key, _)| key.clone()).collect(),
            })),
        }
    }

    fn to_tensor(&self, Template { dtype, shape }: Template) -> Result<Tensor, RequestError> {
        if dtype == DType::String && !names_tensor_file(Path::new(self.text)) {
            return Ok(strings(self.text, shape));
        }
        match self.parse(dtype)? {
            Supplied::Tensor(tensor) => Ok(tensor),
            Supplied::Scalar(literal) => literal.to_tensor(dtype, shape).map_err(|why| self.unreadable(why)),
        }
    }
}

fn names_tensor_file(path: &Path) -> bool {
    ["npy", "npz", "pb"]
        .iter()
        .any(|extension| files::has_extension(path, extension))
}

/// One string, or a JSON list of them. A list that does not fill the shape lies along its first axis.
fn strings(text: &str, mut shape: Vec<usize>) -> Tensor {
    let strings: Vec<String> = serde_json::from_str(text).unwrap_or_else(|_| vec![text.to_owned()]);
    if element_count(&shape) != Some(strings.len()) {
        shape = [strings.len()].into_iter().chain(shape.iter().skip(1).map(|_| 1)).collect();
    }
    Tensor::from_strings(shape, strings)
}

/// A literal or a file, of the old tensor's dtype and shape. A lone scalar fills it.
pub fn replacement(name: &str, text: &str, old: &Tensor) -> Result<Tensor, RequestError> {
    let typed = TypedValue {
        name,
        text,
        subject: format!("`{name}` is {old}, and"),
    };
    let new = typed.to_tensor(Template { dtype: old.dtype(), shape: old.shape().to_vec() })?;
    if new.dtype() != old.dtype() || new.shape() != old.shape() {
        return Err(typed.refuse(ValueError::OtherType { given: new }));
    }
    Ok(new)
}

/// The tensor of each `--input` that names its input.
pub fn given_tensors(
    plan: &Plan,
    request: &Request,
    template: impl Fn(&InputSlot) -> Template,
) -> Result<Tensors, RequestError> {
    let mut tensors = Tensors::new();
    for (name, text) in request.inputs.iter().filter(|(name, _)| !name.is_empty()) {
        let slot = input_named(plan, name)?;
        let typed = TypedValue::for_input(slot, text);
        let tensor = typed.to_tensor(template(slot))?;
        if tensors.insert(slot.name.to_string(), tensor).is_some() {
            return Err(typed.refuse(ValueError::GivenTwice));
        }
    }
    Ok(tensors)
}

pub fn supply_of(tensors: Tensors) -> Supply {
    tensors
        .into_iter()
        .map(|(name, tensor)| (name, Supplied::Tensor(tensor)))
        .collect()
}

/// By its name, or by that of its `source`.
pub fn input_named<'a>(plan: &'a Plan, name: &str) -> Result<&'a InputSlot, RequestError> {
    let is_alias =
        |slot: &&InputSlot| matches!(&slot.input.source, InputSource::Application(alias) if &**alias == name);
    plan.input_named(name)
        .or_else(|| plan.inputs.iter().find(is_alias))
        .ok_or_else(|| unknown_input(plan, name))
}

fn unknown_input(plan: &Plan, name: &str) -> RequestError {
    let names = || plan.inputs.iter().map(|slot| &*slot.name);
    let suggestion = match names().find(|other| other.ends_with(&format!(".{name}"))) {
        Some(longer) => Some(format!("did you mean `{longer}`?")),
        None => did_you_mean(name, names()),
    };
    // The workflow's own literals are seldom what was meant, so they come last.
    let mut slots: Vec<_> = plan.inputs.iter().collect();
    slots.sort_by_key(|slot| matches!(slot.input.source, InputSource::Literal));
    let known = slots.iter().map(|slot| slot.name.to_string()).collect();
    RequestError::UnknownInput { name: name.into(), known, suggestion }
}
