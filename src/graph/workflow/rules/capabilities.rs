//! The capabilities that a workflow uses, against those that its manifest lists.

use super::{Judge, catalogue::MISSING_CAPABILITY};
use crate::{
    format::workflow::{Cell, CellClass, CellScope, Component, EmitMode, Implementation, Input, InputRole, Recurrence},
    graph::workflow::{Emit, StepShape},
};

impl Judge<'_> {
    pub(super) fn capabilities(&mut self) {
        let workflow = self.workflow;
        let plan = self.plan;
        let any_emit = |holds: fn(&Emit) -> bool| plan.emits().any(|(_, emit)| holds(emit));
        let any_input = |holds: fn(&Input) -> bool| workflow.inputs.values().any(|input| holds(input));
        let any_cell = |holds: fn(&Cell) -> bool| workflow.state.values().any(|cell| holds(cell));
        let any_contract = |id| workflow.components.values().any(|component| implements(component, id));

        let has_control_flow = !plan.loops.is_empty() || plan.steps.iter().any(|step| step.shape == StepShape::Branch);
        let has_iteration = plan.loops.iter().any(|each| each.iteration.is_some());
        let has_event = any_emit(|emit| emit.mode == EmitMode::Event);
        let has_valid_length = any_emit(|emit| emit.valid_length.is_some());
        let has_session_cell = any_cell(|cell| cell.scope == CellScope::Session);
        let has_bounded_cell = any_cell(|cell| matches!(cell.recurrence, Recurrence::Bounded { .. }));
        let has_adapters = self.document.tree.get("adapters").is_some();
        let batches_adapters = has_adapters || any_input(|input| input.role.is_some_and(InputRole::is_of_adapters));
        let has_overlay = has_adapters || any_contract("parameter-overlay");
        let has_budget = any_contract("adaptive-proposal-budget");

        self.needs("workflow_ssa", "every workflow", true);
        self.needs("nested_control_flow", "a loop or branch", has_control_flow);
        self.needs("loop_induction_values", "a loop's `iteration`", has_iteration);
        self.needs("typed_emit", "an emit", any_emit(|_| true));
        self.needs("streaming_emit", "an emit in the mode `event`", has_event);
        self.needs("emit_valid_length", "an emit with `valid_length`", has_valid_length);
        self.needs("input_presence", "`present_as`", any_input(|input| input.present_as.is_some()));
        self.needs("linear_effects", "an effect, a carry, or an emit in a loop or branch", self.has_effects());
        self.needs("serving_service_contract", "`serving`", workflow.serving.is_some());
        self.needs("session_state_lease", "a `session` cell", has_session_cell);
        self.needs("bounded_state_recurrence", "a `bounded` cell", has_bounded_cell);
        self.needs("advisory_state", "an `advisory` cell", any_cell(|cell| cell.class == CellClass::Advisory));
        self.needs("heterogeneous_adapter_batching", "`adapters` or an adapter role", batches_adapters);
        self.needs("parameter_adapters", "`adapters` or a parameter overlay", has_overlay);
        self.needs("grammar_guidance_adapter", "grammar guidance", any_contract("grammar-guidance"));
        self.needs("telemetry_adapter", "telemetry", any_contract("telemetry"));
        self.needs("adaptive_proposal_budget", "an adaptive proposal budget", has_budget);
    }

    fn needs(&mut self, capability: &str, needed_by: &str, is_used: bool) {
        let Some((declared, origin)) = &self.workflow.capabilities else {
            return;
        };
        if is_used && !declared.iter().any(|name| &**name == capability) {
            let message = format!("`capabilities` lacks `{capability}`, which {needed_by} needs");
            self.refuse(&MISSING_CAPABILITY, origin, message);
        }
    }

    fn has_effects(&self) -> bool {
        let Self { workflow, plan, .. } = self;
        let is_nested = |step| plan.is_conditional(step) || plan.loop_around(plan.steps[step].ops.start).is_some();
        !workflow.effects.is_empty()
            || workflow.components.values().any(|component| !component.effects.is_empty())
            || plan.carries().next().is_some()
            || plan.emits().any(|(step, _)| is_nested(step))
    }
}

/// Whether its contract or its ABI is this one of the format's own.
fn implements(component: &Component, id: &str) -> bool {
    let is_it = |name: &str| name.strip_prefix("onnx-genai.") == Some(id);
    component.contract.as_ref().is_some_and(|contract| is_it(&contract.id))
        || matches!(&component.implementation, Implementation::Adapter { abi, .. } if is_it(abi))
}
