//! What a graph's tensors stand for, as the files beside it say: a picture, a sound, text or labels.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{Arc, OnceLock},
};

use super::{
    Pipeline, Request, TaskAnswer,
    media::{
        alphabet::Alphabet,
        classes::Classes,
        detection,
        folder::{Port, home_of, is_sound_output, required_inputs, spoken_rate},
        pictures::{self, Preparation},
        settings::Settings,
    },
};
use crate::{
    format::{
        onnx::Model,
        text::{TextFolder, token_text},
        tokenizer::Tokenizer,
    },
    tensor::{DType, Tensor, ValueRange},
};

/// A meaning is worked out as it is drawn, so a larger tensor has none but that of a picture or a sound.
const MAX_READ: usize = 1 << 19;
const MAX_TOKENS: usize = 4096;
const LEVELS: [&str; 3] = ["image", "resized", "cropped"];
const SOUNDS: [&str; 3] = ["input_values", "resampled", "sound"];
const TOKENS: [&str; 4] = ["input_ids", "tokens", "sequence", "decoder_prompt"];
/// Boxes are given in thousandths of the picture where its size is not known.
const PER_MILLE: [usize; 2] = [1000; 2];

#[derive(Clone)]
pub enum Meaning {
    /// By channel, what black and full brightness are.
    Picture([ValueRange; 3]),
    /// A latent, with the three channels that are drawn.
    Latent(Tensor),
    /// With its sample rate, if that is known.
    Sound(Option<usize>),
    Text(Vec<String>),
}

/// The default knows nothing.
#[derive(Default)]
pub struct Legend {
    files: Option<TextFolder>,
    /// The input that takes a picture.
    pixels: Option<(String, [ValueRange; 3])>,
    spoken_rate: Option<usize>,
    classes: Classes,
    alphabet: Option<Alphabet>,
    /// It has a tokenizer already.
    generator: Option<Arc<dyn Pipeline>>,
    /// A large one takes a while to read, so it waits until it is wanted.
    tokenizer: OnceLock<Option<Tokenizer>>,
}

/// Gives another tensor of the same invocation by its name.
pub type Beside<'a> = &'a dyn Fn(&str) -> Option<Tensor>;

fn is_among(name: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| name.ends_with(ending))
}

impl Legend {
    /// Graphs from several folders have none, since the files of one would misread the tensors of another.
    pub fn of(graphs: &[&Model], pipeline: Option<&Arc<dyn Pipeline>>, request: &Request) -> Self {
        let homes: BTreeSet<_> = graphs.iter().map(|graph| home_of(&graph.path)).collect();
        let legend = match (graphs.first(), homes.first()) {
            (Some(graph), Some(home)) if homes.len() == 1 => Self::in_folder(home, graph, request),
            _ => None,
        };
        let generator = pipeline.filter(|pipeline| pipeline.as_token_generator().is_some()).cloned();
        Self { generator, ..legend.unwrap_or_default() }
    }

    fn in_folder(home: &Path, graph: &Model, request: &Request) -> Option<Self> {
        let files = TextFolder::read(home).ok()?;
        let inputs = required_inputs(graph);
        let hears = inputs.iter().any(|port| SOUNDS.contains(&&*port.name));
        let port = inputs.into_iter().find(Port::takes_pictures);
        let pixels = port
            .filter(|port| port.signature.dtype.is_some_and(DType::is_float))
            .and_then(|port| {
                let mut settings = Settings::new(request);
                let is_stated = pictures::is_described(&files) || !settings.has_none_of(&["image_mean", "image_std"]);
                let preparation = Preparation::read(&files, &port.signature, &mut settings).ok()?;
                is_stated.then(|| (port.name, preparation.ranges()))
            });

        Some(Self {
            pixels,
            spoken_rate: spoken_rate(&graph.path),
            classes: Classes::of(&files.config),
            alphabet: if hears { Alphabet::read(&files).ok()? } else { None },
            files: Some(files),
            ..Self::default()
        })
    }

    pub fn meaning(&self, name: &str, tensor: &Tensor, beside: Beside) -> Option<Meaning> {
        let is_float = tensor.dtype().is_float();
        let is_one_row = tensor.shape().last() == Some(&tensor.len());
        match &self.pixels {
            _ if tensor.is_empty() || !tensor.dtype().is_numeric() => None,
            Some((port, ranges)) if is_float && is_among(name, &[port, "pixel_values"]) => {
                Some(Meaning::Picture(*ranges))
            }
            _ if tensor.dtype() == DType::U8 && LEVELS.contains(&name) => {
                Some(Meaning::Picture([ValueRange(0.0, 255.0); 3]))
            }
            _ if is_float && is_one_row && is_among(name, &SOUNDS) => {
                Some(Meaning::Sound(self.heard_rate(name, beside)))
            }
            _ if is_float && is_one_row && is_sound_output(name) && self.spoken_rate.is_some() => {
                Some(Meaning::Sound(self.spoken_rate))
            }
            _ if tensor.len() > MAX_READ => None,
            _ if !is_float && is_among(name, &TOKENS) => {
                self.texts(name, &tensor.contiguous(), beside).map(Meaning::Text)
            }
            _ if is_float && name.ends_with("logits") => Some(Meaning::Text(self.answer(tensor, beside)?.lines())),
            _ => None,
        }
    }

    pub fn names_classes(&self) -> bool {
        self.classes.count.is_some() || self.alphabet.is_some()
    }

    /// What these logits say, if the folder names their classes.
    pub fn answer(&self, logits: &Tensor, beside: Beside) -> Option<TaskAnswer> {
        let classes = &self.classes;
        if let (Some(alphabet), [1, _, _]) = (&self.alphabet, logits.shape()) {
            return Some(TaskAnswer::Transcript {
                text: alphabet.text(&alphabet.tokens(logits)),
                segments: Vec::new(),
            });
        }
        let count = classes.count?;
        if let Some(centres) = beside("pred_boxes") {
            let size = beside(LEVELS[0]).and_then(|picture| pictures::size_of(&picture).ok());
            let boxes = detection::boxes(logits, &centres, classes, size.unwrap_or(PER_MILLE), detection::THRESHOLD);
            return Some(TaskAnswer::Boxes(detection::detections(&boxes.ok()?, classes)));
        }
        let has_a_row_each = matches!(*logits.shape(), [(1..), width] if width == count && width > 1);
        has_a_row_each.then(|| TaskAnswer::Labels {
            texts: Vec::new(),
            rows: classes.labels(&classes.probabilities(logits)),
        })
    }

    /// Until it is resampled, a sound has its file's rate.
    fn heard_rate(&self, name: &str, beside: Beside) -> Option<usize> {
        let rate = match name {
            "sound" => *beside("sample_rate")?.integers()?.first()?,
            _ => self.files.as_ref()?.preprocessor.get("sampling_rate")?.as_i64()?,
        };
        usize::try_from(rate).ok().filter(|&rate| rate > 0)
    }

    fn tokenizer(&self) -> Option<&Tokenizer> {
        let files = self.files.as_ref().filter(|files| files.folder.has("tokenizer.json"))?;
        self.tokenizer.get_or_init(|| files.tokenizer().ok()).as_ref()
    }

    fn text(&self, ids: &[i64]) -> Option<String> {
        if let Some(alphabet) = &self.alphabet {
            return Some(alphabet.text(ids));
        }
        match self.generator.as_ref().and_then(|pipeline| pipeline.as_token_generator()) {
            Some(generator) => Some(ids.iter().map(|&id| generator.piece(id)).collect()),
            None => Some(self.tokenizer()?.decode(ids, false)),
        }
    }

    /// One that also ends a text is not told from that.
    fn padding(&self) -> Option<i64> {
        let named = |key| self.files.as_ref()?.tokenizer_config.get(key).and_then(token_text);
        let token = named("pad_token").filter(|&token| named("eos_token") != Some(token))?;
        self.tokenizer()?.id_of(token).map(i64::from)
    }

    /// A line for each row, in which what the mask hides is marked, and so is padding that it does not hide.
    fn texts(&self, name: &str, tokens: &Tensor, beside: Beside) -> Option<Vec<String>> {
        let ids = tokens.integers().filter(|ids| ids.len() <= MAX_TOKENS)?;
        let mask = name.strip_suffix("input_ids").and_then(|_| beside("attention_mask"));
        let mask = mask
            .filter(|mask| mask.shape() == tokens.shape())
            .map(|mask| mask.contiguous().to_f32());
        let padding = mask.as_ref().and_then(|_| self.padding());
        let mark = |place: usize| match &mask {
            Some(mask) if mask[place] == 0.0 => Some("masked"),
            _ => (Some(ids[place]) == padding).then_some("not masked"),
        };
        let places = Vec::from_iter(0..ids.len());
        let stretch = |places: &[usize]| {
            let text = self.text(&ids[places[0]..][..places.len()])?.replace('\n', "\\n");
            Some(mark(places[0]).map_or(text.clone(), |mark| format!("{{{mark}: {}}}", text.trim())))
        };
        let line = |row: &[usize]| {
            let stretches: Option<Vec<_>> = row.chunk_by(|&a, &b| mark(a) == mark(b)).map(stretch).collect();
            Some(stretches?.join(" "))
        };
        places.chunks(*tokens.shape().last()?).map(line).collect()
    }
}
