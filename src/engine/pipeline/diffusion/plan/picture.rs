//! The steps that turn a picture and a mask into what the loop starts from.

use super::{ENCODER, Planner, floats, output_port};
use crate::{
    engine::pipeline::{
        diffusion::{
            error::DiffusionError,
            job::{Job, MASK_IMAGE, START_IMAGE},
            ports::{extent, sample_port},
        },
        planning::call,
    },
    format::{
        diffusers::{Export, Family},
        onnx::Model,
    },
    graph::workflow::ValueId,
};

/// All is `None` for a run that starts from noise.
#[derive(Default)]
pub struct Start {
    pub latent: Option<ValueId>,
    /// For a denoiser that knows nothing of masks: after each step, the picture is put back outside this one.
    pub blending_mask: Option<ValueId>,
    /// For a denoiser that was trained to inpaint: the mask and the masked picture, which it reads beside the latent.
    pub mask_channels: Option<ValueId>,
}

/// Whether the denoiser was trained to inpaint.
pub fn takes_mask(export: &Export, denoiser: &Model) -> Result<bool, DiffusionError> {
    let family = export.family;
    let port = denoiser.input_signature(sample_port(family)).unwrap_or_default();
    let channels = export.latent.channels;
    let taken = match family {
        Family::Flux => extent(&port, 2).map(|width| width / 4),
        _ => extent(&port, 1),
    };
    match taken {
        Some(taken) if taken == 2 * channels + 1 && family != Family::Flux => Ok(true),
        Some(taken) if taken != channels => {
            Err(DiffusionError::Channels { component: family.denoiser(), taken, channels })
        }
        _ => Ok(false),
    }
}

impl Planner<'_> {
    pub(super) fn encode_picture(&mut self, job: Job) -> Start {
        if job == Job::TextToImage {
            return Start::default();
        }
        let image = self.builder.required_input(START_IMAGE, floats("1 3 height width"));
        let latent = Some(self.latent_of(image, "image"));
        if job == Job::ImageToImage {
            return Start { latent, ..Start::default() };
        }
        let mask = self.builder.required_input(MASK_IMAGE, floats("1 1 height width"));
        let shrink = self.builder.built_in("shrink_mask", &[("mask", mask)]);
        let [latent_mask] = self.builder.invoke_for(shrink.outputs(&["latent_mask"]));
        if !takes_mask(self.export, &self.models[self.family.denoiser()]).is_ok_and(|takes| takes) {
            return Start {
                latent,
                blending_mask: Some(latent_mask),
                mask_channels: None,
            };
        }

        let blank = self.builder.built_in("blank_masked", &[("image", image), ("mask", mask)]);
        let [masked_image] = self.builder.invoke_for(blank.outputs(&["masked_image"]));
        let masked_latent = self.latent_of(masked_image, "masked");
        let join = self
            .builder
            .built_in("join_channels", &[("first", latent_mask), ("second", masked_latent)]);
        let [channels] = self.builder.invoke_for(join.output("joined", "mask_channels"));
        Start {
            latent,
            blending_mask: None,
            mask_channels: Some(channels),
        }
    }

    /// `side` starts the names of the values.
    fn latent_of(&mut self, image: ValueId, side: &str) -> ValueId {
        let port = output_port(&self.models[ENCODER], "latent_parameters");
        let encoder = call(ENCODER, &[("sample", image)]).output(port, &format!("{side}_parameters"));
        let [parameters] = self.builder.invoke_for(encoder);
        let scale = self.builder.built_in("scale_mean", &[("parameters", parameters)]);
        self.builder.invoke(scale.output("latent", &format!("{side}_latent")))[0]
    }
}
