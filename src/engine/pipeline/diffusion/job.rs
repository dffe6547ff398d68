//! What a run starts from, and the defaults that diffusers' pipeline for that has.

use super::error::DiffusionError;
use crate::{
    engine::pipeline::{Flag, Request, Syntax, error::RequestError, flags::IMAGE},
    format::diffusers::Family,
};

pub const STRENGTH: Flag = Flag {
    name: "strength",
    value_name: "X",
    syntax: Syntax::Number,
    help: "With --image: how much of the loop is run, above 0 and up to 1",
};

pub const MASK: Flag = Flag {
    name: "mask",
    value_name: "FILE",
    syntax: Syntax::Word,
    help: "With --image: a picture that is white where to paint",
};

/// The inputs that take the picture and the mask.
pub const START_IMAGE: &str = "start_image";
pub const MASK_IMAGE: &str = "mask_image";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Job {
    TextToImage,
    ImageToImage,
    Inpainting,
}

pub struct Defaults {
    pub steps: usize,
    pub guidance: f32,
    pub strength: f64,
}

impl Job {
    pub fn of(request: &Request) -> Self {
        let has = |flag: &Flag, input: &str| {
            request.get(flag).is_some() || request.inputs.iter().any(|(name, _)| name == input)
        };
        if has(&MASK, MASK_IMAGE) {
            Self::Inpainting
        } else if has(&IMAGE, START_IMAGE) {
            Self::ImageToImage
        } else {
            Self::TextToImage
        }
    }

    pub fn defaults(self, family: Family) -> Defaults {
        use {Family::*, Job::*};

        let (steps, guidance, strength) = match (family, self) {
            (StableDiffusion, ImageToImage) => (50, 7.5, 0.8),
            (StableDiffusion, _) => (50, 7.5, 1.0),
            (Xl, TextToImage) => (50, 5.0, 1.0),
            (Xl, ImageToImage) => (50, 5.0, 0.3),
            (Xl, Inpainting) => (50, 7.5, 0.9999),
            (LatentConsistency, ImageToImage) => (4, 8.5, 0.8),
            (LatentConsistency, _) => (4, 8.5, 1.0),
            (Sd3, TextToImage) => (28, 7.0, 1.0),
            (Sd3, _) => (50, 7.0, 0.6),
            (Flux, TextToImage) => (28, 3.5, 1.0),
            (Flux, _) => (28, 7.0, 0.6),
        };
        Defaults { steps, guidance, strength }
    }

    pub fn strength(self, family: Family, request: &Request) -> Result<f64, DiffusionError> {
        let wanted = "a number above 0 and up to 1";
        match request.parse::<f64>(&STRENGTH, wanted)? {
            None => Ok(self.defaults(family).strength),
            Some(_) if self == Self::TextToImage => Err(DiffusionError::StrengthAlone),
            Some(strength) if strength > 0.0 && strength <= 1.0 => Ok(strength),
            Some(other) => {
                let text = other.to_string();
                Err(RequestError::FlagValue { flag: STRENGTH.name, wanted: wanted.into(), text }.into())
            }
        }
    }
}
