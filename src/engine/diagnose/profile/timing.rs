//! Timing the operators of one graph, by running its sampled invocations under ONNX Runtime's profiler.

use std::{collections::BTreeMap, time::Duration};

use super::{ProfileError, Share, sampled::Samples};
use crate::{
    engine::{
        context::Settings,
        run::Sessions,
        runtime::onnx::{KernelTime, Session},
    },
    graph::workflow::ComponentId,
    tensor::Tensor,
};

/// Each sampled invocation is run once to warm up, and then this often.
pub const ROUNDS: usize = 3;
const RUNS_PER_SAMPLE: usize = 1 + ROUNDS;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kernel {
    node: String,
    op: String,
    provider: String,
}

pub fn time_operators(
    component: ComponentId,
    samples: &Samples,
    sessions: &Sessions,
) -> Result<Vec<Share>, ProfileError> {
    let (name, _) = &sessions.program().plan.components[component];
    let runs = samples.kept.len() * RUNS_PER_SAMPLE;
    let mut times_by_run = BTreeMap::new();
    for KernelTime { node, op, provider, time, run } in run_profiled(component, samples, sessions)? {
        let times = times_by_run
            .entry(Kernel { node, op, provider })
            .or_insert_with(|| vec![Duration::ZERO; runs]);
        // A node inside a loop runs many times in each run.
        if let Some(sum) = times.get_mut(run) {
            *sum += time;
        }
    }
    let share = |(Kernel { node, op, provider }, times)| Share {
        component: name.to_string(),
        name: node,
        op,
        provider,
        seconds: seconds_over_run(times, samples),
    };
    Ok(times_by_run.into_iter().map(share).collect())
}

fn run_profiled(
    component: ComponentId,
    samples: &Samples,
    sessions: &Sessions,
) -> Result<Vec<KernelTime>, ProfileError> {
    let program = sessions.program();
    let folder = tempfile::tempdir()?;
    let context = sessions.context.with_settings(Settings {
        profile: Some(folder.path().join("profile")),
        ..sessions.context.settings.clone()
    });
    let (name, _) = &program.plan.components[component];
    let model = program.graph(component).expect("only graphs are sampled");
    let mut session = Session::load(sessions.runtime()?, model, &format!("`{name}`"), &context)?;
    for done in &samples.kept {
        let invoke = program.plan.invoke_at(done.op).expect("it was an invocation");
        let tensors: Vec<_> = done.inputs.iter().map(Tensor::contiguous).collect();
        for _ in 0..RUNS_PER_SAMPLE {
            let inputs = invoke.inputs.iter().map(|(port, _)| &**port).zip(&tensors);
            session.run(inputs, invoke.outputs.iter().map(|(port, _)| &**port), context.interrupt())?;
        }
    }
    session.end_profile().ok_or(ProfileError::NotWritten)
}

/// The median of each sample's warm runs, for as many invocations as the sample stands for.
fn seconds_over_run(mut times: Vec<Duration>, samples: &Samples) -> f64 {
    let weighed = times.chunks_mut(RUNS_PER_SAMPLE).enumerate().map(|(sample, times)| {
        let warm = &mut times[1..];
        warm.sort();
        warm[ROUNDS / 2].as_secs_f64() * samples.weight(sample)
    });
    weighed.sum()
}
