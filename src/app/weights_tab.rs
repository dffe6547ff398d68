//! The Weights tab: the tensors and metadata of a GGUF or a safetensors checkpoint.

use std::{collections::HashSet, sync::Arc};

use super::{
    Acted, Link, Pane, Row, Rows, Shell, TabState, Tone,
    search::{Choice, Choices},
    tree::{Foldable, Tree, natural_order},
};
use crate::{
    engine::{
        diagnose::check::Check,
        jobs::Job,
        weights::{Measured, WeightCheck},
    },
    finding::Finding,
    format::weights::WeightSet,
    tensor::{brief, byte_size, counted},
};

pub struct WeightsTab {
    pub set: Arc<WeightSet>,
    pub tree: Tree,
    /// By tensor, as far as they have been read.
    pub measured: Vec<Option<Measured>>,
    is_faulty: Vec<bool>,
    /// The tensor that was selected when the cursor last moved.
    selected: Option<usize>,
}

impl WeightsTab {
    pub fn new(set: Arc<WeightSet>) -> Self {
        let mut names: Vec<_> = set.entries().map(|entry| &*entry.name).zip(0..).collect();
        names.sort_by(|a, b| natural_order(a.0, b.0));
        let mut tab = Self {
            tree: Tree::new(&names, '.'),
            measured: Vec::new(),
            is_faulty: Vec::new(),
            selected: None,
            set: set.clone(),
        };
        tab.checked(&vec![None; names.len()], &set.findings());
        tab
    }

    pub fn checked(&mut self, measured: &[Option<Measured>], findings: &[Finding]) {
        let named: HashSet<_> = findings
            .iter()
            .filter(|finding| finding.is_error())
            .filter_map(|finding| finding.subject.as_ref())
            .collect();
        let is_faulty = |index| {
            let entry = self.set.entry(index);
            named.contains(&entry.name) || entry.end() > self.set.file_of(index).file.len() as u64
        };
        self.is_faulty = (0..self.set.len()).map(is_faulty).collect();
        self.measured = measured.to_vec();
    }

    fn bytes(&self, tensors: &[usize]) -> String {
        byte_size(
            tensors
                .iter()
                .fold(0, |sum: u64, &index| sum.saturating_add(self.set.entry(index).byte_len)),
        )
    }

    pub fn tensor_rows(&self) -> Rows<'_> {
        Rows::new(self.tree.len(), |row| {
            let tensors = self.tree.items(row);
            let is_faulty = |&index: &usize| {
                self.is_faulty[index] || self.measured[index].is_some_and(|measured| measured.stats.nonfinite() > 0)
            };
            let mark = if tensors.iter().any(is_faulty) {
                ('✗', Tone::Bad)
            } else if tensors.iter().any(|&index| self.set.entry(index).codec.is_none()) {
                ('?', Tone::Warning)
            } else if tensors.iter().all(|&index| self.measured[index].is_some()) {
                ('✓', Tone::Good)
            } else {
                (' ', Tone::Plain)
            };
            match self.tree.leaf(row) {
                Some(index) => self
                    .tree
                    .row(row, mark)
                    .right(self.set.entry(index).type_text(), Tone::Dim)
                    .to(Link::Entry(index)),
                None => self.tree.row(row, mark).right(self.bytes(tensors), Tone::Dim),
            }
        })
    }

    pub fn detail_rows(&self, row: usize) -> Vec<Row> {
        let Some(index) = self.tree.leaf(row) else {
            let mut tensors = self.tree.items(row).to_vec();
            tensors.sort_by_key(|&index| &self.set.entry(index).type_name);
            let by_type = tensors.chunk_by(|&a, &b| self.set.entry(a).type_name == self.set.entry(b).type_name);
            return by_type
                .map(|group| {
                    Row::fact(
                        &self.set.entry(group[0]).type_name,
                        format!("{}, {}", counted(group.len(), "tensor"), self.bytes(group)),
                    )
                })
                .collect();
        };
        let entry = self.set.entry(index);
        let mut rows = vec![
            Row::prose(&entry.name, Tone::Strong),
            Row::fact("type", entry.type_text()),
            Row::fact("bytes", format!("{} at offset {}", entry.byte_len, entry.offset)),
        ];
        if self.set.files.len() > 1 {
            rows.push(Row::fact("file", &self.set.file_of(index).name));
        }
        let Some(Measured { digests, stats }) = self.measured[index] else {
            rows.push(match self.set.why_unreadable(index) {
                Some(why) => Row::prose(format!("Unchecked: {why}."), Tone::Warning),
                None => Row::prose("Not read yet.", Tone::Dim),
            });
            return rows;
        };
        rows.push(Row::fact("range", format!("{}…{}", brief(stats.min), brief(stats.max))));
        rows.push(Row::fact("mean, σ", format!("{}, {}", brief(stats.mean), brief(stats.deviation))));
        rows.push(
            stats
                .nonfinite_text()
                .map_or(Row::fact("non-finite", "0"), |text| Row::fact("non-finite", "").then(text, Tone::Bad)),
        );
        rows.extend(digests.map(|digests| Row::fact("byte digest", digests.bytes.to_string())));
        rows.extend(
            digests
                .and_then(|digests| digests.logical)
                .map(|hash| Row::fact("logical hash", hash.to_string())),
        );
        rows
    }

    pub fn metadata_rows(&self) -> Rows<'_> {
        let metadata = self.set.all_metadata();
        let format = self.set.format().unwrap_or_default();
        let size = byte_size(self.set.files.iter().map(|file| file.file.len() as u64).sum());
        Rows::new(metadata.len() + 1, move |row| match row.checked_sub(1).map(|index| &metadata[index]) {
            None => Row::of(format!("{format}, {}, {size}", counted(self.set.len(), "tensor")), Tone::Strong),
            Some((key, value)) => Row::of(format!("{key}  "), Tone::Dim)
                .then(value, Tone::Plain)
                .to(Link::Text(key.clone(), value.clone())),
        })
    }

    pub fn take_check(&mut self, check: WeightCheck, shell: &mut Shell) {
        shell.conclude(Check::bytes_topic(), format!("read {}", check.summary()), &check.checks, check.findings);
        self.checked(&check.measured, shell.findings.all());
    }
}

impl TabState for WeightsTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        match pane {
            Pane::Tensors => self.tensor_rows(),
            Pane::Tensor => self.detail_rows(shell.selected(Pane::Tensors)).into(),
            _ => self.metadata_rows(),
        }
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        match *link {
            Link::Row(Pane::Tensors, tensor) => shell.jump(Pane::Tensors, self.tree.reveal(tensor).unwrap_or(0)),
            Link::Entry(index) => shell.start(Job::EntryValues { set: self.set.clone(), index }),
            _ => return None,
        }
        Some(Ok(()))
    }

    fn here(&self, shell: &Shell) -> Option<Link> {
        let &tensor = self.tree.items(shell.selected(Pane::Tensors)).first()?;
        (shell.focus == Pane::Tensors).then_some(Link::Row(Pane::Tensors, tensor))
    }

    fn link_to(&self, finding: &Finding) -> Option<Link> {
        let name = finding.subject.as_ref()?;
        Some(Link::Row(Pane::Tensors, self.set.entries().position(|entry| entry.name == *name)?))
    }

    fn tree(&mut self, pane: Pane) -> Option<&mut dyn Foldable> {
        (pane == Pane::Tensors).then_some(&mut self.tree)
    }

    fn info(&self) -> Vec<Row> {
        Vec::from_iter(self.metadata_rows().get(0))
    }

    /// A tensor is read when the cursor comes to it.
    fn sync(&mut self, shell: &mut Shell) {
        let selected = self.tree.leaf(shell.selected(Pane::Tensors));
        if std::mem::replace(&mut self.selected, selected) != selected
            && let Some(index) = selected.filter(|&index| self.measured[index].is_none())
        {
            shell.start(Job::MeasureEntry { set: self.set.clone(), index });
        }
    }

    fn searchable(&self, _: &Shell) -> Choices {
        let tensors = self
            .set
            .entries()
            .enumerate()
            .map(|(index, entry)| Choice::new(&entry.name, "tensor", Link::Row(Pane::Tensors, index)));
        tensors
            .chain(
                self.set
                    .all_metadata()
                    .iter()
                    .zip(1..)
                    .map(|((key, _), row)| Choice::new(key, "metadata", Link::Row(Pane::Metadata, row))),
            )
            .collect()
    }
}
