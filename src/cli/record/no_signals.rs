//! Standing in for the recorded program, on a system that has no signals.

use std::{
    io,
    process::{Command, ExitStatus},
};

pub fn stand_in_for(program: &mut Command) -> io::Result<ExitStatus> {
    program.status()
}

pub fn end_as(status: ExitStatus) -> ! {
    signal_hook::low_level::exit(status.code().unwrap_or(1))
}

pub fn take_back() {}
