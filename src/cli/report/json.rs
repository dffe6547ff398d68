//! An outcome as one JSON object.

use std::io::{self, BufWriter, Write};

use serde_json::{Value, json};

use super::Outcome;
use crate::finding::{Finding, Place};

pub fn print(outcome: &Outcome) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write!(out, "{{")?;
    for (field, value) in &outcome.fields {
        write!(out, "\"{field}\":{value},")?;
    }
    write!(out, "\"unchecked\":{},", json!(outcome.unchecked))?;
    // One at a time, since there may be hundreds of thousands.
    write!(out, "\"findings\":[")?;
    let mut cause = 0;
    for (index, finding) in outcome.findings.iter().enumerate() {
        let mut object = finding_json(finding);
        if finding.follows {
            object["follows"] = cause.into();
        } else {
            cause = index;
        }
        write!(out, "{}{object}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "]}}")?;
    out.flush()
}

fn place_json(place: &Place) -> Value {
    let (line, column) = place.line_column();
    json!({"file": place.source.name, "line": line, "column": column})
}

fn finding_json(finding: &Finding) -> Value {
    let mut object = finding.place.as_ref().map_or(json!({}), place_json);
    let subject = finding.subject.as_deref().or(finding.path.is_none().then_some(finding.rule.id));
    let texts = [
        ("rule", Some(finding.rule.id)),
        ("severity", Some(finding.severity.name())),
        ("message", Some(&finding.message)),
        ("path", finding.path.as_deref()),
        ("subject", subject),
        ("expected", finding.sides.as_ref().map(|(expected, _)| &**expected)),
        ("found", finding.sides.as_ref().map(|(_, found)| &**found)),
        ("help", finding.help.as_deref()),
    ];
    for (key, text) in texts {
        if let Some(text) = text {
            object[key] = text.into();
        }
    }
    let related = |(place, label): &(Place, String)| {
        let mut object = place_json(place);
        object["label"] = label.as_str().into();
        object
    };
    if !finding.related.is_empty() {
        object["related"] = finding.related.iter().map(related).collect();
    }
    object
}
