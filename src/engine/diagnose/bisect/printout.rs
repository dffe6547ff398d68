//! What `bisect` prints.

use serde_json::json;

use super::{Bisection, bisection::Fault};
use crate::finding::{Printout, listed};

const INVOCATIONS_SHOWN: usize = 8;

pub fn of(bisection: &Bisection) -> Printout {
    let mut printout = json_of(bisection, &bisection.headline());
    printout.lines.push(bisection.headline());
    printout.lines.extend(match &bisection.fault {
        Some(fault) => lines_of_fault(fault),
        None => lines_of_invocations(&bisection.compared),
    });
    printout
}

pub fn of_refusal() -> Printout {
    json_of(&Bisection::default(), "")
}

fn json_of(bisection: &Bisection, headline: &str) -> Printout {
    let fault = bisection.fault.as_ref();
    let mut fields = json!({
        "headline": headline,
        "symptom": fault.map(|fault| fault.symptom),
        "level": fault.and_then(|fault| fault.level),
        "intermittent": fault.is_some_and(|fault| fault.is_intermittent),
        "culprits": fault.map(|fault| fault.culprits.as_slice()).unwrap_or_default(),
        "nodes": fault.map(|fault| fault.nodes.as_slice()).unwrap_or_default(),
        "workaround": fault.map(Fault::workaround).unwrap_or_default(),
        "compared": bisection.compared,
        "trials": bisection.trials,
    });
    if let Some(kept) = fault.and_then(|fault| fault.kept_values.as_ref()) {
        fields["kept_values"] = json!(kept);
    }
    Printout::json_of(&fields)
}

fn lines_of_invocations(compared: &[String]) -> Vec<String> {
    let mut lines: Vec<_> = compared
        .iter()
        .take(INVOCATIONS_SHOWN)
        .map(|line| format!("  {line}"))
        .collect();
    if compared.len() > INVOCATIONS_SHOWN {
        lines.push(format!("  and {} more, which --json lists", compared.len() - INVOCATIONS_SHOWN));
    }
    lines
}

fn lines_of_fault(fault: &Fault) -> Vec<String> {
    let mut lines = vec![format!("the nodes: {}", listed(&fault.nodes))];
    let workaround = fault.workaround();
    if !workaround.is_empty() {
        lines.push("to work round it, in Python:".into());
        lines.extend(workaround.iter().map(|line| format!("  {line}")));
    }
    for value in fault.kept_values.iter().flatten() {
        lines.push(format!("the anonymous case had to keep {value}"));
    }
    lines
}
