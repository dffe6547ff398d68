//! Whether decoding with the KV cache gives what one pass over the whole text gives.

use super::generated::{Generated, as_array};
use crate::{
    engine::{
        debugger::{Debugger, Goal},
        pipeline::{Language, names},
        run::{Invocation, Run},
    },
    finding::{Checks, Finding, Verdict},
    graph::workflow::{Plan, Program},
    tensor::{DType, Distance, Tensor, brief, counted},
};

/// The relative error of the logits that is put down to rounding: in float32, and with 16 bits or fewer.
const ROUNDING: f64 = 2e-3;
const COARSE_ROUNDING: f64 = 0.1;

#[derive(Default)]
pub struct CacheCheck {
    /// By new token: the relative error of its logits.
    pub errors: Vec<f64>,
    pub tolerance: f64,
    pub first_token: Option<usize>,
    /// The first layer whose keys or values differ, with that output of the decoder.
    pub first_layer: Option<(usize, String)>,
    pub checks: Checks,
}

fn port<'a>(plan: &Plan, done: &'a Invocation, name: &str) -> Option<&'a Tensor> {
    let index = plan.invoke_at(done.op)?.outputs.iter().position(|(port, _)| &**port == name)?;
    done.outputs.get(index)
}

/// The decoder's first invocation, with `given` after the prompt.
fn one_pass(
    debugger: &mut Debugger,
    language: &Language,
    given: &[i64],
) -> Result<std::sync::Arc<Invocation>, Finding> {
    let request = debugger.request().clone().with_tokens(names::GIVEN_TOKENS, given);
    debugger.aside(|debugger| {
        debugger.run_to(&request, Goal::Seek(language.before_decoder(0) + 1), |_| {})?;
        debugger
            .now
            .last
            .clone()
            .ok_or_else(|| Finding::error("text/cache", "the decoder did not run"))
    })
}

/// A shift of all logits changes no probability, so each row's mean is taken out.
fn relative_error(whole: &Tensor, cached: &Tensor) -> f64 {
    let [whole, cached] = [whole, cached].map(|logits| {
        let logits = as_array(logits);
        let finite: Vec<_> = logits.iter().filter(|logit| logit.is_finite()).collect();
        &logits - finite.iter().copied().sum::<f64>() / finite.len() as f64
    });
    let mut distance = Distance::default();
    whole
        .iter()
        .zip(&cached)
        .for_each(|(&whole, &cached)| distance.add(whole, cached));
    distance.relative()
}

/// Whether any graph has such an operator.
fn has_op(program: &Program, is_it: impl Fn(&str) -> bool) -> bool {
    let graphs = (0..program.plan.components.len()).filter_map(|id| program.operators(id)?.ok());
    graphs
        .into_iter()
        .any(|graph| graph.order.iter().any(|&node| is_it(graph.proto(node).op_type())))
}

fn tolerance(debugger: &Debugger) -> f64 {
    let program = debugger.program();
    let models = (0..program.plan.components.len()).filter_map(|id| program.graph(id));
    let has_half = models
        .flat_map(|model| model.tensors())
        .any(|tensor| matches!(tensor.dtype(), Some(DType::F16 | DType::BF16)));
    let is_quantised = has_op(program, |op| op.contains("Quantize") || op == "MatMulNBits");
    if has_half || is_quantised || !debugger.sessions().settings.is_plain_cpu() {
        COARSE_ROUNDING
    } else {
        ROUNDING
    }
}

/// `run` has generated its tokens with the cache.
pub fn check_cache(debugger: &mut Debugger, run: &Run) -> Result<CacheCheck, Finding> {
    let pipeline = debugger.pipeline.clone();
    let language = pipeline.language().ok_or_else(|| {
        Finding::error("run/input", "only a text model has a KV cache to check").about("--check-cache")
    })?;
    let plan = &pipeline.program().plan;
    let generated = Generated::of(plan, run);
    let count = generated.len();
    let mut check = CacheCheck {
        tolerance: tolerance(debugger),
        ..CacheCheck::default()
    };
    if !plan.values.iter().any(|value| value.is_cache) || count < 2 {
        let why = if count < 2 {
            "fewer than 2 tokens were generated, so it was never read"
        } else {
            "the decoder takes none"
        };
        check.checks.add("the KV cache", Verdict::Unchecked(why.into()));
        return Ok(check);
    }

    let whole = one_pass(debugger, language, &generated.tokens[..count - 1])?;
    for token in 0..count {
        // A decoder that gives only its last position's logits needs a pass for each token.
        let has_row = port(plan, &whole, &language.logits).is_some_and(|logits| logits.shape().get(1) >= Some(&count));
        let (pass, from_end) = if has_row {
            (whole.clone(), count - token)
        } else {
            (one_pass(debugger, language, &generated.tokens[..token])?, 1)
        };
        let Some(logits) = port(plan, &pass, &language.logits) else {
            continue;
        };
        let row = logits.index_axis(1, logits.shape()[1] - from_end);
        check.errors.push(if row.stats().nans > 0 {
            f64::INFINITY
        } else {
            relative_error(&row, &generated.logits(token))
        });
    }
    check.first_token = check.errors.iter().position(|&error| error > check.tolerance);
    // Such an operator takes one range for all positions, so a pass over more of them rounds each one differently.
    if has_op(pipeline.program(), |op| op.starts_with("DynamicQuantize")) && check.first_token.take().is_some() {
        let why = "the model quantises its activations as it runs, so the two differ by design; check the float model";
        check.checks.add("the KV cache", Verdict::Unchecked(why.into()));
        return Ok(check);
    }
    for &error in &check.errors {
        check.checks.add(
            "a token",
            if error > check.tolerance {
                Verdict::Failed
            } else {
                Verdict::Passed
            },
        );
    }
    if let Some(token) = check.first_token {
        check.first_layer = first_layer(plan, language, run, &whole, count - 1 - token, check.tolerance);
    }
    Ok(check)
}

/// Compares the keys and values of the position that is `from_end` before the last.
fn first_layer(
    plan: &Plan,
    language: &Language,
    run: &Run,
    whole: &Invocation,
    from_end: usize,
    tolerance: f64,
) -> Option<(usize, String)> {
    let mut caches = language.caches.iter().filter_map(|(name, axis)| {
        let layer = name
            .split(|c: char| !c.is_ascii_digit())
            .find_map(|digits| digits.parse().ok())?;
        Some((layer, name, *axis))
    });
    caches.find_map(|(layer, name, axis)| {
        let cached = plan.values_named(name).into_iter().rev().find_map(|value| run.value(value))?;
        let row = |cache: &Tensor| {
            let position = cache.shape()[axis].checked_sub(from_end + 1)?;
            Some(cache.rows(axis, position..position + 1))
        };
        let error = Distance::between(&row(port(plan, whole, name)?)?, &row(cached)?).relative();
        (error > tolerance / 2.0).then(|| (layer, name.clone()))
    })
}

impl CacheCheck {
    pub fn finding(&self) -> Option<Finding> {
        let token = self.first_token?;
        let place = match &self.first_layer {
            Some((0, port)) => {
                format!("`{port}` of layer 0 differs already, so the positions or the embedding are wrong")
            }
            Some((layer, port)) => format!(
                "`{port}` of layer {layer} is the first to differ, so look at the attention of layer {}",
                layer - 1
            ),
            None => "its keys and values agree, so look at the last layer's attention".into(),
        };
        let error = brief(self.errors[token] * 100.0);
        let message = format!(
            "with the KV cache, the logits of new token {token} are {error}% off those of one pass over the whole text; {place}"
        );
        Some(Finding::error("text/cache", message).about(names::DECODER))
    }

    pub fn summary(&self) -> String {
        let worst = brief(self.errors.iter().copied().fold(0.0, f64::max) * 100.0);
        let tokens = counted(self.errors.len(), "token");
        match self.first_token {
            Some(token) => format!("the KV cache diverges at token {token} of {}", self.errors.len()),
            None if self.checks.passed == 0 => "the KV cache could not be checked".into(),
            None => format!(
                "the KV cache agrees with one pass over {tokens}: the logits are within {worst}%, and {}% is allowed",
                self.tolerance * 100.0
            ),
        }
    }
}
