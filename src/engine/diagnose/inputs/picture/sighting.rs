//! Where in the picture of `--image` a tensor's picture lies, and which way up.
//!
//! Both are cut into a few cells, whose mean brightness is held together.
//! So neither the resampler nor the scaling counts.

use super::{
    planes::Planes,
    source::{Frame, Source},
};

const CELLS: usize = 16;
/// Up to this misfit two pictures are the same. It is one less the correlation of their cells.
const SAME: f64 = 0.03;
/// A frame that was searched for, among thousands, must fit better.
const SAME_BY_SEARCH: f64 = 0.01;
const LEAST_SIDE: f64 = 0.25;

type Colour = [f64; 3];

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Turn {
    is_transposed: bool,
    is_upside_down: bool,
    is_mirrored: bool,
}

/// The mean colours of a tensor's picture, row by row.
pub struct Thumbnail {
    cells: Vec<Colour>,
    /// Its height and its width in pixels.
    size: [usize; 2],
}

#[derive(Clone, Copy)]
pub struct Sighting {
    pub turn: Turn,
    pub frame: Frame,
    /// Goes on from "is". It is `None` for a frame that was searched for.
    pub name: Option<&'static str>,
    pub misfit: f64,
}

impl Turn {
    fn all() -> impl Iterator<Item = Self> {
        (0..8).map(|bits| Self {
            is_mirrored: bits & 1 != 0,
            is_upside_down: bits & 2 != 0,
            is_transposed: bits & 4 != 0,
        })
    }

    /// What has become of the picture, and the usual reason.
    pub fn description(self) -> Option<(&'static str, &'static str)> {
        const EXIF: &str = "turn it back; a camera keeps the orientation in EXIF, which the decoder must apply";
        Some(match (self.is_transposed, self.is_upside_down, self.is_mirrored) {
            (false, false, false) => return None,
            (false, false, true) => {
                ("mirrored", "do not reverse the width; `[..., ::-1]` does so once channels are first")
            }
            (false, true, false) => ("upside down", "reverse the rows; BMP files and textures start at the bottom"),
            (false, true, true) => ("turned by 180°", EXIF),
            (true, false, false) => ("transposed", "the row comes before the column: `[y][x]`, `transpose(2, 0, 1)`"),
            (true, true, true) => ("transposed and turned by 180°", EXIF),
            (true, ..) => ("turned by 90°", EXIF),
        })
    }

    /// The cell of the tensor that shows this cell of the source.
    fn cell_showing(self, cell: usize) -> usize {
        let flipped = |place: usize, is_flipped: bool| if is_flipped { CELLS - 1 - place } else { place };
        let row = flipped(cell / CELLS, self.is_upside_down);
        let column = flipped(cell % CELLS, self.is_mirrored);
        if self.is_transposed {
            column * CELLS + row
        } else {
            row * CELLS + column
        }
    }
}

/// Of the second values on the first: the slope, the offset and the correlation.
pub fn regression(pairs: impl Iterator<Item = (f64, f64)> + Clone) -> (f64, f64, f64) {
    let count = pairs.clone().count() as f64;
    let (sum_x, sum_y) = pairs.clone().fold((0.0, 0.0), |(xs, ys), (x, y)| (xs + x, ys + y));
    let (mean_x, mean_y) = (sum_x / count, sum_y / count);
    let [mut xx, mut xy, mut yy] = [0.0; 3];
    for (x, y) in pairs {
        xx += (x - mean_x).powi(2);
        xy += (x - mean_x) * (y - mean_y);
        yy += (y - mean_y).powi(2);
    }
    let correlation = xy / (xx * yy).sqrt();
    // A source that varies by less than a level is of one colour, and fits anything.
    if xx < count || !correlation.is_finite() {
        return (0.0, mean_y, 0.0);
    }
    (xy / xx, mean_y - xy / xx * mean_x, correlation)
}

impl Thumbnail {
    pub fn of(planes: &Planes) -> Self {
        let Planes { height, width, .. } = *planes;
        // Each pixel is shared out between the cells that it lies in.
        let shares = |cell: usize, extent: usize| {
            let [start, end] = [cell, cell + 1].map(|edge| (edge * extent) as f64 / CELLS as f64);
            let share = move |pixel: usize| (end.min(pixel as f64 + 1.0) - start.max(pixel as f64)) / (end - start);
            (start as usize..(end.ceil() as usize).min(extent)).map(move |pixel| (pixel, share(pixel)))
        };
        let mean = |cell: usize, plane: &Vec<f32>| {
            let of_row = |row: usize| {
                let pixels = shares(cell % CELLS, width);
                pixels
                    .map(|(column, share)| share * f64::from(plane[row * width + column]))
                    .sum::<f64>()
            };
            shares(cell / CELLS, height).map(|(row, share)| share * of_row(row)).sum()
        };
        let cells = (0..CELLS * CELLS).map(|cell| planes.channels.each_ref().map(|plane| mean(cell, plane)));
        Self { cells: cells.collect(), size: [height, width] }
    }

    /// Each cell of the source with the tensor's that shows it.
    pub fn pairs(&self, source: &Source, turn: Turn, frame: Frame) -> Vec<(Colour, Colour)> {
        let cells = source.cells(frame, [CELLS; 2]).enumerate();
        cells
            .filter_map(|(cell, own)| Some((own?, self.cells[turn.cell_showing(cell)])))
            .collect()
    }

    pub fn sight(&self, source: &Source, turn: Turn, frame: Frame, name: Option<&'static str>) -> Sighting {
        let pairs = self.pairs(source, turn, frame);
        let brightness = |colour: &Colour| colour.iter().sum::<f64>() / 3.0;
        let (_, _, correlation) = regression(pairs.iter().map(|(own, seen)| (brightness(own), brightness(seen))));
        let has_enough = pairs.len() * 5 >= CELLS * CELLS;
        let misfit = if has_enough { 1.0 - correlation.abs() } else { 1.0 };
        Sighting { turn, frame, name, misfit }
    }

    /// The ways in which programs bring a picture to this size.
    fn usual_frames(&self, source: &Source, turn: Turn) -> [(Frame, &'static str); 8] {
        let [height, width] = if turn.is_transposed {
            [self.size[1], self.size[0]]
        } else {
            self.size
        };
        let unresized = [
            height as f64 / source.size[0] as f64,
            width as f64 / source.size[1] as f64,
        ];
        let inside = unresized.map(|side| side / unresized[0].max(unresized[1]));
        let around = unresized.map(|side| side / unresized[0].min(unresized[1]));
        [
            (Frame::WHOLE, "the whole picture, stretched to fit"),
            (Frame::centred(inside), "the picture's middle, with no margin cut off"),
            (
                Frame::centred(inside.map(|side| side * 0.875)),
                "the picture's middle, with a margin cut off",
            ),
            (Frame::at_top_left(inside), "cropped at the top left corner"),
            (Frame::centred(around), "the whole picture, with borders added"),
            (Frame::at_top_left(around), "the whole picture, with a border added"),
            (Frame::centred(unresized), "cut from the picture's middle without resizing"),
            (Frame::at_top_left(unresized), "cut from the top left corner without resizing"),
        ]
    }

    /// Moves and resizes the frame in ever smaller steps, while that fits better.
    fn refine(&self, source: &Source, start: Sighting) -> Sighting {
        let mut best = Sighting { name: None, ..start };
        for step in [0.08, 0.04, 0.02, 0.01, 0.005] {
            for _ in 0..8 {
                let moves = [
                    [1.0, 0.0, 0.0, 0.0],
                    [0.0, 1.0, 0.0, 0.0],
                    [0.0, 0.0, 1.0, 0.0],
                    [0.0, 0.0, 0.0, 1.0],
                ];
                let moved = |(by, sign): ([f64; 4], f64)| Frame {
                    centre: [0, 1].map(|axis| best.frame.centre[axis] + sign * step * by[axis]),
                    size: [0, 1].map(|axis| (best.frame.size[axis] + sign * step * by[2 + axis]).max(LEAST_SIDE)),
                };
                let all_moves = moves.into_iter().chain([[0.0, 0.0, 1.0, 1.0]]);
                let frames = all_moves.flat_map(|by| [(by, 1.0), (by, -1.0)]).map(moved);
                match closest(frames.map(|frame| self.sight(source, best.turn, frame, None))) {
                    Some(nearer) if nearer.misfit < best.misfit => best = nearer,
                    _ => break,
                }
            }
        }
        best
    }

    /// `right` is what the model should see, if that is known. `None` if this is another picture.
    pub fn find_in(&self, source: &Source, right: Option<Frame>) -> Option<Sighting> {
        let of_turn = |turn: Turn| {
            let usual = self
                .usual_frames(source, turn)
                .into_iter()
                .map(|(frame, name)| (frame, Some(name)));
            let frames = right.map(|frame| (frame, Some("as it should be"))).into_iter().chain(usual);
            frames.map(move |(frame, name)| self.sight(source, turn, frame, name))
        };
        // A symmetrical picture fits when it is turned too, and a smooth one in many frames. The plainest is taken.
        let all: Vec<_> = Turn::all().flat_map(of_turn).collect();
        let best = closest(all.iter().copied())?;
        let plainest = all.iter().find(|sighting| sighting.misfit <= 3.0 * best.misfit + 0.003)?;
        if best.misfit < SAME_BY_SEARCH {
            return Some(*plainest);
        }
        let around_centre = |size: f64, row: f64, column: f64| {
            let inside = self.usual_frames(source, Turn::default())[1].0.size.map(|side| side * size);
            let centre = [(0, row), (1, column)].map(|(axis, place)| 0.5 + place * (1.0 - inside[axis]));
            self.sight(source, Turn::default(), Frame { centre, size: inside }, None)
        };
        let places = [-0.5, -0.25, 0.0, 0.25, 0.5];
        let grid = [1.0, 0.8, 0.65, 0.5, 0.4].into_iter().flat_map(|size| {
            places
                .into_iter()
                .flat_map(move |row| places.map(|column| around_centre(size, row, column)))
        });
        let searched = closest([best, closest(grid)?].into_iter().map(|start| self.refine(source, start)))?;
        if searched.misfit < SAME_BY_SEARCH && searched.misfit < plainest.misfit / 4.0 {
            return Some(searched);
        }
        (plainest.misfit < SAME).then_some(*plainest)
    }
}

fn closest(sightings: impl Iterator<Item = Sighting>) -> Option<Sighting> {
    sightings.min_by(|a, b| a.misfit.total_cmp(&b.misfit))
}
