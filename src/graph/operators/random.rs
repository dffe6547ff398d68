//! Which nodes draw random numbers, themselves or inside their subgraphs and functions.

use std::collections::{HashMap, HashSet};

use super::{NodeId, Operators, ValueId};
use crate::format::onnx::{Model, at_any_depth, proto::NodeProto};

/// The position of a `Dropout`'s `training_mode`.
const TRAINING_FLAG: usize = 2;

/// The functions of a model that can draw, by domain and name.
pub(super) struct RandomFunctions<'a>(HashSet<(&'a str, &'a str)>);

/// Whether the operator draws whatever its operands are.
pub fn is_random_op(op: &str) -> bool {
    matches!(
        op,
        "RandomNormal" | "RandomUniform" | "RandomNormalLike" | "RandomUniformLike" | "Bernoulli" | "Multinomial"
    )
}

/// Whether the operator itself draws for some values of its operands.
pub fn can_draw(node: &NodeProto) -> bool {
    let can_train = node.op_type() == "Dropout" && node.input.get(TRAINING_FLAG).is_some_and(|flag| !flag.is_empty());
    can_train || is_random_op(node.op_type())
}

impl<'a> RandomFunctions<'a> {
    pub fn of(model: &'a Model) -> Self {
        let mut callers = HashMap::<_, Vec<_>>::new();
        let mut open = Vec::new();
        for function in &model.header.functions {
            let key = (function.domain(), function.name());
            for node in at_any_depth(&function.node) {
                callers.entry((node.domain(), node.op_type())).or_default().push(key);
                if can_draw(node) {
                    open.push(key);
                }
            }
        }
        let mut random = HashSet::new();
        while let Some(key) = open.pop() {
            random.insert(key);
            open.extend(callers.remove(&key).unwrap_or_default());
        }
        Self(random)
    }

    /// Inside a body the value of `Dropout`'s training flag is not followed, so having one counts as training.
    pub fn is_random(&self, node: &NodeProto) -> bool {
        let is_call = |node: &NodeProto| self.0.contains(&(node.domain(), node.op_type()));
        let mut inside = node.bodies().flat_map(|body| at_any_depth(&body.node));
        is_random_op(node.op_type()) || is_call(node) || inside.any(|inner| can_draw(inner) || is_call(inner))
    }
}

impl Operators {
    /// Whether the node [is random](super::Operator::is_random), or is a `Dropout` that a constant puts in training.
    pub fn draws(&self, node: NodeId) -> bool {
        let operator = &self.nodes[node];
        let is_true = |flag: ValueId| self.constant(flag).and_then(|flag| flag.booleans()) == Some(vec![true]);
        operator.is_random || (self.proto(node).is("Dropout") && operator.input(TRAINING_FLAG).is_some_and(is_true))
    }

    /// Whether random numbers go into the value.
    pub fn follows_from_draws(&self, value: ValueId) -> bool {
        let is_needed = self.needed_for(&[value], |_| false);
        self.nodes.keys().any(|node| is_needed[node] && self.draws(node))
    }
}
