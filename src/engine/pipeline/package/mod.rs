//! An onnx-genai package: a workflow file, and the graphs that it names.

mod adapters;
mod prompts;
mod roles;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    InputForm, Kind, Metadata, Opening, PathError, Pipeline, Prepared, Request,
    error::Cause,
    flags::{AUDIO, GUIDANCE, IMAGE, NEGATIVE_PROMPT, PROMPT, SEED, STEPS, Syntax},
    unreadable,
    values::{self, input_named},
};
use crate::{
    engine::run::{Backend, OnnxBackend, Ports, RunError, Sessions, Setup, Supplied, Supply},
    finding::{Finding, Source, accepted},
    format::{
        files::{self, has_extension},
        workflow::{Component, Document, Folder, Implementation, find_metadata},
        yaml,
    },
    graph::workflow::{InputSlot, Program},
    tensor::{DType, MAX_BUILT_BYTES, Tensor},
};

pub const KIND: Kind = Kind {
    noun: "a package",
    marker: Some("inference_metadata.yaml, .yml or .json"),
    flags: &[&PROMPT, &NEGATIVE_PROMPT, &SEED, &STEPS, &GUIDANCE, &IMAGE, &AUDIO],
    takes_pins: false,
    recognise,
    open,
    read_metadata: Some(read_metadata),
};

struct Package {
    document: Document,
    program: Arc<Program>,
}

fn recognise(path: &Path) -> Option<PathBuf> {
    if path.is_dir() {
        return find_metadata(path);
    }
    let is_json = path
        .file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case("inference_metadata.json"));
    (is_json || has_extension(path, "yaml") || has_extension(path, "yml")).then(|| path.into())
}

/// Reads no file but this one.
fn compile(file: &Path) -> Result<(Document, Program), PathError> {
    // One byte past the limit is enough for the reader to refuse it.
    let bytes = files::read_start(file, yaml::MAX_BYTES + 1).map_err(unreadable(file))?;
    let document = Document::read(Source::new(file.display().to_string(), bytes));
    let program = Program::compile(&document, Folder::new(file.parent().unwrap_or(file)));
    Ok((document, program))
}

fn read_metadata(file: &Path) -> Result<Metadata, PathError> {
    let (document, program) = compile(file)?;
    Ok(Metadata {
        identity: document.identity(),
        findings: program.findings(),
    })
}

fn open(file: &Path, _: &Request) -> Opening {
    let (document, mut program) = compile(file)?;
    if accepted(&document.findings) {
        program.read_files();
    }
    Ok(Arc::new(Package { document, program: program.into() }))
}

impl Pipeline for Package {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    fn program(&self) -> &Arc<Program> {
        &self.program
    }

    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding> {
        let plan = &self.program.plan;
        let mut given = Vec::new();
        for (name, text) in &request.inputs {
            given.push((input_named(plan, name)?, &**text));
        }
        for flag in [&SEED, &STEPS, &GUIDANCE, &IMAGE, &AUDIO] {
            if let Some(text) = request.get(flag) {
                given.push((roles::input_of(plan, flag)?, text));
            }
        }
        let mut supply = Supply::new();
        for (slot, text) in given {
            let value = value_of(slot, text)
                .map_err(|why| Finding::from(values::refusal(slot, text, why)).at(&slot.name.origin))?;
            roles::give(&mut supply, slot, value)?;
        }
        prompts::supply(&self.program, request, &mut supply, warnings)?;
        let backends = plan
            .components
            .iter()
            .map(|(_, component)| self.backend_of(component))
            .collect();
        let setup = Setup { backends, ..Setup::default() };
        Ok(Prepared { supply, setup })
    }

    fn assign(&self, request: &mut Request, name: &str, value: String) -> Result<(), Finding> {
        Ok(roles::assign(&self.program.plan, request, name, value)?)
    }

    fn input_form(&self, input: &str) -> InputForm {
        let flag = self.program.plan.input_named(input).and_then(roles::flag_of);
        match flag {
            Some(flag) if flag.syntax == Syntax::Text && prompts::tokenizer_path(&self.program.folder).is_ok() => {
                InputForm::Text(flag)
            }
            _ => InputForm::Value,
        }
    }

    fn identity(&self) -> Option<String> {
        self.document.identity()
    }

    fn source_facts(&self) -> Vec<(&'static str, String)> {
        let mut facts = vec![
            ("metadata", self.document.source.name.to_string()),
            ("schema", format!("1.{}", self.document.version.0)),
        ];
        facts.extend(self.identity().map(|identity| ("identity", identity)));
        facts
    }

    fn unused_sections(&self) -> Vec<&yaml::Entry> {
        let sections = self.document.tree.entries();
        sections
            .filter(|entry| !matches!(&*entry.key, "pipeline" | "schema_version" | "preprocessing" | "adapters"))
            .collect()
    }
}

impl Package {
    fn backend_of(&self, component: &Component) -> Arc<dyn Backend> {
        match &component.implementation {
            Implementation::Onnx { .. } => Arc::new(OnnxBackend),
            Implementation::Binding => Arc::new(Binding),
            Implementation::Adapter { abi, version, .. } => adapters::backend(abi, version, &self.document.tree),
            Implementation::BuiltIn | Implementation::Gguf { .. } => unreachable!("a workflow file has no such kind"),
        }
    }
}

/// An input of encoded media takes a picture's or a sound's file as it is.
fn value_of(slot: &InputSlot, text: &str) -> Result<Supplied, Cause> {
    let contract = &slot.input.contract;
    let dtype = contract.dtype.unwrap_or(DType::F32);
    let path = files::typed_path(Path::new(text));
    if dtype == DType::U8 && contract.rank == 1 && path.is_file() && !values::names_tensor_file(&path) {
        let bytes = files::read(&path, MAX_BUILT_BYTES)?;
        return Ok(Supplied::Tensor(Tensor::new(dtype, vec![bytes.len()], bytes)?));
    }
    values::parse(&slot.name, text, dtype)
}

/// Gives each output port the input of the same name.
struct Binding;

impl Backend for Binding {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        Ok(ports.output_names().filter_map(|port| ports.input(port).cloned()).collect())
    }
}
