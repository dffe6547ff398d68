//! Phase 3: the files that a plan names, and its graphs against its ports.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use typed_index_collections::TiSlice;

use super::{
    plan::{ComponentId, InputSlot, Plan},
    rules::catalogue::{ARTIFACT_ESCAPE, ARTIFACT_MISSING, GRAPH_MISMATCH, GRAPH_UNREADABLE},
};
use crate::{
    finding::{Finding, did_you_mean, listed},
    format::{
        files,
        onnx::{Model, proto::ValueInfoProto},
        workflow::{Folder, Implementation, InputSource, Name, PathFault, leaves_package},
    },
};

type Faults = Vec<(Option<ComponentId>, Finding)>;

/// Fills in the graphs that are not open yet.
pub fn inspect(plan: &Plan, folder: &Folder, graphs: &mut TiSlice<ComponentId, Option<Arc<Model>>>) -> Faults {
    let mut faults = Faults::new();
    for InputSlot { name, input, .. } in &plan.inputs {
        if let InputSource::Artifact(path) = &input.source
            && !leaves_package(path)
            && let Err(fault) = locate(folder, Path::new(&**path), &format!("the file `{path}` of the input `{name}`"))
        {
            faults.push((None, fault.at(&path.origin)));
        }
    }
    for (id, (name, component)) in plan.components.iter_enumerated() {
        let (path, is_graph) = match &component.implementation {
            Implementation::Onnx { artifact } => (artifact, true),
            Implementation::Adapter { artifact: Some(artifact), .. } => (artifact, false),
            _ => continue,
        };
        if leaves_package(path) {
            continue;
        }
        let user = plan.calls[id].first().map(|&op| plan.ops[op].step);
        let user = user.filter(|&step| plan.steps[step].origin.place.is_some());
        let owner = format!("`{name}`{}", user.map_or(String::new(), |step| format!(" ({})", plan.step_name(step))));
        let mut report = |finding: Finding| faults.push((Some(id), finding.about(name.to_string())));
        match locate(folder, Path::new(&**path), &format!("the file `{path}` of {owner}")) {
            Err(fault) => report(fault.at(&path.origin)),
            Ok(_) if !is_graph => {}
            Ok(file) => match graphs[id].clone().map_or_else(|| Model::open(&file).map(Arc::new), Ok) {
                Err(why) => {
                    let message = format!("the graph `{path}` of {owner} cannot be read: {why}");
                    report(Finding::error(&GRAPH_UNREADABLE, message).at(&path.origin));
                }
                Ok(model) => {
                    external_data(folder, Path::new(&**path), &model, &owner)
                        .into_iter()
                        .for_each(|fault| report(fault.at(&path.origin)));
                    mismatches(plan, id, &model).into_iter().for_each(report);
                    graphs[id] = Some(model);
                }
            },
        }
    }
    faults
}

fn locate(folder: &Folder, path: &Path, what: &str) -> Result<PathBuf, Finding> {
    folder.resolve(path).map_err(|fault| match fault {
        PathFault::Missing(why) => Finding::error(&ARTIFACT_MISSING, format!("{what} cannot be opened: {why}")),
        PathFault::Escapes(target) => {
            Finding::error(&ARTIFACT_ESCAPE, format!("{what} leads outside the package, to {}", target.display()))
        }
    })
}

fn external_data(folder: &Folder, graph: &Path, model: &Model, owner: &str) -> Vec<Finding> {
    let mut ends = BTreeMap::<&str, u64>::new();
    for external in model.tensors().into_iter().filter_map(|tensor| tensor.external()) {
        let end = ends.entry(external.location).or_default();
        *end = external.offset.saturating_add(external.length.unwrap_or(0)).max(*end);
    }
    let check = |location: &str, end: u64| {
        let (what, path) = (
            format!("the external data `{location}` of {owner}"),
            graph.with_file_name("").join(location),
        );
        if !location.is_empty() && leaves_package(&path.to_string_lossy()) {
            return Err(Finding::error(&ARTIFACT_ESCAPE, format!("{what} leads outside the package")));
        }
        let bytes = files::map(&locate(folder, &path, &what)?).unwrap_or_default();
        if (bytes.len() as u64) < end {
            let why = files::impostor(&bytes)
                .map_or(format!("cut short: it has {} bytes of {end}", bytes.len()), str::to_owned);
            return Err(Finding::error(&ARTIFACT_MISSING, format!("{what} is {why}")));
        }
        Ok(())
    };
    ends.into_iter()
        .filter_map(|(location, end)| check(location, end).err())
        .collect()
}

fn mismatches(plan: &Plan, id: ComponentId, model: &Model) -> Vec<Finding> {
    let graph = &model.graph;
    let mut findings = Vec::new();
    let (name, component) = &plan.components[id];
    let invokes: Vec<_> = plan.calls_of(id).map(|(op, invoke)| (plan.ops[op].step, invoke)).collect();
    let mismatch = |at: &Name, message| Finding::error(&GRAPH_MISMATCH, message).at(&at.origin);
    let bound_inputs = invokes
        .iter()
        .flat_map(|(_, invoke)| invoke.inputs.iter().map(|(port, _)| port))
        .collect::<Vec<_>>();
    let bound_outputs = invokes
        .iter()
        .flat_map(|(_, invoke)| invoke.outputs.iter().map(|(port, _)| port))
        .collect();
    for (side, declared, bound, actual) in [
        ("input", &component.inputs, bound_inputs, &graph.input),
        ("output", &component.outputs, bound_outputs, &graph.output),
    ] {
        let by_name: HashMap<_, _> = actual.iter().map(|port| (port.name(), port)).collect();
        // Where ports are declared, phase 2 has held the bound ones against them.
        for port in declared
            .keys()
            .chain(bound.into_iter().filter(|_| component.has_inferred_ports()))
        {
            let Some(signature) = by_name.get(&**port).map(|found| found.signature()) else {
                let names = || actual.iter().map(ValueInfoProto::name);
                let message =
                    format!("the graph of `{name}` has no {side} `{port}`; its {side}s are {}", listed(names()));
                findings.push(mismatch(port, message).help(did_you_mean(port, names())));
                continue;
            };
            if let Some(contract) = declared.get(port).filter(|contract| contract.is_sound())
                && !signature.allows(contract.dtype, contract.rank, |axis| contract.fixed(axis))
            {
                findings.push(mismatch(
                    port,
                    format!(
                        "the {side} port `{port}` of `{name}` is declared {contract}, but the graph has {signature}"
                    ),
                ));
            }
        }
    }
    let sparse = graph.sparse_initializer.iter().flat_map(|sparse| &sparse.values);
    let initialised: HashSet<_> = graph.initializer.iter().chain(sparse).map(|tensor| tensor.name()).collect();
    let may_be_left_out = |port: &ValueInfoProto| {
        initialised.contains(port.name()) || port.r#type.as_ref().is_some_and(|of| of.is_optional())
    };
    for (step, invoke) in invokes {
        // Phase 2 has reported a declared port that must be bound and is not.
        let is_demanded = |port: &str| component.inputs.get(port).is_some_and(|contract| !contract.optional);
        let is_bound = |port: &str| is_demanded(port) || invoke.inputs.iter().any(|(bound, _)| &**bound == port);
        for port in graph
            .input
            .iter()
            .filter(|port| !may_be_left_out(port) && !is_bound(port.name()))
        {
            let message =
                format!("{} does not bind the graph input `{}` of `{name}`", plan.step_name(step), port.name());
            findings.push(mismatch(&invoke.name, message));
        }
    }
    findings
}
