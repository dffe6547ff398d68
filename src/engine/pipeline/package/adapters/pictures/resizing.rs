//! The transform `resize`: which size a picture gets, and how it is fitted to that.

use image::imageops::FilterType;

use crate::{
    engine::pipeline::{
        media::pictures::{Size, resized_in_floats, size_of, window},
        package::adapters::recipe::{Flaw, RecipeError, choice, count, needed},
    },
    format::workflow::preprocessing::{PictureSize, PictureTransform},
    tensor::Tensor,
};

/// Qwen2-VL's processor refuses a longer strip.
const MAX_ASPECT: usize = 200;

#[derive(Clone, Copy)]
pub struct Resizing {
    target: Target,
    fit: Fit,
    pub filter: FilterType,
}

#[derive(Clone, Copy)]
enum Target {
    Fixed(Size),
    /// About the picture's own size, within these numbers of pixels.
    Area {
        least: usize,
        most: usize,
        multiple: usize,
    },
    /// As large as this number of pixels allows.
    Budget {
        most: usize,
        multiple: usize,
    },
}

#[derive(Clone, Copy)]
enum Fit {
    Stretch,
    /// It covers the size, and is cut about its centre.
    Crop,
    /// It lies within the size, on black.
    Pad,
}

#[derive(Clone, Copy)]
enum Mode {
    Fixed(Fit),
    Area,
    Budget,
}

const MODES: [(&str, Mode); 5] = [
    ("stretch fixed fixed_size", Mode::Fixed(Fit::Stretch)),
    ("crop shortest_edge shortest_edge_center_crop", Mode::Fixed(Fit::Crop)),
    ("pad longest_edge_pad", Mode::Fixed(Fit::Pad)),
    ("pixel_area", Mode::Area),
    ("aspect_ratio_patch_budget", Mode::Budget),
];

pub fn filter_named(field: &'static str, name: Option<&str>) -> Result<FilterType, Flaw> {
    let filters = [
        ("bicubic", FilterType::CatmullRom),
        ("bilinear", FilterType::Triangle),
        ("lanczos lanczos3", FilterType::Lanczos3),
    ];
    choice(field, name, &filters)
}

impl Target {
    fn read(mode: Mode, transform: &PictureTransform) -> Result<Self, Flaw> {
        Ok(match mode {
            Mode::Fixed(_) => {
                let [height, width] = match needed("size", transform.size)? {
                    PictureSize::Square(side) => [side; 2],
                    PictureSize::Sides { width, height } => [height, width],
                };
                Self::Fixed([count("size", Some(height))?, count("size", Some(width))?])
            }
            Mode::Area => Self::Area {
                least: count("min_pixels", transform.min_pixels)?,
                most: count("max_pixels", transform.max_pixels)?,
                multiple: count("size_multiple", transform.size_multiple)?,
            },
            Mode::Budget => {
                let patch = count("patch_size", transform.patch_size)?;
                let pooled = patch * count("pooling_kernel_size", transform.pooling_kernel_size)?;
                let most = count("max_patches", transform.max_patches)?.saturating_mul(patch * patch);
                Self::Budget {
                    most: count("max_patches", Some(most))?,
                    multiple: count("patch_size", Some(pooled))?,
                }
            }
        })
    }

    fn of(self, size @ [height, width]: Size) -> Result<Size, Flaw> {
        let area = (height * width) as f64;
        let (short, long) = (height.min(width), height.max(width));
        match self {
            Self::Fixed(wanted) => Ok(wanted),
            Self::Area { .. } if long > MAX_ASPECT * short => {
                Err(Flaw::Misfit(format!("one side is more than {MAX_ASPECT} times the other")))
            }
            Self::Area { least, most, multiple } => {
                let in_multiples = |side: f64| side / multiple as f64;
                let nearest = size.map(|side| in_multiples(side as f64).round_ties_even());
                let nearest_area = nearest[0] * nearest[1] * (multiple * multiple) as f64;
                let multiples = if nearest_area > most as f64 {
                    size.map(|side| in_multiples(side as f64 / (area / most as f64).sqrt()).floor())
                } else if nearest_area < least as f64 {
                    size.map(|side| in_multiples(side as f64 * (least as f64 / area).sqrt()).ceil())
                } else {
                    nearest
                };
                Ok(multiples.map(|count| (count as usize).max(1) * multiple))
            }
            Self::Budget { most, multiple } => {
                let scale = (most as f64 / area).sqrt();
                let longest = most / (multiple * multiple);
                let multiples = match size.map(|side| (side as f64 * scale / multiple as f64) as usize) {
                    [0, 0] => return Err(Flaw::Misfit("`max_patches` allows not even one pooled patch".into())),
                    [0, _] => [1, (long / short).min(longest)],
                    [_, 0] => [(long / short).min(longest), 1],
                    multiples => multiples,
                };
                Ok(multiples.map(|count| count.max(1) * multiple))
            }
        }
    }
}

impl Resizing {
    pub fn stretching(size: Size) -> Self {
        Self {
            target: Target::Fixed(size),
            fit: Fit::Stretch,
            filter: FilterType::CatmullRom,
        }
    }

    pub fn read(transform: &PictureTransform) -> Result<Self, Flaw> {
        let mode = choice("mode", transform.mode.as_deref(), &MODES)?;
        Ok(Self {
            target: Target::read(mode, transform)?,
            fit: if let Mode::Fixed(fit) = mode { fit } else { Fit::Stretch },
            filter: filter_named("interpolation", transform.interpolation.as_deref())?,
        })
    }

    pub fn resized(self, picture: &Tensor) -> Result<Tensor, RecipeError> {
        let wanted = self.target.of(size_of(picture)?).map_err(|why| why.of("resize"))?;
        self.fitted(picture, wanted.map(|side| side.max(1)))
    }

    pub fn fitted(self, picture: &Tensor, wanted: Size) -> Result<Tensor, RecipeError> {
        let size = size_of(picture)?;
        let [down, across] = [0, 1].map(|axis| wanted[axis] as f64 / size[axis] as f64);
        let scaled = |axis: usize, scale: f64| (size[axis] as f64 * scale).round() as usize;
        let inner = [0, 1].map(|axis| match self.fit {
            Fit::Stretch => wanted[axis],
            Fit::Crop => scaled(axis, down.max(across)).max(wanted[axis]),
            Fit::Pad => scaled(axis, down.min(across)).clamp(1, wanted[axis]),
        });
        let resized = resized_in_floats(picture, inner, self.filter)?;
        let corner = [0, 1].map(|axis| (inner[axis] as isize - wanted[axis] as isize) / 2);
        Ok(window(&resized, corner, wanted, 0)?)
    }
}
