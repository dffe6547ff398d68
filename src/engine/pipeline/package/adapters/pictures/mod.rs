//! The `image-preprocess` adapter: from the bytes of a picture file to pixels or patches, with their geometry.
//!
//! All outputs share one geometry: a resize, tiles, patches and padding. Each has its own arithmetic on the levels.

mod patches;
mod resizing;
mod tiling;

use patches::Patching;
use resizing::Resizing;
use tiling::{Tiles, Tiling};

use super::recipe::{self, Flaw, RecipeError, Section, count, elements, needed};
use crate::{
    engine::{
        pipeline::media::pictures::{Size, size_of},
        run::{Backend, Ports, RunError, Sessions},
    },
    format::{
        picture,
        workflow::{
            Contract,
            preprocessing::{PictureTransform, Product, Recipe},
        },
    },
    tensor::Tensor,
};

/// They only give a name to what the others make.
const NAMING: [&str; 9] = [
    "decode",
    "decode_rgb",
    "convert_rgb",
    "flatten",
    "emit_original_size",
    "emit_transformed_size",
    "emit_validity_mask",
    "emit_patch_coordinates",
    "emit_grid_coordinates",
];

pub struct Preprocess(pub Section);

/// By channel, what each level becomes.
type Levels = [[f32; 256]; 3];

#[derive(Default)]
struct Geometry {
    resizing: Option<Resizing>,
    tiling: Option<Tiling>,
    patching: Option<Patching>,
    /// The number of patches, and what fills those that are added.
    padding: Option<(usize, f64)>,
}

struct Prepared<'a> {
    transforms: &'a [PictureTransform],
    geometry: Geometry,
    original: Size,
    tiles: Tiles,
    has_channels_last: bool,
}

impl Geometry {
    fn read(transforms: &[PictureTransform]) -> Result<Self, RecipeError> {
        let mut geometry = Self::default();
        let mut has_arithmetic = false;
        for transform in transforms {
            let op = &*transform.op;
            let is_late = geometry.patching.is_some();
            let added = match op {
                "resize" if is_late || has_arithmetic || geometry.resizing.is_some() || geometry.tiling.is_some() => {
                    Err(Flaw::Order("it comes once, straight after decoding"))
                }
                "tile" if is_late || geometry.tiling.is_some() => Err(Flaw::Order("it comes once, before `patchify`")),
                "rescale" | "normalize" | "patchify" if is_late => Err(Flaw::Order("it cannot follow `patchify`")),
                "pad" if !is_late || geometry.padding.is_some() => Err(Flaw::Order("it comes once, after `patchify`")),
                "resize" => Resizing::read(transform).map(|resizing| geometry.resizing = Some(resizing)),
                "tile" => Tiling::read(transform).map(|tiling| geometry.tiling = Some(tiling)),
                "patchify" => Patching::read(transform).map(|patching| geometry.patching = Some(patching)),
                "pad" => count("target_length", transform.target_length)
                    .map(|length| geometry.padding = Some((length, transform.pad_value.unwrap_or(0.0)))),
                "rescale" | "normalize" => {
                    has_arithmetic = true;
                    apply_arithmetic(transform, &mut [[0.0; 256]; 3])
                }
                _ if NAMING.contains(&op) => Ok(()),
                _ => return Err(RecipeError::UnknownTransform(op.into())),
            };
            added.map_err(|why| why.of(op))?;
        }
        Ok(geometry)
    }
}

/// Does nothing for a transform of the geometry.
fn apply_arithmetic(transform: &PictureTransform, levels: &mut Levels) -> Result<(), Flaw> {
    match &*transform.op {
        "rescale" => {
            let scale = needed("scale", transform.scale)?;
            levels.as_flattened_mut().iter_mut().for_each(|value| *value *= scale);
        }
        "normalize" => {
            let (means, deviations) = (needed("mean", transform.mean)?, needed("std", transform.std)?);
            if deviations.iter().any(|&deviation| deviation <= 0.0) {
                return Err(Flaw::Value { field: "std", wanted: "above 0".into() });
            }
            for (channel, values) in levels.iter_mut().enumerate() {
                values
                    .iter_mut()
                    .for_each(|value| *value = (*value - means[channel]) / deviations[channel]);
            }
        }
        _ => {}
    }
    Ok(())
}

fn pair([first, second]: Size) -> Tensor {
    Tensor::from_i64(vec![1, 2], [first as i64, second as i64])
}

impl Prepared<'_> {
    /// The transforms that lead to the value, in their order. Where values have no names, they all do.
    fn ancestry(&self, source: Option<&String>) -> Result<Vec<&PictureTransform>, Flaw> {
        let mut wanted = source;
        let mut earlier = self.transforms;
        let mut chain = Vec::new();
        loop {
            let place = match wanted {
                Some(name) => {
                    let place = earlier.iter().rposition(|transform| transform.outputs.contains(name));
                    place.ok_or_else(|| Flaw::UnknownValue(name.clone()))?
                }
                None if earlier.is_empty() => break,
                None => earlier.len() - 1,
            };
            chain.push(&earlier[place]);
            wanted = earlier[place].inputs.first();
            earlier = &earlier[..place];
        }
        chain.reverse();
        Ok(chain)
    }

    fn pixels(&self, product: &Product) -> Result<Tensor, Flaw> {
        let mut levels: Levels = [std::array::from_fn(|level| level as f32); 3];
        for transform in self.ancestry(product.source.as_ref())? {
            apply_arithmetic(transform, &mut levels)?;
        }
        let [height, width] = self.tiles.size;
        let count = self.tiles.all.len();
        elements(&[count, 3, height, width])?;
        let tiles = self.tiles.all.iter().map(Tensor::bytes);
        let values = tiles.flat_map(|bytes| {
            bytes
                .iter()
                .enumerate()
                .map(|(place, &level)| levels[place % 3][usize::from(level)])
        });
        let channels_last = Tensor::from_f32(vec![count, height, width, 3], values);
        if let Some(patching) = &self.geometry.patching {
            let fill = product.pad_value.or(self.geometry.padding.map(|(_, fill)| fill));
            return self.padded(patching.patches(&channels_last, self.tiles.size)?, fill.unwrap_or(0.0));
        }
        let steps = [height * width * 3, 1, width * 3, 3].map(|step| step as isize);
        Ok(match self.has_channels_last {
            true => channels_last,
            false => channels_last.strided(vec![count, 3, height, width], 0, &steps),
        })
    }

    /// With padding, the rows become a batch of one.
    fn padded(&self, rows: Tensor, fill: f64) -> Result<Tensor, Flaw> {
        let Some((length, _)) = self.geometry.padding else {
            return Ok(rows);
        };
        let (made, rest) = (rows.shape()[0], &rows.shape()[1..]);
        if made > length {
            return Err(Flaw::Misfit(format!("it has {made} patches, and `target_length` is {length}")));
        }
        let shape = [&[1, length], rest].concat();
        let mut values = rows.to_f32();
        values.resize(elements(&shape)?, fill as f32);
        Ok(Tensor::from_f32(shape, values))
    }

    fn tensor(&self, product: &Product) -> Result<Tensor, Flaw> {
        let patching = || self.geometry.patching.as_ref().ok_or(Flaw::Lacks("`patchify`"));
        let (tiles, size) = (self.tiles.all.len(), self.tiles.size);
        let ones = |count: usize| Tensor::from_i64(vec![count], std::iter::repeat_n(1, count));
        match &*product.content {
            "pixels" => self.pixels(product),
            "original_size" => Ok(pair(self.original)),
            "transformed_size" => Ok(pair(self.tiles.canvas)),
            "grid_dimensions" => {
                let [rows, columns] = patching()?.grid(size)?;
                Ok(Tensor::from_i64(vec![1, 3], [tiles, rows, columns].map(|extent| extent as i64)))
            }
            "patch_coordinates" => {
                self.padded(patching()?.coordinates(tiles, size)?, product.pad_value.unwrap_or(-1.0))
            }
            "validity_mask" => match (&self.tiles.masks, &self.geometry.patching) {
                (Some(masks), _) => Ok(masks.clone()),
                (None, Some(patching)) => self.padded(ones(tiles * elements(&patching.grid(size)?)?), 0.0),
                (None, None) => Ok(ones(tiles)),
            },
            other => Err(Flaw::Choice {
                field: "content",
                given: other.into(),
                known: vec![
                    "pixels",
                    "original_size",
                    "transformed_size",
                    "grid_dimensions",
                    "patch_coordinates",
                    "validity_mask",
                ],
            }),
        }
    }
}

/// That of the port that gets the pixels, if it is one of whole pictures.
fn pixel_contract<'a>(ports: &Ports<'a>, products: &[&Product]) -> Option<&'a Contract> {
    let (port, _) = ports
        .output_names()
        .zip(products)
        .find(|(_, product)| product.content == "pixels")?;
    ports
        .declaration()
        .outputs
        .get(port)
        .map(|contract| &**contract)
        .filter(|contract| contract.rank == 4)
}

impl Preprocess {
    fn run(&self, ports: &Ports) -> Result<Vec<Tensor>, RecipeError> {
        let Recipe { transforms, outputs } = self.0.read::<PictureTransform>()?;
        let geometry = Geometry::read(&transforms)?;
        let products = recipe::products(ports, &outputs)?;
        let picture =
            picture::as_stored(&recipe::encoded(ports)?).map_err(|why| RecipeError::Undecodable(why.into()))?;

        let extent = |axis| pixel_contract(ports, &products)?.fixed(axis);
        let has_channels_last = extent(3) == Some(3) && extent(1) != Some(3);
        let axes = if has_channels_last { [1, 2] } else { [2, 3] };
        // Without a `resize`, the picture is stretched to the port's size.
        let of_port = extent(axes[0]).zip(extent(axes[1])).map(Size::from);
        let original = size_of(&picture)?;
        let resizing = geometry.resizing.unwrap_or(Resizing::stretching(of_port.unwrap_or(original)));
        let tiles = match &geometry.tiling {
            Some(tiling) => tiling.cut(&picture, resizing)?,
            None => Tiles::whole(resizing.resized(&picture)?)?,
        };
        let prepared = Prepared {
            transforms: &transforms,
            geometry,
            original,
            tiles,
            has_channels_last,
        };
        products
            .into_iter()
            .map(|product| recipe::finished(product, prepared.tensor(product)))
            .collect()
    }
}

impl Backend for Preprocess {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        self.run(ports).map_err(|why| ports.adapter_error(why))
    }
}
