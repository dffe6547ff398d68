//! Whether decoding with the KV cache gives each token the logits of a fresh pass over the text up to that token.

mod cause;
mod check;
mod diagnosis;
pub mod examination;
mod fresh;
mod of_record;
mod recorded;
pub mod rules;

use crate::engine::pipeline::{PassError, Passes};
use cause::Cause;
pub use check::CacheCheck;
pub use diagnosis::{CacheReport, KvCache};
use fresh::Fresh;

use crate::{
    engine::{
        context::Cancelled,
        debugger::Debugger,
        pipeline::{Generated, TokenGenerator},
        run::{Invoker, RunError, Sessions},
    },
    graph::precision::{Rounding, unrounded},
    tensor::{
        compare::{
            logit_error,
            tolerance::{cache, llama, noise},
        },
        percent,
    },
};

/// The debugger's run has generated `cached` with the cache.
fn check_cache(
    debugger: &mut Debugger,
    generator: &dyn TokenGenerator,
    cached: &Generated,
) -> Result<CacheCheck, Cancelled> {
    if !generator.program().plan.has_cache() {
        return Ok(CacheCheck::unchecked("the decoder takes none"));
    }
    if cached.len() < 2 {
        return Ok(CacheCheck::unchecked("fewer than 2 tokens were generated, so it was never read"));
    }
    match check_model(debugger, generator, cached) {
        Ok(check) => Ok(CacheCheck { decoder: generator.labels().decoder_step, ..check }),
        Err(error) => {
            debugger.context().check_cancelled()?;
            Ok(CacheCheck::unchecked(&format!("a pass to compare it with failed: {error}")))
        }
    }
}

fn check_model(
    debugger: &mut Debugger,
    generator: &dyn TokenGenerator,
    cached: &Generated,
) -> Result<CacheCheck, PassError> {
    if generator.as_foreign_decoder().is_some() {
        return check_foreign(debugger, generator, cached);
    }
    let rounding = Rounding::of(&generator.decoder().graphs);
    let may_round = rounding.is_present || !debugger.context().settings.is_plain_cpu();
    let request = debugger.request().clone();
    let mut passes = Passes::new(generator, &mut debugger.invoker, &request, &cached.tokens)?;
    if !may_round {
        return check_exactly(&mut passes, cached);
    }

    let fresh = fresh::by_token(&mut passes, cached, f64::MAX)?;
    let as_it_is = CacheCheck::judge(&fresh, cached, cache::LOGITS);
    if as_it_is.first_token.is_none() {
        return Ok(as_it_is);
    }
    let worst = as_it_is.worst();
    let undecided = |why: String| {
        // No rounding explains logits that are finite only one way.
        if worst.is_infinite() {
            return CacheCheck::judge(&fresh, cached, f64::MAX);
        }
        CacheCheck::unchecked(&format!("the logits differ by {}, and {why}", percent(worst)))
    };
    let (unrounded, reference) = match check_unrounded(debugger, generator, &cached.tokens) {
        Ok(both) => both,
        Err(error) => {
            debugger.context().check_cancelled()?;
            return Ok(undecided(format!("the model does not run without its rounding: {error}")));
        }
    };
    if unrounded.first_token.is_none() {
        let rounded = CacheCheck::judge(&fresh, cached, allowance_for_rounding(&reference, &fresh));
        if rounded.first_token.is_some() {
            return Ok(CacheCheck { cause: Some(Cause::Precision), ..rounded });
        }
        if !rounded.checks.unchecked.is_empty() {
            return Ok(rounded);
        }
    } else if let Some(op) = &rounding.remains_in {
        let why = format!("`{op}` rounds in a way that we cannot take out; check the float model");
        return Ok(undecided(why));
    }
    Ok(CacheCheck { with_rounding: Some(worst), ..unrounded })
}

/// llama.cpp's rounding cannot be taken out. So a difference past what it is known to cost is left open.
fn check_foreign(
    debugger: &mut Debugger,
    generator: &dyn TokenGenerator,
    cached: &Generated,
) -> Result<CacheCheck, PassError> {
    let request = debugger.request().clone();
    let makeup = generator.makeup(&request).map_err(RunError::from)?;
    let precision = makeup.coarsest();
    let tolerance = if precision.is_float32() {
        cache::LOGITS
    } else {
        llama::cache_limit(precision.error, makeup.attention.error)
    };
    let mut passes = Passes::new(generator, &mut debugger.invoker, &request, &cached.tokens)?;
    let check = CacheCheck::judge(&fresh::by_token(&mut passes, cached, tolerance)?, cached, tolerance);
    if check.first_token.is_none() || precision.is_float32() || check.worst().is_infinite() {
        return Ok(check);
    }
    Ok(CacheCheck::unchecked(&format!(
        "the logits differ by {}, where llama.cpp's rounding for {} usually stays under {}; check an F32 file",
        percent(check.worst()),
        precision.name,
        percent(tolerance)
    )))
}

fn check_exactly(passes: &mut Passes, cached: &Generated) -> Result<CacheCheck, PassError> {
    let fresh = fresh::by_token(passes, cached, cache::LOGITS)?;
    let mut check = CacheCheck::judge(&fresh, cached, cache::LOGITS);
    if let Some(token) = check.first_token {
        check.cause = Some(Cause::find(passes, token)?);
    }
    Ok(check)
}

/// The same check of the same tokens, in float32 on the CPU and with no activation quantised. Gives their logits too.
fn check_unrounded(
    debugger: &Debugger,
    generator: &dyn TokenGenerator,
    tokens: &[i64],
) -> Result<(CacheCheck, Generated), PassError> {
    let generator = generator.with_decoder(&unrounded).map_err(RunError::from)?;
    let context = debugger.context();
    let settings = context.settings.without_rounding();
    let mut invoker = Invoker::new(Sessions::new(generator.program().clone(), context.with_settings(settings)));
    let mut passes = Passes::new(&*generator, &mut invoker, debugger.request(), tokens)?;
    let cached = passes.all_cached()?;
    Ok((check_exactly(&mut passes, &cached)?, cached))
}

/// From what rounding does to the fresh passes, which read no cache.
fn allowance_for_rounding(unrounded: &Generated, fresh: &[Fresh]) -> f64 {
    let tokens = (0..unrounded.len()).zip(fresh);
    let errors = tokens.map(|(token, fresh)| logit_error(&unrounded.logits(token).to_f32(), &fresh.logits));
    let worst = errors.filter(|error| error.is_finite()).fold(0.0, f64::max);
    cache::HARMLESS_ROUNDING.max(noise::MARGIN * worst)
}
