//! Narrowing the nodes to those with a status, an op or a cause.

use typed_index_collections::ti_vec;

use super::{CensusTab, scopes::tree_of};
use crate::{
    app::{Acted, Level, Pane, Shell, shell::Refusal},
    engine::census::Status,
    graph::operators::NodeId,
};

impl CensusTab {
    pub fn filter(&mut self, text: &str, shell: &mut Shell) -> Acted {
        if self.report().is_none() {
            self.awaited_filter = Some(text.into());
            shell.say(Level::Info, "the nodes will be filtered when the census ends");
        } else {
            self.apply_filter(text, shell)?;
        }
        shell.go_to(Pane::Nodes, 0);
        Ok(())
    }

    /// It leaves the focus alone, since the user may have gone on while the census was taken.
    pub(super) fn apply_filter(&mut self, text: &str, shell: &mut Shell) -> Acted {
        self.set_filter(text)?;
        match text {
            "" => shell.say(Level::Info, "all nodes are shown"),
            _ => shell.say(Level::Info, "the nodes are filtered; Esc shows them all"),
        }
        shell.select(Pane::Nodes, 0);
        Ok(())
    }

    /// A node must pass every word; `-word` keeps those that lack it.
    pub(super) fn set_filter(&mut self, text: &str) -> Acted {
        let mut kept = ti_vec![true; self.graph().nodes.len()];
        for word in text.split_whitespace() {
            let is_wanted = !word.starts_with('-');
            let mut passes = ti_vec![!is_wanted; kept.len()];
            for node in self.nodes_with(word.trim_start_matches('-'))? {
                passes[node] = is_wanted;
            }
            kept.iter_mut().zip(passes).for_each(|(kept, passes)| *kept &= passes);
        }
        self.tree = tree_of(self.graph(), |node| kept[node]);
        self.filter = text.into();
        self.awaited_filter = None;
        Ok(())
    }

    fn nodes_with(&self, word: &str) -> Result<Vec<NodeId>, Refusal> {
        let report = self.current_report()?;
        let rulings = &report.census.rulings;
        let rank = word.strip_prefix("cause:").and_then(|rank| rank.parse::<usize>().ok());
        let is_word = |name: &str| name.eq_ignore_ascii_case(word);
        let has_word =
            |&node: &NodeId| is_word(rulings[node].status.name()) || is_word(&self.graph().proto(node).full_op());
        Ok(match word {
            _ if let Some(cause) = rank.and_then(|rank| report.causes.get(rank.checked_sub(1)?)) => cause.held.clone(),
            "repeated" => report.repeated.clone(),
            "changed" => self.changes[self.current].iter().map(|&(node, _)| node).collect(),
            _ if self.filter_words().iter().any(|known| is_word(known)) => rulings.keys().filter(has_word).collect(),
            _ => return Err(format!("`{word}` is no status, and no op of this graph; Tab completes").into()),
        })
    }

    pub fn filter_words(&self) -> Vec<String> {
        let fixed = Status::ALL.map(Status::name).into_iter().chain(["repeated", "changed"]);
        let by_op = self.report().into_iter().flat_map(|report| &report.by_op);
        fixed.map(str::to_owned).chain(by_op.map(|(op, _)| op.clone())).collect()
    }
}
