//! The plan of a diffusers export: encode the prompts and any picture, denoise in a loop, and decode.

mod denoiser;
mod picture;
mod prompts;

use std::{collections::BTreeMap, sync::Arc};

use super::{error::DiffusionError, job::Job};
use crate::{
    engine::pipeline::planning::call,
    finding::Origin,
    format::{
        diffusers::{Export, Family},
        onnx::Model,
        workflow::{Contract, Output},
    },
    graph::workflow::{Emit, NewCell, Plan, PlanBuilder, StepShape, ValueId},
    tensor::{DType, ValueRange},
};
pub use picture::takes_mask;

pub const ENCODER: &str = "vae_encoder";

/// By component.
pub type Models = BTreeMap<&'static str, Arc<Model>>;

struct Planner<'a> {
    builder: PlanBuilder,
    models: &'a Models,
    export: &'a Export,
    family: Family,
}

/// The ports that tell a built-in step where the loop stands.
type AtStep = [(&'static str, ValueId); 4];

pub fn plan(export: &Export, job: Job, models: &Models) -> Result<Plan, DiffusionError> {
    let mut builder = PlanBuilder::default();
    for name in models.keys() {
        builder.graph_component(name, &graph_file(name));
    }
    // A run from noise never calls it, and it is still a part of the export to check, browse and copy.
    if export.folder.has(&graph_file(ENCODER)) {
        builder.graph_component(ENCODER, &graph_file(ENCODER));
    }
    let mut planner = Planner { builder, models, export, family: export.family };
    planner.declare_outputs();
    let latents = planner.denoise(job)?;
    planner.decode(latents);
    Ok(planner.builder.finish())
}

pub fn graph_file(component: &str) -> String {
    format!("{component}/model.onnx")
}

fn floats(shape: &str) -> Arc<Contract> {
    Contract::of(DType::F32, shape)
}

/// By its usual name, or else the first.
fn output_port<'a>(model: &'a Model, usual: &'a str) -> &'a str {
    let names = || model.graph.output.iter().map(|port| port.name());
    names().find(|&name| name == usual).or(names().next()).unwrap_or(usual)
}

impl Planner<'_> {
    fn flag(&mut self, name: &str) -> ValueId {
        self.builder.required_input(name, Contract::of(DType::Bool, "1"))
    }

    /// One latent, or with `rows` several.
    fn latent(&self, rows: &str) -> Arc<Contract> {
        floats(format!("{rows} 1 {} h w", self.export.latent.channels).trim())
    }

    fn declare_outputs(&mut self) {
        self.builder.output("prompt_tokens", Output::tensor(prompts::tokens()));
        self.builder.output("timesteps", Output::tensor(floats("steps")));
        self.builder.output("latent_steps", Output::tensor(self.latent("steps")));
        self.builder.output("latents", Output::tensor(self.latent("")));
        self.builder
            .output("image", Output::image(floats("1 3 height width"), ValueRange(0.0, 1.0)));
    }

    /// Gives the latent after the loop.
    fn denoise(&mut self, job: Job) -> Result<ValueId, DiffusionError> {
        let noise = self.builder.required_input("noise", self.latent(""));
        let step_noise = self.builder.required_input("step_noise", self.latent("rows"));
        let scale = self.builder.required_input("guidance_scale", floats("1"));
        let active = self.flag("active");

        self.builder.begin_loop(Origin::default());
        self.builder.begin_group(StepShape::Setup, "setup");
        let conditioning = self.condition(scale, noise)?;
        let start = self.encode_picture(job);
        let schedule = self.builder.built_in("schedule", &[("noise", noise)]);
        let schedule = schedule
            .optional_input("image_latent", start.latent)
            .outputs(&["timesteps", "sigmas", "step_count"])
            .output("start", "start_latent")
            .output("history", "empty_history");
        let [timesteps, sigmas, step_count, start_latent, empty_history] = self.builder.invoke_for(schedule);
        self.builder.add_emit(Emit::replace("timesteps", timesteps));
        self.builder.end_step();

        let cells = vec![
            NewCell::invariant("latent_state", self.latent(""), start_latent),
            NewCell::invariant("history", self.latent("kept"), empty_history),
            NewCell::invariant("first_latent", self.latent(""), start_latent),
        ];
        let counter = ("step".into(), Contract::of(DType::I64, "1"));
        let open = self.builder.begin_body(step_count.into(), Some(counter), cells);
        self.builder.continue_when(&open, active.into());
        let [latent, history, first_latent] = open.cells[..] else {
            unreachable!("the loop has three cells");
        };
        let at_step: AtStep = [
            ("latent", latent),
            ("step", open.iteration.expect("the loop has a counter")),
            ("timesteps", timesteps),
            ("sigmas", sigmas),
        ];

        let estimate = self.estimate(&conditioning, &at_step, start.mask_channels);
        let scheduler = self.builder.built_in("scheduler", &at_step);
        let scheduler = scheduler
            .input("estimate", estimate)
            .input("history", history)
            .input("first_latent", first_latent)
            .input("step_noise", step_noise);
        let memory = ["next_history", "next_first_latent"];
        let (nexts, stacked) = match start.latent.zip(start.blending_mask) {
            Some((image_latent, mask)) => {
                let scheduler = scheduler.output("next_latent", "painted").outputs(&memory);
                let [painted, next_history, next_first] = self.builder.invoke_for(scheduler);
                let kept = [
                    ("image_latent", image_latent),
                    ("mask", mask),
                    ("noise", noise),
                    ("latent", painted),
                ];
                let blend = self.builder.built_in("keep_unmasked", &[&kept[..], &at_step[1..]].concat());
                let [next_latent, stacked] = self.builder.invoke_for(blend.outputs(&["next_latent", "stacked"]));
                ([next_latent, next_history, next_first], stacked)
            }
            None => {
                let scheduler = scheduler.outputs(&["next_latent"]).outputs(&memory).outputs(&["stacked"]);
                let [nexts @ .., stacked]: [_; 4] = self.builder.invoke_for(scheduler);
                (nexts, stacked)
            }
        };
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
}
