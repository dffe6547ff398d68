//! Components, their contracts and their effects.

use super::{
    Judge,
    catalogue::{ADAPTER_ABI, COMPONENT_CONTRACT, COMPONENT_NAME, EFFECT, ROW_SCOPE},
};
use crate::{
    finding::listed,
    format::workflow::{Component, ComponentContract, Implementation, Layout, Name},
};

const GRAMMAR_INPUTS: &str = "state tokens valid_length transition_table";

/// An action of an adapter contract that the format defines. The roles that must be bound are split by spaces.
struct Action {
    name: &'static str,
    input_roles: &'static str,
    output_roles: &'static str,
}

const fn action(name: &'static str, input_roles: &'static str, output_roles: &'static str) -> Action {
    Action { name, input_roles, output_roles }
}

const GRAMMAR_ACTIONS: &[Action] = &[
    action("clone", "state", "next_state"),
    action("commit", GRAMMAR_INPUTS, "next_state consumed_length"),
    action(
        "lookahead",
        GRAMMAR_INPUTS,
        "next_state consumed_length logits_mask forced_tokens forced_length",
    ),
];
const TELEMETRY_ACTIONS: &[Action] = &[
    action("start", "", "timestamp"),
    action("elapsed", "timestamp", "duration_ms"),
];
const OVERLAY_ACTIONS: &[Action] = &[action("apply", "input", "output")];

impl Judge<'_> {
    pub(super) fn components(&mut self) {
        let workflow = self.workflow;
        for (name, component) in &workflow.components {
            if name.trim().is_empty() || name.contains('.') {
                let message = format!("the component name `{name}` is blank or has a dot");
                self.refuse(&COMPONENT_NAME, &name.origin, message);
            }
            for (port, contract) in component.ports() {
                self.contract(contract, &format!("the port `{port}` of `{name}`"));
            }
            self.implementation(name, component);
            if let Some(contract) = &component.contract {
                self.component_contract(name, component, contract);
            }
            let is_onnx = matches!(component.implementation, Implementation::Onnx { .. });
            if component.overridable && (component.contract.is_none() || !is_onnx) {
                let message =
                    format!("`{name}` is `application_overridable`, so it must be ONNX and have a `contract`");
                self.refuse(&COMPONENT_CONTRACT, &name.origin, message);
            }
            let is_undeclared = |effect: &&Name| !workflow.effects.contains_key(*effect);
            for effect in component.effects.iter().filter(is_undeclared) {
                self.refuse(&EFFECT, &effect.origin, format!("the effect `{effect}` of `{name}` is not in `effects`"));
            }
            self.row_scope(name, component);
        }
        for (name, _) in workflow.effects.iter().filter(|(_, depth)| **depth == Some(0)) {
            self.refuse(&EFFECT, &name.origin, format!("the effect `{name}` is rewindable with `max_depth` 0"));
        }
    }

    fn implementation(&mut self, name: &Name, component: &Component) {
        let owner = format!("the component `{name}`");
        match &component.implementation {
            Implementation::BuiltIn | Implementation::Gguf { .. } | Implementation::Binding => {}
            Implementation::Onnx { artifact } => self.artifact_path(artifact, &owner),
            Implementation::Adapter { abi, version, artifact } => {
                if let Some(artifact) = artifact {
                    self.artifact_path(artifact, &owner);
                }
                let declared = self.workflow.adapter_abis.get(abi);
                if declared != Some(version) {
                    let has = declared.map_or("does not list it".into(), |other| format!("lists version {other}"));
                    let message = format!(
                        "{owner} needs the ABI `{abi}` at version {version}, but `manifest.adapter_abis` {has}"
                    );
                    self.refuse(&ADAPTER_ABI, &abi.origin, message);
                }
            }
        }
    }

    fn component_contract(&mut self, name: &Name, component: &Component, contract: &ComponentContract) {
        let mut refuse = |origin, fault: String| {
            self.refuse(&COMPONENT_CONTRACT, origin, format!("the contract of `{name}` {fault}"))
        };
        if contract.id.trim().is_empty() || contract.version.trim().is_empty() {
            return refuse(&contract.origin, "has a blank `id` or `version`".into());
        }
        let is_declared = |port: &Name| component.inputs.contains_key(port) || component.outputs.contains_key(port);
        let declares_ports = component.ports().next().is_some();
        for (role, port) in &contract.bindings {
            if declares_ports && !is_declared(port) {
                refuse(&port.origin, format!("binds the role `{role}` to `{port}`, which is not a declared port"));
            }
        }
        let Implementation::Adapter { abi, version, .. } = &component.implementation else {
            return;
        };
        if (abi, version) != (&contract.id, &contract.version) {
            let claimed = format!("`{}` version {}", contract.id, contract.version);
            return refuse(&contract.id.origin, format!("is {claimed}, but its ABI is `{abi}` version {version}"));
        }
        let actions = match (&**abi, &**version) {
            ("onnx-genai.grammar-guidance", "1") => GRAMMAR_ACTIONS,
            ("onnx-genai.telemetry", "1") => TELEMETRY_ACTIONS,
            ("onnx-genai.parameter-overlay", "1") => OVERLAY_ACTIONS,
            _ => return,
        };
        let Some(action) = actions.iter().find(|action| Some(action.name) == contract.action.as_deref()) else {
            let known = listed(actions.iter().map(|action| action.name));
            let found = listed(&contract.action);
            return refuse(&contract.origin, format!("needs one of {known} as `parameters.action`, and has {found}"));
        };
        for (roles, side, ports) in [
            (action.input_roles, "input", &component.inputs),
            (action.output_roles, "output", &component.outputs),
        ] {
            let is_bound = |role: &str| contract.bindings.get(role).is_some_and(|port| ports.contains_key(port));
            for role in roles.split_whitespace().filter(|role| !is_bound(role)) {
                let fault = format!("must bind the role `{role}` to a declared {side} port for `{}`", action.name);
                refuse(&contract.origin, fault);
            }
        }
    }

    fn row_scope(&mut self, name: &Name, component: &Component) {
        let Some((axis, origin)) = &component.row_scope else {
            let keeps_state = !component.effects.is_empty() || component.cache_affects_state;
            let per_request = component.ports().find(|(_, contract)| contract.layout.request_axis().is_some());
            if keeps_state && let Some((port, _)) = per_request {
                let message = format!(
                    "`{name}` has effects or cached state and the per-request port `{port}`, but no `row_scope`"
                );
                self.refuse(&ROW_SCOPE, &name.origin, message);
            }
            return;
        };
        for (port, contract) in component.ports().filter(|(_, contract)| contract.layout != Layout::Shared) {
            if *axis >= contract.rank || contract.layout.request_axis().is_some_and(|own| own != *axis) {
                let found = format!("{contract}, {}", contract.layout);
                let message = format!("`row_scope` of `{name}` has axis {axis}, but its port `{port}` is {found}");
                self.refuse(&ROW_SCOPE, origin, message);
            }
        }
    }
}
