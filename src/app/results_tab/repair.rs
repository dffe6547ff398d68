//! A repair: the layers that are kept in full precision, why, and error against size.

use std::{path::PathBuf, sync::Arc};

use super::{PLOT_LINES, Results, headline, node_link};
use crate::{
    app::{
        Action, Pane, Piece, Row, Rows, Tone,
        findings_tab::severity,
        shell::{Acted, Shell},
    },
    engine::{
        background::jobs::Job,
        repair::{Layer, Part, Point, Repair, Spread, decibels},
    },
    tensor::{brief, byte_size, counted},
};

const HISTOGRAM_LINES: u16 = 5;
const NO_BAR: f64 = -1.0;
const CURVE_COLUMNS: usize = 200;

pub struct RepairResults {
    repair: Arc<Repair>,
    /// Each row's part, and its layer there.
    rows: Vec<(usize, usize)>,
}

impl RepairResults {
    pub fn new(repair: Arc<Repair>) -> Self {
        let mut rows = Vec::new();
        for (index, part) in repair.parts.iter().enumerate() {
            rows.extend((0..part.layers.len()).map(|layer| (index, layer)));
        }
        Self { repair, rows }
    }

    fn layer(&self, item: usize) -> (&Part, &Layer) {
        let (part, layer) = self.rows[item];
        (&self.repair.parts[part], &self.repair.parts[part].layers[layer])
    }

    /// Each column has the error of the largest choice that is no larger than its size.
    fn curve(&self, part: &Part) -> Vec<Row> {
        let [first, .., last] = &part.curve[..] else {
            return Vec::new();
        };
        let figure = |point: &Point| self.repair.target.figure(&point.score);
        let column = |column: usize| {
            let bytes = first.bytes + (last.bytes - first.bytes) * (column as u64 * 11 / 10) / CURVE_COLUMNS as u64;
            let point = part.curve.iter().rfind(|point| point.bytes <= bytes).unwrap_or(first);
            100.0 * 10f64.powf(-figure(point) / 20.0)
        };
        let end = |point: &Point| format!("{}, {}", byte_size(point.bytes), decibels(figure(point)));
        let axis = Row::of(format!("  error %  {}", end(first)), Tone::Dim).right(end(last), Tone::Dim);
        vec![Row::plot((0..CURVE_COLUMNS).map(column), PLOT_LINES), axis]
    }
}

/// The bars are logarithms, so that a lone outlier shows.
fn histogram(spread: &Spread) -> Vec<Row> {
    let counts = spread.counts.iter().map(|&count| count as f64);
    let points: Arc<[f64]> = counts.map(|count| if count == 0.0 { NO_BAR } else { count.ln_1p() }).collect();
    let (lowest, highest) = spread.ends;
    let (from, to) = spread.range;
    let share = |value: f32| f64::from((value - lowest) / (highest - lowest));
    let mut rows = vec![Row::empty().right_piece(Piece::Stretch(share(from), share(to)))];
    let lines = HISTOGRAM_LINES;
    for below in (0..lines).rev() {
        rows.push(Row::empty().right_piece(Piece::Plot { points: points.clone(), below, lines }));
    }
    rows.push(Row::of(brief(lowest.into()), Tone::Dim).right(brief(highest.into()), Tone::Dim));
    let caption = format!("The histogram of {}, in logarithms, under the quantiser's range.", spread.subject);
    rows.push(Row::note(caption));
    rows
}

impl Results for RepairResults {
    fn titles(&self) -> [&'static str; 2] {
        if self.repair.is_quantised() {
            ["Worst first; * is restored", "Why"]
        } else {
            ["Nodes; * stays float32", "Why"]
        }
    }

    fn summary(&self, shell: &Shell) -> Vec<Row> {
        let repair = &self.repair;
        let mut rows = vec![headline(repair.headline(), &repair.checks())];
        for finding in repair.findings() {
            rows.push(Row::prose(&finding.message, severity(&finding).tone));
        }
        for part in &repair.parts {
            rows.push(Row::prose(format!("{}: {}", part.component, part.summary(repair.target)), Tone::Plain));
        }
        for output in &repair.run {
            rows.push(Row::prose(format!("in a whole run, {output}"), Tone::Plain));
        }
        if let Some(&(part, _)) = self.rows.get(shell.selected(Pane::Items)) {
            rows.extend(self.curve(&repair.parts[part]));
        }
        rows
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.rows.len(), |item| {
            let (part, layer) = self.layer(item);
            let damage = layer.damage.as_ref().map(|damage| damage.damage_text());
            let row = Row::of(if part.is_kept(layer) { "* " } else { "  " }, Tone::Accent);
            row.name(&layer.name, Tone::Plain)
                .right(damage.unwrap_or(layer.op.clone()), Tone::Dim)
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let (part, layer) = self.layer(item);
        let mut rows = vec![Row::prose(&layer.why, Tone::Plain).to(node_link(&part.component, &layer.name))];
        if let Some(damage) = &layer.damage {
            rows.push(Row::note(format!("Quantised alone: {}", damage.text(self.repair.target))));
        }
        let nodes = counted(layer.nodes.len(), "node");
        rows.push(Row::note(format!("{} `{}` of {}, {nodes}", layer.op, layer.name, part.component)));
        rows
    }

    fn act(&mut self, action: Action, item: usize, shell: &mut Shell) -> Option<Acted> {
        let is_folder = || self.repair.question.path.is_dir() || self.repair.parts.len() > 1;
        match action {
            Action::WriteResult if is_folder() => shell.offer("write repaired"),
            Action::WriteResult => shell.offer("write repaired.onnx"),
            Action::Toggle => {
                let &(part, layer) = self.rows.get(item)?;
                shell.start(Job::Toggle { repair: self.repair.clone(), part, layer });
            }
            Action::Follow if shell.focus == Pane::Items && item < self.rows.len() => {
                let (_, layer) = self.layer(item);
                let mut rows = histogram(layer.spread.as_ref()?);
                rows.push(Row::prose(&layer.why, Tone::Plain));
                shell.list(&layer.name, rows);
            }
            _ => return None,
        }
        Some(Ok(()))
    }

    fn offers(&self, action: Action) -> bool {
        action == Action::WriteResult || !self.rows.is_empty()
    }

    fn write(&self, path: PathBuf) -> Option<Job> {
        Some(Job::WriteRepair { repair: self.repair.clone(), path })
    }
}
