//! A voice of Piper's, which takes phonemes and gives sound.

use std::{path::Path, sync::Arc};

use serde_json::Value;

use crate::{
    engine::{
        pipeline::{
            InputForm, Kind, Opening, Pipeline, Prepared, Request,
            flags::{PHONEMES, PREPROCESSOR_CONFIG, PROMPT},
            media::{
                error::MediaError,
                folder::{ModelFolder, spoken_rate, voice_config},
                planner::{self, Planner},
                settings::{COUNT, Settings},
                sounds,
            },
            native::input,
            rules::MEDIA_SETTING,
        },
        run::{Backend, Ports, RunError, Sessions},
    },
    finding::Finding,
    format::{config::Config, text::TextFolder},
    graph::workflow::{Program, ValueId},
    tensor::Tensor,
};

static KIND: Kind = Kind::of_task("a voice", &[&PHONEMES, &PROMPT, &PREPROCESSOR_CONFIG]);

const SOUND: &str = "output";
/// Each with Piper's default, in the order of the port `scales`.
const SCALES: [(&str, f32); 3] = [("noise_scale", 0.667), ("length_scale", 1.0), ("noise_w", 0.8)];
const START: char = '^';
const END: char = '$';
/// It follows each phoneme.
const GAP: char = '_';

struct Voice {
    config: Config,
    config_file: String,
    program: Arc<Program>,
}

/// By phoneme, its ids.
struct PhonemeIds(Value);

pub fn open(graph: &Path) -> Opening {
    let file = graph.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let folder = ModelFolder::open(TextFolder::of_config(&graph.with_file_name(""), Config::new()), file)?;
    let mut planner = Planner::new(&folder);
    let phonemes = planner.input(PHONEMES.name, "string[1]");
    let made = planner.step_for("look_up", &[(PHONEMES.name, phonemes)], &["input", "input_lengths"]);
    if let Some(&sound) = planner.call_model(&[("input", made[0]), ("input_lengths", made[1])]).get(SOUND) {
        planner.show(SOUND, sound, spoken_rate(graph).map(sounds::as_media));
    }
    let config_file = format!("{}.json", folder.graph_file);
    Ok(Arc::new(Voice {
        config: voice_config(graph),
        config_file,
        program: planner.finish(),
    }))
}

impl Backend for PhonemeIds {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        let phonemes = input(ports, PHONEMES.name).strings().join(" ");
        // espeak-ng prints a line for each clause.
        let phonemes = Vec::from_iter(phonemes.split_whitespace()).join(" ");
        let spaced = [START].into_iter().chain(phonemes.chars()).flat_map(|phoneme| [phoneme, GAP]);
        let mut ids = Vec::new();
        for phoneme in spaced.chain([END]) {
            let own = self.0[phoneme.to_string()].as_array();
            ids.extend(
                own.ok_or_else(|| Finding::from(MediaError::Phoneme(phoneme)))?
                    .iter()
                    .filter_map(Value::as_i64),
            );
        }
        let count = ids.len();
        Ok(vec![
            Tensor::from_i64(vec![1, count], ids),
            Tensor::from_i64(vec![1], [count as i64]),
        ])
    }
}

impl Voice {
    fn prepare_run(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, MediaError> {
        let mut settings = Settings::new(request);
        settings.add_file(
            &self.config_file,
            self.config
                .get("inference")
                .and_then(Value::as_object)
                .unwrap_or(&Config::new()),
        );
        let mut tensors = planner::named_inputs(&self.program, request)?;
        if let Some(text) = request.get(&PHONEMES).or(request.get(&PROMPT)) {
            tensors.insert(PHONEMES.name.into(), Tensor::from_strings(vec![1], vec![text.into()]));
        }
        if !tensors.contains_key(PHONEMES.name) {
            return Err(MediaError::Missing {
                noun: "text",
                input: PHONEMES.name,
                flag: "phonemes IPA",
            });
        }
        let mut scales = Vec::new();
        for (key, usual) in SCALES {
            scales.push(settings.or(key, usual, "a number", Some)?);
        }
        tensors.entry("scales".into()).or_insert(Tensor::from_f32(vec![3], scales));
        if self.program.plan.input_named("sid").is_some() {
            let speaker = settings.or("speaker_id", 0, COUNT, Some)?;
            tensors.entry("sid".into()).or_insert(Tensor::from_i64(vec![1], [speaker]));
        }
        planner::prepared(
            &self.program,
            tensors,
            settings,
            PhonemeIds(self.config["phoneme_id_map"].clone()),
            warnings,
        )
    }
}

impl Pipeline for Voice {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    fn program(&self) -> &Arc<Program> {
        &self.program
    }

    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding> {
        let kind = self.config.get("phoneme_type").and_then(Value::as_str).unwrap_or("espeak");
        if request.get(&PROMPT).is_some() && request.get(&PHONEMES).is_none() && kind != "text" {
            let message = format!("`phoneme_type` is {kind:.40} in {}, which we cannot reproduce", self.config_file);
            let help = "give --phonemes what `espeak-ng -q --ipa TEXT` prints".to_owned();
            return Err(Finding::error(&MEDIA_SETTING, message).about("phoneme_type").help(help));
        }
        Ok(self.prepare_run(request, warnings)?)
    }

    fn input_form(&self, input: &str) -> InputForm {
        if input == PHONEMES.name {
            InputForm::Text(&PHONEMES)
        } else {
            InputForm::Value
        }
    }

    fn main_state(&self) -> Option<ValueId> {
        self.program.plan.values_named(SOUND).first().copied()
    }
}
