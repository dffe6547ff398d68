//! The transform `patchify`: a picture as a row of numbers for each square of it.

use crate::{
    engine::pipeline::{
        media::pictures::Size,
        package::adapters::recipe::{Flaw, choice, count, elements},
    },
    format::workflow::preprocessing::PictureTransform,
    tensor::Tensor,
};

pub struct Patching {
    side: usize,
    /// A model of video takes a still picture as this many equal frames.
    frames: usize,
    /// The model makes one token of a square of this many patches a side.
    merge: usize,
    /// The side of the squares of patches that follow each other. With 1, the patches come row by row.
    group: usize,
    layout: Layout,
    has_column_first: bool,
}

/// The order of the axes within a patch.
#[derive(Clone, Copy)]
enum Layout {
    ChannelFrameRowColumn,
    FrameChannelRowColumn,
    FrameRowColumnChannel,
}

impl Patching {
    pub fn read(transform: &PictureTransform) -> Result<Self, Flaw> {
        let of_time = [
            ("channel_major cthw", Layout::ChannelFrameRowColumn),
            ("temporal_major tchw", Layout::FrameChannelRowColumn),
        ];
        let planar = choice("temporal_order", transform.temporal_order.as_deref(), &of_time)?;
        let of_channels = [
            ("channels_first chw", planar),
            ("channels_last hwc", Layout::FrameRowColumnChannel),
        ];
        let merge = count("merge_size", transform.merge_size.or(Some(1)))?;
        let groups = [("merge_groups merge_blocks", merge), ("raster row_major", 1)];
        Ok(Self {
            side: count("patch_size", transform.patch_size)?,
            frames: count("temporal_patch_size", transform.temporal_patch_size.or(Some(1)))?,
            merge,
            group: choice("patch_order", transform.patch_order.as_deref(), &groups)?,
            layout: choice("channel_order", transform.channel_order.as_deref(), &of_channels)?,
            has_column_first: choice(
                "coordinate_order",
                transform.coordinate_order.as_deref(),
                &[("yx", false), ("xy", true)],
            )?,
        })
    }

    /// The rows and the columns of patches in one tile.
    pub fn grid(&self, size @ [height, width]: Size) -> Result<Size, Flaw> {
        let token = self.side * self.merge;
        if size.iter().any(|side| side % token != 0) {
            return Err(Flaw::Misfit(format!(
                "{width}×{height} is not a whole number of squares of {token} pixels"
            )));
        }
        Ok(size.map(|side| side / self.side))
    }

    /// The extent and the step of each axis that counts patches, where these are the steps of a tile, a row and a
    /// column.
    fn outer_axes(&self, tiles: usize, [rows, columns]: Size, [tile, row, column]: [usize; 3]) -> [(usize, usize); 5] {
        let group = self.group;
        [
            (tiles, tile),
            (rows / group, group * row),
            (columns / group, group * column),
            (group, row),
            (group, column),
        ]
    }

    /// `pixels` is `[tiles,height,width,3]`.
    pub fn patches(&self, pixels: &Tensor, size @ [height, width]: Size) -> Result<Tensor, Flaw> {
        let (tiles, grid) = (pixels.shape()[0], self.grid(size)?);
        let line = 3 * width;
        let (channel, frame, row, column) = ((3, 1), (self.frames, 0), (self.side, line), (self.side, 3));
        let inner = match self.layout {
            Layout::ChannelFrameRowColumn => [channel, frame, row, column],
            Layout::FrameChannelRowColumn => [frame, channel, row, column],
            Layout::FrameRowColumnChannel => [frame, row, column, channel],
        };
        let outer = self.outer_axes(tiles, grid, [height * line, self.side * line, self.side * 3]);
        let count = tiles * grid[0] * grid[1];
        let gathered = gather(pixels, &[&outer[..], &inner].concat())?;
        Ok(gathered.reshaped(vec![count, gathered.len() / count]))
    }

    /// The row and the column of each patch. Each tile's rows go on from those of the one before.
    pub fn coordinates(&self, tiles: usize, size: Size) -> Result<Tensor, Flaw> {
        let grid @ [rows, columns] = self.grid(size)?;
        let count = tiles * rows * columns;
        elements(&[count, 2])?;
        let of_patch = |patch: usize| match self.has_column_first {
            true => [patch % columns, patch / columns],
            false => [patch / columns, patch % columns],
        };
        let row_by_row = Tensor::from_i64(vec![count, 2], (0..count).flat_map(of_patch).map(|place| place as i64));
        let outer = self.outer_axes(tiles, grid, [2 * rows * columns, 2 * columns, 2]);
        Ok(gather(&row_by_row, &[&outer[..], &[(2, 1)]].concat())?.reshaped(vec![count, 2]))
    }
}

fn gather(source: &Tensor, axes: &[(usize, usize)]) -> Result<Tensor, Flaw> {
    let (shape, steps): (Vec<_>, Vec<_>) = axes.iter().map(|&(extent, step)| (extent, step as isize)).unzip();
    elements(&shape)?;
    Ok(source.strided(shape, 0, &steps))
}
