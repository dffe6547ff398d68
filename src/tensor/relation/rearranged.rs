//! B as A's own elements: in another order, scaled, or read from the bytes otherwise.

use std::collections::HashSet;

use super::{
    Relation, Step,
    arrangement::{Arrangement, Frame},
    detail,
    line::{self, Fit, Line, Look},
    pairs::Pairs,
    views::{self, View},
};
use crate::tensor::{Tensor, compare::tolerance::relation};

/// For each channel, so many elements are drawn, and so many of those are kept.
const DRAWN: usize = 1024;
const SAMPLED: usize = 48;
/// Each costs a pass over the tensors.
const MOST_VERIFIED: usize = 4;

/// One side is taken to be what its shape says. The other's elements may lie in any way.
struct Framed<'a> {
    view: &'a View,
    is_frame_of_a: bool,
    frame: Frame,
    arrangements: Vec<Arrangement>,
    /// By channel. Where there is a choice, each has another value.
    points: Vec<Vec<Vec<usize>>>,
}

struct Candidate<'a> {
    framed: &'a Framed<'a>,
    arrangement: &'a Arrangement,
}

impl<'a> Framed<'a> {
    fn both(view: &'a View) -> [Self; 2] {
        [true, false].map(|is_frame_of_a| {
            let own = if is_frame_of_a { &view.a } else { &view.b };
            let frame = Frame::of(own.shape());
            let arrangements = frame.arrangements();
            let points_of = |channel| {
                let mut points: Vec<_> = (0..DRAWN.min(8 * own.len())).map(|n| frame.point(channel, n)).collect();
                let mut seen = HashSet::new();
                points.retain(|point| seen.insert(arrangements[0].index(&frame, point)));
                // In a picture that is mostly blank, blank points would fit any arrangement.
                let mut seen = HashSet::new();
                let value = |point: &[usize]| own.scalar(arrangements[0].index(&frame, point)).to_f64().to_bits();
                let (fresh, repeated): (Vec<_>, Vec<_>) = points.into_iter().partition(|at| seen.insert(value(at)));
                fresh.into_iter().chain(repeated).take(SAMPLED).collect()
            };
            let points = (0..frame.channel_count()).map(points_of).collect();
            Self { view, is_frame_of_a, frame, arrangements, points }
        })
    }

    fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        self.arrangements
            .iter()
            .map(|arrangement| Candidate { framed: self, arrangement })
    }
}

impl Candidate<'_> {
    /// `read` gives one side's values by channel.
    fn pairs(&self, read: impl Fn(&Tensor, &Arrangement) -> Vec<Vec<f32>>) -> Pairs {
        let Framed { view, is_frame_of_a, arrangements, .. } = self.framed;
        let [of_a, of_b] = match is_frame_of_a {
            true => [&arrangements[0], self.arrangement],
            false => [self.arrangement, &arrangements[0]],
        };
        Pairs { a: read(&view.a, of_a), b: read(&view.b, of_b) }
    }

    fn sample(&self) -> Pairs {
        let Framed { frame, points, .. } = self.framed;
        self.pairs(|tensor, arrangement| {
            let value = |point: &Vec<usize>| tensor.scalar(arrangement.index(frame, point)).to_f64() as f32;
            points.iter().map(|points| points.iter().map(value).collect()).collect()
        })
    }

    fn whole(&self) -> Pairs {
        self.pairs(|tensor, arrangement| arrangement.planes(&self.framed.frame, &tensor.to_f32()))
    }

    /// `None` unless every pair fits. `share` is of B's largest value.
    fn relation(&self, pairs: &Pairs, share: f64) -> Option<Relation> {
        let fits = pairs.fits();
        let sizes = || {
            pairs
                .b
                .iter()
                .flatten()
                .map(|&value| f64::from(value.abs()))
                .filter(|size| size.is_finite())
        };
        let spread = fits.iter().map(|fit| fit.spread).fold(0.0, f64::max);
        let mut allowed = (share * sizes().fold(0.0, f64::max)).min(relation::MOST_OF_SPREAD * spread);
        if share >= relation::ROUNDED
            && spread > relation::LEAST_SPREAD_OF_LEVELS
            && sizes().all(|size| size.fract() == 0.0)
        {
            allowed += relation::HALF_A_LEVEL;
        }
        if pairs.largest_error(std::iter::repeat(Line::SAME)) <= allowed {
            return Some(self.described(None));
        }
        let fits_lines = pairs.largest_error(fits.iter().map(|fit| fit.line)) <= allowed;
        let is_followed = |fit: &Fit| fit.is_telling || fit.spread == 0.0;
        let is_shown = fits.iter().any(|fit| fit.is_telling) && fits.iter().all(is_followed);
        let is_plain = || self.described(None).steps.is_empty();
        let is_varied = |planes: &Vec<Vec<f32>>| planes.iter().any(|plane| line::is_varied(plane));
        (fits_lines && is_shown && ([&pairs.a, &pairs.b].into_iter().all(is_varied) || is_plain()))
            .then(|| self.scaled(pairs, &fits, share.max(relation::SAME_LINE)))
    }

    /// `share` is how far a line may be from changing nothing.
    fn scaled(&self, pairs: &Pairs, fits: &[Fit], share: f64) -> Relation {
        let places = &self.arrangement.places;
        let mut next = places.clone();
        if !self.framed.is_frame_of_a {
            places.iter().enumerate().for_each(|(channel, &place)| next[place] = channel);
        }
        let is_rough = share > relation::ROUNDED;
        if (self.arrangement.reorders_channels() || is_rough) && line::cancel_out(fits, &next, share) {
            return self.described(None);
        }
        let looks = [&pairs.a, &pairs.b].map(|planes| Look::of(&planes[0]));
        self.described(Some(line::phrase(fits, (fits.len() >= 3).then_some(looks))))
    }

    fn described(&self, scale: Option<String>) -> Relation {
        let Framed { view, is_frame_of_a, frame, .. } = self.framed;
        let phrases = [
            (Step::Channels, self.arrangement.channels_phrase(frame)),
            (Step::Scale, scale),
            (Step::Flip, self.arrangement.flip_phrase(frame).map(String::from)),
            (Step::Layout, self.arrangement.layout_phrase(frame, *is_frame_of_a)),
            (Step::Bytes, view.phrase.clone()),
        ];
        let steps = phrases.into_iter().filter_map(|(step, phrase)| Some((step, phrase?)));
        Relation { steps: steps.collect(), ..Relation::default() }
    }
}

/// The fewest steps after which the two are equal, but for rounding.
pub fn exactly(a: &Tensor, b: &Tensor) -> Option<Relation> {
    let views = views::all(a, b);
    let framed: Vec<_> = views.iter().flat_map(Framed::both).collect();
    let candidates = framed.iter().flat_map(Framed::candidates);
    let sampled: Vec<_> = candidates.map(|candidate| (candidate.sample(), candidate)).collect();
    let is_rounded = a.dtype().is_float() || b.dtype().is_float();
    for share in [relation::EXACT].into_iter().chain(is_rounded.then_some(relation::ROUNDED)) {
        let fitting = sampled
            .iter()
            .filter_map(|(sample, candidate)| Some((candidate.relation(sample, share)?, candidate)));
        let mut fitting: Vec<_> = fitting.collect();
        fitting.sort_by_key(|(relation, _)| relation.steps.len());
        let mut verified = fitting.iter().take(MOST_VERIFIED);
        // With no step, they differ only by rounding.
        if let Some(relation) = verified.find_map(|(_, candidate)| candidate.relation(&candidate.whole(), share)) {
            return Some(relation);
        }
    }
    None
}

/// The fewest steps after which two pictures differ only as two resamplers make them.
pub fn but_for_detail(a: &Tensor, b: &Tensor) -> Option<Relation> {
    let view = (a.len() == b.len()).then(|| View { a: a.clone(), b: b.clone(), phrase: None })?;
    let framed = Framed::both(&view);
    let distance = |candidate: Candidate<'_>| {
        let sample = candidate.sample();
        sample.unexplained(&sample.fits())
    };
    let pictures = framed.iter().filter(|framed| detail::is_picture(&framed.frame));
    let mut near = Vec::new();
    for framed in pictures {
        near.extend(framed.candidates().map(distance).zip(framed.candidates()));
    }
    near.retain(|(distance, _)| *distance < relation::MOST_IN_DETAIL);
    // The sample cannot tell those apart that are about as near, so the simplest of them are tried.
    let nearest = near.iter().map(|(distance, _)| *distance).reduce(f64::min)?;
    near.retain(|(distance, _)| *distance <= 1.5 * nearest);
    near.sort_by_key(|(_, candidate)| candidate.described(None).steps.len());
    near.iter().take(2).find_map(|(_, candidate)| {
        let whole = candidate.whole();
        let fits = detail::lines_if_resampled(&whole, &candidate.framed.frame)?;
        Some(Relation {
            is_resampled: true,
            ..candidate.scaled(&whole, &fits, relation::SAME_ROUGH_LINE)
        })
    })
}
