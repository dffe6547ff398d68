//! Which optimisers ONNX Runtime has, as its verbose log says.

use std::iter;

use prost::Message;

use super::{Runtime, RuntimeError, Session};
use crate::{
    engine::context::{Context, Log, Optimize, Progress, Settings},
    format::onnx::{
        Model,
        proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto},
    },
    tensor::DType,
};

/// The log names each group of rewrite rules, and never the rules in it. These are those of version 1.32.
const REWRITE_RULES: [(&str, &str); 2] = [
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

fn smallest_model() -> Model {
    let port = |name| vec![ValueInfoProto::of_any_shape(name, DType::F32)];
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
    pub fn optimisers(&self, provider: &str) -> Result<Vec<String>, RuntimeError> {
        let log = Log::default();
        let settings = Settings {
            optimize: Some(Optimize::All),
            provider: provider.into(),
            log: Some(log.clone()),
            ..Settings::default()
        };
        let context = Context::silent(settings, Progress::default());
        Session::load(self, &smallest_model(), "listing the optimisers", &context)?;
        let mut names: Vec<String> = Vec::new();
        for line in log.lines() {
            let Some(optimiser) = optimiser_in(&line) else { continue };
            for name in iter::once(optimiser).chain(rules_of(optimiser)) {
                names.retain(|earlier| earlier != name);
                names.push(name.into());
            }
        }
        Ok(names)
    }
}

fn optimiser_in(line: &str) -> Option<&str> {
    let (name, _) = line.strip_prefix("GraphTransformer ")?.split_once(" modified")?;
    Some(name)
}

/// None unless the optimiser is a group.
fn rules_of(optimiser: &str) -> impl Iterator<Item = &str> {
    let group = REWRITE_RULES.iter().find(|(group, _)| *group == optimiser);
    group.map_or("", |(_, rules)| rules).split_whitespace()
}
