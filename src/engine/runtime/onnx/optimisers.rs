//! What ONNX Runtime's verbose log says: which optimisers it has, and where it has placed each node.

use prost::Message;

use super::{Runtime, Session};
use crate::{
    engine::task::{Context, Log, Optimize, Progress, Settings},
    finding::Finding,
    format::onnx::{
        Model, Signature,
        proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto},
    },
    tensor::DType,
};

/// The log names each group of rewrite rules, and never the rules in it. These are those of version 1.32.
const RULES: [(&str, &str); 2] = [
    (
        "Level1_RuleBasedTransformer",
        "EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination \
         CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion \
         GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion \
         MatMul_BatchNormalization_Fusion LabelEncoderFusion",
    ),
    ("Level2_RuleBasedTransformer", "ClipQuantRewrite ReluQuantRewrite"),
];

pub fn is_group(optimiser: &str) -> bool {
    optimiser.ends_with("_RuleBasedTransformer")
}

impl Log {
    /// Each provider with the lines of its nodes, as `Op (name)`. With one provider, the log lists no nodes.
    pub fn placements(&self) -> Vec<(String, Vec<String>)> {
        let mut placements: Vec<(String, Vec<String>)> = Vec::new();
        for line in self.lines() {
            match line.split_once("placed on [").and_then(|(_, rest)| rest.split_once(']')) {
                Some((provider, _)) => placements.push((provider.into(), Vec::new())),
                None if line.starts_with("  ") => placements
                    .last_mut()
                    .into_iter()
                    .for_each(|(_, nodes)| nodes.push(line.trim().into())),
                None => {}
            }
        }
        placements
    }
}

fn smallest_model() -> Model {
    let r#type = Some(Signature { dtype: Some(DType::F32), shape: None }.to_proto());
    let port = |name: &str| {
        vec![ValueInfoProto {
            name: Some(name.into()),
            r#type: r#type.clone(),
            ..Default::default()
        }]
    };
    let graph = GraphProto {
        node: vec![NodeProto::of("Relu", &["x"], "y")],
        input: port("x"),
        output: port("y"),
        ..Default::default()
    };
    let opset_import = vec![OperatorSetIdProto { domain: None, version: Some(17) }];
    let proto = ModelProto {
        ir_version: Some(8),
        opset_import,
        graph: Some(graph),
        ..Default::default()
    };
    Model::from_bytes("smallest.onnx".as_ref(), proto.encode_to_vec().into()).expect("it has a graph")
}

impl Runtime {
    /// The names that `disabled_optimizers` takes, in the order of their last turns. A group is followed by its rules.
    pub fn optimisers(&self, provider: &str) -> Result<Vec<String>, Finding> {
        let log = Log::default();
        let settings = Settings {
            optimize: Optimize::All,
            provider: provider.into(),
            log: Some(log.clone()),
            ..Settings::default()
        };
        let context = Context::silent(settings, Progress::default());
        Session::load(self, &smallest_model(), "listing the optimisers", &context)?;
        let mut names: Vec<String> = Vec::new();
        for line in log.lines() {
            let named = line
                .strip_prefix("GraphTransformer ")
                .and_then(|rest| rest.split_once(" modified"));
            let Some((name, _)) = named else { continue };
            let rules = RULES
                .iter()
                .filter(|(group, _)| *group == name)
                .flat_map(|(_, rules)| rules.split_whitespace());
            for name in [name].into_iter().chain(rules) {
                names.retain(|earlier| earlier != name);
                names.push(name.into());
            }
        }
        Ok(names)
    }
}
