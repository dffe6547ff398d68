//! From what was typed for an input, a literal or a path, to its tensor.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;

use super::{
    error::{Cause, RequestError, ValueError},
    request::Request,
};
use crate::{
    engine::run::{Supplied, Supply},
    finding::did_you_mean,
    format::{
        files::{self, has_extension},
        npy, onnx, picture,
        workflow::InputSource,
    },
    graph::workflow::{InputSlot, Plan},
    tensor::{DType, Literal, MAX_BUILT_BYTES, Tensor, byte_count, dims, element_count},
};

/// By the name of the input.
pub type Tensors = BTreeMap<String, Tensor>;

/// The dtype that a literal gets, and the shape that a lone scalar fills.
pub struct Template {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The axes that the port leaves open, which are 1 in the shape.
    pub open_axes: Vec<usize>,
}

impl Template {
    /// For an input whose scalar is one element.
    pub fn of_one(dtype: DType) -> Self {
        Self { dtype, shape: vec![1], open_axes: vec![0] }
    }

    /// For an input of one of our own plans, whose contract starts with its dtype.
    pub fn declared(slot: &InputSlot) -> Self {
        let declared = slot.input.contract.dtype_name.split('[').next().and_then(DType::from_name);
        Self::of_one(declared.unwrap_or(DType::I64))
    }

    /// The file's size gives one open axis. A first axis beside another is taken for a batch of one.
    fn read_raw(self, path: &Path) -> Result<Tensor, Cause> {
        let Self { dtype, mut shape, open_axes } = self;
        let bytes = files::read(path, MAX_BUILT_BYTES)?;
        let least = byte_count(dtype, &shape).unwrap_or(0);
        let wanted = match open_axes[..] {
            [] if bytes.len() == least => None,
            [] => Some(format!("{dtype}{} takes {least}", dims(&shape))),
            [axis] | [0, axis] if least > 0 && bytes.len().is_multiple_of(least) && !bytes.is_empty() => {
                shape[axis] = bytes.len() / least;
                None
            }
            [_] | [0, _] => Some(format!("the input takes a multiple of {least}")),
            _ => Some("that does not settle the input's shape; give it with --pin".into()),
        };
        match wanted {
            Some(wanted) => Err(ValueError::RawSize { bytes: bytes.len(), wanted }.into()),
            None => Ok(Tensor::new(dtype, shape, bytes)?),
        }
    }
}

/// `name` is that of the value that the text was typed for.
pub fn parse(name: &str, text: &str, dtype: DType) -> Result<Supplied, Cause> {
    let path = files::typed_path(Path::new(text));
    Ok(match Literal::parse(text) {
        Ok(literal) if literal.shape.is_empty() => {
            literal.check(dtype)?;
            Supplied::Scalar(literal)
        }
        Ok(literal) => Supplied::Tensor(literal.to_tensor(dtype, literal.shape.clone())?),
        Err(_) if names_tensor_file(&path) || path.exists() => Supplied::Tensor(read_file(name, &path)?),
        Err(why) => return Err(why.into()),
    })
}

/// Of an archive: the array of this name, or the only one.
fn read_file(name: &str, path: &Path) -> Result<Tensor, Cause> {
    if has_extension(path, "pb") {
        let (_, tensor) = onnx::read_tensor(path)?;
        return Ok(tensor);
    }
    if picture::is_picture_name(path) {
        return Ok(picture::read(path)?);
    }
    if !has_extension(path, "npz") {
        return Ok(npy::read(path)?);
    }
    let arrays = npy::read_archive(path)?;
    if let Some((_, tensor)) = arrays.iter().find(|(key, _)| key == name || arrays.len() == 1) {
        return Ok(tensor.clone());
    }
    let arrays = arrays.into_iter().map(|(key, _)| key).collect();
    Err(ValueError::NoArray { arrays }.into())
}

fn to_tensor(name: &str, text: &str, template: Template) -> Result<Tensor, Cause> {
    if is_raw_name(Path::new(text)) && template.dtype.is_numeric() {
        return template.read_raw(&files::typed_path(Path::new(text)));
    }
    let Template { dtype, shape, .. } = template;
    if dtype == DType::String && !names_tensor_file(Path::new(text)) {
        return Ok(strings(text, shape));
    }
    match parse(name, text, dtype)? {
        Supplied::Tensor(tensor) => Ok(tensor),
        Supplied::Scalar(literal) => Ok(literal.to_tensor(dtype, shape)?),
    }
}

pub fn refusal(slot: &InputSlot, text: &str, why: Cause) -> RequestError {
    let name = slot.name.to_string();
    let subject = format!("the input `{name}`, {},", slot.input.contract);
    RequestError::Value { name, subject, text: text.into(), why }
}

/// A dump of little-endian elements, with no header.
pub fn is_raw_name(path: &Path) -> bool {
    ["bin", "raw", "dat"].iter().any(|extension| has_extension(path, extension))
}

pub fn names_tensor_file(path: &Path) -> bool {
    ["npy", "npz", "pb"].iter().any(|extension| has_extension(path, extension))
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
    let template = Template {
        dtype: old.dtype(),
        shape: old.shape().to_vec(),
        open_axes: Vec::new(),
    };
    let why = match to_tensor(name, text, template) {
        Ok(new) if new.dtype() == old.dtype() && new.shape() == old.shape() => return Ok(new),
        Ok(given) => ValueError::OtherType { given }.into(),
        Err(why) => why,
    };
    let subject = format!("`{name}` is {old}, and");
    Err(RequestError::Value { name: name.into(), subject, text: text.into(), why })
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
        let tensor = to_tensor(&slot.name, text, template(slot)).map_err(|why| refusal(slot, text, why))?;
        if tensors.insert(slot.name.to_string(), tensor).is_some() {
            return Err(refusal(slot, text, ValueError::GivenTwice.into()));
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

/// A setting as JSON or Python would write it, or else a bare word.
pub fn setting_value(text: &str) -> Value {
    match &*text.to_lowercase() {
        "none" => Value::Null,
        lower => serde_json::from_str(lower).unwrap_or_else(|_| text.into()),
    }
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
