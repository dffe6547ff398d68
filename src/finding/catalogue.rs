//! Every rule id with its explanation. `explain`, the Findings tab and `docs/rules.md` all read this.

use std::{collections::HashMap, sync::LazyLock};

/// Each line of a file in `rules/` holds these fields, split by ` | `.
#[derive(serde::Serialize)]
pub struct Rule {
    #[serde(rename = "rule")]
    pub id: &'static str,
    pub fires_when: &'static str,
    pub protects: &'static str,
    pub usual_cause: &'static str,
    pub mend: &'static str,
}

impl Rule {
    pub fn sections(&self) -> [(&'static str, &'static str); 4] {
        [
            ("Fires when", self.fires_when),
            ("Protects", self.protects),
            ("Usual cause", self.usual_cause),
            ("To fix", self.mend),
        ]
    }
}

const FILES: &[&str] = &[
    include_str!("rules/workflow.txt"),
    include_str!("rules/run.txt"),
    include_str!("rules/manifest.txt"),
    include_str!("rules/weights.txt"),
    include_str!("rules/onnx.txt"),
    include_str!("rules/text.txt"),
    include_str!("rules/debug.txt"),
    include_str!("rules/export.txt"),
    include_str!("rules/trace.txt"),
    include_str!("rules/file.txt"),
];

pub fn rules() -> impl Iterator<Item = Rule> {
    FILES.iter().flat_map(|file| file.lines()).map(|line| {
        let fields: Vec<_> = line.split(" | ").collect();
        let [id, fires_when, protects, usual_cause, mend] = fields[..] else {
            panic!("not five fields: {line}")
        };
        Rule { id, fires_when, protects, usual_cause, mend }
    })
}

pub fn rule(id: &str) -> Option<&'static Rule> {
    static BY_ID: LazyLock<HashMap<&str, Rule>> = LazyLock::new(|| rules().map(|rule| (rule.id, rule)).collect());
    BY_ID.get(id)
}
