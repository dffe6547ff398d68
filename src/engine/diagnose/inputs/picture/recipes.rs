//! The ways in which programs scale a picture, rightly or not.

use super::planes::{LEVELS, Ranges};
use crate::tensor::{ValueRange, brief};

type Colours = [f64; 3];

const IMAGENET: (Colours, Colours) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
const CLIP: (Colours, Colours) =
    ([0.481_454_66, 0.457_827_5, 0.408_210_73], [0.268_629_54, 0.261_302_58, 0.275_777_11]);
const HALVES: (Colours, Colours) = ([0.5; 3], [0.5; 3]);
const CAFFE_MEANS: Colours = [123.68, 116.779, 103.939];
const SHARES: Ranges = [ValueRange(0.0, 1.0); 3];

#[derive(Clone)]
pub struct Recipe {
    /// Goes on from the port's name and "is".
    pub phrase: String,
    pub ranges: Ranges,
    /// Set if no model takes this: what was evidently meant.
    pub meant: Option<Ranges>,
    /// Whether it is the right arithmetic for the channels in the other order.
    pub is_reversed: bool,
}

/// `(level * factor - mean) / deviation`
fn normalising(factor: f64, (means, deviations): (Colours, Colours)) -> Ranges {
    let at = |channel: usize, level: f64| (level * factor - means[channel]) / deviations[channel];
    [0, 1, 2].map(|channel| ValueRange(at(channel, 0.0), at(channel, 255.0)))
}

/// The means and deviations that give these ranges from levels that are divided by 255.
fn statistics_of(ranges: &Ranges) -> (Colours, Colours) {
    let deviations = ranges.map(|ValueRange(black, white)| 1.0 / (white - black));
    ([0, 1, 2].map(|channel| -ranges[channel].0 * deviations[channel] + 0.0), deviations)
}

/// `0.485, 0.456, 0.406`, or one number for all three.
pub fn colours_text(colours: Colours) -> String {
    let mut texts: Vec<_> = colours.map(|value| brief((value * 1e3).round() / 1e3)).into();
    if texts.iter().all(|text| *text == texts[0]) {
        return texts.swap_remove(0);
    }
    format!("[{}]", texts.join(", "))
}

/// What to compute from a level `x`.
pub fn formula(ranges: &Ranges) -> String {
    let (means, deviations) = statistics_of(ranges);
    let is_plain =
        |deviation: f64| means == [0.0; 3] && deviations.iter().all(|own| (own / deviation - 1.0).abs() < 1e-6);
    if is_plain(1.0 / 255.0) {
        "x as it is".into()
    } else if is_plain(1.0) {
        "x / 255".into()
    } else {
        format!("(x / 255 - {}) / {}", colours_text(means), colours_text(deviations))
    }
}

impl Recipe {
    pub fn new(phrase: impl Into<String>, ranges: Ranges) -> Self {
        Self {
            phrase: phrase.into(),
            ranges,
            meant: None,
            is_reversed: false,
        }
    }

    /// Those that some model takes.
    fn usual() -> Vec<Self> {
        let reversed = |mut colours: Colours| {
            colours.reverse();
            colours
        };
        vec![
            Self::new("not scaled, and holds levels from 0 to 255", LEVELS),
            Self::new("divided by 255, and not normalised", SHARES),
            Self::new("scaled to lie from -1 to 1", normalising(1.0 / 255.0, HALVES)),
            Self::new("scaled as (x - 128) / 128", normalising(1.0, ([128.0; 3], [128.0; 3]))),
            Self::new("scaled as (x - 127.5) / 128", normalising(1.0, ([127.5; 3], [128.0; 3]))),
            Self::new("divided by 256, and not normalised", normalising(1.0 / 256.0, ([0.0; 3], [1.0; 3]))),
            Self::new("normalised with ImageNet's mean and deviation", normalising(1.0 / 255.0, IMAGENET)),
            Self::new("normalised with CLIP's mean and deviation", normalising(1.0 / 255.0, CLIP)),
            Self::new("only centred, as for Caffe", normalising(1.0, (CAFFE_MEANS, [1.0; 3]))),
            Self::new("only centred, as for Caffe", normalising(1.0, (reversed(CAFFE_MEANS), [1.0; 3]))),
        ]
    }

    /// The slips that programs make in the arithmetic that should give these ranges.
    fn slips(right: &Ranges) -> Vec<Self> {
        let own @ (means, deviations) = statistics_of(right);
        let share = 1.0 / 255.0;
        let unbracketed = [0, 1, 2].map(|channel| means[channel] / deviations[channel]);
        let twice = right.map(|range| ValueRange(value_at(range.0, range), value_at(range.1, range)));
        let mut slips = vec![
            ("normalised without being divided by 255 first", normalising(1.0, own)),
            ("divided by 255 twice", normalising(share * share, own)),
            (
                "divided by 255 after it is normalised",
                normalising(1.0, (means, deviations.map(|own| own * 255.0))),
            ),
            ("centred, and not divided by the deviation", normalising(share, (means, [1.0; 3]))),
            ("divided by the deviation, and not centred", normalising(share, ([0.0; 3], deviations))),
            (
                "scaled as x - mean / deviation, with no brackets",
                normalising(share, (unbracketed, [1.0; 3])),
            ),
            ("normalised twice", twice),
            (
                "divided by 255, and then normalised with numbers that are meant for 0 to 255",
                normalising(share, (means.map(|own| own * 255.0), deviations.map(|own| own * 255.0))),
            ),
        ];
        if !means.contains(&0.0) {
            slips.push(("normalised with its mean and deviation swapped", normalising(share, (deviations, means))));
        }
        slips.into_iter().map(|(phrase, ranges)| Self::new(phrase, ranges)).collect()
    }

    /// `right` is what the model takes, if that is known.
    pub fn all(right: Option<&Ranges>) -> Vec<Self> {
        let mut all = Self::usual();
        if let Some(right) = right {
            let reversed = [right[2], right[1], right[0]];
            let phrase = "normalised with the mean and deviation of blue first and red last";
            all.push(Self { is_reversed: true, ..Self::new(phrase, reversed) });
            all.extend(Self::slips(right));
        }
        for statistics in [IMAGENET, CLIP, HALVES] {
            let meant = normalising(1.0 / 255.0, statistics);
            let about_255 = Self::slips(&meant).into_iter().take(2);
            all.extend(about_255.map(|slip| Self { meant: Some(meant), ..slip }));
        }
        all
    }
}

/// What the arithmetic that takes 0 and 1 to this range makes of a value.
fn value_at(value: f64, ValueRange(black, white): ValueRange) -> f64 {
    black + value * (white - black)
}
