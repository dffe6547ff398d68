//! A recorded run's dataflow: which output of an earlier invocation each input equals.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Port, Record, rules::RECORD_UNFED_CACHE};
use crate::{
    finding::{Finding, listed},
    tensor::element_count,
};

/// An output, by its invocation and its index there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Source {
    pub entry: usize,
    pub output: usize,
}

/// By invocation and input.
pub type Links = Vec<Vec<Option<Source>>>;

/// An empty tensor, or a single integer, equals another by chance too often.
fn is_telling(port: &Port) -> bool {
    let is_float = || port.dtype().is_some_and(|dtype| dtype.is_float());
    match element_count(&port.shape) {
        _ if port.is_unseen() => false,
        Some(2..) => true,
        Some(1) => is_float() && port.max.is_some_and(|only| only.fract() != 0.0),
        Some(0) | None => false,
    }
}

impl Record {
    /// The latest output before it that the input equals.
    pub fn source_of(&self, entry: usize, input: usize) -> Option<Source> {
        let links = self.links.get_or_init(|| {
            let mut latest = HashMap::new();
            let mut links = Links::new();
            for (index, entry) in self.entries.iter().enumerate() {
                links.push(entry.inputs.iter().map(|port| latest.get(&port.identity).copied()).collect());
                let telling = entry.outputs.iter().enumerate().filter(|(_, port)| is_telling(port));
                latest.extend(telling.map(|(output, port)| (&port.identity, Source { entry: index, output })));
            }
            links
        });
        *links.get(entry)?.get(input)?
    }

    /// `= encoder.h of call 0`
    pub fn source_text(&self, Source { entry, output }: Source) -> String {
        let made_by = &self.entries[entry];
        format!("= {}.{} of call {entry}", made_by.component, made_by.outputs[output].name)
    }

    /// For a program: a warning for each model that is called again without the cache that it gave.
    pub fn unfed_caches(&self) -> Vec<Finding> {
        let read: HashSet<_> = self
            .entries
            .iter()
            .flat_map(|entry| &entry.inputs)
            .map(|port| &port.identity)
            .collect();
        // By component and output: how often it was made, and whether it was ever read.
        let mut caches = BTreeMap::<&str, BTreeMap<&str, (usize, bool)>>::new();
        for entry in self.entries.iter().filter(|entry| entry.call.is_some()) {
            let is_cache = |port: &&Port| {
                ["present", "cache", "past"].iter().any(|word| port.name.contains(word)) && is_telling(port)
            };
            for port in entry.outputs.iter().filter(is_cache) {
                let (count, is_read) = caches.entry(&entry.component).or_default().entry(&port.name).or_default();
                *count += 1;
                *is_read |= read.contains(&port.identity);
            }
        }
        let warning = |(component, outputs): (&str, BTreeMap<&str, (usize, bool)>)| {
            let unfed: Vec<_> = outputs
                .into_iter()
                .filter(|&(_, (count, is_read))| count > 1 && !is_read)
                .map(|(name, _)| name)
                .collect();
            let message =
                format!("`{component}` gives a cache that no later call is given as it was: {}", listed(&unfed));
            (!unfed.is_empty()).then(|| Finding::warning(&RECORD_UNFED_CACHE, message).about(component))
        };
        caches.into_iter().filter_map(warning).collect()
    }
}
