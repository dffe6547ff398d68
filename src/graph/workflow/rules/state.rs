//! State cells, their service groups, and `serving`.

use super::{
    Judge,
    catalogue::{SERVING, STATE_AXIS, STATE_GROUP, STATE_LIFETIME, UNREAD_STATE},
};
use crate::{
    finding::Finding,
    format::workflow::{
        Cell, CellClass, CellScope, Group, GroupPort, Management, Name, Recurrence, ReleaseBoundary, Serving,
    },
    graph::workflow::dataflow::Dataflow,
};

impl<'a> Judge<'a> {
    pub(super) fn state(&mut self) {
        let workflow = self.workflow;
        for (name, cell) in &workflow.state {
            self.contract(&cell.contract, &format!("the cell `{name}`"));
            let rank = cell.contract.rank;
            if let Some(axis) = cell.recurrence.axis().filter(|&axis| axis >= rank) {
                let message = format!("the recurrence axis {axis} of the cell `{name}` is beyond its rank, {rank}");
                self.refuse(&STATE_AXIS, &name.origin, message);
            }
            self.lifetime(name, cell);
            self.membership(name, cell);
        }
        if let Some(serving) = &workflow.serving {
            self.serving(serving);
        }
    }

    fn serving(&mut self, serving: &Serving) {
        if serving.groups.is_empty() {
            self.refuse(&SERVING, &serving.origin, "`serving.state_service` has no `groups`".into());
        }
        if serving.accepted_len.is_none() {
            self.refuse(&SERVING, &serving.origin, "`serving` has no `accepted_len`".into());
        }
        for (field, read) in &self.plan.serving {
            let contract = self.plan.contract(read.value);
            if contract.is_some_and(|contract| contract.rank > 0 && contract.layout.request_axis() != Some(0)) {
                let name = &self.plan.values[read.value].name;
                let message = format!("`serving.{}` is `{name}`, which needs request axis 0", field.name());
                self.refuse(&SERVING, &read.origin, message);
            }
        }
        for (name, group) in &serving.groups {
            self.group_cells(name, group);
            self.group_update(name, group);
            self.group_ports(name, group);
        }
    }

    pub(super) fn unread_state(&mut self, dataflow: &Dataflow) {
        let groups = self.workflow.serving.iter().flat_map(|serving| serving.groups.values());
        let read_by_server: Vec<_> = groups.flat_map(named_cells).map(|(_, cell)| cell).collect();
        for carry in dataflow.unread_cells(self.plan) {
            let name = &self.plan.values[carry.inside].name;
            if !read_by_server.contains(&name) {
                let message = format!("the cell `{name}` is written at every iteration, and no step reads it");
                self.findings.push(Finding::warning(&UNREAD_STATE, message).at(&name.origin));
            }
        }
    }

    fn group_of(&self, cell: &Cell) -> Option<&'a Group> {
        self.workflow.serving.as_ref()?.groups.get(cell.service_group.as_ref()?)
    }

    fn lifetime(&mut self, name: &Name, cell: &Cell) {
        let is_own = cell.management == Management::Workflow;
        let is_brief = cell.scope == CellScope::Invocation;
        let is_published = || {
            let mut emitted = self.plan.emits().filter_map(|(_, emit)| emit.value.as_ref());
            self.workflow.outputs.contains_key(name) || emitted.any(|read| self.plan.values[read.value].name == *name)
        };
        let faults = [
            (
                is_own && cell.release_boundary.is_some(),
                "has `management: workflow`, so it cannot have a `release_boundary`",
            ),
            (
                !is_own && cell.release_boundary.is_none(),
                "is not managed by the workflow, so it needs a `release_boundary`",
            ),
            (is_brief && cell.has_session, "has `scope: invocation`, so it cannot have `session`"),
            (
                is_brief && cell.release_boundary == Some(ReleaseBoundary::Session),
                "has `scope: invocation`, so its `release_boundary` cannot be `session`",
            ),
            (
                cell.service_group.is_some() && cell.management != Management::Runtime,
                "has a `service_group`, so it needs `management: runtime`",
            ),
            (
                !is_own && !self.group_of(cell).is_some_and(|group| group.has_checkpoint) && is_published(),
                "is not managed by the workflow, so to be an output it needs a group with a `checkpoint`",
            ),
        ];
        for (_, fault) in faults.iter().filter(|(holds, _)| *holds) {
            self.refuse(&STATE_LIFETIME, &name.origin, format!("the cell `{name}` {fault}"));
        }
    }

    fn membership(&mut self, name: &Name, cell: &Cell) {
        let Some(group_name) = &cell.service_group else { return };
        let group = self.group_of(cell);
        let accepted = self.workflow.serving.as_ref().and_then(|serving| serving.accepted_len.as_ref());
        let mut refuse = |fault: String| {
            let message = format!("the cell `{name}` is in the group `{group_name}`, {fault}");
            self.refuse(&STATE_GROUP, &group_name.origin, message);
        };
        let Some(group) = group else {
            return refuse("which `serving` does not declare".into());
        };
        if cell.contract.layout.request_axis().is_none() {
            refuse("so its contract needs a request axis".into());
        }
        if let Some(axis) = group.sequence_axis.filter(|&axis| axis >= cell.contract.rank) {
            refuse(format!("whose `sequence_axis` {axis} is beyond the cell's rank"));
        }
        if let Some(axis) = cell.recurrence.axis().filter(|&axis| Some(axis) != group.sequence_axis) {
            refuse(format!("whose `sequence_axis` is not the cell's recurrence axis, {axis}"));
        }
        if let Recurrence::Growing { increment, .. } = &cell.recurrence
            && let Some(accepted) = accepted.filter(|&accepted| accepted != increment)
        {
            refuse(format!(
                "so its `increment` must be `serving.accepted_len`, `{accepted}`, and not `{increment}`"
            ));
        }
    }

    fn refuse_group(&mut self, name: &Name, at: &Name, fault: String) {
        self.refuse(&STATE_GROUP, &at.origin, format!("the group `{name}` {fault}"));
    }

    fn group_cells(&mut self, name: &Name, group: &Group) {
        let workflow = self.workflow;
        for (field, cell_name) in named_cells(group) {
            let fits = workflow.state.get(cell_name).is_some_and(|cell| {
                cell.class == CellClass::Semantic
                    && cell.contract.rank == 1
                    && cell.contract.dtype.is_none_or(|dtype| dtype.is_integer())
            });
            if !fits {
                let message = format!("has `{cell_name}` as `{field}`, which is not a semantic integer cell of rank 1");
                self.refuse_group(name, cell_name, message);
            }
        }
    }

    fn group_update(&mut self, name: &Name, group: &Group) {
        let Some(kind) = group.update.as_ref().map(|update| &update.kind) else {
            return;
        };
        let mut refuse = |fault: &str| self.refuse_group(name, kind, format!("is updated by `{kind}`, so it {fault}"));
        match (&**kind, group.sequence_axis) {
            ("append" | "indexed_scatter", None) => refuse("needs a `sequence_axis`"),
            ("replace", Some(_)) => refuse("cannot have a `sequence_axis`"),
            _ => {}
        }
        if &**kind == "indexed_scatter" && group.logical_lengths.is_none() {
            refuse("needs `logical_lengths`");
        }
    }

    fn group_ports(&mut self, name: &Name, group: &Group) {
        let workflow = self.workflow;
        let mut refuse = |at: &Name, fault: String| self.refuse_group(name, at, fault);
        for (component_name, cells) in &group.ports {
            let Some(component) = workflow.components.get(component_name) else {
                refuse(component_name, format!("lists ports of `{component_name}`, which is not a component"));
                continue;
            };
            for (cell, GroupPort { input, output, read_only }) in cells {
                if workflow.state.get(cell).and_then(|cell| cell.service_group.as_ref()) != Some(name) {
                    refuse(cell, format!("lists ports for `{cell}`, which is not one of its cells"));
                }
                if output.is_none() && !read_only {
                    let message =
                        format!("gives `{cell}` no `output` port of `{component_name}`, and it is not `read_only`");
                    refuse(cell, message);
                }
                for (port, side, declared) in [
                    (input, "input", &component.inputs),
                    (output, "output", &component.outputs),
                ] {
                    let Some(port) = port else { continue };
                    if !component.has_inferred_ports() && !declared.contains_key(port) {
                        refuse(port, format!("names `{port}`, which is not an {side} port of `{component_name}`"));
                    }
                }
            }
        }
    }
}

/// The cells that the group names for the server to read, each after its field.
fn named_cells(group: &Group) -> impl Iterator<Item = (&'static str, &Name)> {
    let lengths = group.logical_lengths.iter().map(|cell| ("logical_lengths", cell));
    let indices = group.update.iter().flat_map(|update| &update.write_indices);
    lengths.chain(indices.map(|cell| ("write_indices", cell)))
}
