//! The built-in steps on either side of the VAE.

use super::{Result, array, array_of_shape, joined, unusable};
use crate::{
    engine::{
        pipeline::{
            diffusion::packing::extents_of,
            native::{Outputs, input},
        },
        run::Ports,
    },
    format::diffusers::LatentSpace,
    tensor::Tensor,
};

/// The encoder gives the mean and then the log of the variance. One that draws from them itself gives only a latent.
pub fn scale_mean(ports: &Ports, space: LatentSpace) -> Result<Outputs> {
    let parameters = input(ports, "parameters");
    if !extents_of(parameters).is_some_and(|[channels, ..]| [space.channels, 2 * space.channels].contains(&channels)) {
        return Err(unusable(ports, "parameters", "a latent, or a mean and a variance for one"));
    }
    let mean = parameters.slice(1, 0..space.channels).to_array()?;
    Ok(vec![(
        "latent",
        Tensor::from_array(&((mean - space.shift_factor) * space.scaling_factor)),
    )])
}

/// As in diffusers, the first pixel of each block stands for it.
pub fn shrink_mask(ports: &Ports, space: LatentSpace) -> Result<Outputs> {
    let mask = input(ports, "mask");
    let Some([1, height, width]) = extents_of(mask) else {
        return Err(unusable(ports, "mask", "one plane"));
    };
    let block = space.downscale;
    let steps = [0, 0, block * width, block].map(|step| step as isize);
    Ok(vec![("latent_mask", mask.strided(vec![1, 1, height / block, width / block], 0, &steps))])
}

/// What is to be painted becomes grey.
pub fn blank_masked(ports: &Ports) -> Result<Outputs> {
    let [_, height, width] =
        extents_of(input(ports, "image")).ok_or_else(|| unusable(ports, "image", "one picture"))?;
    let kept = array_of_shape(ports, "mask", &[1, 1, height, width])?.mapv_into(|share| f64::from(share < 0.5));
    Ok(vec![("masked_image", Tensor::from_array(&(array(ports, "image")? * &kept)))])
}

pub fn join_channels(ports: &Ports) -> Result<Outputs> {
    Ok(vec![("joined", joined(input(ports, "first"), input(ports, "second"), 1)?)])
}

/// Undoes the shift and the scaling that the VAE's latents had in training.
pub fn unscale(ports: &Ports, space: LatentSpace) -> Result<Outputs> {
    let mut latent_sample = array(ports, "latent")? / space.scaling_factor;
    latent_sample += space.shift_factor;
    Ok(vec![("latent_sample", Tensor::from_array(&latent_sample))])
}

/// From the decoder's −1 to 1, to 0 to 1. NaN stays NaN.
pub fn to_picture(ports: &Ports) -> Result<Outputs> {
    let image = array(ports, "sample")?.mapv_into(|value| (value / 2.0 + 0.5).clamp(0.0, 1.0));
    Ok(vec![("picture", Tensor::from_array(&image))])
}
