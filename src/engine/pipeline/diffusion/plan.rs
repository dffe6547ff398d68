//! The plan of a Stable Diffusion export: encode the prompts, denoise in a loop, and decode.

use std::{collections::BTreeMap, sync::Arc};

use super::error::DiffusionError;
use crate::{
    engine::pipeline::planning::call,
    finding::Origin,
    format::{
        diffusers::Family,
        onnx::Model,
        workflow::{Contract, Output},
    },
    graph::workflow::{Emit, NewCell, Plan, PlanBuilder, StepShape, ValueId},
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
    let mut builder = PlanBuilder::default();
    for name in models.keys() {
        builder.graph_component(name, &graph_file(name));
    }
    let mut planner = Planner { builder, models, is_xl: family == Family::Xl };
    planner.declare_outputs();
    let latents = planner.denoise()?;
    planner.decode(latents);
    Ok(planner.builder.finish())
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
        let schedule = self.builder.built_in("schedule", &[("noise", noise)]);
        let schedule = schedule
            .outputs(&["timesteps", "sigmas", "step_count"])
            .output("start", "start_latent")
            .output("history", "empty_history");
        let [timesteps, sigmas, step_count, start_latent, empty_history] = self.builder.invoke_for(schedule);
        self.builder.add_emit(Emit::replace("timesteps", timesteps));
        self.builder.end_step();

        let cells = vec![
            NewCell::invariant("latent_state", floats("1 4 h w"), start_latent),
            NewCell::invariant("history", floats("kept 1 4 h w"), empty_history),
            NewCell::invariant("first_latent", floats("1 4 h w"), start_latent),
        ];
        let counter = ("step".into(), Contract::of(DType::I64, "1"));
        let open = self.builder.begin_body(step_count.into(), Some(counter), cells);
        self.builder.continue_when(&open, active.into());
        let [latent, history, first_latent] = open.cells[..] else {
            unreachable!("the loop has three cells");
        };
        let at_step = [
            ("latent", latent),
            ("step", open.iteration.expect("the loop has a counter")),
            ("timesteps", timesteps),
            ("sigmas", sigmas),
        ];

        let model_input = self.builder.built_in("model_input", &at_step);
        let [sample, timestep] = self.builder.invoke_for(model_input.outputs(&["sample", "timestep"]));
        let noise_pred = self.predict_noise(&guidance, &UnetInputs { sample, timestep, time_ids }, scale);
        let scheduler = self.builder.built_in("scheduler", &at_step);
        let scheduler = scheduler
            .input("estimate", noise_pred)
            .input("history", history)
            .input("first_latent", first_latent)
            .input("step_noise", step_noise)
            .outputs(&["next_latent", "next_history", "next_first_latent", "stacked"]);
        let [nexts @ .., stacked]: [_; 4] = self.builder.invoke_for(scheduler);
        self.builder.add_emit(Emit::append("latent_steps", stacked, 0));
        let afters = self.builder.end_loop(open, nexts.map(Into::into).into());
        Ok(afters[0])
    }

    fn decode(&mut self, latents: ValueId) {
        self.builder.add_emit(Emit::replace("latents", latents));
        let unscale = self.builder.built_in("unscale", &[("latent", latents)]);
        let [unscaled] = self.builder.invoke_for(unscale.outputs(&["latent_sample"]));
        let port = output_port(&self.models["vae_decoder"], "sample");
        let decoder = call("vae_decoder", &[("latent_sample", unscaled)]);
        let [decoded] = self.builder.invoke_for(decoder.output(port, "decoder_output"));
        let to_picture = self.builder.built_in("to_picture", &[("sample", decoded)]);
        let [picture] = self.builder.invoke_for(to_picture.outputs(&["picture"]));
        self.builder.add_emit(Emit::replace("image", picture));
    }

    fn encode_prompts(&mut self, scale: ValueId) -> Result<Guidance, DiffusionError> {
        let prompt_tokens = self.builder.required_input("prompt_tokens", tokens());
        self.builder.add_emit(Emit::replace("prompt_tokens", prompt_tokens));
        let prompt = self.encode("prompt", prompt_tokens, None)?;
        if self.models["unet"].input_signature("timestep_cond").is_some() {
            let embed = self.builder.built_in("guidance_embedding", &[("scale", scale)]);
            let [timestep_cond] = self.builder.invoke_for(embed.outputs(&["timestep_cond"]));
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
        let pooled = negative.pooled.zip(prompt.pooled);
        let pooled = pooled.map(|(first, second)| self.pair(first, second, "both_pooled"));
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
        let encoder = call("text_encoder", &[("input_ids", ids)]);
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
        let second_encoder = call("text_encoder_2", &[("input_ids", second_ids)])
            .output(&self.penultimate_states("text_encoder_2")?, &name("states_2"))
            .output("text_embeds", &name("pooled_2"));
        let [second, pooled] = self.builder.invoke_for(second_encoder);
        self.builder.note_last(note);

        let encoded = [("first", first), ("second", second), ("pooled", pooled)];
        let join = self.builder.built_in("join_encoders", &encoded);
        let join = join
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
        let pair = self.builder.built_in("pair", &[("first", first), ("second", second)]);
        self.builder.invoke(pair.output("both", name))[0]
    }

    fn unet(&mut self, inputs: &UnetInputs, text: Embedding, timestep_cond: Option<ValueId>, name: &str) -> ValueId {
        let unet = call("unet", &[("sample", inputs.sample), ("timestep", inputs.timestep)])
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
                let unpair = self.builder.built_in("unpair", &[("both", both)]);
                self.builder.invoke(unpair.output("second", "estimate"))[0]
            }
            Guidance::Embedded { prompt, timestep_cond } => self.unet(inputs, prompt, Some(timestep_cond), "estimate"),
            Guidance::Batched { both, is_guided } => {
                let both = self.unet(inputs, both, None, "both");
                let unpair = self.builder.built_in("unpair", &[("both", both)]);
                let unpair = unpair.output("first", "unconditional").output("second", "conditional");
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
        let estimates = [("unconditional", unconditional), ("conditional", conditional)];
        let guidance = self.builder.built_in("guidance", &estimates).input("scale", scale);
        let [guided] = self.builder.invoke_for(guidance.outputs(&["guided"]));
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
