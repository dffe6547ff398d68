//! What every edge must hold, whatever its transform.

use super::{
    EDGES, Judge, ManifestRule,
    catalogue::edges::{
        BAKE_OPERATION_EMPTY, BAKE_PARAMETERS, EDGE_DUPLICATE, EDGE_ID_EMPTY, EDGE_IMPLEMENTATION_EMPTY,
        EDGE_NO_INPUTS, EDGE_NO_OUTPUTS, EDGE_NODE_REPEATED, EDGE_RECEIPT, EDGE_REVISION, EDGE_ROLE_EMPTY,
        EDGE_ROLE_REPEATED, EDGE_SELF_LOOP, EDGE_UNKNOWN_INPUT, EDGE_UNKNOWN_OUTPUT, PAD_EMPTY, QUANTIZE_CALIBRATION,
        QUANTIZE_NEEDS_ROUNDTRIP, TRANSPOSE_REPEAT,
    },
    entries, repeats,
};
use crate::{
    format::manifest::{Edge, Port, Transform},
    graph::lineage::{Item, Vertex},
    tensor::dims,
};

/// The rules about a list of ports, which edges and bindings have under different ids.
pub struct PortRules {
    pub empty_role: &'static ManifestRule,
    pub repeated_role: &'static ManifestRule,
    pub repeated_node: &'static ManifestRule,
}

static PORT_RULES: PortRules = PortRules {
    empty_role: &EDGE_ROLE_EMPTY,
    repeated_role: &EDGE_ROLE_REPEATED,
    repeated_node: &EDGE_NODE_REPEATED,
};

impl Judge<'_> {
    pub(super) fn edges(&mut self) {
        self.identities(&EDGE_ID_EMPTY, &EDGE_DUPLICATE, &EDGES, &self.manifest.transforms);
        for (about, edge) in entries(&EDGES, &self.manifest.transforms) {
            self.at(about).edge(edge);
        }
    }

    fn edge(&mut self, edge: &Edge) {
        self.hex(&EDGE_REVISION, "implementation_revision", &edge.implementation_revision, 40);
        self.digest(&EDGE_RECEIPT, "receipt_sha256", &edge.receipt_sha256);
        self.ports(&PORT_RULES, "inputs", &edge.inputs);
        self.ports(&PORT_RULES, "outputs", &edge.outputs);
        self.self_loop(edge);
        self.fields(edge);
        if edge.inputs.is_empty() {
            self.expect(&EDGE_NO_INPUTS, "inputs", "at least one port", "[]");
        }
        if edge.outputs.is_empty() {
            self.expect(&EDGE_NO_OUTPUTS, "outputs", "at least one port", "[]");
        }
        if edge.inputs.is_empty() || edge.outputs.is_empty() {
            return;
        }
        let inputs = self.resolve_all(&EDGE_UNKNOWN_INPUT, "inputs", &edge.inputs);
        let outputs = self.resolve_all(&EDGE_UNKNOWN_OUTPUT, "outputs", &edge.outputs);
        if let (Some(inputs), Some(outputs)) = (inputs, outputs) {
            self.transform(edge, &inputs, &outputs);
        }
    }

    pub(super) fn ports(&mut self, rules: &PortRules, side: &str, ports: &[Port]) {
        for (index, port) in ports.iter().enumerate() {
            self.filled(rules.empty_role, format_args!("{side}[{index}].role"), &port.role);
        }
        for index in repeats(ports.iter().map(|port| &*port.role)) {
            let what = format!("has the role `{}` twice in its {side}", ports[index].role);
            self.refuse(rules.repeated_role, format_args!("{side}[{index}].role"), what);
        }
        for index in repeats(ports.iter().map(|port| &*port.node_id)) {
            let what = format!("has the node `{}` twice in its {side}", ports[index].node_id);
            self.refuse(rules.repeated_node, format_args!("{side}[{index}].node_id"), what);
        }
    }

    /// `None` if any port names no node.
    pub(super) fn resolve_all(
        &mut self,
        rule: &'static ManifestRule,
        side: &str,
        ports: &[Port],
    ) -> Option<Vec<Vertex>> {
        let resolve =
            |(index, port): (usize, &Port)| self.resolve(rule, format_args!("{side}[{index}].node_id"), &port.node_id);
        let nodes: Vec<_> = ports.iter().enumerate().filter_map(resolve).collect();
        (nodes.len() == ports.len()).then_some(nodes)
    }

    fn self_loop(&mut self, edge: &Edge) {
        let mut inputs: Vec<&str> = edge.inputs.iter().map(|port| &*port.node_id).collect();
        inputs.sort_unstable();
        let is_input = |port: &Port| inputs.binary_search(&&*port.node_id).is_ok();
        for (index, port) in edge.outputs.iter().enumerate().filter(|(_, port)| is_input(port)) {
            let what = format!("has the node `{}` on both sides", port.node_id);
            self.refuse(&EDGE_SELF_LOOP, format_args!("outputs[{index}].node_id"), what);
        }
    }

    fn fields(&mut self, edge: &Edge) {
        use Transform::*;
        if let GgufQuantize { implementation_id, .. }
        | GgufDenseStore { implementation_id }
        | GgufDequantize { implementation_id }
        | SplitInterleavedQGate { implementation_id, .. } = &edge.operation
        {
            self.filled(&EDGE_IMPLEMENTATION_EMPTY, "operation.implementation_id", implementation_id);
        }
        match &edge.operation {
            ArchitectureBake { operation, parameters_sha256 } => {
                self.filled(&BAKE_OPERATION_EMPTY, "operation.operation", operation);
                self.digest(&BAKE_PARAMETERS, "operation.parameters_sha256", parameters_sha256);
            }
            GgufQuantize { calibration_receipt_sha256, .. } => {
                if let Some(receipt) = calibration_receipt_sha256 {
                    self.digest(&QUANTIZE_CALIBRATION, "operation.calibration_receipt_sha256", receipt);
                }
                let lineage = self.lineage;
                let is_roundtrip =
                    |edge| matches!(lineage.item(edge), Item::Edge(Edge { operation: F16Roundtrip, .. }));
                let inputs = lineage.parents(lineage.edge_vertex(self.about.index));
                for input in inputs.filter(|&input| !lineage.parents(input).any(is_roundtrip)) {
                    let id = lineage.item(input).id();
                    let what = format!("quantises `{id}`, which is not the output of an `f16_roundtrip`");
                    self.refuse(&QUANTIZE_NEEDS_ROUNDTRIP, "inputs", what).other_node = Some(input);
                }
            }
            Transpose { permutation } => {
                let mut axes = permutation.to_vec();
                axes.sort_unstable();
                if axes.windows(2).any(|pair| pair[0] == pair[1]) {
                    self.expect(&TRANSPOSE_REPEAT, "operation.permutation", "each axis once", dims(permutation));
                }
            }
            ZeroPad { before: 0, after: 0, .. } => {
                self.refuse(&PAD_EMPTY, "operation", "pads nothing: `before` and `after` are both 0");
            }
            _ => {}
        }
    }
}
