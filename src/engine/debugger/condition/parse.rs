//! From text to a condition. Every name is checked here, before a run starts.

use std::{cmp::Ordering, iter::Peekable, vec};

use super::{Comparison, Condition, Statistic, Term, Test};
use crate::{
    finding::{did_you_mean, listed},
    graph::workflow::{Plan, ValueId},
    tensor::Stats,
};

const MAX_TOKENS: usize = 256;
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
const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    ("<=", Ordering::is_le),
    (">=", Ordering::is_ge),
    ("<", Ordering::is_lt),
    (">", Ordering::is_gt),
];

impl Condition {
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
