//! What every edge must hold, whatever its transform.

use super::{About, Judge, entries, repeats};
use crate::{
    format::manifest::{Edge, Port, Transform},
    graph::lineage::{Item, Vertex},
    tensor::dims,
};

impl Judge<'_> {
    pub(super) fn edges(&mut self) {
        self.identities("edge", "transforms", "edge_id", &self.manifest.transforms);
        for (about, edge) in entries("transforms", "edge", &self.manifest.transforms) {
            self.hex("edge-revision", about, "implementation_revision", &edge.implementation_revision, 40);
            self.digest("edge-receipt", about, "receipt_sha256", &edge.receipt_sha256);
            for (side, ports) in [("inputs", &edge.inputs), ("outputs", &edge.outputs)] {
                self.ports(["edge-role-empty", "edge-role-repeated", "edge-node-repeated"], about, side, ports);
            }
            self.self_loop(about, edge);
            self.fields(about, edge);
            if edge.inputs.is_empty() || edge.outputs.is_empty() {
                for (id, side, ports) in [
                    ("edge-no-inputs", "inputs", &edge.inputs),
                    ("edge-no-outputs", "outputs", &edge.outputs),
                ] {
                    ports
                        .is_empty()
                        .then(|| self.expect(id, about, side, "at least one port", "[]"));
                }
                continue;
            }
            let inputs = self.resolve_all("edge-unknown-input", about, "inputs", &edge.inputs);
            if let Some((inputs, outputs)) =
                inputs.zip(self.resolve_all("edge-unknown-output", about, "outputs", &edge.outputs))
            {
                self.transform(about, edge, &inputs, &outputs);
            }
        }
    }

    /// The three rules are for an empty role, a repeated role and a repeated node.
    pub(super) fn ports(
        &mut self,
        [empty, role_twice, node_twice]: [&str; 3],
        about: About,
        side: &str,
        ports: &[Port],
    ) {
        for (index, port) in ports.iter().enumerate() {
            self.filled(empty, about, format_args!("{side}[{index}].role"), &port.role);
        }
        for index in repeats(ports.iter().map(|port| &*port.role)) {
            self.refuse(
                role_twice,
                about,
                format_args!("{side}[{index}].role"),
                format_args!("has the role `{}` twice in its {side}", ports[index].role),
            );
        }
        for index in repeats(ports.iter().map(|port| &*port.node_id)) {
            self.refuse(
                node_twice,
                about,
                format_args!("{side}[{index}].node_id"),
                format_args!("has the node `{}` twice in its {side}", ports[index].node_id),
            );
        }
    }

    /// `None` if any port names no node.
    pub(super) fn resolve_all(&mut self, id: &str, about: About, side: &str, ports: &[Port]) -> Option<Vec<Vertex>> {
        let resolve = |(index, port): (usize, &Port)| {
            self.resolve(id, about, format_args!("{side}[{index}].node_id"), &port.node_id)
        };
        let nodes: Vec<_> = ports.iter().enumerate().filter_map(resolve).collect();
        (nodes.len() == ports.len()).then_some(nodes)
    }

    fn self_loop(&mut self, about: About, edge: &Edge) {
        let mut inputs: Vec<&str> = edge.inputs.iter().map(|port| &*port.node_id).collect();
        inputs.sort_unstable();
        for (index, port) in edge
            .outputs
            .iter()
            .enumerate()
            .filter(|(_, port)| inputs.binary_search(&&*port.node_id).is_ok())
        {
            self.refuse(
                "edge-self-loop",
                about,
                format_args!("outputs[{index}].node_id"),
                format_args!("has the node `{}` on both sides", port.node_id),
            );
        }
    }

    fn fields(&mut self, about: About, edge: &Edge) {
        use Transform::*;
        if let GgufQuantize { implementation_id, .. }
        | GgufDenseStore { implementation_id }
        | GgufDequantize { implementation_id }
        | SplitInterleavedQGate { implementation_id, .. } = &edge.operation
        {
            self.filled("edge-implementation-empty", about, "operation.implementation_id", implementation_id);
        }
        match &edge.operation {
            ArchitectureBake { operation, parameters_sha256 } => {
                self.filled("bake-operation-empty", about, "operation.operation", operation);
                self.digest("bake-parameters", about, "operation.parameters_sha256", parameters_sha256);
            }
            GgufQuantize { calibration_receipt_sha256, .. } => {
                if let Some(receipt) = calibration_receipt_sha256 {
                    self.digest("quantize-calibration", about, "operation.calibration_receipt_sha256", receipt);
                }
                let lineage = self.lineage;
                let is_roundtrip =
                    |edge| matches!(lineage.item(edge), Item::Edge(Edge { operation: F16Roundtrip, .. }));
                for input in lineage
                    .parents(lineage.edge_vertex(about.index))
                    .filter(|&input| !lineage.parents(input).any(is_roundtrip))
                {
                    let what = format!(
                        "quantises `{}`, which is not the output of an `f16_roundtrip`",
                        lineage.item(input).id()
                    );
                    self.refuse("quantize-needs-roundtrip", about, "inputs", what).other_node = Some(input);
                }
            }
            Transpose { permutation } => {
                let mut axes = permutation.to_vec();
                axes.sort_unstable();
                if axes.windows(2).any(|pair| pair[0] == pair[1]) {
                    self.expect(
                        "transpose-repeat",
                        about,
                        "operation.permutation",
                        "each axis once",
                        dims(permutation),
                    );
                }
            }
            ZeroPad { before: 0, after: 0, .. } => {
                _ = self.refuse("pad-empty", about, "operation", "pads nothing: `before` and `after` are both 0")
            }
            _ => {}
        }
    }
}
