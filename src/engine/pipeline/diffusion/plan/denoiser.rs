//! The calls of the UNet or the transformer in one iteration, and the guidance that joins them.

use super::{
    AtStep, Planner, floats, output_port,
    prompts::{Embedding, NEGATIVE, PROMPT, tokens},
};
use crate::{
    engine::pipeline::{
        diffusion::{
            error::DiffusionError,
            ports::{extent, sample_port},
        },
        planning::call,
    },
    finding::Origin,
    format::{diffusers::Family, onnx::Signature},
    graph::workflow::{Emit, ValueId},
};

type Bindings = Vec<(&'static str, ValueId)>;

/// What the denoiser is given that is the same in every iteration.
pub struct Conditioning {
    guidance: Guidance,
    scale: ValueId,
    /// Its ports besides those of the latent, the timestep and the text.
    others: Bindings,
}

/// How the prompts reach the denoiser.
#[derive(Clone, Copy)]
enum Guidance {
    /// Guidance was distilled into it, as in LCM and Flux, and it runs once.
    Distilled { prompt: Embedding },
    /// Classifier-free guidance, in one call of batch 2.
    Batched { both: Embedding, is_guided: ValueId },
    /// Classifier-free guidance, in two calls of batch 1.
    Separate {
        prompt: Embedding,
        negative: Embedding,
        is_guided: ValueId,
    },
}

impl Planner<'_> {
    fn denoiser_port(&self, port: &str) -> Option<Signature> {
        self.models[self.family.denoiser()].input_signature(port)
    }

    fn has_batch_of_two(&self) -> bool {
        self.denoiser_port(sample_port(self.family)).and_then(|port| extent(&port, 0)) == Some(2)
    }

    pub(super) fn condition(&mut self, scale: ValueId, noise: ValueId) -> Result<Conditioning, DiffusionError> {
        let mut others = Bindings::new();
        if self.family == Family::Xl {
            others.push(("time_ids", self.builder.required_input("time_ids", floats("1 6"))));
        }
        let prompt_tokens = self.builder.required_input("prompt_tokens", tokens());
        self.builder.add_emit(Emit::replace("prompt_tokens", prompt_tokens));
        let prompt = self.encode(PROMPT, prompt_tokens, None)?;

        let guidance = if self.family == Family::Flux {
            let positions = self
                .builder
                .built_in("positions", &[("latent", noise), ("text", prompt.states)]);
            let [of_image, of_text] = self.builder.invoke_for(positions.outputs(&["img_ids", "txt_ids"]));
            others.extend([("img_ids", of_image), ("txt_ids", of_text)]);
            // Schnell has no such port.
            others.extend(self.denoiser_port("guidance").map(|_| ("guidance", scale)));
            Guidance::Distilled { prompt }
        } else if self.denoiser_port("timestep_cond").is_some() {
            let embed = self.builder.built_in("guidance_embedding", &[("scale", scale)]);
            let [timestep_cond] = self.builder.invoke_for(embed.outputs(&["timestep_cond"]));
            others.push(("timestep_cond", timestep_cond));
            Guidance::Distilled { prompt }
        } else {
            self.free_of_classifier(prompt)?
        };
        Ok(Conditioning { guidance, scale, others })
    }

    fn free_of_classifier(&mut self, prompt: Embedding) -> Result<Guidance, DiffusionError> {
        let is_guided = self.flag("is_guided");
        let negative_tokens = self.builder.required_input("negative_tokens", tokens());
        let is_zero = (self.family == Family::Xl).then(|| self.flag("negative_is_zero"));
        let negative = self.encode(NEGATIVE, negative_tokens, is_zero)?;
        if !self.has_batch_of_two() {
            return Ok(Guidance::Separate { prompt, negative, is_guided });
        }
        let states = self.pair(negative.states, prompt.states, "both_states");
        let pooled = negative.pooled.zip(prompt.pooled);
        let pooled = pooled.map(|(first, second)| self.pair(first, second, "both_pooled"));
        Ok(Guidance::Batched { both: Embedding { states, pooled }, is_guided })
    }

    fn pair(&mut self, first: ValueId, second: ValueId, name: &str) -> ValueId {
        let pair = self.builder.built_in("pair", &[("first", first), ("second", second)]);
        self.builder.invoke(pair.output("both", name))[0]
    }

    /// What the scheduler steps by, in the latent's shape.
    pub(super) fn estimate(
        &mut self,
        conditioning: &Conditioning,
        at_step: &AtStep,
        mask_channels: Option<ValueId>,
    ) -> ValueId {
        let model_input = self
            .builder
            .built_in("model_input", at_step)
            .optional_input("mask_channels", mask_channels);
        let [sample, timestep] = self.builder.invoke_for(model_input.outputs(&["sample", "timestep"]));
        let mut bound = vec![(sample_port(self.family), sample), ("timestep", timestep)];
        bound.extend(&conditioning.others);

        let scale = conditioning.scale;
        match conditioning.guidance {
            Guidance::Distilled { prompt } if self.family == Family::Flux => {
                let packed = self.denoiser(&bound, prompt, "packed_estimate");
                let unpack = self.builder.built_in("unpack", &[("packed", packed), at_step[0]]);
                self.builder.invoke(unpack.output("unpacked", "estimate"))[0]
            }
            Guidance::Distilled { prompt } if self.has_batch_of_two() => {
                let both = self.denoiser(&bound, prompt, "both");
                let unpair = self.builder.built_in("unpair", &[("both", both)]);
                self.builder.invoke(unpair.output("second", "estimate"))[0]
            }
            Guidance::Distilled { prompt } => self.denoiser(&bound, prompt, "estimate"),
            Guidance::Batched { both, is_guided } => {
                let both = self.denoiser(&bound, both, "both");
                let unpair = self.builder.built_in("unpair", &[("both", both)]);
                let unpair = unpair.output("first", "unconditional").output("second", "conditional");
                let [unconditional, conditional] = self.builder.invoke_for(unpair);
                self.guide(is_guided, scale, conditional, |_| unconditional)
            }
            Guidance::Separate { prompt, negative, is_guided } => {
                let conditional = self.pass(&bound, prompt, "conditional");
                self.guide(is_guided, scale, conditional, |planner| planner.pass(&bound, negative, "unconditional"))
            }
        }
    }

    fn denoiser(&mut self, bound: &Bindings, text: Embedding, name: &str) -> ValueId {
        let component = self.family.denoiser();
        let (pooled_port, output) = match self.family.is_flow_matching() {
            true => ("pooled_projections", "out_hidden_states"),
            false => ("text_embeds", "out_sample"),
        };
        let invoke = call(component, bound)
            .input("encoder_hidden_states", text.states)
            .optional_input(pooled_port, text.pooled)
            .output(output_port(&self.models[component], output), name);
        self.builder.invoke(invoke)[0]
    }

    /// One of the two calls of an iteration, which its name tells from the other.
    fn pass(&mut self, bound: &Bindings, text: Embedding, name: &str) -> ValueId {
        let estimate = self.denoiser(bound, text, name);
        self.builder.note_last(name);
        estimate
    }

    /// With a scale of 1 or less, the steps that `unconditional` adds are skipped, as in diffusers.
    fn guide(
        &mut self,
        is_guided: ValueId,
        scale: ValueId,
        conditional: ValueId,
        unconditional: impl FnOnce(&mut Self) -> ValueId,
    ) -> ValueId {
        let mut branch = self.builder.begin_branch(is_guided.into(), Origin::default());
        self.builder.begin_arm(&mut branch, Some("true".into()), Origin::default());
        let unconditional = unconditional(self);
        let estimates = [("unconditional", unconditional), ("conditional", conditional)];
        let guidance = self.builder.built_in("guidance", &estimates).input("scale", scale);
        let [guided] = self.builder.invoke_for(guidance.outputs(&["guided"]));
        self.builder.end_arm(&mut branch, vec![Some(guided.into())]);
        self.builder.begin_arm(&mut branch, None, Origin::default());
        self.builder.end_arm(&mut branch, vec![Some(conditional.into())]);
        self.builder.end_branch(branch, vec!["estimate".into()])[0]
    }
}
