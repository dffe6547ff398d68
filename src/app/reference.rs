//! Pages to read: the help, and facts about what is open.

use super::{App, Row, Scope, Tab, Tone, commands::VERBS};
use crate::{
    finding::listed,
    format::{
        workflow::Implementation,
        yaml::{Node, Value},
    },
    graph::{lineage::Lineage, workflow::Package},
    tensor::{byte_size, counted},
};

const MAX_SECTION_ROWS: usize = 2000;

/// The keys that apply now come first.
pub fn help(active: &[Scope]) -> Vec<Row> {
    let mut rows = Vec::new();
    let entry = |keys: String, help: &str| Row::prose(format!(" {keys:<17}"), Tone::Strong).then(help, Tone::Plain);
    for scope in active.iter().chain(Scope::ALL.iter().filter(|scope| !active.contains(scope))) {
        rows.push(Row::heading(scope.title()));
        rows.extend(scope.keys().map(|key| entry(key.keys.into(), key.help)));
        rows.push(Row::blank());
    }
    rows.push(Row::heading("Commands, after :"));
    rows.extend(VERBS.iter().map(|verb| entry(format!("{} {} ", verb.name, verb.arguments), verb.help)));
    rows
}

impl App {
    pub(super) fn info(&self) -> Vec<Row> {
        let package = self.opened.package.iter().flat_map(|package| package_info(package)).collect();
        let lineage =
            self.lineage.iter().flat_map(|tab| [tab.totals(), &manifest_info(&tab.lineage)].concat()).collect();
        let weights = self.weights.iter().flat_map(|tab| tab.metadata_rows().get(0)).collect();
        let mut parts: Vec<Vec<_>> = vec![package, lineage, weights];
        parts.retain(|part| !part.is_empty());
        if self.focus().tab() == Tab::Lineage {
            parts.reverse();
        }
        parts.join(&Row::blank())
    }
}

fn manifest_info(lineage: &Lineage) -> Vec<Row> {
    let (manifest, scope) = (lineage.manifest(), &lineage.manifest().scope);
    let mut rows = vec![
        Row::blank(),
        Row::fact("manifest", &lineage.document.source().name),
        Row::fact("true seal", lineage.seal.to_string()),
        Row::fact("model", format!("{}, profile {}", scope.model_family, scope.profile)),
        Row::fact(
            "runtime",
            format!("hf2q {}, mlx-native {}", manifest.runtime.hf2q_revision, manifest.runtime.mlx_native_version),
        ),
        Row::fact("included", listed(&scope.included_paths)),
    ];
    rows.extend(
        scope
            .excluded_paths
            .iter()
            .take(MAX_SECTION_ROWS)
            .map(|(path, reason)| Row::fact("excluded", format!("{path}: {reason}"))),
    );
    let artifacts = manifest.artifacts.iter().take(MAX_SECTION_ROWS);
    rows.extend(artifacts.map(|artifact| {
        Row::fact("artifact", format!("{}, {}, {}", artifact.artifact_id, artifact.role, byte_size(artifact.byte_len)))
    }));
    rows
}

fn package_info(package: &Package) -> Vec<Row> {
    let document = &package.document;
    let mut rows = vec![Row::fact("metadata", &document.source.name)];
    if !package.plan.is_lowered {
        rows.push(Row::fact("schema", format!("1.{}", document.version.0)));
        rows.extend(document.identity().map(|identity| Row::fact("identity", identity)));
    }
    rows.extend([Row::blank(), Row::heading("Components")]);
    for (id, (name, component)) in package.plan.components.iter().enumerate() {
        let what = match (&component.implementation, package.graph(id)) {
            (Implementation::Onnx { artifact }, Some(model)) => {
                format!("{artifact}, {}", counted(model.graph.node.len(), "node"))
            }
            (Implementation::Onnx { artifact }, None) => format!("{artifact}, not read"),
            (Implementation::Adapter { abi, version, .. }, _) => format!("adapter {abi} version {version}"),
            (Implementation::Binding, _) => "binding".into(),
        };
        rows.push(Row::of(name.to_string(), Tone::Plain).right(what, Tone::Dim));
    }
    for entry in document.tree.entries().filter(|entry| !matches!(&*entry.key, "pipeline" | "schema_version")) {
        rows.extend([Row::blank(), Row::heading(format!("{} (shown, but neither checked nor used)", entry.key))]);
        outline(&entry.key, &entry.node, 0, &mut rows);
    }
    rows
}

fn outline(label: &str, node: &Node, depth: usize, rows: &mut Vec<Row>) {
    let scalar = |node: &Node| match &node.value {
        Value::Null => Some("null".to_owned()),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Int(n) => Some(n.to_string()),
        Value::Float(x) => Some(x.to_string()),
        Value::Text(text) => Some(format!("{text:.500}")),
        Value::List(_) | Value::Map(_) => None,
    };
    let items = if let Value::List(items) = &node.value { Some(items) } else { None };
    let flat = scalar(node).or_else(|| Some(items?.iter().map(scalar).collect::<Option<Vec<_>>>()?.join(", ")));
    if rows.len() >= MAX_SECTION_ROWS {
        return;
    }
    rows.push(
        Row::prose(format!("{}{label}: ", "  ".repeat(depth)), Tone::Dim)
            .then(flat.clone().unwrap_or_default(), Tone::Plain),
    );
    node.entries().for_each(|entry| outline(&entry.key, &entry.node, depth + 1, rows));
    for (index, item) in items.filter(|_| flat.is_none()).into_iter().flat_map(|items| items.iter()).enumerate() {
        outline(&index.to_string(), item, depth + 1, rows);
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;
    use crate::finding::rules;

    fn assert_page_is(name: &str, text: &str) {
        let path = format!("{}/docs/{name}", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(&path, text).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == text,
            "{name} is out of date: run UPDATE_DOCS=1 cargo test --lib"
        );
    }

    #[test]
    fn the_key_reference_is_current() {
        let mut page =
            "# Keys and commands\n\nMade from the tables in `src/app/`. `?` shows the same in the program.\n"
                .to_owned();
        for scope in Scope::ALL {
            write!(page, "\n## {}\n\n| key | does |\n|---|---|\n", scope.title()).unwrap();
            scope
                .keys()
                .for_each(|key| writeln!(page, "| `{}` | {} |", key.keys.replace(' ', "` `"), key.help).unwrap());
        }
        page += "\n## Commands\n\nType them after `:`, or put one on each line of a `--script` file.\n\n| command | does |\n|---|---|\n";
        for verb in VERBS {
            writeln!(page, "| `{}` | {} |", format!("{} {}", verb.name, verb.arguments).trim(), verb.help).unwrap();
        }
        assert_page_is("keys.md", &page);
    }

    #[test]
    fn the_rule_reference_is_current() {
        let mut page =
            "# Rules\n\nMade from `src/finding/rules/`. `lineage-tui explain RULE` adds what a rule protects, \
            its usual cause and how to mend it.\n\n| rule | fires when |\n|---|---|\n"
                .to_owned();
        rules().for_each(|rule| writeln!(page, "| `{}` | {} |", rule.id, rule.fires_when).unwrap());
        assert_page_is("rules.md", &page);
    }
}
