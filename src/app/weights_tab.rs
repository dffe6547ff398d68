//! The Weights tab: the tensors and metadata of a GGUF or a safetensors checkpoint.

use std::{collections::HashSet, sync::Arc};

use super::{
    Acted, Link, Mark, Pane, Row, Rows, Shell, TabState, Tone,
    search::{Choice, Choices},
    tree::{Foldable, Tree, natural_order},
};
use crate::{
    engine::{
        background::jobs::Job,
        diagnose::check::Check,
        weights::{Measured, WeightCheck},
    },
    finding::Finding,
    format::weights::WeightSet,
    tensor::{brief, byte_size, counted},
};

pub struct WeightsTab {
    set: Arc<WeightSet>,
    tree: Tree,
    /// By tensor, as far as they have been read.
    pub measured: Vec<Option<Measured>>,
    is_faulty: Vec<bool>,
    /// The tensor that was selected when the cursor last moved.
    selected: Option<usize>,
}

/// By tensor: whether an error names it, or its file ends before it does.
fn faulty_tensors(set: &WeightSet, findings: &[Finding]) -> Vec<bool> {
    let errors = findings.iter().filter(|finding| finding.is_error());
    let named: HashSet<_> = errors.filter_map(|finding| finding.subject.as_ref()).collect();
    let is_cut = |index| set.entry(index).end() > set.file_of(index).file.len() as u64;
    let is_faulty = |index| named.contains(&set.entry(index).name) || is_cut(index);
    (0..set.len()).map(is_faulty).collect()
}

impl WeightsTab {
    pub fn new(set: Arc<WeightSet>) -> Self {
        let mut names: Vec<_> = set.entries().map(|entry| &*entry.name).zip(0..).collect();
        names.sort_by(|(a, _), (b, _)| natural_order(a, b));
        Self {
            tree: Tree::new(&names, '.'),
            measured: vec![None; set.len()],
            is_faulty: faulty_tensors(&set, &set.findings()),
            selected: None,
            set,
        }
    }

    fn bytes(&self, tensors: &[usize]) -> String {
        let sizes = tensors.iter().map(|&index| self.set.entry(index).byte_len);
        byte_size(sizes.fold(0, u64::saturating_add))
    }

    fn mark(&self, tensors: &[usize]) -> Mark {
        let has_nonfinite = |index: usize| self.measured[index].is_some_and(|measured| measured.stats.nonfinite() > 0);
        if tensors.iter().any(|&index| self.is_faulty[index] || has_nonfinite(index)) {
            Mark::FAILED
        } else if tensors.iter().any(|&index| self.set.entry(index).codec.is_none()) {
            Mark::UNCHECKED
        } else if tensors.iter().all(|&index| self.measured[index].is_some()) {
            Mark::PASSED
        } else {
            Mark::NONE
        }
    }

    fn tensor_row(&self, row: usize) -> Row {
        let tensors = self.tree.items(row);
        let line = self.tree.row(row, self.mark(tensors));
        match self.tree.leaf(row) {
            Some(index) => line.right(self.set.entry(index).type_text(), Tone::Dim).to(Link::Entry(index)),
            None => line.right(self.bytes(tensors), Tone::Dim),
        }
    }

    /// How many of the tensors have each type.
    fn folder_rows(&self, tensors: &[usize]) -> Vec<Row> {
        let type_of = |index: usize| &self.set.entry(index).type_name;
        let mut tensors = tensors.to_vec();
        tensors.sort_by_key(|&index| type_of(index));
        let row = |same: &[usize]| {
            Row::fact(type_of(same[0]), format!("{}, {}", counted(same.len(), "tensor"), self.bytes(same)))
        };
        tensors.chunk_by(|&a, &b| type_of(a) == type_of(b)).map(row).collect()
    }

    fn detail_rows(&self, row: usize) -> Vec<Row> {
        let Some(index) = self.tree.leaf(row) else {
            return self.folder_rows(self.tree.items(row));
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
                Some(why) => Row::warning(format!("Unchecked: {why}.")),
                None => Row::note("Not read yet."),
            });
            return rows;
        };
        rows.push(Row::fact("range", format!("{}…{}", brief(stats.min), brief(stats.max))));
        rows.push(Row::fact("mean, σ", format!("{}, {}", brief(stats.mean), brief(stats.deviation))));
        rows.push(Row::nonfinite(stats.nonfinite_text()));
        if let Some(digests) = digests {
            rows.push(Row::fact("byte digest", digests.bytes.to_string()));
            rows.extend(digests.logical.map(|hash| Row::fact("logical hash", hash.to_string())));
        }
        rows
    }

    fn metadata_rows(&self) -> Rows<'_> {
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
        self.measured = check.measured;
        self.is_faulty = faulty_tensors(&self.set, shell.findings.all());
    }
}

impl TabState for WeightsTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        match pane {
            Pane::Tensors => Rows::new(self.tree.len(), |row| self.tensor_row(row)),
            Pane::Tensor => self.detail_rows(shell.selected(Pane::Tensors)).into(),
            _ => self.metadata_rows(),
        }
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        match *link {
            Link::Row(Pane::Tensors, tensor) => shell.jump(Pane::Tensors, self.tree.reveal(tensor).unwrap_or(0)),
            Link::Weight(ref name) => {
                let tensor = self.set.entries().position(|entry| entry.name == *name)?;
                shell.follow(Link::Row(Pane::Tensors, tensor));
            }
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
        let tensors = self.set.entries().zip(0..);
        let tensors = tensors.map(|(entry, index)| Choice::new(&entry.name, "tensor", Link::Row(Pane::Tensors, index)));
        let metadata = self.set.all_metadata();
        let keys = metadata.iter().zip(1..);
        let keys = keys.map(|((key, _), row)| Choice::new(key, "metadata", Link::Row(Pane::Metadata, row)));
        tensors.chain(keys).collect()
    }
}
