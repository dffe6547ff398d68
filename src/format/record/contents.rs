//! What a record holds, for a user who is about to share it.

use std::collections::BTreeSet;

use super::{Port, Record};
use crate::{
    finding::listed,
    tensor::{byte_size, counted},
};

impl Record {
    /// A phrase for each kind of thing.
    pub fn contents(&self) -> Vec<String> {
        let mut contents = vec![self.values_phrase()];
        contents.extend(self.weights_phrases());
        let header = &self.header;
        let of_sessions = header.sessions.iter().map(|session| &session.site);
        let of_calls = self.entries.iter().filter_map(|entry| Some(&entry.call.as_ref()?.site));
        let sites: BTreeSet<_> = of_sessions.chain(of_calls).collect();
        let mut paths = vec![format!(
            "the path or folder of {}",
            counted(header.graphs.len(), "model")
        )];
        if !sites.is_empty() && header.export.is_none() {
            paths.push(format!("{} in the program's source", counted(sites.len(), "place")));
        }
        contents.push(paths.join(", and "));

        let is_of_program = !header.sessions.is_empty() && header.replays.is_none();
        contents.push(match &self.journal {
            Some(_) if header.path.is_empty() => "the sessions' options, and no arguments or environment".into(),
            Some(_) => {
                format!("the sessions' options and the name `{}`, without arguments or environment", header.path)
            }
            None if is_of_program => "the sessions' options, and the program's whole command line".into(),
            None => format!("the run's settings, and the path {}", header.path),
        });
        contents
    }

    fn values_phrase(&self) -> String {
        let which = if self.lacks_start { "the last " } else { "" };
        let invocations = format!("{which}{}", counted(self.entries.len(), "invocation"));
        if !self.header.has_tensors {
            return format!("the digests and statistics of the inputs and outputs of {invocations}");
        }
        let mut phrase = format!("every input and output of {invocations}");
        let strings: usize = self.ports().map(string_count).sum();
        if strings > 0 {
            phrase += &format!(", with {} of text", counted(strings, "string"));
        }
        phrase
    }

    fn weights_phrases(&self) -> Vec<String> {
        let mut phrases = Vec::new();
        let mut add = |what: String, bytes: usize| phrases.push(format!("{what} ({})", byte_size(bytes as u64)));
        let graphs = self.header.graphs.iter();
        let models: Vec<_> = graphs.filter_map(|(name, file)| Some((name, file.embedded?))).collect();
        let places: BTreeSet<_> = models.iter().map(|&(_, place)| place).collect();
        let model_bytes = places.iter().fold(0, |sum, &(_, len)| len.saturating_add(sum));
        if !models.is_empty() {
            let names = listed(models.iter().map(|&(name, _)| name));
            add(format!("the whole model of {names}, weights and all"), model_bytes);
        }
        if let Some(journal) = &self.journal {
            let others = journal.kept.values().filter(|place| !places.contains(place));
            let (count, bytes) = others.fold((0, 0), |(count, sum), &(_, len)| (count + 1, len.saturating_add(sum)));
            if count > 0 {
                add(format!("weights, adapters or other models that the program supplied: {count}"), bytes);
            }
        }
        if phrases.is_empty() {
            phrases.push("no model".into());
        }
        phrases
    }
}

fn string_count(port: &Port) -> usize {
    port.strings.as_ref().map_or(0, Vec::len) + port.items.iter().map(string_count).sum::<usize>()
}
