//! A repair: what each layer becomes, why, and error against size.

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
        repair::{Layer, Part, Point, Rating, Repair, Rung, Spread},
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

    fn rung(&self, item: usize) -> Option<Rung> {
        let (part, layer) = self.rows[item];
        self.repair.parts[part].plan.get(layer).copied()
    }
}

/// As wide as the pane, so that the marks of another row lie under their bars.
fn bars(points: Arc<[f64]>, lines: u16) -> Vec<Row> {
    let line = |below| Row::empty().right_piece(Piece::Plot { points: points.clone(), below, lines });
    (0..lines).rev().map(line).collect()
}

/// Each column has the least error that was measured at its size or below, in decibels over the least of all.
fn curve(part: &Part) -> Vec<Row> {
    let [first, .., last] = &part.curve[..] else {
        return Vec::new();
    };
    let damage = |point: &Point| part.target.damage(&point.score);
    let least = part
        .curve
        .iter()
        .map(damage)
        .filter(|&damage| damage > 0.0)
        .fold(f64::INFINITY, f64::min);
    // The last tenth shows the largest model, which would else have no width.
    let span = (last.bytes - first.bytes).max(1) as f64 * 1.1;
    let column = |column: usize| {
        let bytes = first.bytes + (span * column as f64 / CURVE_COLUMNS as f64) as u64;
        let fitting = part.curve.iter().filter(|point| point.bytes <= bytes).map(damage);
        (3.0 + 10.0 * (fitting.fold(f64::INFINITY, f64::min) / least).log10()).clamp(0.0, 100.0)
    };
    let figure = |point: &Point| part.target.damage_text(damage(point), &point.score);
    let end = |point: &Point| format!("{}, {}", byte_size(point.bytes), figure(point));
    let mut rows = bars((0..CURVE_COLUMNS).map(column).collect(), PLOT_LINES);
    if !part.plan.is_empty() {
        let place = |point: &Point| point.bytes.saturating_sub(first.bytes) as f64 / span;
        let rungs = part
            .curve
            .iter()
            .filter_map(|point| Some((place(point), point.precision?.name())));
        let marks = [(place(&part.fitted), "chosen")].into_iter().chain(rungs);
        rows.push(Row::empty().right_piece(Piece::Marks(marks.collect())));
    }
    rows.push(Row::of(format!("error by size: {}", end(first)), Tone::Dim).right(end(last), Tone::Dim));
    rows
}

fn rating_row(part: &Part, rating: &Rating, is_chosen: bool) -> Row {
    let tone = if is_chosen { Tone::Accent } else { Tone::Plain };
    let damage = part.target.damage_text(rating.damage, &part.fitted.score);
    Row::of(format!("{}{}", if is_chosen { '*' } else { ' ' }, rating.rung), tone)
        .right(format!("{} {damage:>10}", byte_size(rating.bytes)), Tone::Dim)
}

/// The bars are logarithms, so that a lone outlier shows.
fn histogram(spread: &Spread) -> Vec<Row> {
    let counts = spread.counts.iter().map(|&count| count as f64);
    let points: Arc<[f64]> = counts.map(|count| if count == 0.0 { NO_BAR } else { count.ln_1p() }).collect();
    let (lowest, highest) = spread.ends;
    let (from, to) = spread.range;
    let share = |value: f32| f64::from((value - lowest) / (highest - lowest));
    let mut rows = vec![Row::empty().right_piece(Piece::Stretch(share(from), share(to)))];
    rows.extend(bars(points, HISTOGRAM_LINES));
    rows.push(Row::of(brief(lowest.into()), Tone::Dim).right(brief(highest.into()), Tone::Dim));
    let caption = format!("The histogram of {}, in logarithms, under the quantiser's range.", spread.subject);
    rows.push(Row::note(caption));
    rows
}

impl Results for RepairResults {
    fn titles(&self) -> [&'static str; 2] {
        if self.repair.has_ladder() {
            ["Layers, the worst first", "Rungs: size, and error alone"]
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
        if repair.has_ladder() {
            rows.extend(repair.comparison_lines().into_iter().skip(1).map(Row::plain));
        }
        if let Some(&(part, _)) = self.rows.get(shell.selected(Pane::Items)) {
            rows.extend(curve(&repair.parts[part]));
        }
        for part in &repair.parts {
            rows.push(Row::prose(format!("{}: {}", part.component, part.summary()), Tone::Plain));
        }
        for output in &repair.run {
            rows.push(Row::prose(format!("in a whole run, {output}"), Tone::Plain));
        }
        rows
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.rows.len(), |item| {
            let (part, layer) = self.layer(item);
            let row = Row::of(if part.is_kept(layer) { "* " } else { "  " }, Tone::Accent);
            row.name(&layer.name, Tone::Plain)
                .right(self.rung(item).map_or(layer.op.as_str(), |rung| rung.name()), Tone::Dim)
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let (part, layer) = self.layer(item);
        let rating = |rating: &Rating| rating_row(part, rating, Some(rating.rung) == self.rung(item));
        let mut rows: Vec<_> = layer.ratings.iter().map(rating).collect();
        rows.push(Row::prose(&layer.why, Tone::Plain).to(node_link(&part.component, &layer.name)));
        if let Some(damage) = &layer.damage {
            let how = if self.repair.question.reference().is_some() {
                "quantised"
            } else {
                "on its lowest rung"
            };
            rows.push(Row::note(format!("With it alone {how}: {}", damage.text(part.target))));
        }
        let nodes = counted(layer.nodes.len().max(layer.labels.len()), "node");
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
                let ratings = &self.repair.parts[part].layers[layer].ratings;
                let selected = if shell.focus == Pane::Item {
                    ratings.get(shell.selected(Pane::Item))
                } else {
                    None
                };
                let rung = selected.map(|rating| rating.rung);
                shell.start(Job::Shift { repair: self.repair.clone(), part, layer, rung });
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
