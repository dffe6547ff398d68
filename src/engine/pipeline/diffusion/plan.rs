//! The plan of a Stable Diffusion export: encode the prompts, denoise in a loop, and decode.

use std::{collections::BTreeMap, sync::Arc};

use super::{error::DiffusionError, native};
use crate::{
    engine::pipeline::planning::Planning,
    finding::Origin,
    format::{
        diffusers::Family,
        onnx::Model,
        workflow::{Contract, Output},
    },
    graph::workflow::{Emit, NewCell, NewInvoke, Plan, PlanBuilder, StepShape, ValueId},
    tensor::{DType, ValueRange},
};

/// By component.
pub type Models = BTreeMap<&'static str, Arc<Model>>;

/// What the text encoders make of one prompt.
#[derive(Clone, Copy)]
struct Embedding {
    states: ValueId,
    /// SDXL only.
    pooled: Option<ValueId>,
}

/// How the prompts reach the UNet.
enum Guidance {
    /// The UNet is given the scale, as in LCM, and runs once.
    Embedded { prompt: Embedding, timestep_cond: ValueId },
    /// Classifier-free guidance, in one call of batch 2.
    Batched { both: Embedding, is_guided: ValueId },
    /// Classifier-free guidance, in two calls of batch 1.
    Separate {
        prompt: Embedding,
        negative: Embedding,
        is_guided: ValueId,
    },
}

/// What the loop starts from.
struct Schedule {
    timesteps: ValueId,
    sigmas: ValueId,
    step_count: ValueId,
    start_latent: ValueId,
    empty_history: ValueId,
}

/// What each call of the UNet in one iteration is given beside the prompt.
struct UnetInputs {
    sample: ValueId,
    timestep: ValueId,
    time_ids: Option<ValueId>,
}

struct Planner<'a> {
    builder: PlanBuilder,
    models: &'a Models,
    is_xl: bool,
}

pub fn plan(family: Family, models: &Models) -> Result<Plan, DiffusionError> {
    let mut planner = Planner {
        builder: PlanBuilder::default(),
        models,
        is_xl: family == Family::Xl,
    };
    planner.declare_outputs();
    let latents = planner.denoise()?;
    planner.decode(latents);

    let mut builder = planner.builder;
    for name in models.keys() {
        builder.graph_component(name, &graph_file(name));
    }
    Ok(builder.finish())
}

pub fn graph_file(component: &str) -> String {
    format!("{component}/model.onnx")
}

fn floats(shape: &str) -> Arc<Contract> {
    Contract::of(DType::F32, shape)
}

fn tokens() -> Arc<Contract> {
    Contract::of(DType::I64, "1 tokens")
}

impl Planner<'_> {
    fn flag(&mut self, name: &str) -> ValueId {
        self.builder.required_input(name, Contract::of(DType::Bool, "1"))
    }

    fn declare_outputs(&mut self) {
        self.builder.output("prompt_tokens", Output::tensor(tokens()));
        self.builder.output("timesteps", Output::tensor(floats("steps")));
        self.builder.output("latent_steps", Output::tensor(floats("steps 1 4 h w")));
        self.builder.output("latents", Output::tensor(floats("1 4 h w")));
        self.builder
            .output("image", Output::image(floats("1 3 height width"), ValueRange(0.0, 1.0)));
    }

    /// Gives the latent after the loop.
    fn denoise(&mut self) -> Result<ValueId, DiffusionError> {
        let noise = self.builder.required_input("noise", floats("1 4 h w"));
        let step_noise = self.builder.required_input("step_noise", floats("rows 1 4 h w"));
        let scale = self.builder.required_input("guidance_scale", floats("1"));
        let active = self.flag("active");
        let time_ids = self.is_xl.then(|| self.builder.required_input("time_ids", floats("1 6")));

        self.builder.begin_loop(Origin::default());
        self.builder.begin_group(StepShape::Setup, "setup");
        let guidance = self.encode_prompts(scale)?;
        let schedule = self.schedule(noise);
        self.builder.end_step();

        let cells = vec![
            NewCell::invariant("latent_state", floats("1 4 h w"), schedule.start_latent),
            NewCell::invariant("history", floats("kept 1 4 h w"), schedule.empty_history),
            NewCell::invariant("first_latent", floats("1 4 h w"), schedule.start_latent),
        ];
        let counter = ("step".into(), Contract::of(DType::I64, "1"));
        let open = self.builder.begin_body(schedule.step_count.into(), Some(counter), cells);
        self.builder.continue_when(&open, active.into());
        let [latent, history, first_latent] = open.cells[..] else {
            unreachable!("the loop has three cells");
        };
        let at_step = |invoke: NewInvoke| {
            invoke
                .input("latent", latent)
                .optional_input("step", open.iteration)
                .input("timesteps", schedule.timesteps)
                .input("sigmas", schedule.sigmas)
        };

        let model_input = at_step(native::MODEL_INPUT.invocation(&mut self.builder))
            .output("sample", "sample")
            .output("timestep", "timestep");
        let [sample, timestep] = self.builder.invoke_for(model_input);
        let noise_pred = self.predict_noise(&guidance, &UnetInputs { sample, timestep, time_ids }, scale);
        let scheduler = at_step(native::SCHEDULER.invocation(&mut self.builder))
            .input("estimate", noise_pred)
            .input("history", history)
            .input("first_latent", first_latent)
            .input("step_noise", step_noise)
            .output("next_latent", "next_latent")
            .output("next_history", "next_history")
            .output("next_first_latent", "next_first_latent")
            .output("stacked", "stacked");
        let [nexts @ .., stacked]: [_; 4] = self.builder.invoke_for(scheduler);
        self.builder.add_emit(Emit::append("latent_steps", stacked, 0));
        let afters = self.builder.end_loop(open, nexts.map(Into::into).into());
        Ok(afters[0])
    }

    fn schedule(&mut self, noise: ValueId) -> Schedule {
        let invoke = native::SCHEDULE
            .invocation(&mut self.builder)
            .input("noise", noise)
            .output("timesteps", "timesteps")
            .output("sigmas", "sigmas")
            .output("step_count", "step_count")
            .output("start", "start_latent")
            .output("history", "empty_history");
        let [timesteps, sigmas, step_count, start_latent, empty_history] = self.builder.invoke_for(invoke);
        self.builder.add_emit(Emit::replace("timesteps", timesteps));
        Schedule {
            timesteps,
            sigmas,
            step_count,
            start_latent,
            empty_history,
        }
    }

    fn decode(&mut self, latents: ValueId) {
        self.builder.add_emit(Emit::replace("latents", latents));
        let unscale = native::UNSCALE
            .invocation(&mut self.builder)
            .input("latent", latents)
            .output("latent_sample", "latent_sample");
        let [unscaled] = self.builder.invoke_for(unscale);
        let port = output_port(&self.models["vae_decoder"], "sample");
        let decoder = NewInvoke::of("vae_decoder")
            .input("latent_sample", unscaled)
            .output(port, "decoder_output");
        let [decoded] = self.builder.invoke_for(decoder);
        let to_picture = native::TO_PICTURE
            .invocation(&mut self.builder)
            .input("sample", decoded)
            .output("picture", "picture");
        let [picture] = self.builder.invoke_for(to_picture);
        self.builder.add_emit(Emit::replace("image", picture));
    }

    fn encode_prompts(&mut self, scale: ValueId) -> Result<Guidance, DiffusionError> {
        let prompt_tokens = self.builder.required_input("prompt_tokens", tokens());
        self.builder.add_emit(Emit::replace("prompt_tokens", prompt_tokens));
        let prompt = self.encode("prompt", prompt_tokens, None)?;
        if self.models["unet"].input_signature("timestep_cond").is_some() {
            let embed = native::GUIDANCE_EMBEDDING
                .invocation(&mut self.builder)
                .input("scale", scale)
                .output("timestep_cond", "timestep_cond");
            let [timestep_cond] = self.builder.invoke_for(embed);
            return Ok(Guidance::Embedded { prompt, timestep_cond });
        }
        let is_guided = self.flag("is_guided");
        let negative_tokens = self.builder.required_input("negative_tokens", tokens());
        let is_zero = self.is_xl.then(|| self.flag("negative_is_zero"));
        let negative = self.encode("negative", negative_tokens, is_zero)?;
        if !self.has_batch_of_two() {
            return Ok(Guidance::Separate { prompt, negative, is_guided });
        }
        let states = self.pair(negative.states, prompt.states, "both_states");
        let pooled = negative
            .pooled
            .zip(prompt.pooled)
            .map(|(first, second)| self.pair(first, second, "both_pooled"));
        Ok(Guidance::Batched { both: Embedding { states, pooled }, is_guided })
    }

    /// `side` is `prompt` or `negative`, and starts the names of the values.
    fn encode(&mut self, side: &str, ids: ValueId, is_zero: Option<ValueId>) -> Result<Embedding, DiffusionError> {
        let name = |suffix: &str| format!("{side}_{suffix}");
        let note = if side == "prompt" {
            "conditional"
        } else {
            "unconditional"
        };
        let encoder = NewInvoke::of("text_encoder").input("input_ids", ids);
        if !self.is_xl {
            let port = output_port(&self.models["text_encoder"], "last_hidden_state");
            let [states] = self.builder.invoke_for(encoder.output(port, &name("states")));
            self.builder.note_last(note);
            return Ok(Embedding { states, pooled: None });
        }
        let port = self.penultimate_states("text_encoder")?;
        let [first] = self.builder.invoke_for(encoder.output(&port, &name("states_1")));
        self.builder.note_last(note);

        let second_ids = self.builder.required_input(&name("tokens_2"), tokens());
        let second_encoder = NewInvoke::of("text_encoder_2")
            .input("input_ids", second_ids)
            .output(&self.penultimate_states("text_encoder_2")?, &name("states_2"))
            .output("text_embeds", &name("pooled_2"));
        let [second, pooled] = self.builder.invoke_for(second_encoder);
        self.builder.note_last(note);

        let join = native::JOIN_ENCODERS
            .invocation(&mut self.builder)
            .input("first", first)
            .input("second", second)
            .input("pooled", pooled)
            .optional_input("is_zero", is_zero)
            .output("states", &name("states"))
            .output("text_embeds", &name("pooled"));
        let [states, pooled] = self.builder.invoke_for(join);
        Ok(Embedding { states, pooled: Some(pooled) })
    }

    /// SDXL reads each encoder before its last layer.
    fn penultimate_states(&self, encoder: &'static str) -> Result<String, DiffusionError> {
        let ports = self.models[encoder].graph.output.iter();
        let mut layers: Vec<u64> = ports
            .filter_map(|port| port.name().strip_prefix("hidden_states.")?.parse().ok())
            .collect();
        layers.sort_unstable();
        match layers[..] {
            [.., penultimate, _] => Ok(format!("hidden_states.{penultimate}")),
            _ => Err(DiffusionError::NoHiddenStates { component: encoder }),
        }
    }

    fn has_batch_of_two(&self) -> bool {
        let sample = self.models["unet"].input_signature("sample");
        sample.and_then(|port| port.shape?.first()?.fixed()) == Some(2)
    }

    fn pair(&mut self, first: ValueId, second: ValueId, name: &str) -> ValueId {
        let pair = native::PAIR
            .invocation(&mut self.builder)
            .input("first", first)
            .input("second", second)
            .output("both", name);
        self.builder.invoke(pair)[0]
    }

    fn unet(&mut self, inputs: &UnetInputs, text: Embedding, timestep_cond: Option<ValueId>, name: &str) -> ValueId {
        let unet = NewInvoke::of("unet")
            .input("sample", inputs.sample)
            .input("timestep", inputs.timestep)
            .input("encoder_hidden_states", text.states)
            .optional_input("text_embeds", text.pooled)
            .optional_input("time_ids", inputs.time_ids)
            .optional_input("timestep_cond", timestep_cond)
            .output(output_port(&self.models["unet"], "out_sample"), name);
        self.builder.invoke(unet)[0]
    }

    /// One of the two calls of an iteration, which its name tells from the other.
    fn unet_pass(&mut self, inputs: &UnetInputs, text: Embedding, name: &str) -> ValueId {
        let estimate = self.unet(inputs, text, None, name);
        self.builder.note_last(name);
        estimate
    }

    fn predict_noise(&mut self, guidance: &Guidance, inputs: &UnetInputs, scale: ValueId) -> ValueId {
        match *guidance {
            Guidance::Embedded { prompt, timestep_cond } if self.has_batch_of_two() => {
                let both = self.unet(inputs, prompt, Some(timestep_cond), "both");
                let unpair = native::UNPAIR
                    .invocation(&mut self.builder)
                    .input("both", both)
                    .output("second", "estimate");
                self.builder.invoke(unpair)[0]
            }
            Guidance::Embedded { prompt, timestep_cond } => self.unet(inputs, prompt, Some(timestep_cond), "estimate"),
            Guidance::Batched { both, is_guided } => {
                let both = self.unet(inputs, both, None, "both");
                let unpair = native::UNPAIR
                    .invocation(&mut self.builder)
                    .input("both", both)
                    .output("first", "unconditional")
                    .output("second", "conditional");
                let [unconditional, conditional] = self.builder.invoke_for(unpair);
                self.guide(is_guided, scale, conditional, |_| unconditional)
            }
            Guidance::Separate { prompt, negative, is_guided } => {
                let conditional = self.unet_pass(inputs, prompt, "conditional");
                self.guide(is_guided, scale, conditional, |planner| {
                    planner.unet_pass(inputs, negative, "unconditional")
                })
            }
        }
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
        let guidance = native::GUIDANCE
            .invocation(&mut self.builder)
            .input("scale", scale)
            .input("unconditional", unconditional)
            .input("conditional", conditional)
            .output("guided", "guided");
        let [guided] = self.builder.invoke_for(guidance);
        self.builder.end_arm(&mut branch, vec![Some(guided.into())]);
        self.builder.begin_arm(&mut branch, None, Origin::default());
        self.builder.end_arm(&mut branch, vec![Some(conditional.into())]);
        self.builder.end_branch(branch, vec!["estimate".into()])[0]
    }
}

/// By its usual name, or else the first.
fn output_port<'a>(model: &'a Model, usual: &'a str) -> &'a str {
    let names = || model.graph.output.iter().map(|port| port.name());
    names().find(|&name| name == usual).or(names().next()).unwrap_or(usual)
}
