//! The inputs of a lone model: from files, or else made up from a seed.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use super::{
    Request,
    request::{Supplied, Supply, conversion_help, input_fault},
};
use crate::{
    engine::{
        fold::subjects::{self, Subject},
        random,
    },
    finding::{Finding, listed},
    format::{files::has_extension, npy, onnx::read_tensor},
    graph::{operators::Operators, workflow::Package},
    tensor::{DType, Tensor},
};

pub fn supply<'a>(
    package: &'a Package,
    graph: &Arc<Operators>,
    request: &Request,
    warnings: &mut Vec<Finding>,
) -> Result<Supply<'a>, Finding> {
    request.takes_only("seed pin dim", "a lone model")?;
    let signature = |name: &str| graph.find(name).map(|input| graph.signature(input)).unwrap_or_default();
    let mut subject = [Subject::lone("model".into(), graph.clone())];
    subjects::pin(&mut subject, &request.pins, &request.symbols)?;
    let pinned = subject[0].input_extents()?;
    let mut given = request.tensors(package, |name| {
        let extents = pinned.get(name).cloned().flatten().unwrap_or_default();
        (signature(name).dtype.unwrap_or(DType::F32), extents.into_iter().map(|extent| extent.unwrap_or(1)).collect())
    })?;
    for (_, path) in request.inputs.iter().filter(|(name, _)| name.is_empty()) {
        for (name, tensor) in read_set(package, graph, Path::new(path))
            .map_err(|why| input_fault(path, format!("the inputs in {path} cannot be used: {why}")))?
        {
            given.entry(name).or_insert(tensor);
        }
    }
    let (mut symbols, mut made_up) = (BTreeMap::new(), Vec::new());
    for (name, tensor) in &given {
        let declared = signature(name);
        if !declared.admits(tensor) {
            let help = conversion_help(declared.dtype, tensor);
            return Err(input_fault(name, format!("the input `{name}` must be {declared}, but is {tensor}")).help(help));
        }
        symbols.extend(
            declared
                .shape
                .into_iter()
                .flatten()
                .map(|dim| dim.to_string())
                .zip(tensor.shape().iter().copied())
                .filter(|(symbol, _)| symbol != "?"),
        );
    }
    for name in package.workflow().inputs.keys().filter(|name| !given.contains_key(&***name)).collect::<Vec<_>>() {
        let declared = signature(name);
        // A name that a given input has bound is most likely meant to be the same here.
        let bound = |axis: usize| symbols.get(&declared.shape.as_ref()?.get(axis)?.to_string()).copied();
        let extents = pinned.get(&**name).cloned().flatten();
        let shape = extents
            .and_then(|extents| extents.into_iter().enumerate().map(|(axis, extent)| extent.or(bound(axis))).collect());
        let (Some(dtype), Some(shape)) = (declared.dtype, shape) else {
            let help = format!("give --input {name}=FILE.npy, or --pin {name}=SHAPE for seeded random values");
            return Err(input_fault(name, format!("the input `{name}`, {declared}, is missing")).help(help));
        };
        let tensor = random::sample(dtype, shape, request.seed()?, name);
        given.insert(
            name,
            tensor.map_err(|why| input_fault(name, format!("the input `{name}` cannot be made: {why}")))?,
        );
        made_up.push(name);
    }
    warnings
        .extend((!made_up.is_empty()).then(|| {
            Finding::warning("run/made-up", format!("seeded random values stand in for {}", listed(made_up)))
        }));
    Ok(given.into_iter().map(|(name, tensor)| (name, Supplied::Tensor(tensor))).collect())
}

/// A `.npz` file, or a folder of `input_0.pb`, `input_1.pb` and so on, which go by their names or else in order.
fn read_set<'a>(package: &'a Package, graph: &Operators, path: &Path) -> Result<Vec<(&'a str, Tensor)>, String> {
    let inputs = &package.workflow().inputs;
    let known = |name: &str| inputs.get_key_value(name).map(|(name, _)| &**name);
    let named = if has_extension(path, "npz") {
        npy::read_archive(path)?
    } else {
        let in_order = graph.input_names().into_iter().filter(|name| known(name).is_some()).enumerate();
        let files = in_order
            .map(|(at, name)| (name, path.join(format!("input_{at}.pb"))))
            .take_while(|(_, file)| file.exists());
        let read = |(name, file): (&str, std::path::PathBuf)| {
            read_tensor(&file).map(|(own, tensor)| (known(&own).unwrap_or(name).to_owned(), tensor))
        };
        files.map(read).collect::<Result<_, _>>()?
    };
    let found: Vec<_> = named.into_iter().filter_map(|(name, tensor)| Some((known(&name)?, tensor))).collect();
    if found.is_empty() {
        Err(format!("it has neither input_0.pb nor an array named {}", listed(inputs.keys())))
    } else {
        Ok(found)
    }
}
