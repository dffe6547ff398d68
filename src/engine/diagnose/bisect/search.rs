//! Trying one invocation after another, and adding what each shows to the bisection.

use super::{
    BisectError, Bisection, Options, Symptom,
    case::Case,
    judge::{Judge, Sides},
    narrow::Narrowing,
    prepare,
};
use crate::{
    engine::{
        context::{Context, Optimize},
        probe::Call,
        runtime::{
            isolated::{IsolatedRuntime, SessionOptions},
            onnx::Runtime,
        },
    },
    finding::{Finding, Unchecked, Verdict, listed},
};

pub struct Search<'a> {
    pub context: &'a Context,
    pub isolated: IsolatedRuntime,
    pub bisection: Bisection,
}

/// How one of a run's many invocations is let off.
#[derive(Clone, Copy, Default)]
pub struct Leeway {
    /// Whether it raised in the recorded program, which went on.
    pub may_fail: bool,
    /// As [`Judge::skips_up_to`].
    pub skips_up_to: f64,
}

impl<'a> Search<'a> {
    pub fn new(options: &Options, context: &'a Context) -> Result<Self, BisectError> {
        Ok(Self {
            context,
            isolated: IsolatedRuntime::new(options.time_limit, &context.progress)?,
            bisection: Bisection { options: options.clone(), ..Bisection::default() },
        })
    }

    pub fn of_call(mut self, call: &Call) -> Result<Bisection, BisectError> {
        self.try_call(call, Leeway::default())?;
        Ok(self.bisection)
    }

    pub fn leave_unchecked(&mut self, what: &str, why: String) {
        self.bisection.checks.add(what, Verdict::Unchecked(why));
    }

    /// Gives the deviation that it took further trials to weigh.
    pub fn try_call(&mut self, call: &Call, leeway: Leeway) -> Result<Option<f64>, BisectError> {
        let runtime = Runtime::get(self.context)?;
        self.bisection.runtime_build = runtime.build_info();
        if let Some((name, _)) = call.named_inputs().find(|(_, tensor)| !tensor.dtype().is_dense()) {
            self.leave_unchecked(&call.title, format!("its input `{name}` is not a tensor"));
            return Ok(None);
        }
        let prepared = prepare::prepared(call)?;
        let call = prepared.as_ref().unwrap_or(call);
        let sides = self.sides(runtime)?;
        let mut judge = Judge::new(&mut self.isolated, sides, &call.graph);
        judge.skips_up_to = leeway.skips_up_to;
        let observed = judge.observe(&Case::whole(call))?;
        let weighed = observed.weighed;

        let bisection = &mut self.bisection;
        bisection.trials = judge.isolated.trial_count();
        self.context.progress.note(format!("{}: {}", call.title, observed.detail));
        bisection
            .compared
            .push(format!("{}: {}", title_with_inputs(call), observed.detail));
        if leeway.may_fail && observed.symptom == Some(Symptom::Error) {
            let why = format!("the call fails without the optimisers too; {}", observed.detail);
            self.leave_unchecked(&call.title, why);
            return Ok(None);
        }
        observed.add_to(&mut bisection.checks, &call.title);
        let Some(symptom) = observed.symptom else {
            return Ok(weighed);
        };

        let mut narrowing = Narrowing::new(call, symptom, observed, judge, self.context);
        if let Err(error) = narrowing.narrow(&bisection.options, runtime) {
            let unchecked = Unchecked::new("the rest of the search", &Finding::from(error).message);
            bisection.checks.unchecked.push(unchecked);
        }
        let fault = narrowing.into_fault();
        bisection.findings.push(fault.finding(&call.title));
        bisection.fault = Some(fault);
        bisection.trials = self.isolated.trial_count();
        Ok(weighed)
    }

    fn sides(&self, runtime: &Runtime) -> Result<Sides, BisectError> {
        let own = SessionOptions::of(&self.context.settings);
        let sides = match &self.bisection.options.against {
            Some(provider) => Sides { suspect: own.on(provider), trusted: own },
            None => Sides {
                trusted: own.at(Optimize::None),
                suspect: own.at(Optimize::All),
            },
        };
        runtime.check_provider(&sides.trusted.provider)?;
        runtime.check_provider(&sides.suspect.provider)?;
        Ok(sides)
    }
}

fn title_with_inputs(call: &Call) -> String {
    let inputs = call.ordered_inputs();
    let inputs = inputs.iter().map(|(name, tensor)| format!("{name} {tensor}"));
    format!("{}, on {}", call.title, listed(inputs))
}
