//! What `--headroom` adds to the report of a run.

use std::path::Path;

use serde::Serialize;

use super::Headroom;
use crate::{
    engine::diagnose::Report,
    finding::{Printable, Printout},
    graph::operators::Holder,
    tensor::HALF_MAX,
};

/// In text. JSON has them all.
const PEAKS_SHOWN: usize = 10;

#[derive(Serialize)]
struct Printed<'a> {
    headroom: Vec<PrintedPeak<'a>>,
}

#[derive(Serialize)]
struct PrintedPeak<'a> {
    component: &'a str,
    node: &'a str,
    within: &'a [Holder],
    op: &'a str,
    absmax: f64,
    iteration: Option<u64>,
    keep: bool,
    #[serde(skip)]
    text: String,
}

impl Report for Headroom {
    fn printout(&self, _: &Path) -> Printout {
        let peaks = self.peaks.iter().map(|peak| PrintedPeak {
            component: &peak.component,
            node: &peak.node,
            within: &peak.within,
            op: &peak.op,
            absmax: peak.made,
            iteration: peak.iteration,
            keep: peak.needs_float32(),
            text: peak.text(),
        });
        Printout::of(&Printed { headroom: peaks.collect() })
    }
}

impl Printable for Printed<'_> {
    fn lines(&self) -> Vec<String> {
        if self.headroom.is_empty() {
            return Vec::new();
        }
        let mut lines = vec![format!("the largest magnitudes, against float16's {HALF_MAX}:")];
        for PrintedPeak { component, op, node, text, .. } in self.headroom.iter().take(PEAKS_SHOWN) {
            lines.push(format!("  {component} {op} `{node}`: {text}"));
        }
        lines
    }
}
