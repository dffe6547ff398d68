//! What `--headroom` adds to the report of a run.

use std::path::Path;

use super::{Headroom, Peak};
use crate::{
    engine::diagnose::Report,
    finding::{Printable, Printout},
    tensor::HALF_MAX,
};

/// In text. JSON has them all.
const PEAKS_SHOWN: usize = 10;

impl Report for Headroom {
    fn printout(&self, _: &Path) -> Printout {
        Printout::of(self)
    }
}

impl Printable for Headroom {
    fn lines(&self) -> Vec<String> {
        if self.peaks.is_empty() {
            return Vec::new();
        }
        let line = |peak: &Peak| format!("  {} {} `{}`: {}", peak.component, peak.op, peak.node, peak.text());
        let mut lines = vec![format!("the largest magnitudes, against float16's {HALF_MAX}:")];
        lines.extend(self.peaks.iter().take(PEAKS_SHOWN).map(line));
        lines
    }
}
