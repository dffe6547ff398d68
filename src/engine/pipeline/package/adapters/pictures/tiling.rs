//! The transform `tile`: a large picture as a grid of squares, with a thumbnail of the whole.

use std::cmp::Reverse;

use image::imageops::FilterType;

use super::resizing::{Resizing, filter_named};
use crate::{
    engine::pipeline::{
        media::pictures::{Size, resized_in_floats, size_of, window},
        package::adapters::recipe::{Flaw, RecipeError, choice, count, needed},
    },
    format::workflow::preprocessing::PictureTransform,
    tensor::Tensor,
};

const USUAL_MAX_TILES: usize = 6;
const MAX_TILES: usize = 256;
/// Rows and columns, in the order that settles a tie.
const ANYRES_GRIDS: [Size; 6] = [[1, 1], [2, 1], [1, 2], [3, 1], [1, 3], [2, 2]];

pub struct Tiling {
    mode: Mode,
    side: usize,
    max_tiles: usize,
    thumbnail: Thumbnail,
}

#[derive(Clone, Copy)]
enum Mode {
    /// LLaVA-NeXT's: the grid that keeps the most pixels.
    AnyResolution,
    /// One tile, since a transform cannot state another grid.
    Fixed,
    /// Phi's: the picture lies in the top left corner, and a mask says which patches it covers.
    HighDefinition {
        fill: u8,
        mask_patch: usize,
        thumbnail_filter: FilterType,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Thumbnail {
    Not,
    First,
    Last,
}

pub struct Tiles {
    /// Row by row, with the thumbnail in its place.
    pub all: Vec<Tensor>,
    pub size: Size,
    /// Of the picture that they were cut from.
    pub canvas: Size,
    /// A square for each tile.
    pub masks: Option<Tensor>,
}

impl Tiles {
    pub fn whole(picture: Tensor) -> Result<Self, RecipeError> {
        let size = size_of(&picture)?;
        Ok(Self {
            all: vec![picture],
            size,
            canvas: size,
            masks: None,
        })
    }
}

impl Thumbnail {
    fn place<T>(self, mut tiles: Vec<T>, thumbnail: T) -> Vec<T> {
        match self {
            Self::Not => {}
            Self::First => tiles.insert(0, thumbnail),
            Self::Last => tiles.push(thumbnail),
        }
        tiles
    }
}

/// The top left corner of each square, row by row.
fn corners([rows, columns]: Size, side: usize) -> impl Iterator<Item = Size> {
    (0..rows * columns).map(move |tile| [tile / columns * side, tile % columns * side])
}

impl Tiling {
    pub fn read(transform: &PictureTransform) -> Result<Self, Flaw> {
        let side = count("tile_size", transform.tile_size)?;
        let modes = [
            ("dynamic_anyres", Some(Mode::AnyResolution)),
            ("fixed_grid", Some(Mode::Fixed)),
            ("dynamic_hd", None),
        ];
        let mode = match choice("mode", transform.mode.as_deref(), &modes)? {
            Some(mode) => mode,
            None => Mode::HighDefinition {
                fill: needed("canvas_pad_value", transform.canvas_pad_value)?,
                mask_patch: count("mask_patch_size", transform.mask_patch_size)?,
                thumbnail_filter: filter_named(
                    "thumbnail_interpolation",
                    transform.thumbnail_interpolation.as_deref(),
                )?,
            },
        };
        if matches!(mode, Mode::HighDefinition { mask_patch, .. } if side % mask_patch != 0) {
            return Err(Flaw::Value {
                field: "mask_patch_size",
                wanted: "a divisor of `tile_size`".into(),
            });
        }
        let orders = [
            ("none", Thumbnail::Not),
            ("prepend", Thumbnail::First),
            ("append", Thumbnail::Last),
        ];
        let thumbnail = choice("thumbnail_order", transform.thumbnail_order.as_deref(), &orders)?;
        if transform.include_thumbnail == (thumbnail == Thumbnail::Not) {
            return Err(Flaw::Value {
                field: "thumbnail_order",
                wanted: "in keeping with `include_thumbnail`".into(),
            });
        }
        match transform.max_tiles.unwrap_or(USUAL_MAX_TILES) {
            max_tiles @ 1..=MAX_TILES => Ok(Self { mode, side, max_tiles, thumbnail }),
            _ => Err(Flaw::Value {
                field: "max_tiles",
                wanted: format!("from 1 to {MAX_TILES}"),
            }),
        }
    }

    /// The one that keeps the most of the picture's pixels, and then the smallest.
    fn roomiest_grid(&self, size @ [height, width]: Size) -> Size {
        let kept_pixels = |grid: Size| {
            let [down, across] = [0, 1].map(|axis| (grid[axis] * self.side) as f64 / size[axis] as f64);
            let fitted = size.map(|side| (side as f64 * down.min(across)) as usize);
            (fitted[0] * fitted[1]).min(height * width)
        };
        let allowed = ANYRES_GRIDS
            .into_iter()
            .filter(|[rows, columns]| rows * columns <= self.max_tiles);
        allowed
            .min_by_key(|&grid| (Reverse(kept_pixels(grid)), grid[0] * grid[1]))
            .unwrap_or([1, 1])
    }

    /// The one that covers the picture if that is allowed, and else the one nearest to its shape.
    fn covering_grid(&self, size @ [height, width]: Size) -> Size {
        let covering @ [rows, columns] = size.map(|side| side.div_ceil(self.side));
        if rows * columns <= self.max_tiles {
            return covering;
        }
        let with_columns = |columns: usize| (1..=self.max_tiles / columns).map(move |rows| [rows, columns]);
        let mut grids: Vec<Size> = (1..=self.max_tiles).flat_map(with_columns).collect();
        grids.sort_by_key(|[rows, columns]| rows * columns);
        let misfit = |[rows, columns]: Size| (width as f64 / height as f64 - columns as f64 / rows as f64).abs();
        // Of two of one shape, the larger is taken if the picture fills more than half of it.
        let is_filled = |[rows, columns]: Size| height * width > self.side * self.side * rows * columns / 2;
        let better = |best: Size, grid: Size| {
            let wins = misfit(grid) < misfit(best) || (misfit(grid) == misfit(best) && is_filled(grid));
            if wins { grid } else { best }
        };
        grids.into_iter().reduce(better).unwrap_or([1, 1])
    }

    /// A patch counts unless it is padding through and through.
    fn masks(&self, grid: Size, padding: Size, mask_patch: usize) -> Tensor {
        let edge = self.side / mask_patch;
        let covered = [0, 1].map(|axis| grid[axis] * edge - padding[axis] / mask_patch);
        let of_tile = |[top, left]: Size| {
            let is_covered = |[y, x]: Size| top + y < covered[0] && left + x < covered[1];
            corners([edge; 2], 1).map(|patch| i64::from(is_covered(patch))).collect()
        };
        let masks: Vec<Vec<i64>> = self
            .thumbnail
            .place(corners(grid, edge).map(of_tile).collect(), vec![1; edge * edge]);
        Tensor::from_i64(vec![masks.len(), edge, edge], masks.concat())
    }

    pub fn cut(&self, picture: &Tensor, resizing: Resizing) -> Result<Tiles, RecipeError> {
        let size = size_of(picture)?;
        let tile = [self.side; 2];
        let grid = match self.mode {
            Mode::AnyResolution => self.roomiest_grid(size),
            Mode::Fixed => [1, 1],
            Mode::HighDefinition { .. } => self.covering_grid(size),
        };
        let canvas = grid.map(|tiles| tiles * self.side);
        let (whole, thumbnail, masks) = match self.mode {
            Mode::HighDefinition { fill, mask_patch, thumbnail_filter } => {
                let [down, across] = [0, 1].map(|axis| canvas[axis] as f64 / size[axis] as f64);
                let scaled = |axis: usize, scale: f64| ((size[axis] as f64 * scale) as usize).clamp(1, canvas[axis]);
                let inner = if across < down {
                    [scaled(0, across), canvas[1]]
                } else {
                    [canvas[0], scaled(1, down)]
                };
                let whole = window(&resized_in_floats(picture, inner, resizing.filter)?, [0, 0], canvas, fill)?;
                let thumbnail = resized_in_floats(&whole, tile, thumbnail_filter)?;
                let padding = [0, 1].map(|axis| canvas[axis] - inner[axis]);
                (whole, thumbnail, Some(self.masks(grid, padding, mask_patch)))
            }
            Mode::AnyResolution | Mode::Fixed => {
                (resizing.fitted(picture, canvas)?, resizing.fitted(picture, tile)?, None)
            }
        };
        let squares =
            corners(grid, self.side).map(|corner| window(&whole, corner.map(|place| place as isize), tile, 0));
        let all = self.thumbnail.place(squares.collect::<Result<_, _>>()?, thumbnail);
        Ok(Tiles { all, size: tile, canvas, masks })
    }
}
