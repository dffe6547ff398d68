//! The Values pane: watches, state cells, outputs and inputs.

use super::{RunTab, emitted, inner_watches::InnerWatch, summary::summary};
use crate::{
    app::{Link, Piece, Row, Rows, Subject, Tone, tree::sort_numbered},
    engine::{background::worker::Snapshot, pipeline::TaskAnswer, run::Setting},
    graph::workflow::ValueId,
    tensor::Tensor,
};

enum Entry<'a> {
    Heading(&'static str),
    Value(ValueId),
    Answer(String),
    Cache,
    Inner(&'a InnerWatch),
    Output(&'a str),
    Uncarried(&'a str),
    Condition(&'a str),
    Fork(usize),
    Setting(&'a Setting),
}

/// The entries under a heading, and nothing if there are none.
fn section<'a>(title: &'static str, entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<Entry<'a>> {
    let mut entries = entries.into_iter().peekable();
    let heading = entries.peek().map(|_| Entry::Heading(title));
    heading.into_iter().chain(entries).collect()
}

impl RunTab {
    fn entries(&self) -> Vec<Entry<'_>> {
        let plan = self.plan();
        let setup = &self.state().setup;
        let conditions = self.breakpoints.conditions.iter();
        let watches = self.watches.iter().copied().map(Entry::Value);
        let mut inputs: Vec<_> = plan.inputs.iter().rev().filter(|input| self.is_listed(input.value)).collect();
        sort_numbered(&mut inputs, |input| &input.name);

        let mut entries = section("Breaks on", conditions.map(|condition| Entry::Condition(&condition.text)));
        let answer = self.pipeline.as_task().and_then(|task| task.answer(self.state()));
        entries.extend(section("Answer", answer.iter().flat_map(TaskAnswer::lines).map(Entry::Answer)));
        entries.extend(section("Watches", watches.chain(self.inner_watches.iter().map(Entry::Inner))));
        entries.extend(section("State", self.state_entries()));
        entries.extend(section("Outputs", self.output_entries()));
        if self.snapshot.forks.len() > 1 {
            entries.extend(section("Forks", (0..self.snapshot.forks.len()).map(Entry::Fork)));
        }
        if let Some(group) = &setup.settings {
            entries.extend(section(group.title, setup.settings().iter().map(Entry::Setting)));
        }
        entries.extend(section("Inputs", inputs.iter().map(|input| Entry::Value(input.value))));
        entries
    }

    fn is_listed(&self, id: ValueId) -> bool {
        !self.plan().values[id].is_cache && !self.plan().values[id].is_internal
    }

    fn cache_cells(&self) -> impl Iterator<Item = ValueId> {
        let cells = self.plan().carries().map(|carry| carry.inside);
        cells.filter(|&cell| self.plan().values[cell].is_cache)
    }

    fn state_entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut carries: Vec<_> = self.plan().carries().filter(|carry| self.is_listed(carry.inside)).collect();
        // The latent comes before the counters and flags.
        carries.sort_by_key(|carry| carry.cell.contract.rank.abs_diff(4));
        let cache = self.cache_cells().next().is_some().then_some(Entry::Cache);
        let cells = carries.into_iter().map(|carry| Entry::Value(carry.inside));
        let uncarried = self.plan().uncarried_cells.iter().map(|name| Entry::Uncarried(name));
        cache.into_iter().chain(cells).chain(uncarried)
    }

    /// What has been emitted to each output, or else the output itself.
    fn output_entries(&self) -> Vec<Entry<'_>> {
        let views = &self.snapshot.outputs;
        let mut outputs: Vec<_> = self.plan().outputs.iter().enumerate().collect();
        sort_numbered(&mut outputs, |(_, output)| &output.name);
        let mut entries = Vec::new();
        for (index, output) in outputs {
            let start = views.partition_point(|view| view.output < index);
            match &views[start..views.partition_point(|view| view.output <= index)] {
                [] => entries.push(Entry::Output(&output.name)),
                own => entries.extend(own.iter().map(|view| Entry::Output(&view.name))),
            }
        }
        entries
    }

    pub(super) fn value_row_of(&self, subject: &Subject) -> Option<usize> {
        self.entries().iter().rposition(|entry| match (entry, subject) {
            (Entry::Value(id), Subject::Value(wanted)) => id == wanted,
            (Entry::Output(name), Subject::Output(wanted)) => name == wanted,
            _ => false,
        })
    }

    pub(super) fn value_rows(&self) -> Rows<'_> {
        let entries = self.entries();
        Rows::new(entries.len(), move |index| match entries[index] {
            Entry::Heading(title) => Row::heading(title),
            Entry::Answer(ref line) => Row::prose(line, Tone::Strong),
            Entry::Condition(text) => Row::of("● ", Tone::Bad)
                .then(text, Tone::Plain)
                .to(Link::Prompt(format!("break {text}"))),
            Entry::Setting(setting) => Row::plain(format!("  {}", setting.key))
                .right(setting.text(), Tone::Strong)
                .below()
                .then(format!("    from {}", setting.origin), Tone::Dim)
                .to(Link::Prompt(format!("fork {}=", setting.target))),
            Entry::Fork(index) => {
                let fork = &self.snapshot.forks[index];
                Row::of(if index == self.snapshot.fork { "▶ " } else { "  " }, Tone::Accent)
                    .then(&fork.name, Tone::Plain)
                    .then(format!("  {}", fork.origin), Tone::Dim)
                    .to(Link::Command(format!("switch {}", fork.name)))
            }
            Entry::Inner(watch) => watch.row(),
            Entry::Cache => self.cache_row("  KV cache", self.cache_cells().filter_map(|id| self.state().value(id))),
            Entry::Uncarried(name) => Row::plain(format!("  {name}")).right("no loop carries it", Tone::Dim),
            Entry::Value(id) => self.value_row(id),
            Entry::Output(name) => self.output_row(name),
        })
    }

    fn value_row(&self, id: ValueId) -> Row {
        let value = &self.plan().values[id];
        let row = self.tensor_row(&value.name, |snapshot| snapshot.moment.run.value(id), Some(id));
        let mut row = row.unwrap_or_else(|| match &value.contract {
            Some(contract) => absent_row(&value.name, contract.to_string()),
            None => absent_row(&value.name, "not computed yet".into()),
        });
        let flag = self.pipeline.input_form(&value.name).text_flag();
        if let Some(text) = flag.and_then(|flag| self.request.get(flag)) {
            row = row.below().then(format!("    {text:?}"), Tone::Accent);
        }
        row.to(Link::Tensor(Subject::Value(id))).made_by(self.writer_link(id))
    }

    fn output_row(&self, name: &str) -> Row {
        let source = emitted(&self.snapshot, name).and_then(|view| view.source);
        let emit = self.plan().emits().find(|(_, emit)| {
            let emits_source = source.is_none() || source == emit.value.as_ref().map(|read| read.value);
            name.starts_with(&*emit.name) && emits_source
        });
        self.tensor_row(name, |snapshot| Some(&emitted(snapshot, name)?.tensor), source)
            .unwrap_or_else(|| absent_row(name, "not emitted".into()))
            .to(Link::Tensor(Subject::Output(name.into())))
            .made_by(emit.map(|(step, _)| Link::Step(step)))
    }

    /// `find` takes the tensor from this snapshot and the one before. `trend` is the value whose history is drawn.
    fn tensor_row<'a>(
        &'a self,
        name: &str,
        find: impl Fn(&'a Snapshot) -> Option<&'a Tensor>,
        trend: Option<ValueId>,
    ) -> Option<Row> {
        let tensor = find(&self.snapshot)?;
        let digest = tensor.ready_digest();
        let is_same = |old: &Tensor| old.is(tensor) || (digest.is_some() && old.ready_digest() == digest);
        let has_changed = self.before.as_ref().is_some_and(|before| !find(before).is_some_and(is_same));
        let row = Row::of(if has_changed { "* " } else { "  " }, Tone::Changed)
            .name(name, if has_changed { Tone::Changed } else { Tone::Plain })
            .right(format!("{tensor} "), Tone::Plain)
            .right(digest.map_or("……………………".into(), |digest| digest.short()), Tone::Dim);
        let row = summary(row.below().then("    ", Tone::Plain), tensor);
        let history = trend.and_then(|id| self.snapshot.trends.get(&id)).into_iter().flatten();
        let so_far = history.filter(|(at, _)| *at < self.snapshot.moment.iterations);
        let points: Vec<_> = so_far.map(|&(_, point)| point).collect();
        if points.iter().all(|&point| point == points[0]) {
            return Some(row);
        }
        Some(row.right_piece(Piece::Spark(points)))
    }
}

fn absent_row(name: &str, note: String) -> Row {
    Row::plain("  ").name(name, Tone::Plain).right(note, Tone::Dim)
}
