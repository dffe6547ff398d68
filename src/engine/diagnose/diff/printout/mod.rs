//! What `diff` prints, in a file for each kind of comparison.

mod modules;
mod runs;
mod tokens;

use std::path::Path;

use super::Compared;
use crate::{engine::diagnose::Report, finding::Printout};

impl Report for Compared {
    fn printout(&self, _: &Path) -> Printout {
        match self {
            Self::Runs { record, difference } => Printout::of(&runs::Printed::new(record, difference)),
            Self::Text(comparison) => Printout::of(&tokens::Printed::of(comparison)),
            Self::Modules(comparison) => Printout::of(&modules::Printed::of(comparison)),
        }
    }
}
