//! Recording the making of a session: its model, its options and the weights that the program supplies.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::Write,
    path::{self, Path, PathBuf},
    process,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

use lineage_journal::{
    Error,
    frames::{self, Frame, Initializer, Loaded, Setup, key_of},
};

use crate::{model, recording::Recording, value::Value};

const DATA_FOLDER_KEY: &str = "session.model_external_initializers_file_folder_path";
/// A model's spare is a copy up to this size, which outlasts a change in place. A larger one is a hard link.
const MOST_COPIED_BYTES: usize = 32 << 20;
/// The options with these prefixes are ONNX Runtime's own, and hold no secret.
const OWN_PREFIXES: [&str; 4] = ["session.", "optimization.", "mlas.", "memory."];
/// The value of any other is left out if its key has one of these in it.
const SECRET_WORDS: [&str; 7] = ["auth", "credential", "key", "pass", "pwd", "secret", "token"];
/// Under it ONNX Runtime takes options from the model's metadata, where we do not see them.
const CONFIG_FROM_MODEL: &str = "ORT_LOAD_CONFIG_FROM_MODEL";

pub enum Source<'a> {
    Path(PathBuf),
    Bytes(&'a [u8]),
    /// The session was made in a way that gives us no model.
    Unknown,
    /// It is no session, but the part of a PyTorch module with this name.
    Module(String),
}

/// What a session is about to be made of.
pub struct Request<'a> {
    pub source: Source<'a>,
    pub site: String,
    /// Without the initializers and the files, which follow.
    pub setup: Setup,
    pub initializers: Vec<Supplied<'a>>,
    /// Files of external data that are given as bytes, by their locations.
    pub files: Vec<(String, &'a [u8])>,
}

#[derive(Clone)]
pub struct Supplied<'a> {
    pub name: String,
    pub is_external: bool,
    pub value: Value<'a>,
}

pub struct Session {
    pub id: u64,
    pub calls: AtomicU64,
    is_on_cpu: AtomicBool,
}

impl Session {
    /// Whether nothing but the processor touches its tensors.
    pub fn is_on_cpu(&self) -> bool {
        self.is_on_cpu.load(Ordering::Relaxed)
    }
}

impl Recording {
    /// `None` if `--only` leaves it out.
    pub fn begin_session(&self, request: Request) -> Result<Option<Session>, Error> {
        let component = self.component_of(&request.source);
        let only = &self.journal.settings.limits.only;
        if !only.is_empty() && !only.contains(&component) {
            return Ok(None);
        }
        let mut setup = request.setup;
        // A program may keep anything there under keys of its own.
        hide_secrets(&mut setup.config, |value| value.parse::<i16>().is_ok());
        setup.is_partly_known |= env::var_os(CONFIG_FROM_MODEL).is_some_and(|value| value == "1");
        for supplied in request.initializers {
            setup.initializers.push(self.keep_initializer(supplied)?);
        }
        for (location, bytes) in request.files {
            setup.files.insert(location, self.keep(bytes)?);
        }
        let id = self.journal.next_id();
        let session = frames::Session {
            id,
            component,
            process: process::id(),
            site: request.site,
            model: self.describe(&request.source, &setup)?,
            setup,
        };
        self.journal.turn()?.append(&Frame::Session(session.into()), &[])?;
        Ok(Some(Session { id, calls: 0.into(), is_on_cpu: false.into() }))
    }

    pub fn end_session(&self, session: &Session, mut loaded: Loaded) -> Result<(), Error> {
        session
            .is_on_cpu
            .store(loaded.providers == ["CPUExecutionProvider"], Ordering::Relaxed);
        loaded.session = session.id;
        // An address may have a password in it.
        hide_secrets(&mut loaded.options, |value| !value.contains("://"));
        self.journal.turn()?.append(&Frame::Loaded(loaded), &[])
    }

    /// Puts the bytes in the journal once, and gives their key.
    pub fn keep(&self, bytes: &[u8]) -> Result<String, Error> {
        let key = key_of(bytes);
        self.journal.keep(&key, bytes)?;
        Ok(key)
    }

    /// An adapter that cannot be read gets a key that nothing has, so that its calls are not replayed without it.
    pub fn keep_adapter(&self, path: &Path) -> Result<String, Error> {
        model::map(path).map_or(Ok(String::new()), |bytes| self.keep(&bytes))
    }

    fn keep_initializer(&self, Supplied { name, is_external, value }: Supplied) -> Result<Initializer, Error> {
        let (dtype, shape, key) = match value {
            Value::Numbers(numbers) => (numbers.dtype.name.into(), numbers.shape, Some(self.keep(&numbers.bytes)?)),
            Value::Unseen { dtype, shape } => (dtype, shape, None),
            _ => ("unknown".into(), Vec::new(), None),
        };
        Ok(Initializer { name, is_external, dtype, shape, key })
    }

    /// After the model's file, or its folder if the file is `model.onnx`, or the graph if it came as bytes.
    fn component_of(&self, source: &Source) -> String {
        let text = |name: Option<&std::ffi::OsStr>| name.map(|name| name.to_string_lossy().into_owned());
        let name = match source {
            Source::Module(name) => return name.clone(),
            Source::Unknown => None,
            Source::Bytes(bytes) => Some(self.models.facts(&key_of(bytes), bytes).graph_name.clone()),
            Source::Path(path) => match text(path.file_stem()) {
                Some(stem) if stem == "model" => {
                    let folder = path::absolute(path).unwrap_or_default();
                    text(folder.parent().and_then(Path::file_name))
                }
                stem => stem,
            },
        };
        name.filter(|name| !name.is_empty()).unwrap_or("model".into())
    }

    fn describe(&self, source: &Source, setup: &Setup) -> Result<Option<frames::Model>, Error> {
        let named_folder = setup.config.get(DATA_FOLDER_KEY).and_then(|folder| path::absolute(folder).ok());
        Ok(Some(match source {
            Source::Module(_) => return Ok(None),
            Source::Unknown => frames::Model::default(),
            Source::Bytes(bytes) => {
                let folder = named_folder.or(env::current_dir().ok()).unwrap_or_default();
                self.digested(self.keep(bytes)?, bytes, &folder, setup)
            }
            Source::Path(path) => self.describe_file(&path::absolute(path).unwrap_or_default(), named_folder, setup),
        }))
    }

    fn describe_file(&self, path: &Path, named_folder: Option<PathBuf>, setup: &Setup) -> frames::Model {
        let mut described = frames::Model::default();
        if let Ok(bytes) = model::map(path) {
            let folder = named_folder.unwrap_or(path.with_file_name(""));
            described = self.digested(key_of(&bytes), &bytes, &folder, setup);
            described.spare = self.make_spare(path, &described.key, &bytes).map(|spare| text_of(&spare));
        }
        frames::Model { path: Some(text_of(path)), ..described }
    }

    fn digested(&self, key: String, bytes: &[u8], folder: &Path, setup: &Setup) -> frames::Model {
        let facts = self.models.facts(&key, bytes);
        let on_disk = facts.locations.iter().filter(|location| !setup.files.contains_key(*location));
        let external = on_disk.map(|location| (location.clone(), model::key_of_file(&folder.join(location))));
        frames::Model {
            folder: text_of(folder),
            sha256: facts.sha256.clone(),
            key,
            external: external.collect(),
            ..frames::Model::default()
        }
    }

    /// One for each model, however many sessions and processes load it.
    fn make_spare(&self, path: &Path, key: &str, bytes: &[u8]) -> Option<PathBuf> {
        let spare = self.journal.settings.spares.as_ref()?.join(key);
        if spare.exists() {
            return Some(spare);
        }
        let made = if bytes.len() <= MOST_COPIED_BYTES && self.journal.claim_spare(bytes.len() as u64) {
            let copy = |mut file: File| file.write_all(bytes).inspect_err(|_| _ = fs::remove_file(&spare));
            File::create_new(&spare).and_then(copy)
        } else {
            fs::canonicalize(path).and_then(|real| fs::hard_link(real, &spare))
        };
        // Another process may have been quicker.
        (made.is_ok() || spare.exists()).then_some(spare)
    }
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// `is_harmless` judges a value whose key gives no cause for doubt.
fn hide_secrets(options: &mut BTreeMap<String, String>, is_harmless: fn(&str) -> bool) {
    for (key, value) in options {
        let key = key.to_lowercase();
        let is_own = OWN_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        let is_doubtful = SECRET_WORDS.iter().any(|word| key.contains(word)) || !is_harmless(value);
        if is_doubtful && !is_own {
            *value = "(not recorded)".into();
        }
    }
}
