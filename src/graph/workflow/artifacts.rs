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
        onnx::{
            Model,
            proto::{GraphProto, ValueInfoProto},
        },
        workflow::{Folder, Implementation, InputSource, Name, PathFault, leaves_package},
    },
};

pub struct FileFault {
    /// The component that it puts out of use. `None` for the file of an input.
    pub component: Option<ComponentId>,
    pub kind: FileFaultKind,
    pub finding: Finding,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FileFaultKind {
    /// The file is missing, cut short, or outside the package.
    Unavailable,
    /// The graph cannot be read, does not fit the plan, or is refused by the pipeline.
    Refused,
}

/// Why a file is not to be had. Each completes a sentence about it.
#[derive(Debug, thiserror::Error)]
enum Unavailable {
    #[error("cannot be opened: {0}")]
    Missing(String),
    #[error("leads outside the package")]
    NamedOutside,
    #[error("leads outside the package, to {}", .0.display())]
    LinkedOutside(PathBuf),
    #[error("is {0}")]
    Short(#[from] files::ShortFile),
}

impl From<PathFault> for Unavailable {
    fn from(fault: PathFault) -> Self {
        match fault {
            PathFault::Missing(why) => Self::Missing(why),
            PathFault::Escapes(target) => Self::LinkedOutside(target),
        }
    }
}

impl Unavailable {
    /// `path` is where the workflow names the file, or the graph that names it.
    fn finding(&self, file: &str, path: &Name) -> Finding {
        let rule = match self {
            Self::NamedOutside | Self::LinkedOutside(_) => &ARTIFACT_ESCAPE,
            Self::Missing(_) | Self::Short(_) => &ARTIFACT_MISSING,
        };
        Finding::error(rule, format!("{file} {self}")).at(&path.origin)
    }
}

/// Fills in the graphs that are not open yet.
pub fn inspect(plan: &Plan, folder: &Folder, graphs: &mut TiSlice<ComponentId, Option<Arc<Model>>>) -> Vec<FileFault> {
    let mut inspector = Inspector { plan, folder, faults: Vec::new() };
    for InputSlot { name, input, .. } in &plan.inputs {
        if let InputSource::Artifact(path) = &input.source {
            inspector.locate(None, path, &format!("the input `{name}`"));
        }
    }
    for (id, graph) in graphs.iter_mut_enumerated() {
        inspector.component(id, graph);
    }
    inspector.faults
}

struct Inspector<'a> {
    plan: &'a Plan,
    folder: &'a Folder,
    faults: Vec<FileFault>,
}

impl Inspector<'_> {
    fn report(&mut self, component: Option<ComponentId>, kind: FileFaultKind, mut finding: Finding) {
        if let Some(id) = component {
            finding = finding.about(self.plan.components[id].0.to_string());
        }
        self.faults.push(FileFault { component, kind, finding });
    }

    fn locate(&mut self, component: Option<ComponentId>, path: &Name, owner: &str) -> Option<PathBuf> {
        // Phase 2 has reported it.
        if leaves_package(path) {
            return None;
        }
        let file = self.folder.resolve(Path::new(&**path)).map_err(Unavailable::from);
        if let Err(why) = &file {
            let finding = why.finding(&format!("the file `{path}` of {owner}"), path);
            self.report(component, FileFaultKind::Unavailable, finding);
        }
        file.ok()
    }

    fn component(&mut self, id: ComponentId, graph: &mut Option<Arc<Model>>) {
        let plan = self.plan;
        let (_, component) = &plan.components[id];
        let (path, is_graph) = match &component.implementation {
            Implementation::Onnx { artifact } => (artifact, true),
            Implementation::Adapter { artifact: Some(artifact), .. } => (artifact, false),
            _ => return,
        };
        let owner = owner_text(plan, id);
        let Some(file) = self.locate(Some(id), path, &owner) else {
            return;
        };
        if !is_graph {
            return;
        }
        let model = match graph.clone().map_or_else(|| Model::open(&file).map(Arc::new), Ok) {
            Ok(model) => graph.insert(model),
            Err(why) => {
                let message = format!("the graph `{path}` of {owner} cannot be read: {why}");
                let finding = Finding::error(&GRAPH_UNREADABLE, message).at(&path.origin);
                return self.report(Some(id), FileFaultKind::Refused, finding);
            }
        };
        for (location, needed) in external_lengths(model) {
            if let Err(why) = check_external_data(self.folder, Path::new(&**path), location, needed) {
                let finding = why.finding(&format!("the external data `{location}` of {owner}"), path);
                self.report(Some(id), FileFaultKind::Unavailable, finding);
            }
        }
        let mismatches = port_mismatches(plan, id, &model.graph);
        for finding in mismatches.into_iter().chain(unbound_inputs(plan, id, &model.graph)) {
            self.report(Some(id), FileFaultKind::Refused, finding);
        }
    }
}

/// The component's name, with the first step that invokes it if that was read from a file.
fn owner_text(plan: &Plan, id: ComponentId) -> String {
    let (name, _) = &plan.components[id];
    match plan.calls[id].first().map(|&op| plan.ops[op].step) {
        Some(step) if plan.steps[step].origin.place.is_some() => format!("`{name}` ({})", plan.step_name(step)),
        _ => format!("`{name}`"),
    }
}

/// How long each file of external data must be, by its location.
fn external_lengths(model: &Model) -> BTreeMap<&str, u64> {
    let mut lengths = BTreeMap::<&str, u64>::new();
    for external in model.tensors().into_iter().filter_map(|tensor| tensor.external()) {
        let end = external.offset.saturating_add(external.length.unwrap_or(0));
        let length = lengths.entry(external.location).or_default();
        *length = end.max(*length);
    }
    lengths
}

fn check_external_data(folder: &Folder, graph: &Path, location: &str, needed: u64) -> Result<(), Unavailable> {
    let path = graph.with_file_name("").join(location);
    if !location.is_empty() && leaves_package(&path.to_string_lossy()) {
        return Err(Unavailable::NamedOutside);
    }
    let bytes = files::map(&folder.resolve(&path)?).unwrap_or_default();
    Ok(files::check_length(&bytes, needed)?)
}

fn mismatch(at: &Name, message: String) -> Finding {
    Finding::error(&GRAPH_MISMATCH, message).at(&at.origin)
}

/// The ports that the graph lacks, or has with another type.
fn port_mismatches(plan: &Plan, id: ComponentId, graph: &GraphProto) -> Vec<Finding> {
    let (name, component) = &plan.components[id];
    let mut inputs: Vec<_> = component.inputs.keys().collect();
    let mut outputs: Vec<_> = component.outputs.keys().collect();
    // Where ports are declared, phase 2 has held the bound ones against them.
    if component.has_inferred_ports() {
        for (_, invoke) in plan.calls_of(id) {
            inputs.extend(invoke.input_ports());
            outputs.extend(invoke.output_ports());
        }
    }
    let mut findings = Vec::new();
    for (side, ports, declared, actual) in [
        ("input", inputs, &component.inputs, &graph.input),
        ("output", outputs, &component.outputs, &graph.output),
    ] {
        let by_name: HashMap<_, _> = actual.iter().map(|port| (port.name(), port)).collect();
        for port in ports {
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
                let message = format!(
                    "the {side} port `{port}` of `{name}` is declared {contract}, but the graph has {signature}"
                );
                findings.push(mismatch(port, message));
            }
        }
    }
    findings
}

/// The inputs that the graph needs, and that a step does not bind.
fn unbound_inputs(plan: &Plan, id: ComponentId, graph: &GraphProto) -> Vec<Finding> {
    let (name, component) = &plan.components[id];
    let sparse = graph.sparse_initializer.iter().flat_map(|sparse| &sparse.values);
    let initialised: HashSet<_> = graph.initializer.iter().chain(sparse).map(|tensor| tensor.name()).collect();
    let may_be_left_out = |port: &ValueInfoProto| {
        initialised.contains(port.name()) || port.r#type.as_ref().is_some_and(|of| of.is_optional())
    };
    // Phase 2 has reported a declared port that must be bound and is not.
    let is_demanded = |port: &str| component.inputs.get(port).is_some_and(|contract| !contract.optional);
    let mut findings = Vec::new();
    for (op, invoke) in plan.calls_of(id) {
        let is_bound = |port: &str| invoke.input_ports().any(|bound| &**bound == port);
        for port in &graph.input {
            if !may_be_left_out(port) && !is_demanded(port.name()) && !is_bound(port.name()) {
                let step = plan.step_name(plan.ops[op].step);
                let message = format!("{step} does not bind the graph input `{}` of `{name}`", port.name());
                findings.push(mismatch(&invoke.name, message));
            }
        }
    }
    findings
}
