//! From what was typed for an input, a literal or a path, to its tensor.

use std::{collections::BTreeMap, fmt::Display, path::Path};

use super::request::Request;
use crate::{
    engine::run::{Supplied, Supply, input_fault},
    finding::{Finding, did_you_mean, listed},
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
pub struct Typed<'a> {
    name: &'a str,
    text: &'a str,
    /// Starts a refusal: ``the input `x`, float32[2],``.
    subject: String,
}

impl<'a> Typed<'a> {
    pub fn for_input(slot: &'a InputSlot, text: &'a str) -> Self {
        Self {
            name: &slot.name,
            text,
            subject: format!("the input `{}`, {},", slot.name, slot.input.contract),
        }
    }

    fn refuse(&self, why: impl Display) -> Finding {
        input_fault(self.name, format!("{} cannot be `{:.200}`: {why}", self.subject, self.text))
    }

    pub fn parse(&self, dtype: DType) -> Result<Supplied, Finding> {
        let path = files::typed_path(Path::new(self.text));
        let tensor = match Literal::parse(self.text) {
            Ok(literal) if literal.shape.is_empty() => {
                literal.check(dtype).map_err(|why| self.refuse(why))?;
                return Ok(Supplied::Scalar(literal));
            }
            Ok(literal) => literal
                .to_tensor(dtype, literal.shape.clone())
                .map_err(|why| self.refuse(why))?,
            Err(_) if files::has_extension(&path, "pb") => onnx::read_tensor(&path).map_err(|why| self.refuse(why))?.1,
            Err(_) if files::has_extension(&path, "npz") => self.read_archive(&path)?,
            Err(_) if files::has_extension(&path, "npy") || path.exists() => {
                npy::read(&path).map_err(|why| self.refuse(why))?
            }
            Err(why) => return Err(self.refuse(why)),
        };
        Ok(Supplied::Tensor(tensor))
    }

    /// The array of this name, or the only one.
    fn read_archive(&self, path: &Path) -> Result<Tensor, Finding> {
        let arrays = npy::read_archive(path).map_err(|why| self.refuse(why))?;
        match arrays.iter().find(|(key, _)| key == self.name || arrays.len() == 1) {
            Some((_, tensor)) => Ok(tensor.clone()),
            None => {
                let names = listed(arrays.iter().map(|(key, _)| key));
                Err(self.refuse(format!("it has no array of that name, but {names}")))
            }
        }
    }

    fn to_tensor(&self, Template { dtype, shape }: Template) -> Result<Tensor, Finding> {
        let is_file = ["npy", "npz", "pb"]
            .iter()
            .any(|end| files::has_extension(Path::new(self.text), end));
        if dtype == DType::String && !is_file {
            return Ok(strings(self.text, shape));
        }
        match self.parse(dtype)? {
            Supplied::Tensor(tensor) => Ok(tensor),
            Supplied::Scalar(literal) => literal.to_tensor(dtype, shape).map_err(|why| self.refuse(why)),
        }
    }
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
pub fn replacement(name: &str, text: &str, old: &Tensor) -> Result<Tensor, Finding> {
    let typed = Typed {
        name,
        text,
        subject: format!("`{name}` is {old}, and"),
    };
    let new = typed.to_tensor(Template { dtype: old.dtype(), shape: old.shape().to_vec() })?;
    if new.dtype() != old.dtype() || new.shape() != old.shape() {
        return Err(typed.refuse(format!("that is {new}")));
    }
    Ok(new)
}

/// The tensor of each `--input` that names its input.
pub fn given_tensors(
    plan: &Plan,
    request: &Request,
    template: impl Fn(&InputSlot) -> Template,
) -> Result<Tensors, Finding> {
    let mut tensors = Tensors::new();
    for (name, text) in request.inputs.iter().filter(|(name, _)| !name.is_empty()) {
        let slot = input_named(plan, name)?;
        let typed = Typed::for_input(slot, text);
        if tensors
            .insert(slot.name.to_string(), typed.to_tensor(template(slot))?)
            .is_some()
        {
            return Err(typed.refuse("it is given twice"));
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
pub fn input_named<'a>(plan: &'a Plan, name: &str) -> Result<&'a InputSlot, Finding> {
    let is_alias =
        |slot: &&InputSlot| matches!(&slot.input.source, InputSource::Application(alias) if &**alias == name);
    plan.input_named(name)
        .or_else(|| plan.inputs.iter().find(is_alias))
        .ok_or_else(|| unknown_input(plan, name))
}

fn unknown_input(plan: &Plan, name: &str) -> Finding {
    let names = || plan.inputs.iter().map(|slot| &*slot.name);
    let longer = names().find(|other| other.ends_with(&format!(".{name}")));
    let help = longer
        .map(|other| format!("did you mean `{other}`?"))
        .or_else(|| did_you_mean(name, names()));
    let mut slots: Vec<_> = plan.inputs.iter().collect();
    slots.sort_by_key(|slot| matches!(slot.input.source, InputSource::Literal));
    let known = listed(slots.iter().map(|slot| &slot.name));
    input_fault(name, format!("the workflow has no input `{name}`; it has {known}")).help(help)
}
