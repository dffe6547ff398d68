//! `completions` and `man`, both made from the definition of the arguments.

use std::{fs, path::Path};

use clap::CommandFactory;
use clap_complete::Shell;

use super::{CommandResult, Outcome, Usage, args::Arguments};

fn printed(text: &[u8]) -> Outcome {
    Outcome { verbatim: String::from_utf8_lossy(text).into(), ..Outcome::default() }
}

pub fn completions(shell: Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), env!("CARGO_PKG_NAME"), &mut script);
    printed(&script)
}

pub fn man(folder: Option<&Path>) -> CommandResult {
    let mut page = Vec::new();
    let outcome = match folder {
        None => clap_mangen::Man::new(Arguments::command()).render(&mut page).map(|()| printed(&page)),
        Some(folder) => (fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder)))
        .map(|()| Outcome::default().line(format!("wrote the man pages to {}", folder.display()))),
    };
    outcome.map_err(|error| Usage(format!("cannot write the man pages: {error}")))
}
