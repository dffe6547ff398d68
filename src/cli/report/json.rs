//! An outcome as one JSON object.

use std::io::{self, BufWriter, Write};

use serde_json::json;

use super::Outcome;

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
        let mut object = finding.to_json();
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
