//! `completions` and `man`, both made from the definition of the arguments, and `licenses`.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::{CommandResult, Outcome, Usage, args::Arguments};
use crate::format::files::{Batch, Content};

fn printed(text: &[u8]) -> Outcome {
    Outcome {
        verbatim: String::from_utf8_lossy(text).into(),
        ..Outcome::default()
    }
}

pub fn completions(shell: Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), env!("CARGO_PKG_NAME"), &mut script);
    printed(&script)
}

pub fn man(folder: Option<&Path>) -> CommandResult {
    let Some(folder) = folder else {
        let mut page = Vec::new();
        Man::new(Arguments::command())
            .render(&mut page)
            .expect("writing to memory cannot fail");
        return Ok(printed(&page));
    };
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let mut batch = Batch::new("man", folder);
    let staged = command.get_subcommands().chain([&command]).try_for_each(|command| {
        let page = Man::new(command.clone());
        batch.add(&folder.join(page.get_filename()), Content::Other, |file| page.render(file))
    });
    staged.and_then(|()| batch.commit()).map_err(|error| Usage(error.to_string()))?;
    Ok(Outcome::default().line(format!("wrote the man pages to {}", folder.display())))
}

/// The texts are built in, so that they go wherever the binary is copied.
pub fn licenses() -> Outcome {
    let parts = [
        concat!("lineage-tui is licensed under ", env!("CARGO_PKG_LICENSE"), ", at your option.\n"),
        include_str!("../../LICENSE-MIT"),
        include_str!("../../LICENSE-APACHE"),
        include_str!("../../THIRD-PARTY-NOTICES.txt"),
    ];
    printed(parts.join("\n").as_bytes())
}
