//! Whether decoding with the KV cache gives each token the logits of a fresh pass over the text up to that token.

mod cause;
mod diagnosis;
mod errors;
mod passes;
pub mod rules;
mod unrounded;

use cause::Cause;
pub use diagnosis::{CacheReport, KvCache};
use errors::Fresh;
use passes::Passes;
use rules::TEXT_CACHE;
use unrounded::{Rounding, unrounded};

use crate::{
    engine::{
        debugger::Debugger,
        pipeline::{Generated, TokenGenerator},
        run::{Invoker, Run, Sessions, rules::RUN_INPUT},
        task::Settings,
    },
    finding::{Checks, Finding, Verdict},
    tensor::{
        brief,
        compare::{
            logit_error,
            tolerance::{cache, noise},
        },
        counted,
    },
};

/// The optimiser that fuses a `DequantizeLinear` and a `MatMul` into an operator that quantises its activations.
const QUANTISING_OPTIMISER: &str = "QDQSelectorActionTransformer";

#[derive(Default)]
pub struct CacheCheck {
    /// By new token: the relative error of its logits. In a long text they end with the first that is too large.
    pub errors: Vec<f64>,
    pub tolerance: f64,
    pub first_token: Option<usize>,
    /// If `errors` are those of the model without its rounding: the largest error with it.
    pub with_rounding: Option<f64>,
    pub checks: Checks,
    /// The step that a finding is about.
    decoder: &'static str,
    tokens: usize,
    /// How many of them had no pass of their own.
    by_longer_passes: usize,
    cause: Option<Cause>,
}

/// `run` has generated its tokens with the cache.
pub fn check_cache(debugger: &mut Debugger, run: &Run) -> Result<CacheCheck, Finding> {
    let pipeline = debugger.pipeline.clone();
    let generator = pipeline.as_token_generator().ok_or_else(|| {
        Finding::error(&RUN_INPUT, "only a text model has a KV cache to check").about("--check-cache")
    })?;
    let plan = &pipeline.program().plan;
    let generated = generator.generated(run);
    if !plan.values.iter().any(|value| value.is_cache) {
        return Ok(CacheCheck::unchecked("the decoder takes none"));
    }
    if generated.len() < 2 {
        return Ok(CacheCheck::unchecked("fewer than 2 tokens were generated, so it was never read"));
    }
    match check_model(debugger, generator, &generated) {
        Ok(check) => Ok(CacheCheck { decoder: generator.labels().decoder_step, ..check }),
        Err(finding) if debugger.interrupt().is_raised() => Err(finding),
        Err(finding) => Ok(CacheCheck::unchecked(&format!("a pass to compare it with failed: {finding}"))),
    }
}

fn check_model(
    debugger: &mut Debugger,
    generator: &dyn TokenGenerator,
    generated: &Generated,
) -> Result<CacheCheck, Finding> {
    let rounding = Rounding::of(generator.decoder().graphs.iter().map(|model| &**model));
    let may_round = rounding.is_present || !debugger.sessions().context.settings.is_plain_cpu();
    let request = debugger.request().clone();
    let mut passes = Passes::new(generator, &mut debugger.invoker, &request, &generated.tokens)?;
    if !may_round {
        return check_exactly(&mut passes, generated);
    }

    let fresh = errors::by_token(&mut passes, generated, f64::MAX)?;
    let as_it_is = CacheCheck::judge(&fresh, generated, cache::LOGITS);
    if as_it_is.first_token.is_none() {
        return Ok(as_it_is);
    }
    let worst = as_it_is.worst();
    let undecided = |why: String| {
        // No rounding explains logits that are finite only one way.
        if worst.is_infinite() {
            return CacheCheck::judge(&fresh, generated, f64::MAX);
        }
        CacheCheck::unchecked(&format!("the logits differ by {}, and {why}", percent(worst)))
    };
    let (unrounded, reference) = match check_unrounded(debugger, generator, generated) {
        Ok(both) => both,
        Err(finding) if debugger.interrupt().is_raised() => return Err(finding),
        Err(finding) => return Ok(undecided(format!("the model does not run without its rounding: {finding}"))),
    };
    if unrounded.first_token.is_none() {
        let rounded = CacheCheck::judge(&fresh, generated, allowance_for_rounding(&fresh, &reference));
        if rounded.first_token.is_some() {
            return Ok(CacheCheck { cause: Some(Cause::Precision), ..rounded });
        }
        if !rounded.checks.unchecked.is_empty() {
            return Ok(rounded);
        }
    } else if let Some(op) = &rounding.remains_in {
        return Ok(undecided(format!(
            "`{op}` rounds in a way that we cannot take out; check the float model"
        )));
    }
    Ok(CacheCheck { with_rounding: Some(worst), ..unrounded })
}

fn check_exactly(passes: &mut Passes, cached: &Generated) -> Result<CacheCheck, Finding> {
    let mut check = CacheCheck::judge(&errors::by_token(passes, cached, cache::LOGITS)?, cached, cache::LOGITS);
    if let Some(token) = check.first_token {
        check.cause = Some(Cause::find(passes, token)?);
    }
    Ok(check)
}

/// The same check of the same tokens, in float32 on the CPU and with no activation quantised. Gives their logits too.
fn check_unrounded(
    debugger: &Debugger,
    generator: &dyn TokenGenerator,
    generated: &Generated,
) -> Result<(CacheCheck, Generated), Finding> {
    let generator = generator.with_decoder(&unrounded)?;
    let context = &debugger.sessions().context;
    let mut settings = Settings {
        provider: "cpu".into(),
        emulation: None,
        ..context.settings.clone()
    };
    settings.disabled_optimizers.push(QUANTISING_OPTIMISER.into());
    let sessions = Sessions::new(generator.program().clone(), context.with_settings(settings));
    let mut invoker = Invoker::new(sessions);
    let mut passes = Passes::new(&*generator, &mut invoker, debugger.request(), &generated.tokens)?;
    let cached = passes.all_cached()?;
    Ok((check_exactly(&mut passes, &cached)?, cached))
}

/// From what rounding does to the fresh passes, which read no cache.
fn allowance_for_rounding(fresh: &[Fresh], unrounded: &Generated) -> f64 {
    let tokens = fresh.iter().zip(0..unrounded.len());
    let errors = tokens.map(|(fresh, token)| logit_error(&unrounded.logits(token).to_f32(), &fresh.logits.to_f32()));
    let worst = errors.filter(|error| error.is_finite()).fold(0.0, f64::max);
    cache::HARMLESS_ROUNDING.max(noise::MARGIN * worst)
}

fn percent(error: f64) -> String {
    format!("{}%", brief(error * 100.0))
}

impl CacheCheck {
    fn unchecked(why: &str) -> Self {
        let mut check = Self::default();
        check.checks.add("the KV cache", Verdict::Unchecked(why.into()));
        check
    }

    fn judge(fresh: &[Fresh], cached: &Generated, tolerance: f64) -> Self {
        let errors: Vec<_> = fresh.iter().map(|fresh| fresh.error).collect();
        let mut checks = Checks::default();
        for (token, &error) in errors.iter().enumerate() {
            let verdict = if error.is_nan() {
                Verdict::Unchecked("its logits are not finite, with the cache or without; try --break nonfinite".into())
            } else if error > tolerance {
                Verdict::Failed
            } else if token == 0 {
                // Its cache is empty, so it shows nothing.
                continue;
            } else {
                Verdict::Passed
            };
            checks.add(format!("the KV cache at token {token}"), verdict);
        }
        Self {
            first_token: errors.iter().position(|&error| error > tolerance),
            errors,
            tolerance,
            checks,
            tokens: cached.len(),
            by_longer_passes: fresh.iter().filter(|fresh| fresh.is_of_longer_text).count(),
            ..Self::default()
        }
    }

    fn worst(&self) -> f64 {
        self.errors.iter().copied().fold(0.0, f64::max)
    }

    /// The first whose keys or values differ.
    pub fn first_layer(&self) -> Option<usize> {
        self.cause.as_ref()?.layer()
    }

    pub fn finding(&self) -> Option<Finding> {
        let token = self.first_token?;
        let error = self.errors[token];
        let difference = if error.is_finite() {
            format!("are {} off those", percent(error))
        } else {
            "are infinitely far off those".into()
        };
        let mut message =
            format!("with the KV cache, the logits of new token {token} {difference} of a fresh pass over the text");
        if let Some(cause) = &self.cause {
            message += &format!("; {cause}");
        }
        Some(Finding::error(&TEXT_CACHE, message).about(self.decoder))
    }

    pub fn summary(&self) -> String {
        if let Some(token) = self.first_token {
            return format!("the KV cache diverges at token {token} of {}", self.tokens);
        }
        if self.checks.passed == 0 {
            return "the KV cache could not be checked".into();
        }
        let mut tokens = match self.checks.unchecked.len() {
            0 => counted(self.tokens, "token"),
            unchecked => format!("{} of {} tokens", self.tokens - unchecked, self.tokens),
        };
        if self.by_longer_passes > 0 {
            tokens += &format!(", {} of them by a pass over a longer text", self.by_longer_passes);
        }
        let mut summary = format!(
            "the KV cache agrees with fresh passes at {tokens}: the logits are within {}, and {} is allowed",
            percent(self.worst()),
            percent(self.tolerance)
        );
        if let Some(error) = self.with_rounding {
            summary += &format!("; that is in float32, and the model's own rounding makes it {}", percent(error));
        }
        summary
    }
}
