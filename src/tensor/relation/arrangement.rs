//! The ways in which the elements of one tensor may lie in another's memory.

use crate::tensor::{random, strides};

/// Past this many axes there are too many orders to try.
const MOST_AXES: usize = 4;
/// An axis this short is not flipped, since it may hold channels.
const MOST_CHANNELS: usize = 4;

/// The shape of the tensor that is taken at its word, without its axes of one element.
pub struct Frame {
    pub shape: Vec<usize>,
    pub channel_axis: Option<usize>,
}

#[derive(Clone)]
pub struct Arrangement {
    /// The frame's axes, as the other tensor has them from the outermost on.
    order: Vec<usize>,
    /// By channel of the frame: its place in the other tensor.
    pub places: Vec<usize>,
    flipped: Vec<usize>,
    /// By axis of the frame.
    strides: Vec<usize>,
}

fn permutations(count: usize) -> Vec<Vec<usize>> {
    (0..count).fold(vec![Vec::new()], |shorter, item| {
        let inserted = |list: &Vec<usize>, at: usize| [&list[..at], &[item], &list[at..]].concat();
        shorter
            .iter()
            .flat_map(|list| (0..=item).rev().map(|at| inserted(list, at)))
            .collect()
    })
}

fn is_in_order(list: &[usize]) -> bool {
    list.is_sorted()
}

impl Frame {
    pub fn of(shape: &[usize]) -> Self {
        let mut shape: Vec<_> = shape.iter().copied().filter(|&extent| extent != 1).collect();
        while shape.len() > MOST_AXES {
            shape[0] *= shape.remove(1);
        }
        let is_few = |least: usize| move |extent: &usize| (least..=MOST_CHANNELS).contains(extent);
        let channel_axis = match shape[..] {
            [.., channels, _, width] if is_few(3)(&channels) && width > MOST_CHANNELS => Some(shape.len() - 3),
            [.., _, _, channels] if is_few(3)(&channels) => Some(shape.len() - 1),
            // Sound.
            [first, second] if first.max(second) > 64 => shape.iter().position(is_few(2)),
            _ => None,
        };
        Self { shape, channel_axis }
    }

    pub fn channel_count(&self) -> usize {
        self.channel_axis.map_or(1, |axis| self.shape[axis])
    }

    /// The last two that hold no channels: a picture's height and width.
    pub fn long_axes(&self) -> Vec<usize> {
        let mut axes: Vec<_> = (0..self.shape.len()).filter(|&axis| Some(axis) != self.channel_axis).collect();
        axes.drain(..axes.len().saturating_sub(2));
        axes.retain(|&axis| self.shape[axis] > MOST_CHANNELS);
        axes
    }

    fn is_picture(&self) -> bool {
        self.long_axes().len() == 2 && self.channel_axis.is_some()
    }

    /// The same random element of this channel each time.
    pub fn point(&self, channel: usize, number: usize) -> Vec<usize> {
        let coordinate = |(axis, &extent): (usize, &usize)| match self.channel_axis {
            Some(channel_axis) if channel_axis == axis => channel,
            _ => (random::uniform(axis as u64, number as u64) * extent as f64) as usize,
        };
        self.shape.iter().enumerate().map(coordinate).collect()
    }

    /// The first is the frame's own.
    pub fn arrangements(&self) -> Vec<Arrangement> {
        let long = self.long_axes();
        let mut flips = vec![Vec::new()];
        flips.extend(long.iter().map(|&axis| vec![axis]));
        flips.extend((long.len() == 2).then_some(long));
        let mut all = Vec::new();
        for order in permutations(self.shape.len()) {
            let extents: Vec<_> = order.iter().map(|&axis| self.shape[axis]).collect();
            let mut by_axis = vec![0; order.len()];
            order
                .iter()
                .zip(strides(&extents))
                .for_each(|(&axis, stride)| by_axis[axis] = stride);
            for places in permutations(self.channel_count()) {
                all.extend(flips.iter().map(|flipped| Arrangement {
                    order: order.clone(),
                    places: places.clone(),
                    flipped: flipped.clone(),
                    strides: by_axis.clone(),
                }));
            }
        }
        all
    }

    /// `CHW`
    fn letters(&self, order: impl IntoIterator<Item = usize>) -> String {
        let long = self.long_axes();
        let letter = |axis| match long.iter().position(|&other| other == axis) {
            Some(place) => ['H', 'W'][place],
            None if Some(axis) == self.channel_axis => 'C',
            None => 'N',
        };
        order.into_iter().map(letter).collect()
    }
}

impl Arrangement {
    fn offset(&self, frame: &Frame, axis: usize, coordinate: usize) -> usize {
        let place = if Some(axis) == frame.channel_axis {
            self.places[coordinate]
        } else if self.flipped.contains(&axis) {
            frame.shape[axis] - 1 - coordinate
        } else {
            coordinate
        };
        place * self.strides[axis]
    }

    /// Where the element at this point of the frame lies.
    pub fn index(&self, frame: &Frame, point: &[usize]) -> usize {
        point
            .iter()
            .enumerate()
            .map(|(axis, &coordinate)| self.offset(frame, axis, coordinate))
            .sum()
    }

    /// By channel of the frame: its values, in the frame's order.
    pub fn planes(&self, frame: &Frame, values: &[f32]) -> Vec<Vec<f32>> {
        let offsets = |axis: usize| (0..frame.shape[axis]).map(move |coordinate| self.offset(frame, axis, coordinate));
        let mut axes: Vec<_> = (0..frame.shape.len())
            .filter(|&axis| Some(axis) != frame.channel_axis)
            .collect();
        let in_row = axes.pop().map_or(vec![0], |axis| offsets(axis).collect());
        let plane = |channel: usize| {
            let start = frame.channel_axis.map_or(0, |axis| self.offset(frame, axis, channel));
            let rows = axes.iter().fold(vec![start], |starts, &axis| {
                starts
                    .into_iter()
                    .flat_map(|start| offsets(axis).map(move |offset| start + offset))
                    .collect()
            });
            let mut plane = Vec::with_capacity(rows.len() * in_row.len());
            rows.iter()
                .for_each(|row| plane.extend(in_row.iter().map(|offset| values[row + offset])));
            plane
        };
        (0..frame.channel_count()).map(plane).collect()
    }

    pub fn reorders_channels(&self) -> bool {
        !is_in_order(&self.places)
    }

    pub fn channels_phrase(&self, frame: &Frame) -> Option<String> {
        Some(match self.places[..] {
            _ if !self.reorders_channels() => return None,
            [2, 1, 0] | [2, 1, 0, 3] if frame.is_picture() => "with red and blue swapped".into(),
            [1, 0] => "with its two channels swapped".into(),
            _ => "with its channels in another order".into(),
        })
    }

    pub fn flip_phrase(&self, frame: &Frame) -> Option<&'static str> {
        Some(match (&self.flipped[..], &frame.long_axes()[..]) {
            ([], _) => return None,
            ([_, _], _) => "turned by half a circle",
            ([axis], [height, _]) if axis == height => "upside down",
            (_, [_, _]) => "mirrored",
            _ => "in reverse",
        })
    }

    /// `is_frame_of_a` says whose shape is taken at its word.
    pub fn layout_phrase(&self, frame: &Frame, is_frame_of_a: bool) -> Option<String> {
        if is_in_order(&self.order) {
            return None;
        }
        let own = frame.letters(0..self.order.len());
        let other = frame.letters(self.order.iter().copied());
        Some(match (frame.is_picture(), is_frame_of_a) {
            (true, true) => format!("laid out {other}"),
            (true, false) => format!("laid out {own}, where A's values lie as {other}"),
            (false, _) if self.order.len() == 2 => "transposed".into(),
            (false, _) => "with its axes in another order".into(),
        })
    }
}
