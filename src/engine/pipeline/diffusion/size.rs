//! The size of the picture, and whether the UNet can work at it.

use super::ports::unet_port;
use crate::{
    engine::{
        census::{Census, Pins},
        pipeline::{Flag, Request, Syntax, rules::EXPORT_SIZE},
        run::input_fault,
    },
    finding::Finding,
    format::diffusers::Export,
    graph::workflow::Program,
    tensor::Tensor,
};

pub const SIZE: Flag = Flag {
    name: "size",
    value_name: "WxH",
    syntax: Syntax::Word,
    help: "An export's picture size in pixels",
};

const MAX_SIDE: usize = 16384;

/// A height and a width.
type Size = [usize; 2];

/// From `--size`, else from the noise, the graph or the folder's default.
pub fn latent_size(
    program: &Program,
    export: &Export,
    request: &Request,
    noise: Option<&Tensor>,
) -> Result<Size, Finding> {
    let sample = unet_port(program, "sample");
    let fixed = [2, 3].map(|axis| sample.shape.as_ref()?.get(axis)?.fixed());
    let factor = export.downscale;
    let pixels = match request.get(&SIZE) {
        Some(text) => parse(text)?,
        None => [0, 1].map(|side| {
            let of_noise = noise.and_then(|noise| noise.shape().get(2 + side).copied());
            of_noise
                .or(fixed[side])
                .unwrap_or(export.sample_size[side])
                .saturating_mul(factor)
        }),
    };
    if let [Some(height), Some(width)] = fixed.map(|side| Some(side?.saturating_mul(factor)))
        && [height, width] != pixels
    {
        return Err(refusal(pixels, &format!("the UNet was exported for {width}x{height} only")));
    }

    let latent = pixels.map(|side| side / factor);
    let is_whole = pixels.iter().all(|side| side % factor == 0);
    let clash = if is_whole {
        clash_at(program, latent)
    } else {
        Some(format!("the decoder works in blocks of {factor} pixels"))
    };
    let Some(clash) = clash else { return Ok(latent) };
    match required_multiple(program) {
        Some(multiple) => {
            let multiple = multiple * factor;
            let [height, width] = pixels.map(|side| side.next_multiple_of(multiple));
            Err(refusal(pixels, &clash)
                .help(format!("both sides must be multiples of {multiple}, such as {width}x{height}")))
        }
        // A UNet that fails at every size has another fault, which the run will name.
        None if is_whole => Ok(latent),
        None => Err(refusal(pixels, &clash)),
    }
}

fn parse(text: &str) -> Result<Size, Finding> {
    let side = |side: &str| side.trim().parse().ok().filter(|side| (1..=MAX_SIDE).contains(side));
    let sides: Option<Vec<usize>> = text.split(['x', 'X', '×']).map(side).collect();
    match sides.as_deref() {
        Some(&[width, height]) => Ok([height, width]),
        _ => Err(input_fault(
            "--size",
            format!("--size takes WIDTHxHEIGHT in pixels, each up to {MAX_SIDE}, not `{text}`"),
        )),
    }
}

fn refusal([height, width]: Size, why: &str) -> Finding {
    Finding::error(&EXPORT_SIZE, format!("the size {width}x{height} cannot be drawn: {why}")).about("--size")
}

/// Each level of a UNet halves the latent, so the sides must be multiples of a power of two.
fn required_multiple(program: &Program) -> Option<usize> {
    (0..8)
        .map(|levels| 1 << levels)
        .find(|&multiple| clash_at(program, [multiple * 7; 2]).is_none())
}

/// The first node of the UNet whose operands do not fit at this size of latent.
fn clash_at(program: &Program, [height, width]: Size) -> Option<String> {
    let graph = program.operators(program.plan.component_named("unet")?)?.ok()?;
    let shapes = [("sample".into(), vec![None, None, Some(height), Some(width)])].into();
    let census = Census::take(graph.clone(), Pins { shapes, ..Pins::default() }, 0).ok()?;
    census
        .faulty()
        .next()
        .map(|(node, why)| format!("in the UNet's {}, {why}", graph.title(node)))
}
