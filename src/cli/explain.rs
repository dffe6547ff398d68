//! `explain`

use serde_json::{Value, json};

use super::{CommandResult, Outcome, Usage};
use crate::finding::{Rule, did_you_mean, rules};

pub fn explain(id: Option<&str>) -> CommandResult {
    let Some(id) = id.map(str::to_lowercase) else {
        let lines = rules().map(|rule| format!("{:<36}{}", rule.id, rule.fires_when)).collect();
        return Ok(Outcome { lines, ..Outcome::default() }
            .with("rules", rules().map(|rule| to_json(&rule)).collect::<Value>()));
    };
    let rule = rules().find(|rule| rule.id == id).ok_or_else(|| {
        let longer = rules()
            .find(|rule| rule.id.ends_with(&format!("/{id}")))
            .map(|rule| format!("did you mean `{}`?", rule.id));
        let hint = longer.or_else(|| did_you_mean(&id, rules().map(|rule| rule.id)));
        Usage(format!("there is no rule `{id}`; {}", hint.as_deref().unwrap_or("`lineage-tui explain` lists them")))
    })?;
    let outcome =
        Outcome { fields: to_json(&rule).as_object().cloned().unwrap_or_default(), ..Outcome::default() }.line(rule.id);
    Ok(rule.sections().iter().fold(outcome, |outcome, (title, text)| outcome.line("").line(format!("{title}: {text}"))))
}

fn to_json(Rule { id, fires_when, protects, usual_cause, mend }: &Rule) -> Value {
    json!({"rule": id, "fires_when": fires_when, "protects": protects, "usual_cause": usual_cause, "mend": mend})
}
