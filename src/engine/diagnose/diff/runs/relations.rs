//! Explaining the first difference: the steps that make B's tensor from A's.

use super::{Gap, Role, RunDiff, records::Records};
use crate::{
    format::record::{Entry, Port, Record},
    tensor::{Tensor, pooling::TokenRows, relation::Relation},
};

/// A model's inputs past so many are its KV cache.
const MOST_INPUTS: usize = 8;
const STATES: [&str; 2] = ["last_hidden_state", "token_embeddings"];

/// An input of the first invocation that differs.
pub struct ChangedInput {
    pub entry: usize,
    pub port: String,
    /// `None` if it was not looked for, as for a record without tensors.
    pub relation: Option<Relation>,
}

fn tensor_named(record: &Record, ports: &[Port], name: &str) -> Option<Tensor> {
    record.tensor(ports.iter().find(|port| port.name == name)?).ok()?
}

/// The states from which an embedding of this invocation, or of a later one, may have been pooled.
fn token_rows(record: &Record, entry: usize) -> Option<TokenRows> {
    record.entries.iter().take(entry + 1).rev().take(MOST_INPUTS).find_map(|call| {
        let states = STATES.iter().find_map(|name| tensor_named(record, &call.outputs, name))?;
        TokenRows::new(&states, tensor_named(record, &call.inputs, "attention_mask").as_ref())
    })
}

impl RunDiff {
    pub(super) fn relate_records(&mut self, records: Records) {
        let Records { reference, other } = records;
        let Some(&Gap { entry, ref name, .. }) = self.first() else {
            return;
        };
        let [a, b] = [other, reference].map(|record| tensor_named(record, record.outputs_at(entry), name));
        self.relation = a
            .zip(b)
            .map(|(a, b)| Relation::between(&a, &b, token_rows(other, entry).as_ref()));
        for (place, port) in records.changed_inputs(entry).into_iter().flatten().enumerate() {
            let of = |record: &Record| tensor_named(record, &record.entries[entry].inputs, port);
            let sides = if place < MOST_INPUTS {
                of(other).zip(of(reference))
            } else {
                None
            };
            let relation = sides.map(|(a, b)| Relation::between(&a, &b, None));
            self.inputs.push(ChangedInput { entry, port: port.into(), relation });
        }
    }

    pub(super) fn relate_to_references(&mut self) {
        let Some(Gap { entry, sides: Some([a, b]), .. }) = self.first() else {
            return;
        };
        self.relation = Some(Relation::between(a, b, token_rows(&self.record, *entry).as_ref()));
    }

    /// A sentence for each input that differs, and one for the value that first differs.
    pub fn explanations(&self) -> Vec<String> {
        let of_input = |input: &ChangedInput| Some(format!("the input `{}`: {}", input.port, input.relation.as_ref()?));
        let mut sentences: Vec<_> = self.inputs.iter().filter_map(of_input).collect();
        if let Some((gap, relation)) = self.first().zip(self.relation.as_ref()) {
            // That a graph's own result is not a simple function of another's goes without saying.
            let is_of_graph = |entry: &Entry| self.record.header.graphs.contains_key(entry.graph());
            let is_prepared = gap.sides.is_some() && !self.record.entries.get(gap.entry).is_none_or(is_of_graph);
            let is_worth_saying = relation.is_found() || is_prepared || gap.role == Role::Input;
            sentences.extend(is_worth_saying.then(|| format!("`{}`: {relation}", gap.name)));
        }
        sentences
    }
}
