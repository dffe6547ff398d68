//! Where a run's time goes, on the optimised graphs that really run.

pub mod sampled;

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use super::{
    profile::sampled::{Sampled, Samples},
    run::{Ports, Sessions},
    runtime::onnx::{KernelTime, Session},
    task::Settings,
};
use crate::{
    engine::probe::rules::RUN_UNMEASURED,
    finding::Finding,
    graph::workflow::ComponentId,
    tensor::{counted, duration},
};

/// Each sampled invocation is run once to warm up, and then this often.
const ROUNDS: usize = 3;

#[derive(Clone, Serialize)]
pub struct Share {
    pub component: String,
    pub name: String,
    /// Of an operator, as is the provider.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub op: String,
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

fn fault(why: impl std::fmt::Display) -> Finding {
    Finding::error(&RUN_UNMEASURED, format!("the operators could not be timed: {why}")).about("--profile")
}

/// `/model/layers.*/mlp` of `/model/layers.3/mlp/Mul`. A fused node may have its own name after that of the one it replaces.
fn scope_of(node: &str) -> String {
    let parts: Vec<_> = node.trim_end_matches('/').split('/').collect();
    let is_fusion = |part: &str| part.contains("Fusion");
    let end = parts
        .iter()
        .position(|part| is_fusion(part))
        .unwrap_or(parts.len())
        .saturating_sub(1);
    let general = |part: &&str| {
        part.split('.')
            .map(|word| if word.parse::<u32>().is_ok() { "*" } else { word })
            .collect::<Vec<_>>()
            .join(".")
    };
    let scope = parts[..end].iter().map(general).collect::<Vec<_>>().join("/");
    if scope.is_empty() { "(no scope)".into() } else { scope }
}

fn summed(operators: &[Share], key: impl Fn(&Share) -> String) -> Vec<Share> {
    let mut sums = BTreeMap::<_, f64>::new();
    for share in operators {
        *sums.entry((share.component.clone(), key(share))).or_default() += share.seconds;
    }
    let shares = sums.into_iter().map(|((component, name), seconds)| Share {
        component,
        name,
        op: String::new(),
        provider: String::new(),
        seconds,
    });
    ranked(shares.collect())
}

fn ranked(mut shares: Vec<Share>) -> Vec<Share> {
    shares.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    shares
}

impl Profile {
    pub fn take(sampled: &Sampled, sessions: &Sessions) -> Result<Self, Finding> {
        let mut profile = Self::default();
        let mut operators = Vec::new();
        for (&component, samples) in &sampled.components {
            operators.extend(time_component(component, samples, sessions)?);
            profile.invocations += samples.count;
            profile.sampled += samples.kept.len();
        }
        if operators.is_empty() {
            return Err(fault("the run invokes no operator"));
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

fn time_component(component: ComponentId, samples: &Samples, sessions: &Sessions) -> Result<Vec<Share>, Finding> {
    let program = sessions.program();
    let name = &program.plan.components[component].0;
    let folder = tempfile::tempdir().map_err(fault)?;
    let settings = Settings {
        profile: Some(folder.path().join("profile")),
        ..sessions.context.settings.clone()
    };
    let model = program.graph(component).expect("only graphs are sampled");
    let mut session = Session::load(
        sessions.runtime()?,
        model,
        &format!("`{name}`"),
        &sessions.context.with_settings(settings),
    )?;
    for done in &samples.kept {
        let invoke = program.plan.invoke_at(done.op).expect("it was an invocation");
        let inputs: Vec<_> = done.inputs.iter().map(|tensor| tensor.contiguous()).collect();
        let ports = Ports {
            program,
            component,
            invoke,
            inputs: &inputs,
            index: done.index,
            is_edited: false,
        };
        for _ in 0..=ROUNDS {
            session
                .run(ports.named_inputs(), ports.output_names(), sessions.context.interrupt())
                .map_err(|error| fault(error.to_string()))?;
        }
    }
    // By node: its time in each run. One inside a loop runs many times in each.
    let mut runs = BTreeMap::<_, Vec<Duration>>::new();
    for KernelTime { node, op, provider, time, run } in
        session.end_profile().ok_or_else(|| fault("ONNX Runtime wrote no profile"))?
    {
        let times = runs
            .entry((node, op, provider))
            .or_insert_with(|| vec![Duration::ZERO; samples.kept.len() * (ROUNDS + 1)]);
        times.iter_mut().skip(run).take(1).for_each(|sum| *sum += time);
    }
    let share = |((node, op, provider), mut times): ((String, String, String), Vec<Duration>)| {
        let weighed = times.chunks_mut(ROUNDS + 1).enumerate().map(|(sample, times)| {
            times[1..].sort();
            times[1 + ROUNDS / 2].as_secs_f64() * samples.weight(sample)
        });
        Share {
            component: name.to_string(),
            name: node,
            op,
            provider,
            seconds: weighed.sum(),
        }
    };
    Ok(runs.into_iter().map(share).collect())
}
