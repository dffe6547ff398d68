//! An export folder or a lone model as a workflow, so that there is one plan and one run loop.

mod export;

use std::{collections::HashMap, sync::Arc};

use serde_json::{Map, Value, json};

use super::{Package, compile};
use crate::{
    finding::{Finding, Source, accepted},
    format::{
        diffusers::Export,
        onnx::{
            Model,
            proto::{TypeProto, ValueInfoProto},
        },
        workflow::{Document, Folder},
    },
    graph::operators::Operators,
};

/// The `abi` of a component that is part of this program. Its name says which.
pub const BUILT_IN: &str = "lineage-tui.built-in";
/// The one component of a lone model has the same name in every file, so that the records of two can be compared.
const LONE: &str = "model";

/// With more, the workflow of a lone model would pass the limits of any workflow.
const MAX_PORTS: usize = 40_000;

pub enum Lowered {
    Export(Box<Export>),
    Lone(Arc<Operators>),
}

fn input(contract: Value) -> Value {
    json!({"contract": contract, "role": {"kind": "opaque"}, "source": {"kind": "request"}})
}

fn output(contract: Value) -> Value {
    json!({"contract": contract, "role": "tensor", "stage": "pre_adapter"})
}

fn emit(value: &str, output: &str) -> Value {
    json!({"kind": "emit", "value": value, "output": output, "mode": "replace"})
}

impl Package {
    /// The workflow is ours, so it is compiled but not judged, and no finding points into its text.
    fn lowering(workflow: Value, folder: Folder, mut models: HashMap<&str, Arc<Model>>, lowered: Lowered) -> Self {
        let text = json!({"schema_version": "v1", "pipeline": {"workflow": workflow}}).to_string();
        let document = Document::read(Source::new("a workflow made from the graphs", text));
        let (mut plan, _) = compile::compile(&document.workflow);
        plan.is_lowered = true;
        let graphs: Vec<_> = plan.components.iter().map(|(name, _)| models.remove(&**name)).collect();
        let metadata_findings = if accepted(&document.findings) {
            Vec::new()
        } else {
            document.findings.iter().cloned().map(Finding::unplaced).collect()
        };
        let (operators, lowered) = (vec![Default::default(); graphs.len()], Some(lowered));
        Self { document, plan, folder, metadata_findings, file_findings: Vec::new(), graphs, operators, lowered }
    }

    pub fn of_model(graph: Arc<Operators>) -> Result<Self, Vec<Finding>> {
        let model = graph.model.clone();
        if graph.inputs().count() + graph.main().outputs.len() > MAX_PORTS {
            let name = model.path.display().to_string();
            let message = format!("{name} is past the limit of {MAX_PORTS} inputs and outputs; only `census` reads it");
            return Err(vec![Finding::error("onnx/unreadable", message).about(name)]);
        }
        // A dtype that the format does not have makes a contract that describes and does not check.
        let described = |port: &ValueInfoProto| {
            let text = port.r#type.as_ref().map_or_else(|| port.signature().to_string(), TypeProto::text);
            json!({"dtype": text, "rank": 0})
        };
        let ports = graph.inputs().filter_map(|(input, _)| graph.declaration(input));
        let inputs: Map<_, _> = ports.map(|port| (port.name().into(), input(described(port)))).collect();
        let outputs: Map<_, _> =
            model.graph.output.iter().map(|port| (port.name().into(), output(described(port)))).collect();
        let bound = |ports: &Map<String, Value>| {
            ports.keys().map(|name| (name.clone(), Value::from(&**name))).collect::<Map<_, _>>()
        };
        let mut made = bound(&outputs);
        // An input that is an output too is emitted as it is.
        made.retain(|name, _| !inputs.contains_key(name));
        let invoke = json!({"kind": "invoke", "component": LONE, "inputs": bound(&inputs), "outputs": made});
        let steps: Vec<_> = [invoke].into_iter().chain(outputs.keys().map(|name| emit(name, name))).collect();
        let component = json!({"implementation": {"kind": "onnx", "artifact": model.path.file_name().unwrap_or_default().to_string_lossy()}});
        let workflow = json!({"manifest": {}, "inputs": inputs, "outputs": outputs, "components": {LONE: component}, "steps": steps});
        let folder = Folder::new(&model.path.with_file_name(""));
        let mut package =
            Self::lowering(workflow, folder, [(LONE, model.clone())].into(), Lowered::Lone(graph.clone()));
        let absent =
            |(name, why)| (Some(0), Finding::error("onnx/external-data", format!("`{name}`: {why}")).about(name));
        package.file_findings = model.external_faults().into_iter().map(absent).collect();
        package.operators = vec![Ok(graph).into()];
        Ok(package)
    }

    pub fn export(&self) -> Option<&Export> {
        if let Some(Lowered::Export(export)) = &self.lowered { Some(export) } else { None }
    }

    pub fn is_lone(&self) -> bool {
        matches!(self.lowered, Some(Lowered::Lone(_)))
    }

    pub fn component_named(&self, name: &str) -> Option<usize> {
        self.plan.components.iter().position(|(other, _)| &**other == name)
    }
}
