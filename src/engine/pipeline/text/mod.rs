//! A language model, or Whisper: a decoder that is run once for each token, perhaps after an encoder.

pub(super) mod audio;
pub(super) mod cache;
pub mod chat;
mod decoder;
pub(super) mod error;
pub(super) mod flags;
mod generator;
pub(super) mod inputs;
mod makeup;
pub(super) mod names;
pub(super) mod native;
mod plan;
mod ports;
pub(super) mod prompt;
mod sampler;
pub(super) mod settings;
mod timestamps;
pub(super) mod token_loop;
pub(super) mod tokens;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use decoder::GraphBackend;
use error::TextError;
use ports::Graphs;
use timestamps::Timestamps;

use super::{
    InputForm, Kind, Opening, Pipeline, Prepared, Request,
    capabilities::{Decoder, Rewrite, Task, TaskAnswer, TokenGenerator},
    flags::{AUDIO, PROMPT},
    native::setup,
    values::supply_of,
};
use crate::{
    engine::run::Run,
    finding::Finding,
    format::{
        files::typed_path,
        text::{CONFIG, GENAI_CONFIG, GraphFiles, TextFolder, is_text_folder},
        tokenizer::Tokenizer,
    },
    graph::workflow::{Program, ValueId},
};

pub const KIND: Kind = Kind {
    noun: "a text model",
    marker: Some("config.json with ONNX graphs"),
    flags: flags::ALL,
    takes_pins: false,
    recognise,
    open,
    read_metadata: None,
};

struct Text {
    folder: TextFolder,
    files: GraphFiles,
    graphs: Arc<Graphs>,
    decoder: Decoder,
    tokenizer: Tokenizer,
    cleans_up_spaces: bool,
    /// Set if Whisper hears its sound window by window. Its run is then no one text, token after token.
    windows: Option<Timestamps>,
    /// How many invocations come before the first token's.
    setup_invocations: usize,
    program: Arc<Program>,
}

fn recognise(path: &Path) -> Option<PathBuf> {
    let is_configuration = path.ends_with(CONFIG) || path.ends_with(GENAI_CONFIG);
    let folder = if is_configuration {
        path.with_file_name(".")
    } else {
        path.to_owned()
    };
    (folder.is_dir() && is_text_folder(&folder)).then_some(folder)
}

fn open(path: &Path, request: &Request) -> Opening {
    let folder = TextFolder::read(path)?;
    let files = GraphFiles::find(&folder, request.variant())?;
    Ok(Arc::new(Text::open(folder, files, None, request)?))
}

impl Text {
    fn open(
        folder: TextFolder,
        files: GraphFiles,
        rewrite: Option<Rewrite>,
        request: &Request,
    ) -> Result<Self, TextError> {
        let graphs = Graphs::open(&folder, &files, rewrite)?;
        let tokenizer = folder.tokenizer()?;
        let detects_language = graphs.takes_sound() && !settings::language_tokens(&folder, &tokenizer).is_empty();
        let needs_windows = |timestamps: &Timestamps| {
            let is_long = |file| audio::outlasts_window(&typed_path(Path::new(file)), timestamps);
            graphs.takes_sound() && (request.is_on(&flags::TIMESTAMPS) || request.get(&AUDIO).is_some_and(is_long))
        };
        let windows = audio::timestamps_of(&folder, &tokenizer).filter(needs_windows);
        let (plan, setup_invocations) = plan::plan(&graphs, detects_language, windows.is_some());
        let mut program = Program::new(plan, folder.folder.clone());
        for graph in graphs.all() {
            program.attach(graph.component, graph.model.clone());
        }
        program.read_files();
        Ok(Self {
            decoder: generator::decoder_of(&graphs),
            cleans_up_spaces: folder.cleans_up_spaces(),
            windows,
            folder,
            files,
            graphs: graphs.into(),
            tokenizer,
            setup_invocations,
            program: program.into(),
        })
    }
}

impl Pipeline for Text {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    fn program(&self) -> &Arc<Program> {
        &self.program
    }

    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding> {
        let mut tensors = inputs::given(&self.program.plan, request)?;
        let mut settings = settings::SettingsReader::new(&self.folder, request, warnings)?;
        let start = self.add_prompt(&mut tensors, &mut settings)?;
        let generation = settings.generation(start)?;
        inputs::add_rest(&mut tensors, &self.graphs, &generation);
        let of_graph = |name: &str| GraphBackend::new(self.graphs.clone(), name);
        let setup = setup(&self.program.plan, settings.found, Arc::new(generation), of_graph);
        Ok(Prepared { supply: supply_of(tensors), setup })
    }

    fn as_token_generator(&self) -> Option<&dyn TokenGenerator> {
        self.windows.is_none().then_some(self)
    }

    fn as_task(&self) -> Option<&dyn Task> {
        self.graphs.takes_sound().then_some(self)
    }

    fn is_cache_output(&self, output: &str) -> bool {
        output.starts_with("present")
    }

    fn input_form(&self, input: &str) -> InputForm {
        match input {
            names::PROMPT_TOKENS => InputForm::Text(&PROMPT),
            names::FEATURES => InputForm::File(&AUDIO),
            _ => InputForm::Value,
        }
    }

    fn trial_request(&self) -> Option<Request> {
        (!self.graphs.takes_sound()).then(|| Request::default().with(&PROMPT, "a"))
    }

    fn main_state(&self) -> Option<ValueId> {
        self.program.plan.values_named("input_ids").first().copied()
    }

    fn has_measurable_state(&self) -> bool {
        false
    }
}

impl Task for Text {
    fn answer(&self, run: &Run) -> Option<TaskAnswer> {
        let output = |name| Some(run.output(&self.program.plan, name)?.contiguous());
        let Some(timestamps) = &self.windows else {
            let text = self.text(&output(names::TOKENS)?.integers()?);
            return Some(TaskAnswer::Transcript { text, segments: Vec::new() });
        };
        let tokens = output(names::SEGMENT_TOKENS)?.integers()?;
        let segments = timestamps.read(&output(names::SEGMENTS)?, &tokens, |ids| self.text(ids));
        Some(TaskAnswer::Transcript {
            text: segments.iter().map(|segment| &*segment.text).collect(),
            segments,
        })
    }
}
