//! The Values pane: watches, state cells, outputs and inputs.

use super::{RunTab, inner_watches::InnerWatch, summary::summary};
use crate::{
    app::{Link, Piece, Row, Rows, Subject, Tone, tree::sort_numbered},
    engine::{run::Setting, worker::Snapshot},
    graph::workflow::ValueId,
    tensor::Tensor,
};

enum Entry<'a> {
    Heading(&'static str),
    Value(ValueId),
    Cache,
    Inner(&'a InnerWatch),
    Output(&'a str),
    Uncarried(&'a str),
    Condition(&'a str),
    Fork(usize),
    Setting(&'a Setting),
}

impl RunTab {
    fn entries(&self) -> Vec<Entry<'_>> {
        let (plan, emitted) = (self.plan(), &self.snapshot.outputs);
        let is_listed = |id: ValueId| !plan.values[id].is_cache && !plan.values[id].is_internal;
        let mut cells: Vec<_> = plan.carries().filter(|carry| is_listed(carry.inside)).collect();
        let cache = plan
            .carries()
            .any(|carry| plan.values[carry.inside].is_cache)
            .then_some(Entry::Cache);
        // The latent comes before the counters and flags.
        cells.sort_by_key(|carry| carry.cell.contract.rank.abs_diff(4));
        let uncarried = plan.uncarried_cells.iter();
        let mut outputs: Vec<_> = plan.outputs.iter().enumerate().collect();
        sort_numbered(&mut outputs, |(_, output)| &output.name);
        let mut inputs: Vec<_> = plan.inputs.iter().rev().filter(|input| is_listed(input.value)).collect();
        sort_numbered(&mut inputs, |input| &input.name);
        let outputs = outputs.into_iter().flat_map(|(index, output)| {
            let own = emitted[emitted.partition_point(|view| view.output < index)..].iter();
            let slots: Vec<_> = own
                .take_while(|view| view.output == index)
                .map(|view| Entry::Output(&view.name))
                .collect();
            if slots.is_empty() {
                vec![Entry::Output(&output.name)]
            } else {
                slots
            }
        });
        let setup = &self.state().setup;
        let sections: [(_, Vec<_>); 7] = [
            (
                "Breaks on",
                self.breakpoints
                    .conditions
                    .iter()
                    .map(|condition| Entry::Condition(&condition.text))
                    .collect(),
            ),
            (
                "Watches",
                self.watches
                    .iter()
                    .copied()
                    .map(Entry::Value)
                    .chain(self.inner_watches.iter().map(Entry::Inner))
                    .collect(),
            ),
            (
                "State",
                cache
                    .into_iter()
                    .chain(cells.iter().map(|carry| Entry::Value(carry.inside)))
                    .chain(uncarried.map(|name| Entry::Uncarried(name)))
                    .collect(),
            ),
            ("Outputs", outputs.collect()),
            (
                "Forks",
                (0..self.snapshot.forks.len())
                    .filter(|_| self.snapshot.forks.len() > 1)
                    .map(Entry::Fork)
                    .collect(),
            ),
            (
                setup.settings.as_ref().map_or("", |group| group.title),
                setup.settings().iter().map(Entry::Setting).collect(),
            ),
            ("Inputs", inputs.into_iter().map(|input| Entry::Value(input.value)).collect()),
        ];
        let filled = sections.into_iter().filter(|(_, entries)| !entries.is_empty());
        filled
            .flat_map(|(title, entries)| [Entry::Heading(title)].into_iter().chain(entries))
            .collect()
    }

    pub(super) fn value_row_of(&self, subject: &Subject) -> Option<usize> {
        self.entries().iter().rposition(|entry| match (entry, subject) {
            (Entry::Value(id), Subject::Value(wanted)) => id == wanted,
            (Entry::Output(name), Subject::Output(wanted)) => name == wanted,
            _ => false,
        })
    }

    pub(in crate::app) fn value_rows(&self) -> Rows<'_> {
        let (entries, plan) = (self.entries(), self.plan());
        Rows::new(entries.len(), move |index| match entries[index] {
            Entry::Heading(title) => Row::heading(title),
            Entry::Condition(text) => Row::of("● ", Tone::Bad)
                .then(text, Tone::Plain)
                .to(Link::Prompt(format!("break {text}"))),
            Entry::Setting(setting) => {
                let row = Row::of(format!("  {}", setting.key), Tone::Plain)
                    .right(setting.text(), Tone::Strong)
                    .below();
                row.then(format!("    from {}", setting.origin), Tone::Dim)
                    .to(Link::Prompt(format!("fork {}=", setting.target)))
            }
            Entry::Fork(index) => {
                let fork = &self.snapshot.forks[index];
                let row = Row::of(if index == self.snapshot.fork { "▶ " } else { "  " }, Tone::Accent)
                    .then(&fork.name, Tone::Plain);
                row.then(format!("  {}", fork.origin), Tone::Dim)
                    .to(Link::Command(format!("switch {}", fork.name)))
            }
            Entry::Inner(watch) => watch.row(),
            Entry::Cache => {
                let cells = plan.carries().filter(|carry| plan.values[carry.inside].is_cache);
                self.cache_row("  KV cache", cells.filter_map(|carry| self.state().value(carry.inside)))
            }
            Entry::Uncarried(name) => Row::of(format!("  {name}"), Tone::Plain).right("no loop carries it", Tone::Dim),
            Entry::Value(id) => {
                let value = &plan.values[id];
                let absent = value.contract.as_ref().map_or("not computed yet".into(), ToString::to_string);
                let row = self.tensor_row(&value.name, |snapshot| snapshot.moment.run.value(id), Some(id), absent);
                let typed = self
                    .pipeline
                    .input_form(&value.name)
                    .text_flag()
                    .and_then(|flag| self.request.get(flag));
                let row = match typed {
                    Some(text) => row.below().then(format!("    {text:?}"), Tone::Accent),
                    None => row,
                };
                Row {
                    producer: self.writer_link(id),
                    ..row.to(Link::Tensor(Subject::Value(id)))
                }
            }
            Entry::Output(name) => {
                let source = self
                    .snapshot
                    .outputs
                    .iter()
                    .find(|view| view.name == name)
                    .and_then(|view| view.source);
                let row = self.tensor_row(
                    name,
                    |snapshot| Some(&snapshot.outputs.iter().find(|view| view.name == name)?.tensor),
                    source,
                    "not emitted".into(),
                );
                let emit = plan.emits().find(|(_, emit)| {
                    name.starts_with(&*emit.name)
                        && source.is_none_or(|id| emit.value.as_ref().is_some_and(|read| read.value == id))
                });
                Row {
                    producer: emit.map(|(step, _)| Link::Step(step)),
                    ..row.to(Link::Tensor(Subject::Output(name.into())))
                }
            }
        })
    }

    fn tensor_row<'a>(
        &'a self,
        name: &str,
        find: impl Fn(&'a Snapshot) -> Option<&'a Tensor>,
        trend: Option<ValueId>,
        absent: String,
    ) -> Row {
        let Some(tensor) = find(&self.snapshot) else {
            return Row::of("  ", Tone::Plain).name(name, Tone::Plain).right(absent, Tone::Dim);
        };
        let is_same = |old: &Tensor| {
            old.is(tensor) || old.ready_digest().is_some_and(|digest| Some(digest) == tensor.ready_digest())
        };
        let has_changed = self.before.as_ref().is_some_and(|before| !find(before).is_some_and(is_same));
        let row = Row::of(if has_changed { "* " } else { "  " }, Tone::Changed)
            .name(name, if has_changed { Tone::Changed } else { Tone::Plain })
            .right(format!("{tensor} "), Tone::Plain)
            .right(tensor.ready_digest().map_or("……………………".into(), |digest| digest.short()), Tone::Dim)
            .below()
            .then("    ", Tone::Plain);
        let points = trend.and_then(|id| self.snapshot.trends.get(&id));
        let points: Vec<_> = points
            .into_iter()
            .flatten()
            .filter(|(at, _)| *at < self.snapshot.moment.iterations)
            .map(|&(_, point)| point)
            .collect();
        let row = summary(row, tensor);
        if points.iter().any(|point| *point != points[0]) {
            row.right_piece(Piece::Spark(points))
        } else {
            row
        }
    }
}
