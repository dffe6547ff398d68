//! The built-in steps around the prompts: joining what the text encoders give, and guidance.

use ndarray::{Array1, Axis, concatenate};

use super::{ComponentError, Result, array, array_of_shape, joined, number, stepping::packable, unusable};
use crate::{
    engine::{
        pipeline::{
            diffusion::{packing, ports::port_of},
            native::{Outputs, input},
        },
        run::Ports,
    },
    tensor::{DType, Scalar, Tensor},
};

fn floats(ports: &Ports, port: &str) -> Tensor {
    input(ports, port).cast(DType::F32)
}

fn zeros(shape: &[usize]) -> Result<Tensor> {
    Ok(Tensor::filled(DType::F32, shape.into(), Scalar::Int(0))?)
}

/// Classifier-free guidance. As in diffusers, a scale below 1 turns it off.
pub fn guidance(ports: &Ports) -> Result<Outputs> {
    let noise_pred_text = array(ports, "conditional")?;
    let guidance_scale = number(ports, "scale")?.max(1.0);
    let noise_pred_uncond = array_of_shape(ports, "unconditional", noise_pred_text.shape())?;
    let noise_pred = &noise_pred_uncond + guidance_scale * (noise_pred_text - &noise_pred_uncond);
    Ok(vec![("guided", Tensor::from_array(&noise_pred))])
}

/// An LCM takes the guidance scale as an embedding: the sines, then the cosines, and a zero if the width is odd.
pub fn guidance_embedding(ports: &Ports) -> Result<Outputs> {
    let width = port_of(ports.program, "unet", "timestep_cond")
        .shape
        .and_then(|shape| shape.last()?.fixed());
    let width = width
        .filter(|width| (4..1 << 16).contains(width))
        .ok_or(ComponentError::NoEmbeddingWidth)?;
    let half = width / 2;
    let frequencies = Array1::from_shape_fn(half, |index| 10000f64.powf(-(index as f64) / (half - 1) as f64));
    let angles = 1000.0 * (number(ports, "scale")? - 1.0) * frequencies;
    let embedding = concatenate![Axis(0), angles.sin(), angles.cos(), Array1::zeros(width % 2)];
    Ok(vec![("timestep_cond", Tensor::from_array(&embedding.insert_axis(Axis(0))))])
}

/// Joins the hidden states of SDXL's two encoders. `is_zero` stands for an absent negative prompt.
pub fn join_encoders(ports: &Ports) -> Result<Outputs> {
    let states = joined(&floats(ports, "first"), &floats(ports, "second"), 2)?;
    let text_embeds = floats(ports, "pooled");
    if ports.input("is_zero").is_some() && number(ports, "is_zero")? == 1.0 {
        return Ok(vec![
            ("states", zeros(states.shape())?),
            ("text_embeds", zeros(text_embeds.shape())?),
        ]);
    }
    Ok(vec![("states", states), ("text_embeds", text_embeds)])
}

/// SD 3 reads the two CLIPs side by side, padded to T5's width, and then T5's rows.
pub fn join_with_t5(ports: &Ports, [absent_rows, absent_width]: [usize; 2]) -> Result<Outputs> {
    let of_clips = joined(&floats(ports, "first"), &floats(ports, "second"), 2)?;
    let of_t5 = match ports.input("third") {
        Some(third) => third.cast(DType::F32),
        None => zeros(&[1, absent_rows, absent_width])?,
    };
    let mut padding = of_clips.shape().to_vec();
    padding[2] = of_t5.shape().last().map_or(0, |width| width.saturating_sub(padding[2]));
    let padded = joined(&of_clips, &zeros(&padding)?, 2)?;
    Ok(vec![
        ("states", joined(&padded, &of_t5, 1)?),
        ("pooled", joined(&floats(ports, "first_pooled"), &floats(ports, "second_pooled"), 1)?),
    ])
}

/// Flux rotates each place by its position. All the text is at the origin.
pub fn positions(ports: &Ports) -> Result<Outputs> {
    let &[_, tokens, _] = input(ports, "text").shape() else {
        return Err(unusable(ports, "text", "a row of states"));
    };
    Ok(vec![
        ("img_ids", packing::image_ids(packable(ports, "latent")?)),
        ("txt_ids", zeros(&[tokens, 3])?),
    ])
}

/// Makes one batch of two tensors, for a denoiser whose batch is fixed at 2.
pub fn pair(ports: &Ports) -> Result<Outputs> {
    Ok(vec![("both", joined(input(ports, "first"), input(ports, "second"), 0)?)])
}

pub fn unpair(ports: &Ports) -> Result<Outputs> {
    let both = input(ports, "both");
    if both.shape().first() != Some(&2) {
        return Err(ComponentError::NotAPair(both.clone()));
    }
    Ok(vec![("first", both.slice(0, 0..1)), ("second", both.slice(0, 1..2))])
}
