//! What a model has answered, in the terms of its task.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    engine::run::Run,
    tensor::{brief, counted, rows},
};

/// Of the pairs of sentences, so many are listed in the text.
const PAIRS_LISTED: usize = 45;
const QUOTED_CHARS: usize = 40;

/// A pipeline whose outputs have a meaning that the folder gives.
pub trait Task {
    /// `None` until the run has come that far.
    fn answer(&self, run: &Run) -> Option<TaskAnswer>;
}

#[derive(Clone)]
pub enum TaskAnswer {
    /// For each row of the batch, the likeliest first. `texts` is empty unless the rows are sentences.
    Labels {
        texts: Vec<String>,
        rows: Vec<Vec<Label>>,
    },
    Boxes(Vec<Detection>),
    Embeddings {
        texts: Vec<String>,
        rows: Vec<Vec<f32>>,
    },
    /// The passages, each with its score.
    Ranking {
        texts: Vec<String>,
        scores: Vec<f32>,
    },
    /// It has segments only if the model gave timestamps.
    Transcript {
        text: String,
        segments: Vec<Segment>,
    },
}

#[derive(Clone, Serialize)]
pub struct Label {
    pub label: String,
    pub probability: f32,
    pub class: usize,
}

#[derive(Clone, Serialize)]
pub struct Detection {
    #[serde(flatten)]
    pub label: Label,
    /// Left, top, right and bottom, in the picture's pixels.
    #[serde(rename = "box")]
    pub corners: [f32; 4],
}

/// Its times are in seconds.
#[derive(Clone, Serialize)]
pub struct Segment {
    pub start: f64,
    pub end: f64,
    pub text: String,
}

fn quoted(text: &str) -> String {
    let more = if text.chars().count() > QUOTED_CHARS { "…" } else { "" };
    format!("\"{text:.QUOTED_CHARS$}{more}\"")
}

/// The best first, and any NaN last.
fn best_first(scores: &[f32]) -> Vec<usize> {
    let mut order = rows::ranked(scores);
    order.sort_by_key(|&passage| scores[passage].is_nan());
    order
}

fn clock(seconds: f64) -> String {
    format!("{}:{:05.2}", (seconds / 60.0).floor(), seconds % 60.0)
}

impl Label {
    fn line(&self) -> String {
        format!("{:6.3}  {}", self.probability, self.label)
    }
}

impl TaskAnswer {
    pub fn lines(&self) -> Vec<String> {
        match self {
            Self::Labels { rows, .. } if rows.iter().all(Vec::is_empty) => {
                vec!["no label, since the logits are NaN".into()]
            }
            Self::Labels { rows, .. } if rows.len() == 1 => rows[0].iter().map(Label::line).collect(),
            Self::Labels { texts, rows } => {
                let subject = |row: usize| texts.get(row).map_or_else(|| format!("row {row}"), |text| quoted(text));
                let firsts = rows.iter().enumerate().filter_map(|(row, labels)| Some((row, labels.first()?)));
                firsts
                    .map(|(row, label)| format!("{}  for {}", label.line(), subject(row)))
                    .collect()
            }
            Self::Boxes(found) if found.is_empty() => vec!["no box reaches the threshold".into()],
            Self::Boxes(found) => {
                let line = |Detection { label, corners }: &Detection| {
                    let [left, top, right, bottom] = corners.map(|edge| edge.round() as i64);
                    format!("{}  from {left},{top} to {right},{bottom}", label.line())
                };
                found.iter().map(line).collect()
            }
            Self::Embeddings { texts, rows } if texts.len() > 1 => {
                let pairs =
                    (0..rows.len()).flat_map(|first| (first + 1..rows.len()).map(move |second| (first, second)));
                let line = |(first, second): (usize, usize)| {
                    let similarity = rows::cosine(&rows[first], &rows[second]);
                    format!("{similarity:6.3}  {} and {}", quoted(&texts[first]), quoted(&texts[second]))
                };
                pairs.take(PAIRS_LISTED).map(line).collect()
            }
            Self::Embeddings { rows, .. } => {
                let length = |row: &[f32]| brief(row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt());
                let line = |row: &Vec<f32>| {
                    format!("an embedding of {}, of length {}", counted(row.len(), "number"), length(row))
                };
                rows.iter().map(line).collect()
            }
            Self::Ranking { texts, scores } => {
                let line = |passage: usize| format!("{:7.3}  {}", scores[passage], quoted(&texts[passage]));
                best_first(scores).into_iter().map(line).collect()
            }
            Self::Transcript { text, segments } if segments.is_empty() => vec![text.clone()],
            Self::Transcript { segments, .. } => {
                let line = |Segment { start, end, text }: &Segment| {
                    format!("[{} to {}] {}", clock(*start), clock(*end), text.trim())
                };
                segments.iter().map(line).collect()
            }
        }
    }

    /// Those that it adds to the JSON of a run.
    pub fn fields(&self) -> Value {
        match self {
            Self::Labels { texts, rows } if texts.len() > 1 => {
                let prompts = texts
                    .iter()
                    .zip(rows)
                    .map(|(text, labels)| json!({"prompt": text, "labels": labels}));
                json!({"labels": rows.first(), "prompts": Value::from_iter(prompts)})
            }
            Self::Labels { rows, .. } => json!({"labels": rows.first()}),
            Self::Boxes(found) => json!({"boxes": found}),
            Self::Embeddings { texts, rows } if texts.len() > 1 => {
                let of_row = |row: &Vec<f32>| Value::from_iter(rows.iter().map(|other| rows::cosine(row, other)));
                json!({"similarities": Value::from_iter(rows.iter().map(of_row))})
            }
            Self::Embeddings { .. } => json!({}),
            Self::Ranking { texts, scores } => {
                let entry = |index: usize| json!({"index": index, "text": texts[index], "score": scores[index]});
                json!({"ranking": Value::from_iter(best_first(scores).into_iter().map(entry))})
            }
            Self::Transcript { text, segments } if segments.is_empty() => json!({"text": text}),
            Self::Transcript { text, segments } => json!({"text": text, "segments": segments}),
        }
    }
}
