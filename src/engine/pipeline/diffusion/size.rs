//! The size of the picture, and whether the denoiser can work at it.

use super::{
    error::{DiffusionError, SizeClash},
    ports::{extent, port_of, sample_port},
};
use crate::{
    engine::{
        census::{Census, Pins},
        pipeline::{Flag, Request, Syntax, error::RequestError},
    },
    format::diffusers::{Export, Family},
    graph::workflow::Program,
    tensor::Tensor,
};

pub const SIZE: Flag = Flag {
    name: "size",
    value_name: "WxH",
    syntax: Syntax::Word,
    help: "The picture's size in pixels",
};

const MAX_SIDE: usize = 16384;

/// A height and a width.
pub type Size = [usize; 2];

/// From `--size`, else from the noise, the graph, the picture or the folder's default.
pub fn latent_size(
    program: &Program,
    export: &Export,
    request: &Request,
    noise: Option<&Tensor>,
    of_picture: Option<Size>,
) -> Result<Size, DiffusionError> {
    let family = export.family;
    let sample = port_of(program, family.denoiser(), sample_port(family));
    let fixed = [2, 3].map(|axis| extent(&sample, axis).filter(|_| family != Family::Flux));
    let factor = export.latent.downscale;
    let default_side = |side: usize| {
        let of_noise = noise.and_then(|noise| noise.shape().get(2 + side).copied());
        of_noise
            .or(fixed[side])
            .or(of_picture.map(|pixels| (pixels[side] / factor).max(1)))
            .unwrap_or(export.sample_size[side])
            .saturating_mul(factor)
    };
    let pixels = match request.get(&SIZE) {
        Some(text) => parse(text)?,
        None => [0, 1].map(default_side),
    };
    let refusal = |why, multiple| DiffusionError::Size { height: pixels[0], width: pixels[1], why, multiple };
    if let [Some(height), Some(width)] = fixed.map(|side| Some(side?.saturating_mul(factor)))
        && [height, width] != pixels
    {
        return Err(refusal(SizeClash::Fixed { width, height }, None));
    }

    let latent = pixels.map(|side| side / factor);
    if family.is_flow_matching() {
        let patch = export.patch_size * factor;
        if pixels.iter().any(|side| side % patch != 0) {
            return Err(refusal(SizeClash::Patches { pixels: patch }, Some(patch)));
        }
        return match export.max_patches.map(|patches| patches * patch) {
            Some(most) if pixels.iter().any(|&side| side > most) => {
                Err(refusal(SizeClash::Positions { pixels: most }, None))
            }
            _ => Ok(latent),
        };
    }
    let multiple = || Some(required_multiple(program)? * factor);
    if pixels.iter().any(|side| side % factor != 0) {
        return Err(refusal(SizeClash::Blocks { pixels: factor }, multiple()));
    }
    // A UNet that fails at every size has another fault, which the run will name.
    if let Some(clash) = clash_at(program, latent)
        && let Some(multiple) = multiple()
    {
        return Err(refusal(clash, Some(multiple)));
    }
    Ok(latent)
}

fn parse(text: &str) -> Result<Size, RequestError> {
    let side = |side: &str| side.trim().parse().ok().filter(|side| (1..=MAX_SIDE).contains(side));
    let sides: Option<Vec<usize>> = text.split(['x', 'X', '×']).map(side).collect();
    match sides.as_deref() {
        Some(&[width, height]) => Ok([height, width]),
        _ => Err(RequestError::FlagValue {
            flag: SIZE.name,
            wanted: format!("WIDTHxHEIGHT in pixels, each up to {MAX_SIDE}"),
            text: text.into(),
        }),
    }
}

/// Each level of a UNet halves the latent, so the sides must be multiples of a power of two.
fn required_multiple(program: &Program) -> Option<usize> {
    // Times an odd number, so that the side is a multiple of no higher power.
    (0..8)
        .map(|levels| 1 << levels)
        .find(|&multiple| clash_at(program, [multiple * 7; 2]).is_none())
}

/// The first node of the UNet whose operands do not fit at this size of latent.
fn clash_at(program: &Program, [height, width]: Size) -> Option<SizeClash> {
    let graph = program.operators(program.plan.component_named("unet")?)?.ok()?;
    let shapes = [("sample".into(), vec![None, None, Some(height), Some(width)])].into();
    let census = Census::take(graph.clone(), Pins { shapes, ..Pins::default() }, 0).ok()?;
    let (node, why) = census.faulty().next()?;
    Some(SizeClash::Operands {
        node: graph.title(node).to_string(),
        why: why.to_string(),
    })
}
