//! From the flags to an export's inputs, and to the scheduler that goes with them.

use super::{
    error::DiffusionError,
    job::Job,
    native::{Denoising, FLUX_TIME_UNIT},
    pictures::Pictures,
    plan::ENCODER,
    ports::{extent, port_of},
    prompts,
    schedule::{Course, Scheduler},
    settings::SchedulerSettings,
    size::{Size, latent_size},
};
use crate::{
    engine::pipeline::{
        Request,
        flags::{GUIDANCE, NEGATIVE_PROMPT, STEPS},
        rules::{EXPORT_TIMESTEP, RUN_PROMPT},
        values::{Template, Tensors, given_tensors},
    },
    finding::Finding,
    format::diffusers::{Export, Family, rules::EXPORT_SETTING},
    graph::workflow::{InputSlot, Program},
    tensor::{DType, Tensor, random},
};

/// That of T5-XXL, for an export that states no other.
const USUAL_TEXT_WIDTH: usize = 4096;

/// The inputs so far. What the user gave is never replaced.
struct Inputs<'a> {
    program: &'a Program,
    export: &'a Export,
    job: Job,
    request: &'a Request,
    tensors: Tensors,
    warnings: &'a mut Vec<Finding>,
}

pub fn truth(flag: bool) -> Tensor {
    Tensor::from_bool(vec![1], flag)
}

pub fn gather(
    program: &Program,
    export: &Export,
    job: Job,
    request: &Request,
    warnings: &mut Vec<Finding>,
) -> Result<(Tensors, Denoising), DiffusionError> {
    let settings = SchedulerSettings::resolve(export, job, request, warnings)?;
    let template = |slot: &InputSlot| Template::of_one(slot.input.contract.dtype.unwrap_or(DType::F32));
    let tensors = given_tensors(&program.plan, request, template)?;
    let pictures = Pictures::read(job, request, &tensors)?;
    // The other pipelines of diffusers resize a picture to the model's own size.
    let keeps_size = job == Job::ImageToImage && !export.family.is_flow_matching();
    let of_picture = if keeps_size { pictures.size() } else { None };
    let size @ [height, width] = latent_size(program, export, request, tensors.get("noise"), of_picture)?;
    let mut inputs = Inputs { program, export, job, request, tensors, warnings };
    let denoising = inputs.denoising(settings, size)?;
    let scheduler = &denoising.scheduler;
    inputs.warn_of_timesteps(scheduler);
    inputs.warn_of_drawn_latent();
    inputs.warnings.extend(export.vae_conflicts()?);

    let channels = export.latent.channels;
    inputs.add_noise("noise", vec![1, channels, height, width], true)?;
    let for_each_step = vec![scheduler.timesteps.len(), 1, channels, height, width];
    inputs.add_noise("step_noise", for_each_step, scheduler.adds_noise())?;
    inputs.add_guidance()?;
    inputs.add("active", truth(true));
    let pixels = size.map(|side| side * export.latent.downscale);
    pictures.add_to(&mut inputs.tensors, pixels, inputs.warnings)?;
    // SDXL is told the original size, the corner of the crop and the target size.
    let [height, width] = pixels.map(|side| side as f32);
    inputs.add("time_ids", Tensor::from_f32(vec![1, 6], [height, width, 0.0, 0.0, height, width]));

    let has_negative = request.get(&NEGATIVE_PROMPT).is_some() || inputs.tensors.contains_key("negative_tokens");
    inputs.add("negative_is_zero", truth(export.has_zero_negative && !has_negative));
    prompts::add_tokens(program, export, request, &mut inputs.tensors, inputs.warnings)?;
    Ok((inputs.tensors, denoising))
}

impl Inputs<'_> {
    fn denoising(&self, settings: SchedulerSettings, [height, width]: Size) -> Result<Denoising, DiffusionError> {
        let Self { program, export, job, request, .. } = *self;
        let family = export.family;
        let course = Course {
            family,
            steps: request.parse(&STEPS, "a whole number")?.unwrap_or(job.defaults(family).steps),
            strength: job.strength(family, request)?,
            patches: (height / export.patch_size) * (width / export.patch_size),
        };
        let of_port = extent(&port_of(program, family.denoiser(), "encoder_hidden_states"), 2);
        let text_width = of_port.or(export.text_width).unwrap_or(USUAL_TEXT_WIDTH);
        Ok(Denoising {
            scheduler: Scheduler::new(settings, course)?,
            family,
            space: export.latent,
            starts_from_noise: job != Job::ImageToImage && course.strength == 1.0,
            absent_t5: [prompts::t5_length(program, family, request)?, text_width],
        })
    }

    fn add(&mut self, name: &str, tensor: Tensor) -> &Tensor {
        self.tensors.entry(name.into()).or_insert(tensor)
    }

    /// Noise that is not used gets no rows.
    fn add_noise(&mut self, input: &'static str, mut shape: Vec<usize>, is_used: bool) -> Result<(), DiffusionError> {
        match self.tensors.get(input) {
            Some(given) if given.shape() == shape => {
                let message = format!("`{input}` has no effect, since this scheduler adds no noise");
                self.warnings
                    .extend((!is_used).then(|| Finding::warning(&EXPORT_SETTING, message).about(input)));
                return Ok(());
            }
            Some(given) => return Err(DiffusionError::NoiseShape { input, shape, given: given.clone() }),
            None => {}
        }
        if !is_used {
            shape[0] = 0;
        }
        let noise = random::normal(shape, self.request.seed()?, input);
        self.add(input, noise.map_err(|why| DiffusionError::TooLarge { input, why })?);
        Ok(())
    }

    fn add_guidance(&mut self) -> Result<(), DiffusionError> {
        let family = self.export.family;
        let asked: Option<f32> = self.request.parse(&GUIDANCE, "a number")?;
        let scale = Tensor::from_f32(vec![1], [asked.unwrap_or(self.job.defaults(family).guidance)]);
        let scale = self.add("guidance_scale", scale).stats().max;
        if scale.is_nan() {
            return Err(DiffusionError::Guidance);
        }
        let ignores_scale = family == Family::Flux && port_of(self.program, "transformer", "guidance").dtype.is_none();
        if ignores_scale && asked.is_some_and(|scale| scale > 1.0) {
            let message = "the guidance has no effect, since this transformer has no port for it";
            self.warnings
                .push(Finding::warning(&EXPORT_SETTING, message).about("--guidance"));
        }
        let is_guided = scale > 1.0 && self.program.plan.input_named("is_guided").is_some();
        if !is_guided && self.request.get(&NEGATIVE_PROMPT).is_some_and(|text| !text.is_empty()) {
            let message =
                format!("the negative prompt has no effect, since `{}` gets no second pass", family.denoiser());
            self.warnings.push(Finding::warning(&RUN_PROMPT, message));
        }
        self.add("is_guided", truth(is_guided));
        Ok(())
    }

    fn warn_of_timesteps(&mut self, scheduler: &Scheduler) {
        let family = self.export.family;
        let denoiser = family.denoiser();
        let Some(dtype) = port_of(self.program, denoiser, "timestep").dtype else {
            return;
        };
        let unit = if family == Family::Flux { FLUX_TIME_UNIT } else { 1.0 };
        let timesteps = scheduler.timesteps.iter().map(|&step| (step / unit) as f32);
        let exact = Tensor::from_f32(vec![scheduler.timesteps.len()], timesteps);
        let taken = exact.cast(dtype);
        let mut pairs = exact.scalars().zip(taken.scalars());
        if let Some((wanted, got)) = pairs.find(|(wanted, got)| wanted.to_f64() != got.to_f64()) {
            let message = format!(
                "the port `timestep` of `{denoiser}` is {dtype} and cannot hold a fraction such as {wanted}; \
                 it gets {got}, so the run differs from PyTorch's"
            );
            self.warnings
                .push(Finding::warning(&EXPORT_TIMESTEP, message).about("timestep"));
        }
    }

    /// Older exports sample inside the encoder.
    fn warn_of_drawn_latent(&mut self) {
        let encoder = self.program.plan.component_named(ENCODER).and_then(|id| self.program.graph(id));
        if self.job != Job::TextToImage
            && encoder.is_some_and(|model| model.graph.node.iter().any(|node| node.op_type().starts_with("Random")))
        {
            let message = "`vae_encoder` draws the latent at random and gives no mean, so no two runs are the same";
            self.warnings.push(Finding::warning(&EXPORT_SETTING, message).about(ENCODER));
        }
    }
}
