//! The capabilities that a workflow uses, against those that its manifest lists.

use super::{Judge, catalogue::MISSING_CAPABILITY};
use crate::{
    format::workflow::{Cell, CellClass, CellScope, EmitMode, Implementation, InputRole, Recurrence},
    graph::workflow::{Emit, OpKind},
};

struct Capability {
    name: &'static str,
    needed_by: &'static str,
    is_used: bool,
}

impl Judge<'_> {
    pub(super) fn capabilities(&mut self) {
        let Some((declared, origin)) = &self.workflow.capabilities else {
            return;
        };
        for Capability { name: capability, needed_by, is_used } in self.known_capabilities() {
            if is_used && !declared.iter().any(|name| &**name == capability) {
                self.refuse(
                    &MISSING_CAPABILITY,
                    origin,
                    format!("`capabilities` lacks `{capability}`, which {needed_by} needs"),
                );
            }
        }
    }

    fn known_capabilities(&self) -> [Capability; 17] {
        let workflow = self.workflow;
        let plan = self.plan;
        let any_emit = |holds: fn(&Emit) -> bool| plan.emits().any(|(_, emit)| holds(emit));
        let any_cell = |holds: fn(&Cell) -> bool| workflow.state.values().any(|cell| holds(cell));
        let any_contract = |id: &str| {
            let id = format!("onnx-genai.{id}");
            workflow.components.values().any(|component| {
                component.contract.as_ref().is_some_and(|contract| *contract.id == id)
                    || matches!(&component.implementation, Implementation::Adapter { abi, .. } if **abi == id)
            })
        };
        let has_adapters = self.document.tree.get("adapters").is_some();
        let has_effects = !workflow.effects.is_empty()
            || workflow.components.values().any(|component| !component.effects.is_empty())
            || plan.carries().next().is_some()
            || plan
                .emits()
                .any(|(step, _)| plan.is_conditional(step) || plan.loop_around(plan.steps[step].ops.start).is_some());
        let has_adapter_role = workflow
            .inputs
            .values()
            .any(|input| input.role.is_some_and(InputRole::is_of_adapters));
        let has_control_flow = plan
            .ops
            .iter()
            .any(|op| matches!(op.kind, OpKind::LoopEnter(_) | OpKind::Branch(_)));
        [
            ("workflow_ssa", "every workflow", true),
            ("nested_control_flow", "a loop or branch", has_control_flow),
            (
                "loop_induction_values",
                "a loop's `iteration`",
                plan.loops.iter().any(|each| each.iteration.is_some()),
            ),
            ("typed_emit", "an emit", any_emit(|_| true)),
            (
                "streaming_emit",
                "an emit in the mode `event`",
                any_emit(|emit| emit.mode == EmitMode::Event),
            ),
            (
                "emit_valid_length",
                "an emit with `valid_length`",
                any_emit(|emit| emit.valid_length.is_some()),
            ),
            (
                "input_presence",
                "`present_as`",
                workflow.inputs.values().any(|input| input.present_as.is_some()),
            ),
            ("linear_effects", "an effect, a carry, or an emit in a loop or branch", has_effects),
            ("serving_service_contract", "`serving`", workflow.serving.is_some()),
            (
                "session_state_lease",
                "a `session` cell",
                any_cell(|cell| cell.scope == CellScope::Session),
            ),
            (
                "bounded_state_recurrence",
                "a `bounded` cell",
                any_cell(|cell| matches!(cell.recurrence, Recurrence::Bounded { .. })),
            ),
            ("advisory_state", "an `advisory` cell", any_cell(|cell| cell.class == CellClass::Advisory)),
            (
                "heterogeneous_adapter_batching",
                "`adapters` or an adapter role",
                has_adapters || has_adapter_role,
            ),
            (
                "parameter_adapters",
                "`adapters` or a parameter overlay",
                has_adapters || any_contract("parameter-overlay"),
            ),
            ("grammar_guidance_adapter", "grammar guidance", any_contract("grammar-guidance")),
            ("telemetry_adapter", "telemetry", any_contract("telemetry")),
            (
                "adaptive_proposal_budget",
                "an adaptive proposal budget",
                any_contract("adaptive-proposal-budget"),
            ),
        ]
        .map(|(name, needed_by, is_used)| Capability { name, needed_by, is_used })
    }
}
