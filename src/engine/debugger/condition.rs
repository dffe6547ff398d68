//! Conditions such as `component == "unet" && absmax(latent_state) > 20`. Every name is checked as it is parsed.

use std::{cmp::Ordering, iter::Peekable, vec};

use crate::{
    engine::run::{Invocation, Run},
    finding::{did_you_mean, listed},
    graph::workflow::{Plan, ValueId},
    tensor::{Stats, Tensor, brief},
};

const MAX_TOKENS: usize = 256;
type Statistic = fn(&Stats) -> f64;
const STATISTICS: [(&str, Statistic); 8] = [
    ("absmax", Stats::absmax),
    ("min", |stats| stats.min),
    ("max", |stats| stats.max),
    ("mean", |stats| stats.mean),
    ("std", |stats| stats.deviation),
    ("nans", |stats| stats.nans as f64),
    ("infs", |stats| stats.infinities as f64),
    ("nonfinite", |stats| stats.nonfinite() as f64),
];
type Comparison = fn(Ordering) -> bool;
const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    ("<=", Ordering::is_le),
    (">=", Ordering::is_ge),
    ("<", Ordering::is_lt),
    (">", Ordering::is_gt),
];

#[derive(Clone)]
pub struct Condition {
    pub text: String,
    test: Test,
    is_after: bool,
    looks_back: bool,
}

#[derive(Clone)]
enum Test {
    Any(Vec<Test>),
    All(Vec<Test>),
    Not(Box<Test>),
    Compare(Term, Comparison, Term),
    Component(String),
    Changed(String, Vec<ValueId>),
    Nonfinite,
}

#[derive(Clone)]
enum Term {
    Number(f64),
    Iteration,
    Invocation,
    /// As it was written, and the values of that name. Without a statistic, the value must be one number.
    Value(String, Vec<ValueId>, Option<Statistic>),
}

/// The invocation that a condition is asked about.
struct Scene<'a> {
    plan: &'a Plan,
    run: &'a Run,
    earlier: Option<&'a Run>,
    done: Option<&'a Invocation>,
}

impl Condition {
    pub fn nonfinite() -> Self {
        Self { text: "nonfinite".into(), test: Test::Nonfinite, is_after: true, looks_back: false }
    }

    pub fn parse(text: &str, plan: &Plan) -> Result<Self, String> {
        let parse = || {
            let mut parser =
                Parser { tokens: tokens(text)?.into_iter().peekable(), plan, is_after: false, looks_back: false };
            let test = parser.any()?;
            match parser.tokens.next() {
                Some(extra) => Err(format!("`{extra}` is out of place; join tests with && or ||, and compare with ==")),
                None if parser.is_after && parser.looks_back => {
                    Err("`nonfinite` and `changed` cannot be joined".into())
                }
                None => Ok(Self {
                    text: text.trim().into(),
                    test,
                    is_after: parser.is_after,
                    looks_back: parser.looks_back,
                }),
            }
        };
        parse().map_err(|why: String| format!("in the condition `{text:.200}`: {why}"))
    }

    /// What Tab may complete in one.
    pub fn words() -> impl Iterator<Item = String> {
        let calls = STATISTICS.iter().map(|(name, _)| *name).chain(["changed"]).map(|name| format!("{name}("));
        ["nonfinite", "component", "iteration", "invocation"].map(String::from).into_iter().chain(calls)
    }

    pub(super) fn looks_back(&self) -> bool {
        self.looks_back
    }

    pub(super) fn fires_before(&self, plan: &Plan, run: &Run, earlier: Option<&Run>) -> Option<String> {
        (!self.is_after).then(|| self.fires(&Scene { plan, run, earlier, done: None }))?
    }

    pub(super) fn fires_after(&self, plan: &Plan, run: &Run, done: &Invocation) -> Option<String> {
        self.is_after.then(|| self.fires(&Scene { plan, run, earlier: None, done: Some(done) }))?
    }

    fn fires(&self, scene: &Scene) -> Option<String> {
        let mut seen = Vec::new();
        let holds = scene.holds(&self.test, &mut seen);
        seen.dedup();
        holds.then(|| format!("`{}` fired: {}", self.text, seen.join(", ")))
    }
}

/// Of several values of one name, the last that the run has computed.
fn held<'a>(run: &'a Run, ids: &[ValueId]) -> Option<&'a Tensor> {
    ids.iter().rev().find_map(|&id| run.value(id))
}

impl Scene<'_> {
    fn holds(&self, test: &Test, seen: &mut Vec<String>) -> bool {
        let invoke = self.plan.invoke_at(self.done.map_or(self.run.position, |done| done.op));
        match test {
            Test::Any(tests) => tests.iter().any(|test| self.holds(test, seen)),
            Test::All(tests) => tests.iter().all(|test| self.holds(test, seen)),
            Test::Not(test) => !self.holds(test, seen),
            Test::Compare(left, accepts, right) => self
                .number(left, seen)
                .zip(self.number(right, seen))
                .and_then(|(a, b)| a.partial_cmp(&b))
                .is_some_and(accepts),
            Test::Component(name) => {
                seen.extend(invoke.map(|invoke| format!("component is {}", invoke.name)));
                invoke.is_some_and(|invoke| *invoke.name == **name)
            }
            Test::Changed(name, ids) => {
                let (Some(earlier), Some(new)) = (self.earlier, held(self.run, ids)) else { return false };
                let shown = |tensor: &Tensor| tensor.elements_text(4).unwrap_or_else(|| tensor.digest().short());
                let (old, has_changed) = (held(earlier, ids), held(earlier, ids) != Some(new));
                seen.extend(
                    has_changed
                        .then(|| format!("{name} went from {} to {}", old.map_or("nothing".into(), shown), shown(new))),
                );
                has_changed
            }
            Test::Nonfinite => {
                let mut outputs = invoke.into_iter().zip(self.done).flat_map(|(invoke, done)| {
                    let floats =
                        invoke.outputs.iter().zip(&done.outputs).filter(|(_, tensor)| tensor.dtype().is_float());
                    floats.filter_map(|((port, _), tensor)| {
                        Some(format!("{}.{port} has {}", invoke.name, tensor.stats().nonfinite_text()?))
                    })
                });
                outputs.next().map(|text| seen.push(text)).is_some()
            }
        }
    }

    /// `None`, which makes a comparison false, outside any loop or for a value that is not there.
    fn number(&self, term: &Term, seen: &mut Vec<String>) -> Option<f64> {
        let (name, number) = match term {
            Term::Number(number) => return Some(*number),
            Term::Iteration => ("iteration", self.done.map_or(self.run.iteration(), |done| done.iteration)? as f64),
            Term::Invocation => ("invocation", self.done.map_or(self.run.invocations, |done| done.index) as f64),
            Term::Value(text, ids, Some(statistic)) => (&**text, statistic(held(self.run, ids)?.stats())),
            Term::Value(text, ids, None) => {
                (&**text, held(self.run, ids).filter(|tensor| tensor.len() == 1)?.scalar(0).to_f64())
            }
        };
        seen.push(format!("{name} is {}", brief(number)));
        Some(number)
    }
}

fn tokens(text: &str) -> Result<Vec<&str>, String> {
    let (mut rest, mut tokens) = (text.trim(), Vec::new());
    let is_in_word = |c: char| c.is_alphanumeric() || "_.-+/".contains(c);
    while let Some(first) = rest.chars().next() {
        let len = match first {
            '"' | '\'' | '`' => rest[1..].find(first).ok_or("a quote is not closed")? + 2,
            _ if ["&&", "||", "==", "!=", "<=", ">="].iter().any(|pair| rest.starts_with(pair)) => 2,
            _ if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..len]);
        rest = rest[len..].trim_start();
    }
    if tokens.len() > MAX_TOKENS { Err(format!("it has more than {MAX_TOKENS} words and signs")) } else { Ok(tokens) }
}

struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<&'a str>>,
    plan: &'a Plan,
    is_after: bool,
    looks_back: bool,
}

fn unquoted(word: &str) -> &str {
    word.trim_matches(['"', '\'', '`'])
}

impl<'a> Parser<'a> {
    fn take(&mut self, choices: &[&str]) -> bool {
        self.tokens.next_if(|token| choices.contains(token)).is_some()
    }

    fn word(&mut self) -> Result<&'a str, String> {
        self.tokens.next().ok_or_else(|| "it ends too soon".into())
    }

    fn close(&mut self) -> Result<(), String> {
        if self.take(&[")"]) { Ok(()) } else { Err("a `)` is missing".into()) }
    }

    fn joined(&mut self, by: &[&str], part: fn(&mut Self) -> Result<Test, String>) -> Result<Vec<Test>, String> {
        let mut parts = vec![part(self)?];
        while self.take(by) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn any(&mut self) -> Result<Test, String> {
        self.joined(&["||", "or"], |parser| parser.joined(&["&&", "and"], Self::test).map(Test::All)).map(Test::Any)
    }

    fn test(&mut self) -> Result<Test, String> {
        let word = self.word()?;
        let (is_call, is_compared) = self
            .tokens
            .peek()
            .map_or((false, false), |next| (*next == "(", COMPARISONS.iter().any(|(sign, _)| sign == next)));
        match word {
            "!" | "not" => Ok(Test::Not(self.test()?.into())),
            "(" => self.any().and_then(|inner| self.close().map(|()| inner)),
            "nonfinite" if !is_call => {
                self.is_after = true;
                Ok(Test::Nonfinite)
            }
            "changed" if is_call => {
                self.looks_back = true;
                self.argument().map(|(name, ids)| Test::Changed(name, ids))
            }
            "component" => match (self.word()?, self.word().and_then(|name| self.component(name))) {
                ("==", test) => test,
                ("!=", test) => Ok(Test::Not(test?.into())),
                (other, _) => Err(format!("a component is compared with == or !=, not `{other}`")),
            },
            _ if !is_call && !is_compared && self.plan.values_named(unquoted(word)).is_empty() => self.component(word),
            _ if !is_call && !is_compared && self.component(word).is_ok() => self.component(word),
            _ => {
                let left = self.term(word)?;
                match COMPARISONS.into_iter().find(|(sign, _)| self.take(&[sign])) {
                    Some((_, accepts)) => {
                        Ok(Test::Compare(left, accepts, self.word().and_then(|word| self.term(word))?))
                    }
                    None if !is_call || ["nans", "infs", "nonfinite"].contains(&word) => {
                        Ok(Test::Compare(left, Ordering::is_ne, Term::Number(0.0)))
                    }
                    None => Err(format!("`{word}(…)` must be compared with a number")),
                }
            }
        }
    }

    fn component(&self, word: &str) -> Result<Test, String> {
        let (name, names) = (unquoted(word), || self.plan.components.iter().map(|(name, _)| &**name));
        if names().any(|other| other == name) {
            return Ok(Test::Component(name.into()));
        } else if ["iteration", "invocation"].contains(&name) {
            return Err(format!("`{name}` must be compared with a number, as in `{name} == 3`"));
        }
        let hint = did_you_mean(name, names().chain(["nonfinite", "iteration", "component"]));
        Err(format!(
            "there is no component `{name}`; {}",
            hint.unwrap_or(format!("the components are {}", listed(names())))
        ))
    }

    fn values(&self, name: &str) -> Result<Vec<ValueId>, String> {
        let names = self.plan.values.iter().map(|value| &*value.name);
        let unknown = || match did_you_mean(name, names.clone().chain(["iteration", "invocation", "component"])) {
            Some(hint) => format!("there is no value `{name}`; {hint}"),
            None => format!("there is no value `{name}`; the values are {}", listed(names.clone())),
        };
        Some(self.plan.values_named(name)).filter(|ids| !ids.is_empty()).ok_or_else(unknown)
    }

    fn argument(&mut self) -> Result<(String, Vec<ValueId>), String> {
        self.take(&["("]);
        let name = unquoted(self.word()?);
        let ids = self.values(name)?;
        self.close().map(|()| (name.into(), ids))
    }

    fn term(&mut self, word: &str) -> Result<Term, String> {
        if self.tokens.peek() == Some(&"(") {
            let known = STATISTICS.into_iter().find(|(name, _)| *name == word);
            let (_, statistic) = known.ok_or_else(|| {
                format!(
                    "there is no function `{word}`; there are `changed`, {}",
                    listed(STATISTICS.map(|(name, _)| name))
                )
            })?;
            return self.argument().map(|(name, ids)| Term::Value(format!("{word}({name})"), ids, Some(statistic)));
        }
        match (word, word.parse()) {
            ("iteration", _) => Ok(Term::Iteration),
            ("invocation", _) => Ok(Term::Invocation),
            ("true" | "false", _) => Ok(Term::Number((word == "true").into())),
            (_, Ok(number)) => Ok(Term::Number(number)),
            _ => {
                let (name, ids) = (unquoted(word), self.values(unquoted(word))?);
                match ids.iter().find_map(|&id| self.plan.contract(id)).filter(|contract| {
                    contract.rank > 2 || (0..contract.rank).any(|axis| contract.fixed(axis) > Some(1))
                }) {
                    Some(contract) => Err(format!("`{name}` is {contract}, not one number; try `absmax({name})`")),
                    None => Ok(Term::Value(name.into(), ids, None)),
                }
            }
        }
    }
}
