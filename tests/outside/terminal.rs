//! The binary in a pseudo-terminal. The benchmark uses this too.

use std::{
    io::{Read, Write},
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(if option_env!("CI").is_some() { 120 } else { 15 });

pub struct Terminal {
    pub parser: vt100::Parser,
    pub raw: Vec<u8>,
    /// When the last of those bytes came, before they were parsed.
    pub arrival: Instant,
    pub patience: Duration,
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keys: Box<dyn Write + Send>,
    output: Receiver<(Instant, Vec<u8>)>,
    modes_before: String,
    /// Whatever a key saves goes here.
    pub folder: TempDir,
}

impl Terminal {
    pub fn open(arguments: &[&str]) -> Self {
        Self::open_with(arguments, (80, 24), &[])
    }

    pub fn open_with(arguments: &[&str], size: (u16, u16), variables: &[(&str, &str)]) -> Self {
        Self::running(env!("CARGO_BIN_EXE_lineage-tui"), arguments, size, variables)
    }

    pub fn running(program: &str, arguments: &[&str], (cols, rows): (u16, u16), variables: &[(&str, &str)]) -> Self {
        let pair = portable_pty::native_pty_system()
            .openpty(PtySize { rows, cols, ..PtySize::default() })
            .unwrap();
        let mut command = CommandBuilder::new(program);
        let folder = TempDir::new().unwrap();
        command.cwd(folder.path());
        command.args(arguments);
        ["NO_COLOR", "TMUX", "TERM_PROGRAM", "LC_TERMINAL"]
            .iter()
            .for_each(|name| command.env_remove(name));
        let usual = [
            ("TERM", "xterm-256color"),
            ("LC_ALL", "C.UTF-8"),
            ("COLORTERM", "truecolor"),
        ];
        usual.iter().chain(variables).for_each(|(name, value)| command.env(name, value));
        let modes_before = format!("{:?}", pair.master.get_termios());
        let child = pair.slave.spawn_command(command).unwrap();
        let (mut reader, (sender, output)) = (pair.master.try_clone_reader().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                _ = sender.send((Instant::now(), buffer[..count].to_vec()));
            }
        });
        let (parser, keys) = (
            vt100::Parser::new(rows.try_into().unwrap(), cols.try_into().unwrap(), 0),
            pair.master.take_writer().unwrap(),
        );
        Self {
            parser,
            raw: Vec::new(),
            arrival: Instant::now(),
            patience: PATIENCE,
            child,
            master: pair.master,
            keys,
            output,
            modes_before,
            folder,
        }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        // If the program has ended, whatever is expected next says so.
        _ = self.keys.write_all(keys.as_bytes());
        self
    }

    pub fn resize(&mut self, cols: u16, rows: u16) {
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
    }

    pub fn text(&self) -> String {
        self.parser.screen().contents()
    }

    pub fn take(&mut self, patience: Duration) -> bool {
        let Ok((arrival, bytes)) = self.output.recv_timeout(patience) else {
            return false;
        };
        self.arrival = arrival;
        self.parser.process(&bytes);
        self.raw.extend(bytes);
        true
    }

    /// Takes in all that has been written so far.
    pub fn catch_up(&mut self) {
        while self.take(Duration::ZERO) {}
    }

    #[track_caller]
    pub fn until_any_byte(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> &mut Self {
        let deadline = Instant::now() + self.patience;
        while !holds(self) {
            assert!(
                self.take(deadline.saturating_duration_since(Instant::now())),
                "never saw {what}:\n{}",
                self.text()
            );
        }
        self
    }

    /// Judges only whole frames, which end by hiding or showing the cursor.
    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> &mut Self {
        let is_whole = |raw: &[u8]| {
            raw.ends_with(b"?25l") || raw[raw.len().saturating_sub(20)..].windows(4).any(|end| end == b"?25h")
        };
        self.until_any_byte(what, |terminal| is_whole(&terminal.raw) && holds(terminal))
    }

    #[track_caller]
    pub fn see(&mut self, text: &str) -> &mut Self {
        self.until(text, |terminal| terminal.text().contains(text))
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, name: &str) -> &mut Self {
        std::process::Command::new("sh")
            .arg("-c")
            .arg(format!("kill -{name} {}", self.child.process_id().unwrap()))
            .status()
            .unwrap();
        self
    }

    /// Waits for the end, and requires that the terminal is as it was.
    #[track_caller]
    pub fn ends_well(&mut self) {
        self.ends_with(0);
    }

    #[track_caller]
    pub fn ends_with(&mut self, status: i32) {
        while self.take(self.patience) {}
        assert_eq!(self.output.try_recv(), Err(TryRecvError::Disconnected), "it hangs:\n{}", self.text());
        assert_eq!(
            self.child
                .try_wait()
                .unwrap()
                .or_else(|| self.child.wait().ok())
                .unwrap()
                .exit_code(),
            status as u32,
            "{}",
            self.text()
        );
        let screen = self.parser.screen();
        assert!(!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste());
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        assert_eq!(format!("{:?}", self.master.get_termios()), self.modes_before);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
    }
}
