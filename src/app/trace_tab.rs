//! The Lineage tab of a trace: a map of layers and kinds, the worst tensors first, and the evidence for one.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Acted, Action, Link, Mark, Pane, Row, Rows, Shell, TabState, Tone,
    row::decibels_text,
    search::{Choice, Choices},
};
use crate::{
    engine::{
        background::jobs::Job,
        diagnose::trace::{
            Grade,
            gguf::{BLIND_SPOT, GgufTrace, Outcome, layer_of},
            keys::{JudgedKey, Standing},
        },
    },
    finding::Finding,
    tensor::{Scalar, brief},
};

/// With more layers than this, a column of the map shows the worst of several.
const MAX_COLUMNS: usize = 56;
/// The rank of a tensor that is not judged yet.
const UNRANKED: usize = usize::MAX;

pub struct TraceTab {
    pub trace: Arc<GgufTrace>,
    /// By kind of tensor: the tensors in each column.
    map: BTreeMap<String, Vec<Vec<usize>>>,
    layers_per_column: usize,
}

/// A row of the list.
#[derive(Clone, Copy)]
enum Item<'a> {
    Key(&'a JudgedKey),
    Tensor(usize, &'a Outcome),
}

fn key_mark(key: &JudgedKey) -> Mark {
    match key.standing {
        Standing::Differs => Grade::Differs.into(),
        Standing::Doubtful => Mark::new('≠', Tone::Warning),
        Standing::Unchecked => Grade::Unchecked.into(),
        Standing::Agrees => Grade::Identical.into(),
    }
}

fn key_rows(key: &JudgedKey) -> Vec<Row> {
    let text = match (key.standing, &key.reason) {
        (Standing::Unchecked, Some(why)) => format!("{} is unchecked: {why}", key.key),
        (_, Some(why)) => format!("{} {why}", key.key),
        (_, None) => format!("{} has the checkpoint's effect", key.key),
    };
    let mut rows = vec![Row::prose(text, key_mark(key).tone)];
    let sides = [("stored", &key.stored), ("source", &key.source)];
    rows.extend(
        sides
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(side, value)| Row::fact(side, value)),
    );
    if key.standing < Standing::Unchecked && !key.repair.is_empty() {
        rows.push(Row::prose("`:write OUT.gguf` puts it right in a copy.", Tone::Dim));
    }
    rows
}

/// A consistent tensor shows its tens of decibels.
fn map_mark(outcome: Option<&Outcome>) -> Mark {
    match outcome {
        None => Mark::new('·', Tone::Dim),
        Some(outcome) if outcome.grade != Grade::Consistent => outcome.grade.into(),
        Some(outcome) => {
            let tens = (outcome.signal_to_noise().unwrap_or(0.0) / 10.0).clamp(0.0, 9.0) as u8;
            Mark::new((b'0' + tens).into(), if tens < 2 { Tone::Warning } else { Tone::Good })
        }
    }
}

impl TraceTab {
    /// It fills in as the trace is judged.
    pub fn judging(trace: Arc<GgufTrace>, shell: &mut Shell) -> Self {
        shell.start(Job::JudgeTensors(trace.clone()));
        Self::new(trace)
    }

    pub fn new(trace: Arc<GgufTrace>) -> Self {
        let names = || trace.gguf().entries().map(|entry| entry.name.as_str());
        let last_layer = names().filter_map(layer_of).max().unwrap_or(0);
        let layers_per_column = last_layer / MAX_COLUMNS + 1;
        let mut map = BTreeMap::<_, Vec<Vec<_>>>::new();
        for (tensor, name) in names().enumerate() {
            let layer = layer_of(name);
            let kind = match layer {
                Some(_) => name.splitn(3, '.').last().unwrap_or_default().trim_end_matches(".weight"),
                None => "outside the layers",
            };
            let columns = map.entry(kind.to_owned()).or_default();
            let column = layer.map_or(columns.len().min(MAX_COLUMNS), |layer| layer / layers_per_column);
            columns.resize(columns.len().max(column + 1), Vec::new());
            columns[column].push(tensor);
        }
        Self { trace, map, layers_per_column }
    }

    fn name(&self, tensor: usize) -> &str {
        &self.trace.gguf().entry(tensor).name
    }

    /// The keys that differ, then the tensors, and then the other keys. Each part has its worst first.
    fn items(&self) -> Vec<Item<'_>> {
        let mut keys: Vec<_> = self.trace.keys().iter().collect();
        keys.sort_by_key(|key| key.standing);
        let others = keys.split_off(keys.partition_point(|key| key.standing < Standing::Unchecked));
        let tensors = self
            .trace
            .ranked()
            .into_iter()
            .map(|(tensor, outcome)| Item::Tensor(tensor, outcome));
        keys.into_iter()
            .map(Item::Key)
            .chain(tensors)
            .chain(others.into_iter().map(Item::Key))
            .collect()
    }

    fn name_of<'a>(&'a self, item: &Item<'a>) -> &'a str {
        match *item {
            Item::Key(key) => &key.key,
            Item::Tensor(tensor, _) => self.name(tensor),
        }
    }

    fn map_title(&self) -> String {
        let grouping = match self.layers_per_column {
            1 => String::new(),
            count => format!(" by {count}"),
        };
        format!("Layers{grouping}: tens of dB; = identical, ✗ differs, ! no source, ? unchecked")
    }

    fn map_rows(&self) -> Vec<Row> {
        let mut ranks = vec![UNRANKED; self.trace.gguf().len()];
        let items = self.items();
        let mut keys = Row::plain(format!("{:<20}", "keys"));
        let mut first_key = None;
        for (rank, item) in items.iter().enumerate() {
            match *item {
                Item::Tensor(tensor, _) => ranks[tensor] = rank,
                Item::Key(key) => {
                    let mark = key_mark(key);
                    keys = keys.then(mark.symbol, mark.tone);
                    first_key.get_or_insert(Link::Row(Pane::Worst, rank));
                }
            }
        }
        let width = self.map.values().map(Vec::len).max().unwrap_or(0);
        let tick = |column: usize| format!("{:<5}", column * self.layers_per_column);
        let ruler: String = (0..width).step_by(5).map(tick).collect();
        let mut rows = vec![Row::of(format!("{:20}{ruler}", ""), Tone::Dim).unselectable()];
        rows.extend(first_key.map(|link| keys.to(link)));
        for (kind, columns) in &self.map {
            let mut row = Row::plain(format!("{kind:<20.19}"));
            for tensors in columns {
                // One that is not judged yet hides those that passed, but not those that failed.
                let worst = tensors.iter().min_by_key(|&&tensor| (self.trace.grade(tensor), ranks[tensor]));
                let mark = worst.map_or(Mark::NONE, |&tensor| map_mark(self.trace.outcome(tensor)));
                row = row.then(mark.symbol, mark.tone);
            }
            let worst = columns.iter().flatten().map(|&tensor| ranks[tensor]).min();
            rows.push(row.to(worst.filter(|&rank| rank != UNRANKED).map(|rank| Link::Row(Pane::Worst, rank))));
        }
        rows
    }

    fn worst_rows(&self) -> Rows<'_> {
        let items = self.items();
        Rows::new(items.len(), move |rank| {
            let (tensor, outcome) = match items[rank] {
                Item::Key(key) => return Row::marked(key_mark(key)).name(&key.key, Tone::Plain),
                Item::Tensor(tensor, outcome) => (tensor, outcome),
            };
            let decibels = outcome.signal_to_noise().filter(|decibels| decibels.is_finite());
            let row =
                Row::marked(outcome.grade.into()).then(self.name(tensor).trim_end_matches(".weight"), Tone::Plain);
            row.right(decibels_text(decibels), Tone::Dim)
        })
    }

    fn evidence_rows(&self, rank: usize) -> Vec<Row> {
        let trace = &self.trace;
        let (tensor, outcome) = match self.items().get(rank) {
            Some(&Item::Tensor(tensor, outcome)) => (tensor, outcome),
            Some(Item::Key(key)) => return key_rows(key),
            None => return Vec::new(),
        };
        let reason = outcome.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
        let mut rows = vec![Row::prose(outcome.grade.name(), map_mark(Some(outcome)).tone).then(reason, Tone::Plain)];
        if let Some(at) = trace.damage(tensor) {
            rows.push(Row::prose(
                format!("first at row {}, byte {} of {}", at.row, at.offset, at.file),
                Tone::Plain,
            ));
        }
        let stored = Row::of("stored ", Tone::Dim).name(self.name(tensor), Tone::Plain);
        rows.push(
            stored
                .right(trace.gguf().entry(tensor).type_text(), Tone::Dim)
                .to(Link::Traced(tensor)),
        );
        if let [first, others @ ..] = &trace.source_names(tensor)[..] {
            let mut source = Row::of("source ", Tone::Dim).name(*first, Tone::Plain);
            if !others.is_empty() {
                source = source.right(format!("and {} more", others.len()), Tone::Dim);
            }
            rows.push(source.to(Link::TracedSource(tensor)));
            let detour = outcome.detour.map_or(String::new(), |dtype| format!(", by way of {dtype}"));
            rows.push(Row::note("change ").then(format!("{}{detour}", trace.recipes[tensor]), Tone::Plain));
        }
        rows.extend(trace.doubt(tensor).map(|doubt| Row::warning(format!("Unchecked: {doubt}."))));
        if !outcome.worst.stored.is_empty() && outcome.grade != Grade::Identical {
            rows.extend(self.worst_block_rows(tensor, outcome));
        }
        rows.extend((outcome.grade == Grade::Consistent).then(|| Row::note(BLIND_SPOT)));
        rows
    }

    fn worst_block_rows(&self, tensor: usize, Outcome { worst, grade, .. }: &Outcome) -> Vec<Row> {
        let start = self.trace.place(tensor, worst.start);
        let titles = format!("{:>6}{:>13}{:>13}{:>10}", "column", "source", "stored", "error");
        let mut rows = vec![Row::heading(format!(
            "Worst block: row {}, byte {}",
            start.row, start.offset
        ))];
        rows.push(Row::of(titles, Tone::Dim).unselectable());
        // A tensor may differ in the last digits only.
        let number = |x: f32| match grade {
            Grade::Differs if x.abs() > 1e-3 => format!("{:.11}", Scalar::Float(x.into()).to_string()),
            _ => brief(x.into()),
        };
        for (index, (&source, &stored)) in (worst.start..).zip(worst.source.iter().zip(&worst.stored)) {
            let mut row = Row::of(format!("{:>6}", self.trace.place(tensor, index).column), Tone::Dim);
            row = row.then(format!("{:>13}{:>13}", number(source), number(stored)), Tone::Plain);
            let error = (source != stored).then(|| brief((stored - source).into()));
            rows.push(row.then(format!("{:>10}", error.unwrap_or_default()), Tone::Changed));
        }
        rows
    }
}

impl TabState for TraceTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        match pane {
            Pane::Worst => self.worst_rows(),
            Pane::Evidence => self.evidence_rows(shell.selected(Pane::Worst)).into(),
            _ => self.map_rows().into(),
        }
    }

    fn title(&self, pane: Pane, _: &Shell) -> Option<String> {
        match pane {
            Pane::Map => Some(self.map_title()),
            Pane::Worst => Some("Worst first".into()),
            _ => None,
        }
    }

    fn act(&mut self, action: Action, shell: &mut Shell) -> Option<Acted> {
        if action != Action::Follow || shell.focus != Pane::Worst {
            return None;
        }
        shell.next_pane(1);
        Some(Ok(()))
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        if let Link::Weight(name) = link {
            let rank = self.items().iter().position(|item| self.name_of(item) == name);
            let jumped = rank.map(|rank| shell.jump(Pane::Worst, rank));
            return Some(jumped.ok_or_else(|| "the trace has not come to that tensor yet".into()));
        }
        let (&Link::Traced(tensor) | &Link::TracedSource(tensor)) = link else {
            return None;
        };
        let is_source = matches!(link, Link::TracedSource(_));
        shell.start(Job::TracedValues { trace: self.trace.clone(), tensor, is_source });
        Some(Ok(()))
    }

    fn link_to(&self, finding: &Finding) -> Option<Link> {
        let name = finding.subject.as_ref()?;
        let rank = self.items().iter().position(|item| self.name_of(item) == name)?;
        Some(Link::Row(Pane::Worst, rank))
    }

    fn searchable(&self, _: &Shell) -> Choices {
        let choice = |(rank, item): (usize, &Item)| {
            let kind = match item {
                Item::Key(_) => "key",
                Item::Tensor(_, outcome) => outcome.grade.name(),
            };
            Choice::new(self.name_of(item), kind, Link::Row(Pane::Worst, rank))
        };
        self.items().iter().enumerate().map(choice).collect()
    }
}
