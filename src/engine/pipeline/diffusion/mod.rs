//! A Stable Diffusion export: its graphs, with a scheduler and the small steps between them built in.

mod error;
mod inputs;
mod native;
mod plan;
mod ports;
mod schedule;
mod settings;
mod size;
mod solver;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use error::DiffusionError;
use native::Denoising;
use plan::Models;
use ports::ExportedGraph;
use schedule::Scheduler;
use settings::{SCHEDULER, SCHEDULER_CONFIG, SchedulerSettings};

use super::{
    InputForm, Kind, OpenError, Opening, Pipeline, Prepared, Request,
    flags::{GUIDANCE, NEGATIVE_PROMPT, PROMPT, SEED, STEPS},
    native::setup,
    values::supply_of,
};
use crate::{
    engine::{pipeline::graph_file::open_graph, run::SettingGroup},
    finding::Finding,
    format::{
        diffusers::{Export, Family, INDEX},
        files::has_extension,
        workflow::Folder,
    },
    graph::workflow::{Program, ValueId},
    tensor::Tensor,
};

pub const KIND: Kind = Kind {
    noun: "an export",
    marker: Some(INDEX),
    flags: &[
        &PROMPT,
        &NEGATIVE_PROMPT,
        &SEED,
        &STEPS,
        &GUIDANCE,
        &size::SIZE,
        &SCHEDULER,
        &SCHEDULER_CONFIG,
    ],
    takes_pins: false,
    recognise,
    open,
    read_metadata: None,
};

struct Diffusion {
    export: Export,
    models: Models,
    program: Arc<Program>,
}

fn recognise(path: &Path) -> Option<PathBuf> {
    if path.is_dir() {
        return path.join(INDEX).symlink_metadata().is_ok().then(|| path.into());
    }
    path.ends_with(INDEX).then(|| path.with_file_name(""))
}

/// Refuses a folder of which a graph cannot be read, since the graphs' ports shape the plan.
fn open(path: &Path, _: &Request) -> Opening {
    let export = Export::read(Folder::new(path))?;
    let models = open_graphs(&export, path)?;
    let plan = plan::plan(export.family, &models)?;
    let mut program = Program::new(plan, export.folder.clone());
    for (name, model) in &models {
        program.attach(name, model.clone());
    }
    program.read_files();
    Ok(Arc::new(Diffusion { export, models, program: program.into() }))
}

fn open_graphs(export: &Export, path: &Path) -> Result<Models, OpenError> {
    let second_encoder = (export.family == Family::Xl).then_some("text_encoder_2");
    let mut models = Models::new();
    let mut faults = Vec::new();
    for component in ["text_encoder", "unet", "vae_decoder"].into_iter().chain(second_encoder) {
        let file = plan::graph_file(component);
        match open_graph(&export.folder, &file) {
            Ok(model) => _ = models.insert(component, Arc::new(model)),
            Err(why) => faults.push(DiffusionError::Graph { component, file, why }.into()),
        }
    }
    if models.is_empty() && is_pytorch(path) {
        return Err(DiffusionError::Pytorch { folder: path.into() }.into());
    }
    if faults.is_empty() {
        Ok(models)
    } else {
        Err(OpenError::Refused(faults))
    }
}

fn is_pytorch(folder: &Path) -> bool {
    let entries = fs::read_dir(folder.join("unet")).into_iter().flatten().flatten();
    let mut files = entries.map(|entry| entry.path());
    files.any(|file| has_extension(&file, "safetensors") || has_extension(&file, "bin"))
}

impl Diffusion {
    fn scheduler(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Scheduler, DiffusionError> {
        let settings = SchedulerSettings::resolve(&self.export, request, warnings)?;
        let default_steps = if self.export.family == Family::LatentConsistency {
            4
        } else {
            50
        };
        Scheduler::new(settings, request.parse(&STEPS, "a whole number")?.unwrap_or(default_steps))
    }
}

impl Pipeline for Diffusion {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    fn program(&self) -> &Arc<Program> {
        &self.program
    }

    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding> {
        request.check_inputs_are_named("noise")?;
        let scheduler = self.scheduler(request, warnings)?;
        let tensors = inputs::gather(&self.program, &self.export, &scheduler, request, warnings)?;
        let mut settings = SettingGroup::new("scheduler", "Scheduler");
        settings.list.clone_from(&scheduler.settings.list);
        let scaling_factor = self.export.scaling_factor;
        let denoising = Arc::new(Denoising { scheduler, scaling_factor });
        let setup = setup(&self.program.plan, settings, denoising, |name| ExportedGraph(self.models[name].clone()));
        Ok(Prepared { supply: supply_of(tensors), setup })
    }

    fn input_form(&self, input: &str) -> InputForm {
        match input {
            "prompt_tokens" => InputForm::Text(&PROMPT),
            _ => InputForm::Value,
        }
    }

    fn derived_inputs(&self, input: &str, tensor: &Tensor) -> Vec<(ValueId, Tensor)> {
        match self.program.plan.input_named("is_guided") {
            Some(slot) if input == "guidance_scale" => vec![(slot.value, inputs::truth(tensor.stats().max > 1.0))],
            _ => Vec::new(),
        }
    }

    fn trial_request(&self) -> Option<Request> {
        Some(Request::default().with(&PROMPT, ""))
    }
}
