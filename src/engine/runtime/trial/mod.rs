//! Running a model in a child process, so that a crash or a hang of ONNX Runtime is an answer and not our end.
//!
//! The child serves one trial after another until it dies. Models and tensors reach it through a temporary folder.

mod child;

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    ptr,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

pub use child::serve_if_child;
use prost::Message;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::rules::BISECT_TRIAL;
use crate::{
    engine::task::{Optimize, Progress, Settings},
    finding::Finding,
    format::onnx::{
        Model,
        proto::{GraphProto, TensorProto},
    },
    tensor::Tensor,
};

/// Makes this program the child.
const CHILD_VARIABLE: &str = "LINEAGE_TUI_TRIALS";
const POLL: Duration = Duration::from_millis(50);
const MODEL: &str = "model";
const INPUTS: &str = "inputs";
const OUTPUTS: &str = "outputs";
const OPTIMISED: &str = "optimised.onnx";

pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(300);

pub type Named = Vec<(String, Tensor)>;

/// How a model is loaded.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub optimize: Optimize,
    pub disabled: Vec<String>,
    pub provider: String,
    threads: Option<usize>,
    config_entries: Vec<(String, String)>,
}

/// Each text says why.
pub enum Ending {
    /// The items of a sequence `s` are `s.0`, `s.1` and so on.
    Ran(Named),
    Unloadable(String),
    Failed(String),
    Crashed(String),
}

/// Each provider with its nodes, as [`Log::placements`](super::runtime::Log::placements) gives them.
pub type Placements = Vec<(String, Vec<String>)>;

#[derive(Serialize, Deserialize)]
struct Order {
    path: PathBuf,
    /// Whether the model is the one in the folder, with its external data beside `path`.
    is_in_folder: bool,
    setup: Setup,
    /// Whether to save the optimised graph in place of running it.
    only_optimises: bool,
    /// Whether the session stays loaded, for the next such order with this setup.
    stays_loaded: bool,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Ran,
    Optimised(Placements),
    Unloadable(String),
    Failed(String),
    Crashed(String),
    /// Something other than the model went wrong.
    Unable(String),
}

struct Worker {
    child: Child,
    replies: Receiver<Reply>,
}

pub struct Trials {
    folder: TempDir,
    worker: Option<Worker>,
    progress: Progress,
    time_limit: Duration,
    /// The model whose sessions the child keeps.
    loaded: Option<Arc<Model>>,
    pub count: usize,
}

impl Setup {
    pub fn of(settings: &Settings) -> Self {
        Self {
            optimize: settings.optimize,
            disabled: settings.disabled_optimizers.clone(),
            provider: settings.provider.clone(),
            threads: settings.threads,
            config_entries: settings.config_entries.clone(),
        }
    }

    pub fn at(&self, optimize: Optimize) -> Self {
        Self { optimize, ..self.clone() }
    }

    pub fn with_entry(&self, (key, value): (&str, &str)) -> Self {
        let mut setup = self.clone();
        setup.config_entries.push((key.into(), value.into()));
        setup
    }
}

impl Ending {
    /// None unless it ran.
    pub fn outputs(self) -> Named {
        match self {
            Self::Ran(outputs) => outputs,
            _ => Named::new(),
        }
    }

    /// `None` if it ran.
    pub fn why(&self) -> Option<&str> {
        match self {
            Self::Ran(_) => None,
            Self::Unloadable(why) | Self::Failed(why) | Self::Crashed(why) => Some(why),
        }
    }
}

fn unable(why: impl std::fmt::Display) -> Finding {
    Finding::error(&BISECT_TRIAL, format!("a trial could not be made: {why}"))
}

fn write_tensors(path: &Path, tensors: &Named) -> io::Result<()> {
    let initializer = tensors.iter().map(|(name, tensor)| TensorProto::of(name, tensor)).collect();
    fs::write(path, GraphProto { initializer, ..Default::default() }.encode_to_vec())
}

fn read_tensors(path: &Path) -> io::Result<Named> {
    let protos = GraphProto::decode(bytes::Bytes::from(fs::read(path)?))?.initializer;
    protos
        .iter()
        .map(|proto| Ok((proto.name().into(), proto.read_beside(path).map_err(io::Error::other)?)))
        .collect()
}

impl Worker {
    fn spawn(folder: &Path) -> io::Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command
            .env(CHILD_VARIABLE, folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        // Ctrl-C must not reach it, or its end would be taken for a crash.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().expect("the child's output is piped"));
        let (sender, replies) = mpsc::channel();
        // ONNX Runtime may print lines of its own.
        let lines = output.split(b'\n').map_while(Result::ok);
        thread::spawn(move || {
            lines
                .filter_map(|line| serde_json::from_slice(&line).ok())
                .try_for_each(|reply| sender.send(reply))
        });
        Ok(Self { child, replies })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Trials {
    pub fn new(progress: &Progress, time_limit: Duration) -> Result<Self, Finding> {
        Ok(Self {
            folder: tempfile::tempdir().map_err(unable)?,
            worker: None,
            progress: progress.clone(),
            time_limit,
            loaded: None,
            count: 0,
        })
    }

    /// From now on this model is loaded once for each setup, and not for each trial. `None` ends that.
    pub fn keep_loaded(&mut self, model: Option<&Arc<Model>>) {
        if self.loaded.as_ref().map(Arc::as_ptr) == model.map(Arc::as_ptr) {
            return;
        }
        // The sessions of the last model end with the child.
        if self.loaded.is_some() {
            self.worker = None;
        }
        self.loaded = model.cloned();
    }

    pub fn run(&mut self, model: &Model, inputs: &Named, setup: &Setup) -> Result<Ending, Finding> {
        write_tensors(&self.folder.path().join(INPUTS), inputs).map_err(unable)?;
        Ok(match self.ask(model, setup, false)? {
            Reply::Ran | Reply::Optimised(_) => {
                Ending::Ran(read_tensors(&self.folder.path().join(OUTPUTS)).map_err(unable)?)
            }
            Reply::Unloadable(why) => Ending::Unloadable(why),
            Reply::Failed(why) => Ending::Failed(why),
            Reply::Crashed(why) => Ending::Crashed(why),
            Reply::Unable(why) => return Err(unable(why)),
        })
    }

    /// The graph that the optimisers make, without its weights, or why there is none.
    pub fn optimise(&mut self, model: &Model, setup: &Setup) -> Result<Result<(Model, Placements), String>, Finding> {
        match self.ask(model, setup, true)? {
            Reply::Optimised(placements) => {
                let path = self.folder.path().join(OPTIMISED);
                let bytes = fs::read(&path).map_err(unable)?;
                Ok(Ok((Model::from_bytes(&path, bytes.into()).map_err(unable)?, placements)))
            }
            Reply::Unloadable(why) | Reply::Failed(why) | Reply::Crashed(why) => Ok(Err(why)),
            Reply::Unable(why) => Err(unable(why)),
            Reply::Ran => Err(unable("the model was run, and not saved")),
        }
    }

    fn ask(&mut self, model: &Model, setup: &Setup, only_optimises: bool) -> Result<Reply, Finding> {
        self.progress.check_cancelled()?;
        self.count += 1;
        if let Some(bytes) = &model.encoded {
            fs::write(self.folder.path().join(MODEL), bytes).map_err(unable)?;
        }
        let order = Order {
            path: model.path.clone(),
            is_in_folder: model.encoded.is_some(),
            setup: setup.clone(),
            only_optimises,
            stays_loaded: !only_optimises && self.loaded.as_deref().is_some_and(|loaded| ptr::eq(loaded, model)),
        };
        let mut worker = self
            .worker
            .take()
            .map_or_else(|| Worker::spawn(self.folder.path()), Ok)
            .map_err(unable)?;
        let line = serde_json::to_string(&order).map_err(unable)?;
        writeln!(worker.child.stdin.as_ref().expect("the child's input is piped"), "{line}").map_err(unable)?;
        let started = Instant::now();
        while started.elapsed() < self.time_limit {
            let reply = worker.replies.recv_timeout(POLL);
            self.progress.check_cancelled()?;
            match reply {
                Ok(reply) => {
                    self.worker = Some(worker);
                    return Ok(reply);
                }
                Err(RecvTimeoutError::Disconnected) => return death(&mut worker.child),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        Ok(Reply::Crashed(format!(
            "it hangs: there was no answer in {} s",
            self.time_limit.as_secs()
        )))
    }
}

fn death(child: &mut Child) -> Result<Reply, Finding> {
    let status = child.wait().map_err(unable)?;
    #[cfg(unix)]
    if std::os::unix::process::ExitStatusExt::signal(&status) == Some(libc::SIGKILL) {
        return Err(unable("its process was killed, perhaps for lack of memory"));
    }
    Ok(Reply::Crashed(format!(
        "the process ends with {}",
        status.to_string().trim_end_matches(" (core dumped)")
    )))
}
