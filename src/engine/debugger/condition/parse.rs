//! From text to a condition. Every name is checked here, before a run starts.

use std::{cmp::Ordering, iter::Peekable, vec};

use super::{
    Comparison, Condition, Statistic, Term, Test,
    error::{ConditionError, Fault},
};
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
    pub fn parse(text: &str, plan: &Plan) -> Result<Self, ConditionError> {
        Self::read(text, plan).map_err(|fault| ConditionError { text: text.into(), fault })
    }

    fn read(text: &str, plan: &Plan) -> Result<Self, Fault> {
        let mut parser = Parser {
            tokens: tokens(text)?.into_iter().peekable(),
            plan,
            is_after: false,
            looks_back: false,
        };
        let test = parser.any()?;
        let Parser { mut tokens, is_after, looks_back, .. } = parser;
        if let Some(extra) = tokens.next() {
            return Err(Fault::OutOfPlace(extra.into()));
        }
        if is_after && looks_back {
            return Err(Fault::BeforeAndAfter);
        }
        Ok(Self {
            text: text.trim().into(),
            test,
            is_after,
            looks_back,
        })
    }

    /// The words of the language, for completion.
    pub fn words() -> impl Iterator<Item = String> {
        let calls = STATISTICS
            .iter()
            .map(|(name, _)| *name)
            .chain(["changed"])
            .map(|name| format!("{name}("));
        ["nonfinite", "component", "iteration", "invocation"]
            .map(String::from)
            .into_iter()
            .chain(calls)
    }
}

fn tokens(text: &str) -> Result<Vec<&str>, Fault> {
    let (mut rest, mut tokens) = (text.trim(), Vec::new());
    let is_in_word = |c: char| c.is_alphanumeric() || "_.-+/".contains(c);
    while let Some(first) = rest.chars().next() {
        let len = match first {
            '"' | '\'' | '`' => rest[1..].find(first).ok_or(Fault::OpenQuote)? + 2,
            _ if ["&&", "||", "==", "!=", "<=", ">="].iter().any(|pair| rest.starts_with(pair)) => 2,
            _ if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..len]);
        rest = rest[len..].trim_start();
    }
    if tokens.len() > MAX_TOKENS {
        Err(Fault::TooLong(MAX_TOKENS))
    } else {
        Ok(tokens)
    }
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

    fn word(&mut self) -> Result<&'a str, Fault> {
        self.tokens.next().ok_or(Fault::EndsEarly)
    }

    fn close(&mut self) -> Result<(), Fault> {
        if self.take(&[")"]) {
            Ok(())
        } else {
            Err(Fault::OpenBracket)
        }
    }

    fn joined(&mut self, by: &[&str], part: fn(&mut Self) -> Result<Test, Fault>) -> Result<Vec<Test>, Fault> {
        let mut parts = vec![part(self)?];
        while self.take(by) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn any(&mut self) -> Result<Test, Fault> {
        self.joined(&["||", "or"], |parser| parser.joined(&["&&", "and"], Self::test).map(Test::All))
            .map(Test::Any)
    }

    fn test(&mut self) -> Result<Test, Fault> {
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
                (other, _) => Err(Fault::ComponentComparison(other.into())),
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
                    None => Err(Fault::BareStatistic(word.into())),
                }
            }
        }
    }

    fn component(&self, word: &str) -> Result<Test, Fault> {
        let (name, names) = (unquoted(word), || self.plan.components.iter().map(|(name, _)| &**name));
        if names().any(|other| other == name) {
            return Ok(Test::Component(name.into()));
        } else if ["iteration", "invocation"].contains(&name) {
            return Err(Fault::BareCounter(name.into()));
        }
        let hint = did_you_mean(name, names().chain(["nonfinite", "iteration", "component"]));
        let hint = hint.unwrap_or_else(|| format!("the components are {}", listed(names())));
        Err(Fault::Unknown { noun: "component", name: name.into(), hint })
    }

    fn values(&self, name: &str) -> Result<Vec<ValueId>, Fault> {
        let ids = self.plan.values_named(name);
        if !ids.is_empty() {
            return Ok(ids);
        }
        let names = || self.plan.values.iter().map(|value| &*value.name);
        let hint = did_you_mean(name, names().chain(["iteration", "invocation", "component"]));
        let hint = hint.unwrap_or_else(|| format!("the values are {}", listed(names())));
        Err(Fault::Unknown { noun: "value", name: name.into(), hint })
    }

    fn argument(&mut self) -> Result<(String, Vec<ValueId>), Fault> {
        self.take(&["("]);
        let name = unquoted(self.word()?);
        let ids = self.values(name)?;
        self.close().map(|()| (name.into(), ids))
    }

    fn term(&mut self, word: &str) -> Result<Term, Fault> {
        if self.tokens.peek() == Some(&"(") {
            let known = STATISTICS.into_iter().find(|(name, _)| *name == word);
            let (_, statistic) = known.ok_or_else(|| {
                let hint = format!("there are `changed`, {}", listed(STATISTICS.map(|(name, _)| name)));
                Fault::Unknown { noun: "function", name: word.into(), hint }
            })?;
            return self
                .argument()
                .map(|(name, ids)| Term::Value(format!("{word}({name})"), ids, Some(statistic)));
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
                    Some(contract) => Err(Fault::NotOneNumber { name: name.into(), contract: contract.to_string() }),
                    None => Ok(Term::Value(name.into(), ids, None)),
                }
            }
        }
    }
}
