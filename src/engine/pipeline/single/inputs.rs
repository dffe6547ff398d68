//! The inputs of a lone model: from files, or else made up from a seed.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use super::{error::InputError, files};
use crate::{
    engine::{
        census::subjects::{self, Subject},
        pipeline::{
            Request,
            error::Cause,
            media::settings::Settings,
            rules::RUN_UNMATCHED,
            values::{Template, Tensors, given_tensors},
        },
        run::{MadeUp, conversion_help},
    },
    finding::{Finding, did_you_mean, listed},
    format::{
        files::has_extension,
        npy,
        onnx::{Signature, proto::TypeProto, read_tensor},
    },
    graph::{operators::Operators, workflow::Plan},
    tensor::{DType, Tensor, random},
};

/// How a dimension with neither a size nor a name is written.
const UNNAMED_DIM: &str = "?";

/// One input of the graph.
struct Port {
    declared: TypeProto,
    has_default: bool,
    /// Under the pins, if its rank is known.
    extents: Option<Vec<Option<usize>>>,
}

impl Port {
    fn may_be_left_out(&self) -> bool {
        self.has_default || self.declared.is_optional()
    }

    fn is_sequence(&self) -> bool {
        self.declared.content().element().is_some()
    }

    fn signature(&self) -> Signature {
        self.declared.content().signature()
    }

    /// The dtype and shape that a value typed by hand takes.
    fn template(&self) -> Template {
        let signature = self.signature();
        let dtype = if self.declared.content().is_string() {
            DType::String
        } else {
            signature.dtype.unwrap_or(DType::F32)
        };
        let declared_extents = || Some(signature.shape?.iter().map(|dim| dim.fixed()).collect());
        let extents: Vec<_> = self.extents.clone().or_else(declared_extents).unwrap_or_default();
        Template {
            dtype,
            shape: extents.iter().map(|extent| extent.unwrap_or(1)).collect(),
            open_axes: (0..extents.len()).filter(|&axis| extents[axis].is_none()).collect(),
        }
    }
}

/// By the name of the input.
type Ports<'a> = BTreeMap<&'a str, Port>;

/// The sizes that the given inputs bind to the graph's symbols.
type Symbols = HashMap<String, usize>;

/// A tensor for every input, and which of them are made up.
pub fn gather(
    plan: &Plan,
    graph: &Arc<Operators>,
    request: &Request,
    settings: &mut Settings,
    warnings: &mut Vec<Finding>,
) -> Result<(Tensors, Option<MadeUp>), InputError> {
    let ports = ports(plan, graph, request)?;
    let request = &mut request.clone();
    let mut tensors = files::take_from(request, &graph.model, settings)?;
    tensors.extend(given_tensors(plan, request, |slot| ports[&*slot.name].template())?);
    for path in request.input_sets() {
        let set = read_set(&ports, graph, path, warnings);
        for (name, tensor) in set.map_err(|why| InputError::Set { path: path.into(), why })? {
            tensors.entry(name).or_insert(tensor);
        }
    }
    let symbols = check_given(&ports, &tensors)?;
    let mut made_up = Vec::new();
    for (&name, port) in &ports {
        if tensors.contains_key(name) {
            continue;
        }
        let is_pinned = request.pins.iter().any(|pin| pin.name == name);
        if port.may_be_left_out() && !is_pinned {
            tensors.insert(name.into(), left_out(graph, name));
            continue;
        }
        let tensor = make_up(name, port, &symbols, request.seed()?)?;
        // An empty cache has no values to make up.
        if !tensor.is_empty() {
            made_up.push(name.to_owned());
        }
        tensors.insert(name.into(), tensor);
    }
    Ok((tensors, (!made_up.is_empty()).then_some(MadeUp::Inputs(made_up))))
}

fn ports<'a>(plan: &'a Plan, graph: &Arc<Operators>, request: &Request) -> Result<Ports<'a>, InputError> {
    let mut subject = [Subject::lone("model".into(), graph.clone())];
    subjects::pin(&mut subject, &request.pins, &request.symbols)?;
    let mut pinned = subject[0].input_extents()?;
    let port = |name: &'a str| {
        let input = graph.find(name)?;
        let port = Port {
            declared: graph.declaration(input)?.r#type.clone().unwrap_or_default(),
            has_default: graph.storage(input).is_some(),
            extents: pinned.remove(name).flatten(),
        };
        Some((name, port))
    };
    Ok(plan.inputs.iter().map(|slot| &*slot.name).filter_map(port).collect())
}

/// ONNX Runtime takes the default of an input that is absent. An input that is an output too never reaches it.
fn left_out(graph: &Operators, name: &str) -> Tensor {
    let output = graph.find(name).filter(|&input| graph.is_output(input));
    let default = output.and_then(|input| graph.stored(input).ok().cloned());
    default.unwrap_or_else(Tensor::absent)
}

fn check_given(ports: &Ports, given: &Tensors) -> Result<Symbols, InputError> {
    let mut symbols = Symbols::new();
    for (name, tensor) in given {
        let Some(port) = ports.get(&**name) else {
            continue;
        };
        if !port.declared.admits(tensor) {
            return Err(InputError::Mismatch {
                name: name.clone(),
                declared: port.declared.text(),
                given: tensor.clone(),
                advice: advice(name, port, tensor),
            });
        }
        let dims = port.signature().shape.into_iter().flatten().map(|dim| dim.to_string());
        let sizes = dims.zip(tensor.shape().iter().copied());
        symbols.extend(sizes.filter(|(symbol, _)| symbol != UNNAMED_DIM));
    }
    Ok(symbols)
}

/// How to make a tensor that the port does not admit into one that it does.
fn advice(name: &str, port: &Port, tensor: &Tensor) -> Option<String> {
    if port.is_sequence() {
        return Some(format!(
            "give its elements in a .npz file, as the arrays `{name}.0`, `{name}.1` and so on"
        ));
    }
    let signature = port.signature();
    let mut advice = Vec::new();
    if let Some(shape) = signature.shape.filter(|shape| shape.len() != tensor.rank()) {
        advice.push(format!("its rank must be {}, and is {}", shape.len(), tensor.rank()));
    }
    advice.extend(conversion_help(signature.dtype, tensor));
    (!advice.is_empty()).then(|| advice.join("; and "))
}

fn make_up(name: &str, port: &Port, symbols: &Symbols, seed: u64) -> Result<Tensor, InputError> {
    let signature = port.signature();
    // A name that a given input has bound is most likely meant to be the same here.
    let bound = |axis: usize| symbols.get(&signature.shape.as_ref()?.get(axis)?.to_string()).copied();
    let extent = |(axis, pinned): (usize, &Option<usize>)| pinned.or(bound(axis));
    let shape = port
        .extents
        .as_ref()
        .and_then(|extents| extents.iter().enumerate().map(extent).collect());
    let (Some(dtype), Some(shape)) = (signature.dtype, shape) else {
        return Err(InputError::Missing {
            name: name.into(),
            declared: port.declared.text(),
            can_be_pinned: signature.dtype.is_some(),
        });
    };
    random::sample(dtype, shape, seed, name).map_err(|why| InputError::TooLarge { name: name.into(), why })
}

/// The inputs in a `.npz` file, or in a folder of `input_0.pb`, `input_1.pb` and so on.
fn read_set(ports: &Ports, graph: &Operators, path: &str, warnings: &mut Vec<Finding>) -> Result<Tensors, Cause> {
    let mut arrays = read_arrays(ports, graph, Path::new(path))?;
    let inputs = take_inputs(ports, &mut arrays);
    if inputs.is_empty() {
        return Err(format!("it has neither input_0.pb nor an array named {}", listed(ports.keys())).into());
    }
    if let Some(first) = arrays.keys().next() {
        let message = format!("{path} has arrays that match no input, and are not used: {}", listed(arrays.keys()));
        let help = did_you_mean(first, ports.keys().copied());
        warnings.push(Finding::warning(&RUN_UNMATCHED, message).about(first).help(help));
    }
    Ok(inputs)
}

/// A `.pb` file goes by the name in it, or else by its position among the inputs.
fn read_arrays(ports: &Ports, graph: &Operators, path: &Path) -> Result<Tensors, Cause> {
    if has_extension(path, "npz") {
        return Ok(npy::read_archive(path)?.into_iter().collect());
    }
    let mut in_order = graph.input_names();
    in_order.sort_by_key(|&name| ports.get(name).is_none_or(|port| port.has_default));
    let mut arrays = Tensors::new();
    for position in 0.. {
        let file_name = format!("input_{position}.pb");
        let file = path.join(&file_name);
        if !file.exists() {
            break;
        }
        let (own, tensor) = read_tensor(&file)?;
        let name = match in_order.get(position) {
            _ if ports.contains_key(&*own) => own,
            Some(&name) => name.to_owned(),
            None => file_name,
        };
        arrays.insert(name, tensor);
    }
    Ok(arrays)
}

/// Takes out the arrays that are inputs. Element `i` of a sequence `s` is the array `s.i`.
fn take_inputs(ports: &Ports, arrays: &mut Tensors) -> Tensors {
    let mut found: Tensors = ports.keys().filter_map(|&name| arrays.remove_entry(name)).collect();
    for (&name, _) in ports.iter().filter(|(_, port)| port.is_sequence()) {
        let items: Vec<_> = (0..).map_while(|index| arrays.remove(&format!("{name}.{index}"))).collect();
        if !items.is_empty() {
            found.entry(name.into()).or_insert(Tensor::sequence(items));
        }
    }
    found
}
