//! A repair: the layers that are kept in full precision, why, and error against size.

use std::{path::PathBuf, sync::Arc};

use super::{PLOT_LINES, Results, headline, node_link};
use crate::{
    app::{
        Action, Piece, Row, Rows, Tone,
        shell::{Acted, Shell},
    },
    engine::{
        jobs::Job,
        repair::{Layer, Part, Point, Repair, Spread, decibels},
    },
    tensor::{brief, byte_size, counted},
};

const HISTOGRAM_LINES: u16 = 5;
const CURVE_COLUMNS: usize = 200;

pub struct RepairResults {
    repair: Arc<Repair>,
    /// Each row's part, and its layer there.
    rows: Vec<(usize, usize)>,
}

impl RepairResults {
    pub fn new(repair: Arc<Repair>) -> Self {
        let rows = repair
            .parts
            .iter()
            .enumerate()
            .flat_map(|(index, part)| (0..part.layers.len()).map(move |layer| (index, layer)))
            .collect();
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
        let axis = Row::of("  error %  ", Tone::Dim)
            .then(end(first), Tone::Dim)
            .right(end(last), Tone::Dim);
        vec![Row::plot((0..CURVE_COLUMNS).map(column), PLOT_LINES), axis]
    }
}

/// The bars are logarithms, so that a lone outlier shows.
fn histogram(spread: &Spread) -> Vec<Row> {
    let points: Arc<[f64]> = spread
        .counts
        .iter()
        .map(|&count| if count == 0 { -1.0 } else { (count as f64).ln_1p() })
        .collect();
    let share = |value: f32| f64::from((value - spread.ends.0) / (spread.ends.1 - spread.ends.0));
    let line = |piece: Piece| Row::of("", Tone::Plain).right_piece(piece);
    let mut rows = vec![line(Piece::Stretch(share(spread.range.0), share(spread.range.1)))];
    rows.extend((0..HISTOGRAM_LINES).rev().map(|below| {
        line(Piece::Plot {
            points: points.clone(),
            below,
            lines: HISTOGRAM_LINES,
        })
    }));
    rows.push(Row::of(brief(spread.ends.0.into()), Tone::Dim).right(brief(spread.ends.1.into()), Tone::Dim));
    rows.push(Row::prose(
        format!("The histogram of {}, in logarithms, under the quantiser's range.", spread.subject),
        Tone::Dim,
    ));
    rows
}

impl Results for RepairResults {
    fn titles(&self) -> [&'static str; 2] {
        [
            if self.repair.is_quantised() {
                "Worst first; * is restored"
            } else {
                "Nodes; * stays float32"
            },
            "Why",
        ]
    }

    fn summary(&self, shell: &Shell) -> Vec<Row> {
        let repair = &self.repair;
        let mut rows = vec![headline(repair.headline(), &repair.checks())];
        rows.extend(
            repair.findings().iter().map(|finding| {
                Row::prose(&finding.message, if finding.is_error() { Tone::Bad } else { Tone::Warning })
            }),
        );
        rows.extend(
            repair
                .parts
                .iter()
                .map(|part| Row::prose(format!("{}: {}", part.component, part.summary(repair.target)), Tone::Plain)),
        );
        rows.extend(
            repair
                .run
                .iter()
                .map(|output| Row::prose(format!("in a whole run, {output}"), Tone::Plain)),
        );
        if let Some(&(part, _)) = self.rows.get(shell.selected(crate::app::Pane::Items)) {
            rows.extend(self.curve(&repair.parts[part]));
        }
        rows
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.rows.len(), |item| {
            let (part, layer) = self.layer(item);
            let row =
                Row::of(if part.is_kept(layer) { "* " } else { "  " }, Tone::Accent).name(&layer.name, Tone::Plain);
            row.right(
                layer
                    .damage
                    .as_ref()
                    .map_or_else(|| layer.op.clone(), |damage| damage.damage_text()),
                Tone::Dim,
            )
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let (part, layer) = self.layer(item);
        let mut rows = vec![Row::prose(&layer.why, Tone::Plain).to(node_link(&part.component, &layer.name))];
        rows.extend(
            layer
                .damage
                .iter()
                .map(|damage| Row::prose(format!("Quantised alone: {}", damage.text(self.repair.target)), Tone::Dim)),
        );
        rows.push(Row::prose(
            format!(
                "{} `{}` of {}, {}",
                layer.op,
                layer.name,
                part.component,
                counted(layer.nodes.len(), "node")
            ),
            Tone::Dim,
        ));
        rows
    }

    fn act(&mut self, action: Action, item: usize, shell: &mut Shell) -> Option<Acted> {
        match action {
            Action::WriteResult => shell.offer(if self.repair.question.path.is_dir() || self.repair.parts.len() > 1 {
                "write repaired"
            } else {
                "write repaired.onnx"
            }),
            Action::Toggle => {
                let &(part, layer) = self.rows.get(item)?;
                shell.start(Job::Toggle { repair: self.repair.clone(), part, layer });
            }
            Action::Follow if shell.focus == crate::app::Pane::Items && item < self.rows.len() => {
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
