//! How far two models agree, in the measure of their task.

use std::iter::zip;

use crate::{
    engine::pipeline::{Detection, Label, TaskAnswer},
    tensor::{compare::tolerance::cause, counted, rows},
};

/// Two boxes of one label are the same find from this share of their union on, as in COCO's AP50.
const SAME_BOX: f32 = 0.5;
/// Counting word errors takes the product of the two lengths.
const MAX_WORDS: usize = 20_000;
/// Of fewer, one that is nearly a tie decides the share.
const LEAST_TELLING: usize = 8;

pub struct Figure {
    /// For the JSON.
    pub name: &'static str,
    pub value: f64,
    pub sentence: String,
    /// Whether the two still do their task alike. `None` if there are too few samples to say.
    pub is_good: Option<bool>,
}

/// What one sample adds to a figure: so many of so many.
#[derive(Clone, Copy)]
pub enum Tally {
    TopLabels(usize, usize),
    Boxes(usize, usize),
    /// The lowest, and how many were taken.
    Cosine(f64, usize),
    OrderedPairs(usize, usize),
    WordErrors(usize, usize),
}

/// By name, unless a folder has only numbers for its classes.
fn is_same_label(a: &Label, b: &Label) -> bool {
    let is_number =
        |Label { label, class, .. }: &Label| [format!("class {class}"), format!("LABEL_{class}")].contains(label);
    if is_number(a) || is_number(b) {
        a.class == b.class
    } else {
        a.label == b.label
    }
}

/// For runs whose tensors agree: what A's folder and B's call the same thing.
pub fn other_names(a: &TaskAnswer, b: &TaskAnswer) -> Option<[String; 2]> {
    use TaskAnswer::*;

    let pairs: Vec<_> = match (a, b) {
        (Labels { rows: a, .. }, Labels { rows: b, .. }) => zip(a, b).flat_map(|(a, b)| zip(a, b)).collect(),
        (Boxes(a), Boxes(b)) => zip(a, b).map(|(a, b)| (&a.label, &b.label)).collect(),
        (Transcript { text: a, .. }, Transcript { text: b, .. }) => return (a != b).then(|| [a.clone(), b.clone()]),
        _ => return None,
    };
    let (a, b) = pairs.into_iter().find(|(a, b)| a.class == b.class && !is_same_label(a, b))?;
    Some([a.label.clone(), b.label.clone()])
}

fn overlap(a: &Detection, b: &Detection) -> f32 {
    let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let (a, b) = (a.corners, b.corners);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared)
}

fn same_boxes(of_a: &[Detection], of_b: &[Detection]) -> usize {
    let mut unpaired: Vec<_> = of_b.iter().collect();
    for a in of_a {
        let is_same = |b: &&Detection| is_same_label(&a.label, &b.label) && overlap(a, b) >= SAME_BOX;
        unpaired.iter().position(is_same).map(|place| unpaired.remove(place));
    }
    of_b.len() - unpaired.len()
}

/// Letter case and punctuation do not count.
fn words(text: &str) -> Vec<String> {
    let bare = |word: &str| word.trim_matches(|letter: char| !letter.is_alphanumeric()).to_lowercase();
    text.split_whitespace().map(bare).filter(|word| !word.is_empty()).collect()
}

impl Tally {
    /// `None` unless both answer the same kind of question.
    pub fn of(a: &TaskAnswer, b: &TaskAnswer) -> Option<Self> {
        use TaskAnswer::*;

        Some(match (a, b) {
            (Labels { rows: a, .. }, Labels { rows: b, .. }) if a.len() == b.len() => {
                let firsts = zip(a, b).filter_map(|(a, b)| a.first().zip(b.first()));
                let agreeing = firsts.filter(|(a, b)| is_same_label(a, b));
                Self::TopLabels(agreeing.count(), a.len())
            }
            (Boxes(a), Boxes(b)) => {
                let same = same_boxes(a, b);
                Self::Boxes(same, a.len() + b.len() - same)
            }
            (Embeddings { rows: a, .. }, Embeddings { rows: b, .. })
                if a.iter().map(Vec::len).eq(b.iter().map(Vec::len)) =>
            {
                Self::Cosine(zip(a, b).map(|(a, b)| rows::cosine(a, b)).reduce(lower)?, a.len())
            }
            (Ranking { scores: a, .. }, Ranking { scores: b, .. }) if a.len() == b.len() => {
                let pairs = || (0..a.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
                let is_alike = |&(first, second): &(usize, usize)| {
                    a[first]
                        .partial_cmp(&a[second])
                        .is_some_and(|order| Some(order) == b[first].partial_cmp(&b[second]))
                };
                Self::OrderedPairs(pairs().filter(is_alike).count(), pairs().count())
            }
            (Transcript { text: a, .. }, Transcript { text: b, .. }) => {
                let (a, b) = (words(a), words(b));
                let is_countable = a.len().max(b.len()) <= MAX_WORDS;
                is_countable.then(|| Self::WordErrors(strsim::generic_levenshtein(&a, &b), b.len()))?
            }
            _ => return None,
        })
    }

    pub fn plus(self, other: Self) -> Self {
        use Tally::*;

        match (self, other) {
            (TopLabels(a, of_a), TopLabels(b, of_b)) => TopLabels(a + b, of_a + of_b),
            (Boxes(a, of_a), Boxes(b, of_b)) => Boxes(a + b, of_a + of_b),
            (Cosine(a, of_a), Cosine(b, of_b)) => Cosine(lower(a, b), of_a + of_b),
            (OrderedPairs(a, of_a), OrderedPairs(b, of_b)) => OrderedPairs(a + b, of_a + of_b),
            (WordErrors(a, of_a), WordErrors(b, of_b)) => WordErrors(a + b, of_a + of_b),
            _ => self,
        }
    }

    /// `None` if there was nothing to count.
    pub fn figure(self) -> Option<Figure> {
        let share = |name, part: usize, whole: usize, sentence| {
            let value = part as f64 / whole as f64;
            let is_good = match self {
                Self::WordErrors(..) => value <= cause::MOST_WORD_ERRORS,
                _ => value >= cause::LEAST_AGREEMENT,
            };
            let is_good = (whole >= LEAST_TELLING).then_some(is_good);
            (whole > 0).then_some(Figure { name, value, sentence, is_good })
        };
        match self {
            Self::TopLabels(same, all) => {
                share("top1_agreement", same, all, format!("top-1 agreement: {same} of {all}"))
            }
            Self::Boxes(same, all) => {
                share("box_agreement", same, all, format!("box agreement: both find {same} of {all}"))
            }
            Self::OrderedPairs(same, all) => {
                let sentence = format!("rank agreement: {same} of {} are in the same order", counted(all, "pair"));
                share("rank_agreement", same, all, sentence)
            }
            Self::WordErrors(errors, all) => {
                let sentence = format!("word errors: {errors} in B's {}", counted(all, "word"));
                share("word_error_rate", errors, all.max(errors.min(1)), sentence)
            }
            Self::Cosine(value, count) => {
                let sentence = format!("cosine: {value:.6} at the lowest, over {}", counted(count, "embedding"));
                let is_good = Some(value >= cause::LEAST_COSINE);
                Some(Figure { name: "cosine", value, sentence, is_good })
            }
        }
    }
}

/// NaN is the lowest.
fn lower(a: f64, b: f64) -> f64 {
    if b.is_nan() || b < a { b } else { a }
}
