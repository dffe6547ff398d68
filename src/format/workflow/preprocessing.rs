//! The section `preprocessing`: what the adapters for pictures and sounds do, as lists of transforms.
//!
//! A transform with a field that is not listed here is refused, since the field may change its result.

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe<T> {
    pub transforms: Vec<T>,
    pub outputs: Vec<Product>,
}

#[derive(Deserialize)]
pub struct Product {
    /// That of the workflow's value, or of the adapter's port.
    pub name: String,
    /// What it is, such as `pixels` or `valid_frames`.
    pub content: String,
    pub dtype: String,
    /// An output of a transform.
    pub source: Option<String>,
    pub pad_value: Option<f64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
pub enum PictureSize {
    Square(usize),
    Sides { width: usize, height: usize },
}

/// Each `op` reads only some of the fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PictureTransform {
    pub op: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub mode: Option<String>,

    pub size: Option<PictureSize>,
    pub interpolation: Option<String>,
    pub min_pixels: Option<usize>,
    pub max_pixels: Option<usize>,
    pub size_multiple: Option<usize>,
    pub max_patches: Option<usize>,
    pub pooling_kernel_size: Option<usize>,

    pub scale: Option<f32>,
    pub mean: Option<[f32; 3]>,
    pub std: Option<[f32; 3]>,

    pub tile_size: Option<usize>,
    pub max_tiles: Option<usize>,
    pub include_thumbnail: bool,
    pub thumbnail_order: Option<String>,
    pub thumbnail_interpolation: Option<String>,
    pub canvas_pad_value: Option<u8>,
    pub mask_patch_size: Option<usize>,

    pub patch_size: Option<usize>,
    pub temporal_patch_size: Option<usize>,
    pub merge_size: Option<usize>,
    pub channel_order: Option<String>,
    pub temporal_order: Option<String>,
    pub patch_order: Option<String>,
    pub coordinate_order: Option<String>,
    /// Patches always end up flat, by this or by a transform of that name.
    #[serde(rename = "flatten")]
    pub _flatten: Option<bool>,

    pub pad_value: Option<f64>,
    pub target_length: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SoundTransform {
    pub op: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub mode: Option<String>,

    pub sample_rate: Option<usize>,
    pub channels: Option<usize>,
    pub scale: Option<f32>,
    pub epsilon: Option<f64>,
    pub pad_value: Option<f32>,
    pub target_length: Option<usize>,

    pub num_mel_bins: Option<usize>,
    pub n_fft: Option<usize>,
    pub win_length: Option<usize>,
    pub hop_length: Option<usize>,
    pub window: Option<String>,
    pub mel_scale: Option<String>,
}
