//! The interface while its path is still being read.
#![cfg(target_os = "linux")]

use std::{
    fs::{self, File},
    io::Write,
    os::fd::AsRawFd,
};

use crate::{
    support::{Scratch, fixture},
    terminal::Terminal,
};

/// From `linux/fcntl.h`.
const F_SETSIG: libc::c_int = 10;

/// A model whose readers wait, as on a slow disk, since we hold a lease on it.
struct SlowModel {
    file: File,
    path: String,
    _folder: Scratch,
}

impl SlowModel {
    fn new() -> Self {
        let bytes = fs::read(fixture("shapes/unet/model.onnx")).unwrap();
        let folder = Scratch::empty();
        let path = folder.path("slow.onnx");
        let mut file = File::create(&path).unwrap();
        file.write_all(&bytes).unwrap();
        let slow = Self { file, path, _folder: folder };
        // The signal that tells of a reader would end the tests, and this one is ignored.
        slow.control(F_SETSIG, libc::SIGURG);
        slow.control(libc::F_SETLEASE, libc::F_WRLCK);
        slow
    }

    fn control(&self, command: libc::c_int, argument: libc::c_int) {
        // SAFETY: the descriptor is open, and these commands take a number.
        assert_eq!(unsafe { libc::fcntl(self.file.as_raw_fd(), command, argument) }, 0);
    }

    fn release(&self) {
        self.control(libc::F_SETLEASE, libc::F_UNLCK);
    }

    fn open(&self, flags: &[&str]) -> Terminal {
        let mut terminal = Terminal::open(&[&[&*self.path], flags].concat());
        terminal.see("slow.onnx").see("opening").see("q quit");
        terminal
    }

    /// The keys are pressed while the file is still being read.
    fn open_typing(&self, keys: &str) -> Terminal {
        let mut terminal = self.open(&[]);
        let at_first = terminal.text();
        terminal
            .press(keys)
            .until("the next second", |terminal| terminal.text() != at_first);
        self.release();
        terminal
    }
}

#[test]
fn the_first_frame_does_not_wait_for_the_file() {
    let slow = SlowModel::new();
    let mut terminal = slow.open(&[]);
    slow.release();
    terminal.see("Overview").press("q").ends_well();
}

#[test]
fn keys_that_are_typed_meanwhile_are_kept_and_a_q_in_a_search_does_not_quit() {
    SlowModel::new().open_typing("/to_q").see("/to_q");
}

#[test]
fn leaving_does_not_wait_for_the_file_and_is_no_pass() {
    for keys in ["q", "nq", ":why\x03"] {
        let slow = SlowModel::new();
        let mut terminal = slow.open(&[]);
        terminal.press(keys).ends_with(1);
        assert!(terminal.text().contains("left before slow.onnx had been read"), "{}", terminal.text());
    }
    let slow = SlowModel::new();
    slow.open(&[]).signal("TERM").ends_with(1);
}

#[test]
fn an_error_that_is_found_late_is_printed_on_a_restored_terminal() {
    let slow = SlowModel::new();
    let mut terminal = slow.open(&["--break", "no such ("]);
    slow.release();
    terminal.ends_with(2);
    assert!(terminal.text().contains("error"), "{}", terminal.text());
}

#[test]
fn a_filter_that_is_typed_before_the_census_ends_waits_for_it() {
    SlowModel::new().open_typing(":filter symbolic\r").see(", only symbolic");
}
