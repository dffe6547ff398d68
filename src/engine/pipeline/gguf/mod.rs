//! A GGUF, whose decoder is the user's own llama.cpp. The loop around it is that of any text model.

mod decoder;
mod error;
pub mod flags;
mod generator;
mod makeup;
mod plan;
mod prompt;

use std::{
    path::{self, Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use decoder::LlamaBackend;
use error::GgufError;
use serde_json::Value;

use super::{
    InputForm, Kind, Opening, Pipeline, Prepared, Request,
    capabilities::{Decoder, ForeignDecoder, TokenGenerator},
    flags::PROMPT,
    native::setup,
    open::OpenError,
    text::{
        inputs,
        names::PROMPT_TOKENS,
        native::row,
        settings::{SettingsReader, Start},
    },
    unreadable,
    values::supply_of,
};
use crate::{
    engine::{
        run::Setting,
        runtime::llama::{Llama, LlamaError, Vocabulary, locate},
    },
    finding::Finding,
    format::{
        config::Config,
        files::{has_extension, typed_path},
        text::TextFolder,
        weights::{WeightFile, WeightSet},
        workflow::Folder,
    },
    graph::workflow::{Program, ValueId},
    tensor::Tensor,
};

pub const KIND: Kind = Kind {
    noun: "a GGUF",
    marker: None,
    flags: flags::ALL,
    takes_pins: false,
    recognise,
    open,
    read_metadata: None,
};

/// The setting by which a record knows the file that it was made from.
pub const FILE_SETTING: &str = "gguf";

struct Gguf {
    /// The first of its splits, which is the one that llama.cpp is given.
    path: PathBuf,
    weights: WeightSet,
    decoder: Decoder,
    program: Arc<Program>,
    /// That of the latest run, with its `--llama-cpp`.
    llama: Mutex<Option<(Option<String>, Arc<Llama>)>>,
    /// Set once a run has started.
    vocabulary: OnceLock<Vocabulary>,
}

fn recognise(path: &Path) -> Option<PathBuf> {
    (!path.is_dir() && has_extension(path, "gguf")).then(|| path.into())
}

/// Only the header is read, and llama.cpp is not looked for. What it makes of the file is for it to say.
fn open(path: &Path, _: &Request) -> Opening {
    let weights = WeightSet::around(path, WeightFile::open(path).map_err(unreadable(path))?);
    if !weights.has_every_header() {
        return Err(OpenError::Refused(weights.findings()));
    }
    let Some(first) = weights.files.first().filter(|_| weights.is_gguf()) else {
        return Err(GgufError::OtherFormat { path: path.into() }.into());
    };
    let program = Program::new(plan::plan(&first.name), Folder::new(&path.with_file_name("")));
    Ok(Arc::new(Gguf {
        path: path.with_file_name(&first.name),
        weights,
        decoder: plan::decoder(),
        program: program.into(),
        llama: Mutex::default(),
        vocabulary: OnceLock::new(),
    }))
}

impl Gguf {
    fn llama(&self, request: &Request) -> Result<Arc<Llama>, LlamaError> {
        let named = request.get(&flags::LLAMA_CPP);
        let mut latest = self.llama.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, llama)) = latest.as_ref().filter(|(its_own, _)| its_own.as_deref() == named) {
            return Ok(llama.clone());
        }
        let library = locate(named.map(|path| typed_path(path.as_ref())).as_deref())?;
        let llama = Arc::new(Llama::new(library, &self.path));
        *latest = Some((named.map(str::to_owned), llama.clone()));
        Ok(llama)
    }

    fn vocabulary(&self, llama: &Llama) -> Result<&Vocabulary, LlamaError> {
        if let Some(vocabulary) = self.vocabulary.get() {
            return Ok(vocabulary);
        }
        let vocabulary = llama.vocabulary()?;
        Ok(self.vocabulary.get_or_init(|| vocabulary))
    }

    /// What the file says about generating, as transformers' configuration would say it.
    fn as_folder(&self, vocabulary: &Vocabulary) -> TextFolder {
        let context = makeup::own_key(&self.weights, "context_length").and_then(|text| text.parse::<u64>().ok());
        let config = [
            ("context_length".to_owned(), Value::from(context)),
            ("eos_token_id".to_owned(), Value::from(&vocabulary.end_tokens[..])),
        ];
        TextFolder::of_config(self.program.folder.path.as_path(), Config::from_iter(config))
    }

    fn prepare_run(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, GgufError> {
        let mut tensors = inputs::given(&self.program.plan, request)?;
        let (mut options, mut own_settings) = flags::options(request)?;
        let llama = self.llama(request)?;
        let vocabulary = self.vocabulary(&llama)?;
        if !tensors.contains_key(PROMPT_TOKENS) {
            tensors.insert(PROMPT_TOKENS.into(), row(&prompt::tokenize(&llama, vocabulary, request)?));
        }

        let folder = self.as_folder(vocabulary);
        let mut settings = SettingsReader::new(&folder, request, warnings)?.calling_config("the GGUF");
        settings.check_prompt_length(PROMPT_TOKENS, tensors[PROMPT_TOKENS].len())?;
        let length = tensors[PROMPT_TOKENS].len() + inputs::given_count(&tensors);
        let generation = settings.generation(Start { length, ..Start::default() })?;
        inputs::add_loop_inputs(&mut tensors, &generation);
        tensors
            .entry(plan::EMPTY_CACHE.into())
            .or_insert_with(|| Tensor::from_i64(vec![1, 0], []));
        options.capacity = length + generation.max_new_tokens;

        own_settings.extend(self.provenance(&llama)?);
        settings.found.list.extend(own_settings);
        let backend = |_: &str| LlamaBackend {
            llama: llama.clone(),
            options: options.clone(),
            size: vocabulary.size(),
        };
        let setup = setup(&self.program.plan, settings.found, Arc::new(generation), backend);
        Ok(Prepared { supply: supply_of(tensors), setup })
    }

    /// The build and the file, for the report and the record.
    fn provenance(&self, llama: &Llama) -> Result<[Setting; 2], LlamaError> {
        let library = llama.library.path.display().to_string();
        let origin = match llama.version()? {
            Some(version) => format!("{}; {version}", llama.library.found_by),
            None => llama.library.found_by.into(),
        };
        let file = path::absolute(&self.path)?.display().to_string();
        Ok([
            Setting::new("llama_cpp", library.into(), origin, flags::LLAMA_CPP.name),
            Setting::new(FILE_SETTING, file.into(), "the command line", ""),
        ])
    }
}

impl Pipeline for Gguf {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    fn program(&self) -> &Arc<Program> {
        &self.program
    }

    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding> {
        Ok(self.prepare_run(request, warnings)?)
    }

    fn as_token_generator(&self) -> Option<&dyn TokenGenerator> {
        Some(self)
    }

    fn as_foreign_decoder(&self) -> Option<&dyn ForeignDecoder> {
        Some(self)
    }

    fn input_form(&self, input: &str) -> InputForm {
        match input {
            PROMPT_TOKENS => InputForm::Text(&PROMPT),
            _ => InputForm::Value,
        }
    }

    fn main_state(&self) -> Option<ValueId> {
        self.program.plan.values_named(plan::INPUT_IDS).first().copied()
    }

    fn has_measurable_state(&self) -> bool {
        false
    }

    fn source_facts(&self) -> Vec<(&'static str, String)> {
        vec![("file", self.path.display().to_string())]
    }

    fn manifest_path(&self) -> Option<PathBuf> {
        None
    }
}
