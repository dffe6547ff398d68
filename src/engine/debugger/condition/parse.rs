//! From text to a condition. Every name is checked here, before a run starts.

use std::{cmp::Ordering, iter::Peekable, vec};

use super::{
    Condition, Needs, Relation, Statistic, Term, Test, Variable,
    error::{ConditionError, Fault},
};
use crate::{
    finding::{did_you_mean, listed},
    graph::workflow::Plan,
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
/// These may stand alone, for "is not 0".
const COUNTS: [&str; 3] = ["nans", "infs", "nonfinite"];
const RELATIONS: [(&str, Relation); 6] = [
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
        let tokens = tokens(text)?.into_iter().peekable();
        let mut parser = Parser { tokens, plan, needs: Needs::default() };
        let test = parser.any()?;
        let Parser { mut tokens, needs, .. } = parser;
        if let Some(extra) = tokens.next() {
            return Err(Fault::OutOfPlace(extra.into()));
        }
        if needs.is_asked_after && needs.looks_back {
            return Err(Fault::BeforeAndAfter);
        }
        Ok(Self { text: text.trim().into(), test, needs })
    }

    /// The words of the language, for completion.
    pub fn words() -> impl Iterator<Item = String> {
        let bare = ["nonfinite", "component", "iteration", "invocation"].map(String::from);
        let functions = STATISTICS.iter().map(|(name, _)| *name).chain(["changed"]);
        bare.into_iter().chain(functions.map(|name| format!("{name}(")))
    }
}

fn tokens(text: &str) -> Result<Vec<&str>, Fault> {
    let mut rest = text.trim();
    let mut tokens = Vec::new();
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
        return Err(Fault::TooLong(MAX_TOKENS));
    }
    Ok(tokens)
}

struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<&'a str>>,
    plan: &'a Plan,
    needs: Needs,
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
        self.tokens.next_if_eq(&")").map(drop).ok_or(Fault::OpenBracket)
    }

    fn joined(&mut self, by: &[&str], part: fn(&mut Self) -> Result<Test, Fault>) -> Result<Vec<Test>, Fault> {
        let mut parts = vec![part(self)?];
        while self.take(by) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn is_next(&mut self, sign: &str) -> bool {
        self.tokens.peek() == Some(&sign)
    }

    fn any(&mut self) -> Result<Test, Fault> {
        self.joined(&["||", "or"], Self::all).map(Test::Any)
    }

    fn all(&mut self) -> Result<Test, Fault> {
        self.joined(&["&&", "and"], Self::test).map(Test::All)
    }

    fn test(&mut self) -> Result<Test, Fault> {
        let word = self.word()?;
        let is_call = self.is_next("(");
        let is_compared = RELATIONS.iter().any(|(sign, _)| self.is_next(sign));
        match word {
            "!" | "not" => Ok(Test::Not(self.test()?.into())),
            "(" => {
                let inner = self.any()?;
                self.close()?;
                Ok(inner)
            }
            "nonfinite" if !is_call => {
                self.needs.is_asked_after = true;
                Ok(Test::Nonfinite)
            }
            "changed" if is_call => {
                self.needs.looks_back = true;
                let variable = self.argument()?;
                Ok(Test::Changed(self.note(variable)))
            }
            "component" => self.component_comparison(),
            _ if is_call || is_compared => self.comparison(word),
            // A bare name is a component's, unless only a value has it.
            _ => match self.component(word) {
                Err(_) if self.variable(word).is_ok() => self.comparison(word),
                component => component,
            },
        }
    }

    fn component_comparison(&mut self) -> Result<Test, Fault> {
        let sign = self.word()?;
        if !matches!(sign, "==" | "!=") {
            return Err(Fault::ComponentComparison(sign.into()));
        }
        let name = self.word()?;
        let test = self.component(name)?;
        Ok(if sign == "==" { test } else { Test::Not(test.into()) })
    }

    /// `word` has been taken, and begins its left side.
    fn comparison(&mut self, word: &str) -> Result<Test, Fault> {
        let left = self.term(word)?;
        if let Some((_, relation)) = RELATIONS.into_iter().find(|(sign, _)| self.take(&[sign])) {
            let word = self.word()?;
            return Ok(Test::Compare { left, relation, right: self.term(word)? });
        }
        if matches!(left, Term::Statistic(..)) && !COUNTS.contains(&word) {
            return Err(Fault::BareStatistic(word.into()));
        }
        let right = Term::Number(0.0);
        Ok(Test::Compare { left, relation: Ordering::is_ne, right })
    }

    fn component(&self, word: &str) -> Result<Test, Fault> {
        let name = unquoted(word);
        let names = || self.plan.components.iter().map(|(name, _)| &**name);
        if names().any(|other| other == name) {
            return Ok(Test::Component(name.into()));
        }
        if ["iteration", "invocation"].contains(&name) {
            return Err(Fault::BareCounter(name.into()));
        }
        let hint = did_you_mean(name, names().chain(["nonfinite", "iteration", "component"]));
        let hint = hint.unwrap_or_else(|| format!("the components are {}", listed(names())));
        Err(Fault::Unknown { noun: "component", name: name.into(), hint })
    }

    fn variable(&self, word: &str) -> Result<Variable, Fault> {
        let name = unquoted(word);
        let ids = self.plan.values_named(name);
        if !ids.is_empty() {
            return Ok(Variable { text: name.into(), ids, must_be_scalar: false });
        }
        let names = || self.plan.values.iter().map(|value| &*value.name);
        let hint = did_you_mean(name, names().chain(["iteration", "invocation", "component"]));
        let hint = hint.unwrap_or_else(|| format!("the values are {}", listed(names())));
        Err(Fault::Unknown { noun: "value", name: name.into(), hint })
    }

    /// Notes that the condition reads the variable.
    fn note(&mut self, variable: Variable) -> Variable {
        self.needs.variables.push(variable.clone());
        variable
    }

    fn argument(&mut self) -> Result<Variable, Fault> {
        self.take(&["("]);
        let word = self.word()?;
        let variable = self.variable(word)?;
        self.close()?;
        Ok(variable)
    }

    fn term(&mut self, word: &str) -> Result<Term, Fault> {
        if self.is_next("(") {
            return self.statistic(word);
        }
        match word {
            "iteration" => Ok(Term::Iteration),
            "invocation" => Ok(Term::Invocation),
            "true" => Ok(Term::Number(1.0)),
            "false" => Ok(Term::Number(0.0)),
            _ => word.parse().map(Term::Number).or_else(|_| self.scalar(word)),
        }
    }

    fn statistic(&mut self, function: &str) -> Result<Term, Fault> {
        let Some((_, statistic)) = STATISTICS.into_iter().find(|(name, _)| *name == function) else {
            let hint = format!("there are `changed`, {}", listed(STATISTICS.map(|(name, _)| name)));
            return Err(Fault::Unknown { noun: "function", name: function.into(), hint });
        };
        let mut variable = self.argument()?;
        variable.text = format!("{function}({})", variable.text);
        Ok(Term::Statistic(statistic, self.note(variable)))
    }

    /// Refuses a value whose contract shows that it is more than one number.
    fn scalar(&mut self, word: &str) -> Result<Term, Fault> {
        let variable = self.variable(word)?;
        if let Some(contract) = variable.ids.iter().find_map(|&id| self.plan.contract(id)) {
            let has_long_axis = (0..contract.rank).any(|axis| contract.fixed(axis) > Some(1));
            if contract.rank > 2 || has_long_axis {
                let contract = contract.to_string();
                return Err(Fault::NotOneNumber { name: variable.text, contract });
            }
        }
        Ok(Term::Scalar(self.note(Variable { must_be_scalar: true, ..variable })))
    }
}
