//! From the flags to an export's inputs.

use super::{error::DiffusionError, ports::unet_port, schedule::Scheduler, size::latent_size};
use crate::{
    engine::pipeline::{
        Request,
        error::RequestError,
        flags::{GUIDANCE, NEGATIVE_PROMPT, PROMPT},
        rules::{EXPORT_TIMESTEP, RUN_PROMPT},
        values::{Template, Tensors, given_tensors},
    },
    finding::Finding,
    format::diffusers::{ClipTokenizer, Export, Family},
    graph::workflow::{InputSlot, Program},
    tensor::{DType, Tensor, random},
};

/// One of the two prompts.
struct Side {
    /// Starts the names of its inputs.
    name: &'static str,
    /// What messages call it.
    noun: &'static str,
}

const PROMPT_SIDE: Side = Side { name: "prompt", noun: "prompt" };
const NEGATIVE_SIDE: Side = Side { name: "negative", noun: "negative prompt" };

/// The inputs so far. What the user gave is never replaced.
struct Inputs<'a> {
    program: &'a Program,
    export: &'a Export,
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
    scheduler: &Scheduler,
    request: &Request,
    warnings: &mut Vec<Finding>,
) -> Result<Tensors, DiffusionError> {
    warnings.extend(timestep_warning(program, scheduler));
    let template = |slot: &InputSlot| Template::of_one(slot.input.contract.dtype.unwrap_or(DType::F32));
    let tensors = given_tensors(&program.plan, request, template)?;
    let [height, width] = latent_size(program, export, request, tensors.get("noise"))?;
    let mut inputs = Inputs { program, export, request, tensors, warnings };

    inputs.add_noise("noise", vec![1, 4, height, width], true)?;
    inputs.add_noise("step_noise", vec![scheduler.timesteps.len(), 1, 4, height, width], scheduler.adds_noise())?;
    inputs.add_guidance()?;
    inputs.add("active", truth(true));
    // SDXL is told the original size, the corner of the crop and the target size.
    let [height, width] = [height, width].map(|side| (side * export.downscale) as f32);
    inputs.add("time_ids", Tensor::from_f32(vec![1, 6], [height, width, 0.0, 0.0, height, width]));
    inputs.add_prompts()?;
    Ok(inputs.tensors)
}

impl Inputs<'_> {
    fn add(&mut self, name: &str, tensor: Tensor) -> &Tensor {
        self.tensors.entry(name.into()).or_insert(tensor)
    }

    /// Noise that is not used gets no rows.
    fn add_noise(&mut self, input: &'static str, mut shape: Vec<usize>, is_used: bool) -> Result<(), DiffusionError> {
        match self.tensors.get(input) {
            Some(given) if given.shape() == shape => return Ok(()),
            Some(given) => return Err(DiffusionError::NoiseShape { input, shape, given: given.clone() }),
            None => {}
        }
        if !is_used {
            shape[0] = 0;
        }
        let noise = random::normal(shape, self.request.seed()?, input);
        self.add(input, noise.map_err(|why| DiffusionError::NoiseSize { input, why })?);
        Ok(())
    }

    fn add_guidance(&mut self) -> Result<(), DiffusionError> {
        let default = match self.export.family {
            Family::StableDiffusion => 7.5,
            Family::Xl => 5.0,
            Family::LatentConsistency => 8.5,
        };
        let asked: f32 = self.request.parse(&GUIDANCE, "a number")?.unwrap_or(default);
        let scale = self.add("guidance_scale", Tensor::from_f32(vec![1], [asked])).stats().max;
        if scale.is_nan() {
            return Err(DiffusionError::Guidance);
        }
        let is_guided = scale > 1.0 && self.program.plan.input_named("is_guided").is_some();
        if !is_guided && self.request.get(&NEGATIVE_PROMPT).is_some_and(|text| !text.is_empty()) {
            let message = "the negative prompt has no effect, since the UNet gets no second pass";
            self.warnings.push(Finding::warning(&RUN_PROMPT, message));
        }
        self.add("is_guided", truth(is_guided));
        Ok(())
    }

    fn add_prompts(&mut self) -> Result<(), DiffusionError> {
        let negative = self.request.get(&NEGATIVE_PROMPT);
        let has_negative = negative.is_some() || self.tensors.contains_key("negative_tokens");
        self.add("negative_is_zero", truth(self.export.has_zero_negative && !has_negative));
        // The folder of SDXL's second tokenizer ends in `_2`, and so do the inputs that take its tokens.
        for suffix in ["", "_2"] {
            if self.program.plan.input_named(&format!("prompt_tokens{suffix}")).is_none() {
                continue;
            }
            let tokenizer = ClipTokenizer::open(&self.export.folder, &format!("tokenizer{suffix}"))?;
            self.add_tokens(&tokenizer, suffix, PROMPT_SIDE, self.request.get(&PROMPT))?;
            self.add_tokens(&tokenizer, suffix, NEGATIVE_SIDE, negative.or(Some("")))?;
        }
        Ok(())
    }

    fn add_tokens(
        &mut self,
        tokenizer: &ClipTokenizer,
        suffix: &str,
        Side { name, noun }: Side,
        text: Option<&str>,
    ) -> Result<(), RequestError> {
        let input = format!("{name}_tokens{suffix}");
        if self.tensors.contains_key(&input) {
            return Ok(());
        }
        let text = text.ok_or_else(|| RequestError::MissingPrompt { input: input.clone() })?;
        let encoded = tokenizer.encode(text);
        let (ids, lost) = encoded.map_err(|why| RequestError::Untokenizable { noun, why: why.into() })?;
        if let Some(lost) = lost {
            // The start token and the end token take two places.
            let kept = tokenizer.length - 2;
            let lost = lost.trim();
            let message =
                format!("the {noun} is cut to {kept} tokens by `tokenizer{suffix}`, which loses `{lost:.80}`");
            self.warnings.push(Finding::warning(&RUN_PROMPT, message).about(&input));
        }
        self.add(&input, Tensor::from_i64(vec![1, ids.len()], ids.into_iter().map(i64::from)));
        Ok(())
    }
}

fn timestep_warning(program: &Program, scheduler: &Scheduler) -> Option<Finding> {
    let dtype = unet_port(program, "timestep").dtype?;
    let exact = Tensor::from_f32(vec![scheduler.timesteps.len()], scheduler.timesteps.iter().map(|&step| step as f32));
    let taken = exact.cast(dtype);
    let mut pairs = exact.scalars().zip(taken.scalars());
    let (wanted, got) = pairs.find(|(wanted, got)| wanted.to_f64() != got.to_f64())?;
    let message = format!(
        "the UNet's port `timestep` is {dtype} and cannot hold a fraction such as {wanted}; \
         it gets {got}, so the run differs from PyTorch's"
    );
    Some(Finding::warning(&EXPORT_TIMESTEP, message).about("timestep"))
}
