use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use assert_cmd::Command;
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_lineage-tui");
pub const METADATA: &str = "inference_metadata.yaml";

pub fn fixture(name: &str) -> String {
    format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn takes_threads(arguments: &[&str]) -> bool {
    matches!(arguments, ["run" | "diff" | "bisect" | "repair" | "census", ..] | [_, "--script", ..])
}

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments).timeout(Duration::from_secs(300));
    // ONNX Runtime's idle threads spin, which doubles the cost of tests that run side by side.
    // The manual's tests and those in a terminal keep the default.
    if takes_threads(arguments) && !arguments.contains(&"--threads") {
        command.args(["--threads", "1"]);
    }
    command
}

pub struct Answer {
    pub status: i32,
    pub json: Value,
}

pub fn call(arguments: &[&str]) -> Answer {
    answer(&mut command(arguments))
}

pub fn answer(command: &mut Command) -> Answer {
    let output = command.arg("--json").output().unwrap();
    let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("no JSON: {output:?}"));
    Answer { status: output.status.code().unwrap(), json }
}

impl Answer {
    pub fn rules(&self, severity: &str) -> Vec<&str> {
        let findings = self.json["findings"].as_array().unwrap().iter();
        let mut rules: Vec<_> = findings
            .filter(|f| f["severity"] == severity)
            .map(|f| f["rule"].as_str().unwrap())
            .collect();
        rules.sort();
        rules.dedup();
        rules
    }

    /// What a script said.
    pub fn messages(&self) -> Vec<&str> {
        self.json["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|message| message.as_str().unwrap())
            .collect()
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.messages().iter().any(|message| message.contains(text)),
            "`{text}` is not in {:#?}",
            self.messages()
        );
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, 0, "{:#}", self.json);
        self
    }

    #[track_caller]
    pub fn fails(self, rule: &str, mentions: &[&str]) -> Self {
        assert_eq!((self.status, self.rules("error")), (1, vec![rule]), "{:#}", self.json);
        let text = self.json["findings"].to_string();
        mentions
            .iter()
            .for_each(|word| assert!(text.contains(word), "`{word}` is not in {text}"));
        self
    }
}

/// A scratch folder, perhaps with a copy of a fixture in it.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn empty() -> Self {
        Self(tempfile::Builder::new().prefix("é x").tempdir().unwrap())
    }

    pub fn of(name: &str) -> Self {
        let scratch = Self::empty();
        copy(Path::new(&fixture(name)), scratch.0.path());
        scratch
    }

    /// Copies another fixture over it.
    pub fn overlaid_with(self, name: &str) -> Self {
        copy(Path::new(&fixture(name)), self.0.path());
        self
    }

    pub fn root(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.root())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = PathBuf::from(self.path(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self.path(name)
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn edit_file(self, name: &str, from: &str, to: &str) -> Self {
        assert!(self.text(name).contains(from), "`{from}` is not in {name}");
        self.write(name, self.text(name).replacen(from, to, 1));
        self
    }

    #[track_caller]
    pub fn edit(self, from: &str, to: &str) -> Self {
        self.edit_file(METADATA, from, to)
    }

    pub fn check(&self) -> Answer {
        call(&["check", self.root()])
    }

    /// Carries out `:` commands, split by `;`, on the path.
    pub fn script(&self, path: &str, commands: &str, flags: &[&str]) -> Answer {
        call(
            &[
                &[path, "--script", &self.write("script", commands.replace(';', "\n"))],
                flags,
            ]
            .concat(),
        )
    }

    /// Outputs go to `out/`.
    pub fn run(&self, flags: &[&str]) -> Answer {
        call(&[&["run", self.root(), "--out", &self.path("out")], flags].concat())
    }

    pub fn array<T: npyz::Deserialize>(&self, name: &str) -> (Vec<u64>, Vec<T>) {
        let file = npyz::NpyFile::new(fs::File::open(self.path(name)).unwrap()).unwrap();
        (file.shape().to_vec(), file.into_vec().unwrap())
    }

    pub fn integers(&self, slot: &str) -> Vec<i64> {
        self.array(&format!("out/{slot}.npy")).1
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap(),
        }
    }
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
