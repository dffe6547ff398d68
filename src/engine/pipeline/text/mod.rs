//! A language model, or Whisper: a decoder that is run once for each token, perhaps after an encoder.

mod audio;
mod cache;
pub mod chat;
mod decoder;
mod flags;
mod generated;
mod inputs;
mod language;
pub mod names;
mod native;
mod plan;
mod ports;
mod prompt;
mod sampler;
mod settings;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use decoder::GraphBackend;
pub use flags::VARIANT;
pub use generated::{Generated, Stream};
pub use language::Language;
use native::{Native, NativeBackend};
use ports::{Graphs, Rewrite};
use settings::Generation;
use typed_index_collections::TiVec;

use super::{Extent, Flag, Kind, Opening, Pipeline, Prepared, Request, flags::PROMPT, values::supply_of};
use crate::{
    engine::run::{Backend, Setup},
    finding::Finding,
    format::text::{CONFIG, GENAI_CONFIG, GraphFiles, TextFolder, is_text_folder},
    graph::workflow::{ComponentId, Program, ValueId},
};

pub const KIND: Kind = Kind {
    noun: "a text model",
    marker: Some("config.json with ONNX graphs"),
    flags: flags::ALL,
    recognise,
    open,
};

struct Text {
    folder: TextFolder,
    graphs: Arc<Graphs>,
    language: Language,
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

fn open(path: &Path, _: Extent, request: &Request) -> Opening {
    let folder = TextFolder::read(path)?;
    let files = GraphFiles::find(&folder, request.get(&VARIANT))?;
    Ok(Arc::new(Text::open(folder, files, None)?))
}

impl Language {
    /// The same model, with each of its decoders rewritten.
    pub fn reopen(&self, rewrite: Rewrite) -> Result<Arc<dyn Pipeline>, Finding> {
        Ok(Arc::new(Text::open(TextFolder::read(&self.path)?, self.files.clone(), Some(rewrite))?))
    }
}

impl Text {
    fn open(folder: TextFolder, files: GraphFiles, rewrite: Option<Rewrite>) -> Result<Self, Finding> {
        let graphs = Graphs::open(&folder, &files, rewrite)?;
        let tokenizer = folder.tokenizer()?;
        let detects_language = graphs.takes_sound() && !settings::language_tokens(&folder, &tokenizer).is_empty();
        let (plan, setup_invocations) = plan::plan(&graphs, detects_language);
        let language = Language::new(&folder, files, &graphs, tokenizer, setup_invocations);
        let mut program = Program::new(plan, folder.folder.clone());
        for graph in graphs.all() {
            program.attach(graph.component, graph.model.clone());
        }
        program.read_files();
        Ok(Self {
            folder,
            graphs: graphs.into(),
            language,
            program: program.into(),
        })
    }

    fn backends(&self, generation: &Arc<Generation>) -> TiVec<ComponentId, Arc<dyn Backend>> {
        let mut backends: TiVec<ComponentId, Arc<dyn Backend>> = TiVec::new();
        for (name, _) in &self.program.plan.components {
            backends.push(match Native::named(name) {
                Some(native) => Arc::new(NativeBackend { native, generation: generation.clone() }),
                None => Arc::new(GraphBackend::new(self.graphs.clone(), name)),
            });
        }
        backends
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
        let mut settings = settings::Reader::new(&self.folder, request, warnings)?;
        let tokenizer = &self.language.tokenizer;
        let start = inputs::add_prompt(&mut tensors, &self.folder, &self.graphs, tokenizer, &mut settings)?;
        let generation = Arc::new(settings.generation(start)?);
        inputs::add_rest(&mut tensors, &self.graphs, &generation);
        let setup = Setup {
            backends: self.backends(&generation),
            settings: Some(settings.finish()),
            tape: None,
        };
        Ok(Prepared { supply: supply_of(tensors), setup })
    }

    fn text_flag(&self, input: &str) -> Option<&'static Flag> {
        match input {
            names::PROMPT_TOKENS => Some(&PROMPT),
            names::FEATURES => Some(&flags::AUDIO),
            _ => None,
        }
    }

    fn trial_request(&self) -> Option<Request> {
        (!self.graphs.takes_sound()).then(|| Request::default().with(&PROMPT, "a"))
    }

    fn main_state(&self) -> Option<ValueId> {
        self.program.plan.values_named("input_ids").first().copied()
    }

    fn language(&self) -> Option<&Language> {
        Some(&self.language)
    }
}
