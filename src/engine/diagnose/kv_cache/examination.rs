//! The cache check as a part of `diagnose`.

use super::{check_cache, recorded};
use crate::{
    engine::{
        debugger::Stop,
        diagnose::case::{Case, Examination, Examined, Outcome, Rank},
    },
    finding::Scene,
};

pub const KV_CACHE: Examination = Examination { name: "check-cache", examine };

fn examine(case: &mut Case) -> Outcome {
    let Some(lab) = &mut case.lab else { return Ok(None) };
    if case.opened.record.is_some() {
        return recorded::examine(&case.calls, lab);
    }
    let pipeline = lab.debugger.pipeline.clone();
    let Some(generator) = pipeline.as_token_generator() else {
        return Ok(None);
    };
    if !matches!(case.stop, Some(Stop::Finished)) {
        return Ok(Some(Examined::impossible(Rank::Cache, "the KV cache", "the run did not reach its end")));
    }
    let generated = generator.generated(&lab.debugger.now.run);
    let check = check_cache(&mut lab.debugger, generator, &generated)?;
    let scene = Scene {
        component: Some(check.decoder.into()),
        iteration: check.first_token.map(|token| token as u64),
        invocation: check.first_token.map(|token| generator.before_decoder(token)),
        ..Scene::default()
    };
    let findings = Vec::from_iter(check.finding().map(|finding| finding.in_scene(scene)));
    Ok(Some(Examined::of_answer(Rank::Cache, check.summary(), check.checks, findings)))
}
