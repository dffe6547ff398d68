//! The program's own `--help`: two screens of examples, commands and the names of the flags.
//!
//! The help of each command and the man page describe the flags.

use clap::Command;

const WIDTH: usize = 80;
const INDENT: &str = "  ";

const OPENING: &str = "\
A debugger for ONNX and GGUF models.

Usage: lineage-tui PATH [FLAGS]      open a model, a record or a manifest
       lineage-tui COMMAND [FLAGS]   `COMMAND --help` describes its flags

Examples:
  lineage-tui diagnose model/                 find why the answers are bad
  lineage-tui diagnose -- ./app cat.jpg       the same, for your own program
  lineage-tui demo                            step a built-in denoising loop
  lineage-tui export/ --prompt \"a cat\"        step your own
  lineage-tui check manifest.json             review a refused manifest
  lineage-tui census model.onnx               review a refused fold
";

const CLOSING: &str = "\
Exit status: 0 passed; 1 refused, failed or different; 2 wrong usage.
";

/// They are listed by name alone.
const SELDOM_USED: [&str; 6] = ["digest", "slice", "seal", "completions", "man", "licenses"];

/// `label`, and after it the words on as many lines as they take.
fn paragraph(label: &str, words: impl Iterator<Item = String>) -> String {
    let mut lines = vec![format!("{INDENT}{label}:")];
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + 1 + word.len() <= WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("{INDENT}{INDENT}{word}")),
        }
    }
    lines.join("\n") + "\n"
}

fn commands(program: &Command) -> String {
    let mut text = String::from("Commands:\n");
    for command in program
        .get_subcommands()
        .filter(|command| !SELDOM_USED.contains(&command.get_name()))
    {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        text += &format!("{INDENT}{:<10}{about}\n", command.get_name());
    }
    text + &paragraph("Also", SELDOM_USED.into_iter().map(str::to_owned))
}

fn flags(program: &Command) -> String {
    let mut groups = Vec::<(&str, Vec<String>)>::new();
    for flag in program.get_arguments().filter(|flag| !flag.is_hide_set()) {
        let Some(name) = flag.get_long() else { continue };
        let heading = flag.get_help_heading().unwrap_or("Every command");
        match groups.iter_mut().find(|(known, _)| *known == heading) {
            Some((_, names)) => names.push(format!("--{name}")),
            None => groups.push((heading, vec![format!("--{name}")])),
        }
    }
    let paragraphs = groups.into_iter().map(|(heading, names)| paragraph(heading, names.into_iter()));
    format!("Flags, which `lineage-tui demo --help` describes:\n{}", String::from_iter(paragraphs))
}

pub fn of(program: &Command) -> String {
    [OPENING, &commands(program), &flags(program), CLOSING].join("\n")
}
