//! Which provider ONNX Runtime has given each node to, as its verbose log says.

use serde::{Deserialize, Serialize};

use crate::{engine::context::Log, format::onnx::proto::NodeProto};

#[derive(Default, Serialize, Deserialize)]
pub struct Placements(Vec<Placement>);

#[derive(Serialize, Deserialize)]
struct Placement {
    provider: String,
    /// Each as `Op (name)`. With one provider, the log lists none.
    nodes: Vec<String>,
}

impl Placements {
    pub fn in_log(log: &Log) -> Self {
        let mut placements = Vec::new();
        for line in log.lines() {
            if let Some((_, rest)) = line.split_once("placed on [")
                && let Some((provider, _)) = rest.split_once(']')
            {
                placements.push(Placement { provider: provider.into(), nodes: Vec::new() });
            } else if line.starts_with("  ")
                && let Some(placement) = placements.last_mut()
            {
                placement.nodes.push(line.trim().into());
            }
        }
        Self(placements)
    }

    /// Such as `CPU`.
    pub fn provider_of(&self, node: &NodeProto) -> Option<&str> {
        let line = format!("{} ({})", node.op_type(), node.name());
        let placement = match &self.0[..] {
            [only] => only,
            several => several.iter().find(|placement| placement.nodes.contains(&line))?,
        };
        Some(placement.provider.trim_end_matches("ExecutionProvider"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn provider_of_relu(lines: &[&str]) -> Option<String> {
        let log = Log::default();
        lines.iter().for_each(|line| log.add(line));
        let node = NodeProto {
            name: Some("act".into()),
            ..NodeProto::of("Relu", &["x"], "y")
        };
        Placements::in_log(&log).provider_of(&node).map(str::to_owned)
    }

    #[test]
    fn a_node_is_with_the_provider_that_lists_it_or_with_the_only_one() {
        let cuda = " Node(s) placed on [CUDAExecutionProvider]. Number of nodes: 1";
        let cpu = " Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1";
        assert_eq!(provider_of_relu(&[cuda, "  Add (sum)", cpu, "  Relu (act)"]).as_deref(), Some("CPU"));
        assert_eq!(provider_of_relu(&[cuda]).as_deref(), Some("CUDA"));
        assert_eq!(provider_of_relu(&[cuda, cpu]), None);
    }
}
