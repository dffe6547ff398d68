//! Whisper on a sound of any length: its windows, the rules for its timestamps, and the segments that they mark.
//!
//! Each follows transformers' sequential decoding, without its fallback to sampling.

use ndarray::{Array1, s};

use crate::{
    engine::pipeline::{capabilities::Segment, native::Outputs},
    tensor::{DType, Tensor},
};

/// The encoder halves the frames, and a timestamp counts its positions.
const FRAMES_PER_TIMESTAMP: usize = 2;
/// In frames. A window that marks no progress would be heard for ever.
pub const LEAST_ADVANCE: usize = 100;
/// A segment's start and end in seconds, and its number of tokens.
const COLUMNS: usize = 3;

#[derive(Clone, Copy)]
pub struct Timestamps {
    /// The token of 0 s. It follows `<|notimestamps|>`, and every later token is a timestamp.
    pub zero: usize,
    /// The latest that a window's text may start.
    pub latest_start: Option<usize>,
    pub window_frames: usize,
    pub seconds_per_frame: f64,
}

fn ban(scores: &mut Array1<f32>, from: usize, to: usize) {
    let to = to.min(scores.len());
    scores.slice_mut(s![from.min(to)..to]).fill(f32::NEG_INFINITY);
}

impl Timestamps {
    fn position(&self, token: i64) -> Option<usize> {
        usize::try_from(token).ok()?.checked_sub(self.zero)
    }

    /// Timestamps come first, in pairs and in order. `said` is this window's tokens so far.
    pub fn constrain(&self, scores: &mut Array1<f32>, said: &[i64], end_token: usize) {
        let Self { zero, latest_start, .. } = *self;
        ban(scores, zero - 1, zero);
        let mut backwards = said.iter().rev().map(|&token| self.position(token).is_some());
        let (is_last_one, is_one_before) = (backwards.next() == Some(true), backwards.next() != Some(false));
        let has_just_closed = is_last_one && !is_one_before;
        if has_just_closed {
            ban(scores, 0, end_token);
        } else if is_last_one {
            ban(scores, zero, usize::MAX);
        }
        if let Some(latest) = said.iter().rev().find_map(|&token| self.position(token)) {
            ban(scores, zero, zero + latest + usize::from(!has_just_closed));
        }
        if said.is_empty() {
            ban(scores, 0, zero);
            ban(
                scores,
                latest_start.map_or(usize::MAX, |latest| zero.saturating_add(latest).saturating_add(1)),
                usize::MAX,
            );
        }
        // A timestamp is due once they together are likelier than any one word.
        let likeliest_word = scores.iter().take(zero).copied().fold(f32::NEG_INFINITY, f32::max);
        if scores
            .iter()
            .skip(zero)
            .map(|&score| (score - likeliest_word).exp())
            .sum::<f32>()
            > 1.0
        {
            ban(scores, 0, zero);
        }
    }

    /// The features from this frame on, with zeros after their end.
    pub fn window(&self, features: &Tensor, from: usize) -> Tensor {
        let frames = features.shape()[2];
        let heard = features.slice(2, from.min(frames)..(from + self.window_frames).min(frames));
        let padded = |mut band: Vec<f32>| {
            band.resize(self.window_frames, 0.0);
            band
        };
        let mut values: Vec<_> = heard.contiguous().float_rows().into_iter().flat_map(padded).collect();
        let shape = vec![1, features.shape()[1], self.window_frames];
        values.resize(shape.iter().product(), 0.0);
        Tensor::from_f32(shape, values)
    }

    /// Keeps the segments that this window has closed. The next window starts where the last of them ends.
    pub fn segments(&self, said: &[i64], from: usize, frames: usize) -> Outputs {
        let heard = self.window_frames.min(frames.saturating_sub(from));
        let frame = |place: usize| self.position(said[place]).map(|position| position * FRAMES_PER_TIMESTAMP);
        let is_pair = |&place: &usize| frame(place - 1).is_some() && frame(place).is_some();
        let mut ends: Vec<_> = (1..said.len()).filter(is_pair).collect();
        let is_closed = said.len() > 1 && frame(said.len() - 2).is_none() && frame(said.len() - 1).is_some();
        let (spans, advance): (Vec<_>, _) = match ends.last().copied() {
            None => {
                let last = (0..said.len()).rev().find_map(frame).filter(|&last| last > 0);
                (vec![(0, last.unwrap_or(heard - heard % FRAMES_PER_TIMESTAMP), said.len())], heard)
            }
            Some(last) => {
                ends.extend(is_closed.then_some(said.len()));
                let starts = [0].into_iter().chain(ends.clone());
                let span = |(start, end): (usize, &usize)| {
                    (frame(start).unwrap_or(0), frame(end - 1).unwrap_or(0), end - start)
                };
                (
                    starts.zip(&ends).map(span).collect(),
                    if is_closed {
                        heard
                    } else {
                        frame(last - 1).unwrap_or(heard)
                    },
                )
            }
        };
        let seconds = |frame: usize| ((from + frame) as f64 * self.seconds_per_frame) as f32;
        let rows = spans
            .iter()
            .flat_map(|&(start, end, tokens)| [seconds(start), seconds(end), tokens as f32]);
        let kept: usize = spans.iter().map(|&(.., tokens)| tokens).sum();
        let next = from + advance.max(LEAST_ADVANCE);
        vec![
            ("segments", Tensor::from_f32(vec![spans.len(), COLUMNS], rows)),
            ("segment_tokens", Tensor::from_i64(vec![1, kept], said[..kept].iter().copied())),
            ("next_frame", Tensor::from_i64(vec![1], [next as i64])),
            ("next_has_sound_left", Tensor::from_bool(vec![1], next < frames)),
        ]
    }

    /// From the run's outputs. `text` spells tokens.
    pub fn read(&self, segments: &Tensor, tokens: &[i64], text: impl Fn(&[i64]) -> String) -> Vec<Segment> {
        let mut tokens = tokens.iter().copied();
        let hundredths = |seconds: f32| (f64::from(seconds) * 100.0).round() / 100.0;
        let segment = |&[start, end, count]: &[f32; COLUMNS]| {
            let words: Vec<_> = tokens
                .by_ref()
                .take(count as usize)
                .filter(|&token| self.position(token).is_none())
                .collect();
            Segment {
                start: hundredths(start),
                end: hundredths(end),
                text: text(&words),
            }
        };
        segments
            .contiguous()
            .cast(DType::F32)
            .to_f32()
            .as_chunks()
            .0
            .iter()
            .map(segment)
            .collect()
    }
}
