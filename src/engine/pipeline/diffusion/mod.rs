//! A diffusers export: its graphs, with a scheduler and the small steps between them built in.

mod error;
mod inputs;
mod job;
mod native;
mod packing;
mod pictures;
mod plan;
mod ports;
mod prompts;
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
use job::{Job, MASK, MASK_IMAGE, START_IMAGE, STRENGTH};
use plan::{ENCODER, Models};
use ports::ExportedGraph;
use settings::{SCHEDULER, SCHEDULER_CONFIG};

use super::{
    InputForm, Kind, OpenError, Opening, Pipeline, Prepared, Request,
    flags::{GUIDANCE, IMAGE, NEGATIVE_PROMPT, PROMPT, SEED, STEPS},
    native::setup,
    values::supply_of,
};
use crate::{
    engine::{
        pipeline::graph_file::open_graph,
        run::{Run, SettingGroup},
    },
    finding::Finding,
    format::{
        diffusers::{Export, Family, INDEX},
        files::has_extension,
        workflow::Folder,
    },
    graph::workflow::{Program, ValueId},
    tensor::Tensor,
};

/// A smaller graph stays loaded when the run is done with it, since a fork may want it again.
const UNLOADED_FROM_BYTES: usize = 64 << 20;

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
        &IMAGE,
        &STRENGTH,
        &MASK,
        &prompts::MAX_SEQUENCE_LENGTH,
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
    /// The plan has the steps for this one only.
    job: Job,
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
fn open(path: &Path, request: &Request) -> Opening {
    let export = Export::read(Folder::new(path))?;
    let mut models = open_graphs(&export, path, &components(&export))?;
    let job = match plan::takes_mask(&export, &models[export.family.denoiser()])? {
        true => Job::Inpainting,
        false => Job::of(request),
    };
    if job != Job::TextToImage {
        models.extend(open_graphs(&export, path, &[ENCODER])?);
    }
    let plan = plan::plan(&export, job, &models)?;
    let mut program = Program::new(plan, export.folder.clone());
    for (name, model) in &models {
        program.attach(name, model.clone());
    }
    program.read_files();
    Ok(Arc::new(Diffusion { export, job, models, program: program.into() }))
}

/// Those that every run calls.
fn components(export: &Export) -> Vec<&'static str> {
    let mut components = vec!["text_encoder", export.family.denoiser(), "vae_decoder"];
    if !matches!(export.family, Family::StableDiffusion | Family::LatentConsistency) {
        components.push("text_encoder_2");
    }
    if export.has_third_encoder {
        components.push("text_encoder_3");
    }
    components
}

fn open_graphs(export: &Export, path: &Path, components: &[&'static str]) -> Result<Models, OpenError> {
    let mut models = Models::new();
    let mut faults = Vec::new();
    for &component in components {
        let file = plan::graph_file(component);
        match open_graph(&export.folder, &file) {
            Ok(model) => _ = models.insert(component, Arc::new(model)),
            Err(why) => faults.push(DiffusionError::Graph { component, file, why }.into()),
        }
    }
    if models.is_empty() && components.iter().any(|component| is_pytorch(&path.join(component))) {
        return Err(DiffusionError::Pytorch { folder: path.into() }.into());
    }
    if faults.is_empty() {
        Ok(models)
    } else {
        Err(OpenError::Refused(faults))
    }
}

fn is_pytorch(folder: &Path) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files = entries.map(|entry| entry.path());
    files.any(|file| has_extension(&file, "safetensors") || has_extension(&file, "bin"))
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
        match Job::of(request) {
            Job::Inpainting if self.job != Job::Inpainting => Err(DiffusionError::LatePicture { flag: MASK.name }),
            asked if asked > self.job => Err(DiffusionError::LatePicture { flag: IMAGE.name }),
            _ => Ok(()),
        }?;
        let (tensors, denoising) = inputs::gather(&self.program, &self.export, self.job, request, warnings)?;
        let mut settings = SettingGroup::new("scheduler", "Scheduler");
        settings.list.clone_from(&denoising.scheduler.settings.list);
        let plan = &self.program.plan;
        let mut setup =
            setup(plan, settings, Arc::new(denoising), |name| ExportedGraph(self.models.get(name).cloned()));
        let large = self
            .models
            .iter()
            .filter(|(_, model)| model.stored_bytes() >= UNLOADED_FROM_BYTES);
        setup.unloadable = large.filter_map(|(name, _)| plan.component_named(name)).collect();
        Ok(Prepared { supply: supply_of(tensors), setup })
    }

    fn input_form(&self, input: &str) -> InputForm {
        match input {
            "prompt_tokens" => InputForm::Text(&PROMPT),
            START_IMAGE => InputForm::File(&IMAGE),
            MASK_IMAGE => InputForm::File(&MASK),
            _ => InputForm::Value,
        }
    }

    fn latent_picture(&self, run: &Run, tensor: &Tensor) -> Option<Tensor> {
        let noise = run.value(self.program.plan.input_named("noise")?.value)?;
        packing::first_channels(tensor, packing::extents_of(noise)?, self.export.family == Family::Flux)
    }

    fn derived_inputs(&self, input: &str, tensor: &Tensor) -> Vec<(ValueId, Tensor)> {
        match self.program.plan.input_named("is_guided") {
            Some(slot) if input == "guidance_scale" => vec![(slot.value, inputs::truth(tensor.stats().max > 1.0))],
            _ => Vec::new(),
        }
    }

    fn trial_request(&self) -> Option<Request> {
        let mut request = Request::default().with(&PROMPT, "");
        // A run from a picture is tried as far as its files go, on a grey one.
        for (input, job) in [(START_IMAGE, Job::ImageToImage), (MASK_IMAGE, Job::Inpainting)] {
            if self.job >= job {
                request.set_input(input, "0.5".into());
            }
        }
        Some(request)
    }
}
