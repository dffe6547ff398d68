//! The help.

use super::{Row, Scope, Tone, commands::verbs};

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
    rows.extend(verbs().map(|verb| entry(format!("{} {} ", verb.name, verb.arguments), verb.help)));
    rows
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;
    use crate::engine::catalogue::rules;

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
        for verb in verbs() {
            writeln!(page, "| `{}` | {} |", format!("{} {}", verb.name, verb.arguments).trim(), verb.help).unwrap();
        }
        assert_page_is("keys.md", &page);
    }

    #[test]
    fn the_rule_reference_is_current() {
        let mut page = "# Rules\n\n`lineage-tui explain RULE` adds what a rule protects, \
            its usual cause and how to fix it.\n\n| rule | fires when |\n|---|---|\n"
            .to_owned();
        rules()
            .iter()
            .for_each(|rule| writeln!(page, "| `{}` | {} |", rule.id, rule.fires_when).unwrap());
        assert_page_is("rules.md", &page);
    }
}
