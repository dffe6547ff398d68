//! Tests that hand the real driver a diagnosis of their own.

mod new_diagnosis;
mod panics;

use std::path::Path;

use super::{Driver, Inbox};
use crate::{
    cli::args::Interface,
    engine::{
        background::jobs::load,
        open::{Opener, Source},
    },
};

fn stories() -> Opener {
    Opener::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/stories"))
}

fn driver(options: &Interface, script: &[&str]) -> Driver {
    let source = Source::Path(stories());
    let script = script.iter().map(|&line| line.to_owned()).collect();
    Driver::new(load(&source).unwrap(), source, options, script, Inbox::open())
}

fn settle(driver: &mut Driver) {
    while driver.app.is_busy() {
        driver.take_in();
    }
}
