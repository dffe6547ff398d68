//! The inputs of a lone model: from files, or else made up from a seed.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    path::Path,
    sync::Arc,
};

use crate::{
    engine::{
        census::subjects::{self, Subject},
        pipeline::{
            Request,
            rules::RUN_UNMATCHED,
            values::{Template, Tensors, given_tensors},
        },
        run::{MadeUp, conversion_help, input_fault, rules::RUN_MADE_UP},
    },
    finding::{Finding, did_you_mean, listed},
    format::{
        files::has_extension,
        npy,
        onnx::{proto::TypeProto, read_tensor},
    },
    graph::{operators::Operators, workflow::Plan},
    tensor::{DType, Tensor, random},
};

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

    /// The dtype and shape that a value typed by hand takes.
    fn template(&self) -> Template {
        let content = self.declared.content();
        let signature = content.signature();
        let dtype = if content.is_string() {
            DType::String
        } else {
            signature.dtype.unwrap_or(DType::F32)
        };
        let extents = self
            .extents
            .clone()
            .or_else(|| Some(signature.shape?.iter().map(|dim| dim.fixed()).collect()));
        Template {
            dtype,
            shape: extents.into_iter().flatten().map(|extent| extent.unwrap_or(1)).collect(),
        }
    }
}

type Ports<'a> = BTreeMap<&'a str, Port>;

pub fn gather(
    plan: &Plan,
    graph: &Arc<Operators>,
    request: &Request,
    warnings: &mut Vec<Finding>,
) -> Result<(Tensors, Option<MadeUp>), Finding> {
    let ports = ports(plan, graph, request)?;
    let mut given = given_tensors(plan, request, |slot| ports[&*slot.name].template())?;
    for (_, path) in request.inputs.iter().filter(|(name, _)| name.is_empty()) {
        let mut arrays = read_set(&ports, graph, path)?;
        let found = take_inputs(&ports, &mut arrays);
        if found.is_empty() {
            return Err(unusable(
                path,
                format!("it has neither input_0.pb nor an array named {}", listed(ports.keys())),
            ));
        }
        for (name, tensor) in found {
            given.entry(name.into()).or_insert(tensor);
        }
        warnings.extend(unmatched(&ports, &arrays, path));
    }
    let symbols = check_given(&ports, &given)?;
    let mut made_up = Vec::new();
    for (&name, port) in &ports {
        if given.contains_key(name) {
            continue;
        }
        let tensor = if port.may_be_left_out() && !request.pins.iter().any(|pin| pin.name == name) {
            left_out(graph, name)
        } else {
            let tensor = make_up(name, port, &symbols, request.seed()?)?;
            // An empty cache has no values to make up.
            made_up.extend((!tensor.is_empty()).then(|| name.to_owned()));
            tensor
        };
        given.insert(name.into(), tensor);
    }
    if made_up.is_empty() {
        return Ok((given, None));
    }
    let made_up = MadeUp::Inputs(made_up);
    warnings.push(Finding::warning(&RUN_MADE_UP, made_up.to_string()));
    Ok((given, Some(made_up)))
}

fn unusable(path: &str, why: impl Display) -> Finding {
    input_fault(path, format!("the inputs in {path} cannot be used: {why}"))
}

fn ports<'a>(plan: &'a Plan, graph: &Arc<Operators>, request: &Request) -> Result<Ports<'a>, Finding> {
    let mut subject = [Subject::lone("model".into(), graph.clone())];
    subjects::pin(&mut subject, &request.pins, &request.symbols)?;
    let mut pinned = subject[0].input_extents()?;
    let port = |name: &'a str| {
        let input = graph.find(name)?;
        let declared = graph.declaration(input)?.r#type.clone().unwrap_or_default();
        Some((
            name,
            Port {
                declared,
                has_default: graph.storage(input).is_some(),
                extents: pinned.remove(name).flatten(),
            },
        ))
    };
    Ok(plan.inputs.iter().map(|slot| &*slot.name).filter_map(port).collect())
}

/// ONNX Runtime takes the default of an input that is absent. An input that is an output too never reaches it.
fn left_out(graph: &Operators, name: &str) -> Tensor {
    let output = graph.find(name).filter(|&input| graph.main().outputs.contains(&Some(input)));
    output
        .and_then(|input| graph.stored(input).ok().cloned())
        .unwrap_or_else(Tensor::absent)
}

/// Gives the sizes that the inputs bind to the graph's symbols.
fn check_given(ports: &Ports, given: &Tensors) -> Result<HashMap<String, usize>, Finding> {
    let mut symbols = HashMap::new();
    for (name, tensor) in given {
        let Some(Port { declared, .. }) = ports.get(&**name) else {
            continue;
        };
        let signature = declared.content().signature();
        if !declared.admits(tensor) {
            let help = match declared.content().element() {
                Some(_) => Some(format!(
                    "give its elements in a .npz file, as the arrays `{name}.0`, `{name}.1` and so on"
                )),
                None => {
                    let ranks = signature.shape.as_ref().map(Vec::len).filter(|&rank| rank != tensor.rank());
                    let reshape = ranks.map(|rank| format!("its rank must be {rank}, and is {}", tensor.rank()));
                    let advice: Vec<_> = reshape.into_iter().chain(conversion_help(signature.dtype, tensor)).collect();
                    (!advice.is_empty()).then(|| advice.join("; and "))
                }
            };
            return Err(
                input_fault(name, format!("the input `{name}` must be {}, but is {tensor}", declared.text()))
                    .help(help),
            );
        }
        let named = signature
            .shape
            .into_iter()
            .flatten()
            .map(|dim| dim.to_string())
            .zip(tensor.shape().iter().copied());
        symbols.extend(named.filter(|(symbol, _)| symbol != "?"));
    }
    Ok(symbols)
}

fn make_up(name: &str, port: &Port, symbols: &HashMap<String, usize>, seed: u64) -> Result<Tensor, Finding> {
    let signature = port.declared.content().signature();
    // A name that a given input has bound is most likely meant to be the same here.
    let bound = |axis: usize| symbols.get(&signature.shape.as_ref()?.get(axis)?.to_string()).copied();
    let shape = port.extents.as_ref().and_then(|extents| {
        extents
            .iter()
            .enumerate()
            .map(|(axis, extent)| extent.or(bound(axis)))
            .collect()
    });
    let (Some(dtype), Some(shape)) = (signature.dtype, shape) else {
        let help = match signature.dtype {
            Some(_) => format!("give --input {name}=FILE.npy, or --pin {name}=SHAPE for seeded random values"),
            None => format!("give --input {name}=FILE.npy, or a .npz file with --input FILE.npz"),
        };
        return Err(input_fault(name, format!("the input `{name}`, {}, is missing", port.declared.text())).help(help));
    };
    random::sample(dtype, shape, seed, name)
        .map_err(|why| input_fault(name, format!("the input `{name}` cannot be made: {why}")))
}

/// A `.npz` file, or a folder of `input_0.pb`, `input_1.pb` and so on, which go by their names or else in order.
fn read_set(ports: &Ports, graph: &Operators, typed: &str) -> Result<Tensors, Finding> {
    let path = Path::new(typed);
    if has_extension(path, "npz") {
        return Ok(npy::read_archive(path)
            .map_err(|why| unusable(typed, why))?
            .into_iter()
            .collect());
    }
    let mut in_order = graph.input_names();
    in_order.sort_by_key(|&name| ports.get(name).is_none_or(|port| port.has_default));
    let mut arrays = BTreeMap::new();
    for position in 0.. {
        let file = path.join(format!("input_{position}.pb"));
        if !file.exists() {
            break;
        }
        let (own, tensor) = read_tensor(&file).map_err(|why| unusable(typed, why))?;
        let name = match in_order.get(position) {
            _ if ports.contains_key(&*own) => own,
            Some(&name) => name.to_owned(),
            None => format!("input_{position}.pb"),
        };
        arrays.insert(name, tensor);
    }
    Ok(arrays)
}

/// Takes out the arrays that are inputs. Element `i` of a sequence `s` is the array `s.i`.
fn take_inputs<'a>(ports: &Ports<'a>, arrays: &mut BTreeMap<String, Tensor>) -> Vec<(&'a str, Tensor)> {
    let mut found: Vec<_> = ports.keys().filter_map(|&name| Some((name, arrays.remove(name)?))).collect();
    for (&name, _) in ports.iter().filter(|(_, port)| port.declared.content().element().is_some()) {
        let items: Vec<_> = (0..).map_while(|index| arrays.remove(&format!("{name}.{index}"))).collect();
        if !items.is_empty() {
            found.push((name, Tensor::sequence(items)));
        }
    }
    found
}

fn unmatched(ports: &Ports, arrays: &BTreeMap<String, Tensor>, path: &str) -> Option<Finding> {
    let first = arrays.keys().next()?;
    let message = format!("{path} has arrays that match no input, and are not used: {}", listed(arrays.keys()));
    Some(
        Finding::warning(&RUN_UNMATCHED, message)
            .about(first)
            .help(did_you_mean(first, ports.keys().copied())),
    )
}
