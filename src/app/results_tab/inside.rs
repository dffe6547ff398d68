//! The inside of one pass of llama.cpp: its tensors by block, each leading to its values and its weights.

use super::{PLOT_LINES, Results};
use crate::{
    app::{Acted, Link, Pane, Row, Rows, Tone, shell::Shell},
    engine::{background::jobs::Job, diagnose::inside::Inside},
    tensor::{brief, dims},
};

pub struct InsideResults {
    inside: Inside,
    items: Vec<Item>,
}

#[derive(PartialEq)]
enum Item {
    Heading(String),
    /// Its place in the pass.
    Tensor(usize),
}

impl InsideResults {
    pub fn new(inside: Inside) -> Self {
        let mut items = Vec::new();
        for (index, tensor) in inside.tensors.iter().enumerate() {
            if index == 0 || inside.tensors[index - 1].block != tensor.block {
                items.push(Item::Heading(inside.part_of(index)));
            }
            items.push(Item::Tensor(index));
        }
        Self { inside, items }
    }

    fn row_of(&self, index: usize) -> usize {
        self.items.iter().position(|item| *item == Item::Tensor(index)).unwrap_or(0)
    }

    fn tensor_row(&self, index: usize) -> Row {
        let tensor = &self.inside.tensors[index];
        let row = Row::of(format!(" {} ", tensor.name), Tone::Plain).then(&tensor.op, Tone::Dim);
        let row = match tensor.stats.nonfinite_text().filter(|_| tensor.is_faulty) {
            Some(text) => row.right(text, Tone::Bad),
            None => row.right(brief(tensor.stats.absmax()), Tone::Dim),
        };
        row.to(Link::InnerTensor(index))
    }
}

impl Results for InsideResults {
    fn titles(&self) -> [&'static str; 2] {
        ["Tensors, with their largest values", "Tensor"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        let tone = if self.inside.first_fault().is_some() {
            Tone::Bad
        } else {
            Tone::Plain
        };
        let sizes = self.inside.block_outputs().map(|output| output.stats.deviation);
        vec![
            Row::prose(self.inside.headline(), tone),
            Row::plot(sizes, PLOT_LINES),
            Row::of(format!("{:10}σ of each block's output", ""), Tone::Dim),
        ]
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.items.len(), |item| match &self.items[item] {
            Item::Heading(part) => Row::heading(part),
            &Item::Tensor(index) => self.tensor_row(index),
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let Item::Tensor(index) = self.items[item] else {
            return Vec::new();
        };
        let tensor = &self.inside.tensors[index];
        let stats = &tensor.stats;
        let mut rows = vec![
            Row::prose(format!("{}, in {}", tensor.name, self.inside.part_of(index)), Tone::Strong)
                .to(Link::InnerTensor(index)),
            Row::fact("type", format!("{}{}", tensor.dtype_name, dims(&tensor.shape))),
            Row::fact("range", format!("{}…{}", brief(stats.min), brief(stats.max))),
            Row::fact("mean, σ", format!("{}, {}", brief(stats.mean), brief(stats.deviation))),
        ];
        rows.push(match stats.nonfinite_text() {
            Some(text) if !tensor.is_faulty => Row::fact("non-finite", format!("{text}, as a mask has")),
            text => Row::nonfinite(text),
        });
        let weights = tensor.weights.iter();
        let weights = weights.map(|name| Row::named(name, Tone::Plain).to(Link::Weight(name.clone())));
        let operands = self
            .inside
            .operands_of(index)
            .map(|(name, place)| Row::plain(name).to(place.map(|place| Link::Row(Pane::Items, self.row_of(place)))));
        rows.extend(Row::section(format!("{} of", tensor.op), weights.chain(operands)));
        rows
    }

    fn first(&self) -> usize {
        self.row_of(self.inside.first_fault().unwrap_or(0))
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        let &Link::InnerTensor(index) = link else { return None };
        let name = self.inside.tensors.get(index)?.name.clone();
        shell.start(Job::InnerValues { pass: self.inside.pass.clone(), index, name });
        Some(Ok(()))
    }
}
