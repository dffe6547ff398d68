//! `explain`

use serde::Serialize;

use super::{CommandResult, Outcome, Usage};
use crate::{
    engine::catalogue::{rule_named, rules},
    finding::{Printable, Rule, did_you_mean},
};

#[derive(Serialize)]
struct Catalogue {
    rules: Vec<&'static Rule>,
}

pub fn explain(id: Option<&str>) -> CommandResult {
    let Some(id) = id.map(str::to_lowercase) else {
        return Ok(Outcome::of(&Catalogue { rules: rules() }));
    };
    let rule = rule_named(&id).ok_or_else(|| unknown_rule(&id))?;
    Ok(Outcome::of(rule))
}

fn unknown_rule(id: &str) -> Usage {
    let longer = rules().into_iter().find(|rule| rule.id.ends_with(&format!("/{id}")));
    let hint = match longer {
        Some(rule) => Some(format!("did you mean `{}`?", rule.id)),
        None => did_you_mean(id, rules().into_iter().map(|rule| rule.id)),
    };
    let hint = hint.unwrap_or("`lineage-tui explain` lists them".into());
    Usage(format!("there is no rule `{id}`; {hint}"))
}

impl Printable for Catalogue {
    fn lines(&self) -> Vec<String> {
        let line = |rule: &&Rule| format!("{:<36}{}", rule.id, rule.fires_when);
        self.rules.iter().map(line).collect()
    }
}

impl Printable for Rule {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.id.to_owned()];
        for (title, text) in self.sections() {
            lines.extend([String::new(), format!("{title}: {text}")]);
        }
        lines
    }
}
