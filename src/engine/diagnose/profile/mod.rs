//! Where a run's time goes, on the optimised graphs that really run.

mod diagnosis;
mod error;
mod sampled;
mod timing;

use std::{collections::BTreeMap, time::Duration};

pub use diagnosis::ProfileDiagnosis;
use error::ProfileError;
use sampled::Sampled;
use serde::Serialize;
use timing::{ROUNDS, time_operators};

use crate::{
    engine::run::Sessions,
    tensor::{counted, duration},
};

#[derive(Clone, Default, Serialize)]
pub struct Share {
    pub component: String,
    pub name: String,
    /// Empty for a type or a scope.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub op: String,
    /// Empty for a type or a scope.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub provider: String,
    /// Over the whole run.
    pub seconds: f64,
}

/// Each list has the slowest first.
#[derive(Default, Serialize)]
pub struct Profile {
    pub operators: Vec<Share>,
    pub types: Vec<Share>,
    /// With `*` for the number of a layer, so that all layers count together.
    pub scopes: Vec<Share>,
    pub seconds: f64,
    pub invocations: usize,
    pub sampled: usize,
}

/// `/model/layers.*/mlp` of `/model/layers.3/mlp/Mul`.
fn scope_of(node: &str) -> String {
    // ONNX Runtime names a fused node by the one that it replaces and then by the optimiser: `…/Mul/GeluFusion/`.
    let mut parts: Vec<_> = node
        .trim_end_matches('/')
        .split('/')
        .take_while(|part| !part.contains("Fusion"))
        .collect();
    parts.pop();
    let scope = parts.into_iter().map(without_layer_number).collect::<Vec<_>>().join("/");
    if scope.is_empty() { "(no scope)".into() } else { scope }
}

fn without_layer_number(name: &str) -> String {
    let words = name.split('.').map(|word| if word.parse::<u32>().is_ok() { "*" } else { word });
    words.collect::<Vec<_>>().join(".")
}

fn summed(operators: &[Share], key: impl Fn(&Share) -> String) -> Vec<Share> {
    let mut sums = BTreeMap::<_, f64>::new();
    for share in operators {
        *sums.entry((share.component.clone(), key(share))).or_default() += share.seconds;
    }
    let shares =
        sums.into_iter()
            .map(|((component, name), seconds)| Share { component, name, seconds, ..Share::default() });
    ranked(shares.collect())
}

fn ranked(mut shares: Vec<Share>) -> Vec<Share> {
    shares.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    shares
}

impl Profile {
    fn take(sampled: &Sampled, sessions: &Sessions) -> Result<Self, ProfileError> {
        let mut profile = Self::default();
        let mut operators = Vec::new();
        for (&component, samples) in &sampled.components {
            operators.extend(time_operators(component, samples, sessions)?);
            profile.invocations += samples.count;
            profile.sampled += samples.kept.len();
        }
        if operators.is_empty() {
            return Err(ProfileError::NoOperator);
        }
        profile.seconds = operators.iter().map(|share| share.seconds).sum();
        profile.types = summed(&operators, |share| share.op.clone());
        profile.scopes = summed(&operators, |share| scope_of(&share.name));
        profile.operators = ranked(operators);
        Ok(profile)
    }

    pub fn summary(&self) -> String {
        let time = duration(Duration::from_secs_f64(self.seconds));
        format!(
            "{time} in operators over {}, from medians of {ROUNDS} warm runs of {} of them",
            counted(self.invocations, "invocation"),
            self.sampled
        )
    }

    /// The operators of a type or a scope.
    pub fn members<'a>(&'a self, group: &'a Share) -> impl Iterator<Item = &'a Share> {
        let own = self.operators.iter().filter(|share| share.component == group.component);
        own.filter(|share| share.op == group.name || scope_of(&share.name) == group.name)
    }

    pub fn lists(&self) -> [(&'static str, &[Share]); 3] {
        [
            ("operator types", &self.types),
            ("name scopes", &self.scopes),
            ("operators", &self.operators),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_layers_and_their_fused_nodes_share_a_scope() {
        assert_eq!(scope_of("/model/layers.3/mlp/Mul"), "/model/layers.*/mlp");
        assert_eq!(scope_of("/model/layers.12/mlp/Mul/GeluFusion/"), "/model/layers.*/mlp");
        assert_eq!(scope_of("Add_7"), "(no scope)");
    }
}
