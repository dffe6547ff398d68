//! A model that takes a waveform, as wav2vec2 does: it spells what is said by CTC, or gives labels.

use std::sync::Arc;

use super::model::TaskModel;
use crate::{
    engine::{
        pipeline::{
            InputForm, Kind, Opening, Prepared, Request,
            capabilities::{Task, TaskAnswer},
            flags::{AUDIO, PREPROCESSOR_CONFIG, VARIANT},
            media::{
                alphabet::Alphabet,
                classes::Classes,
                error::MediaError,
                folder::ModelFolder,
                planner::{self, Planner},
                settings::Settings,
                sounds::{self, Hearing},
            },
            native::input,
        },
        run::{Backend, Ports, Run, RunError, Sessions},
    },
    finding::Finding,
    graph::workflow::Program,
    tensor::{DType, Tensor},
};

static KIND: Kind = Kind::of_task("a model of sound", &[&AUDIO, &PREPROCESSOR_CONFIG, &VARIANT]);

const SOUND: &str = "sound";
const RATE: &str = "sample_rate";
const VALUES: &str = "input_values";
const MASK: &str = "attention_mask";
const TOKENS: &str = "tokens";
const PROBABILITIES: &str = "probabilities";

struct Speech {
    reader: Arc<Reader>,
    program: Arc<Program>,
}

/// What reads the model's outputs.
struct Reader {
    folder: ModelFolder,
    alphabet: Option<Alphabet>,
    classes: Classes,
}

struct Steps {
    hearing: Hearing,
    reader: Arc<Reader>,
}

pub fn takes(folder: &ModelFolder) -> bool {
    folder.input(VALUES).is_some_and(|port| port.rank() == Some(2)) && !folder.files.preprocessor.is_empty()
}

pub fn open(folder: ModelFolder) -> Opening {
    let alphabet = Alphabet::read(&folder.files).map_err(MediaError::from)?;
    let mut planner = Planner::new(&folder);
    let inputs = [
        (SOUND, planner.input(SOUND, "float32[1,samples]")),
        (RATE, planner.input(RATE, "int64[1]")),
    ];
    let resampled = planner.step("resample", &inputs, "resampled");
    let values = planner.step("normalise", &[(SOUND, resampled)], VALUES);
    let mut prepared = vec![(VALUES, values)];
    if folder.input(MASK).is_some() {
        prepared.push((MASK, planner.step("mask", &[(SOUND, values)], MASK)));
    }
    let logits = planner.call_model(&prepared).get("logits").map(|&logits| [("logits", logits)]);
    match (logits, folder.output(&["logits"]).and_then(|port| port.rank())) {
        (Some(logits), Some(3)) if alphabet.is_some() => _ = planner.shown_step("decode", &logits, TOKENS),
        (Some(logits), Some(2)) => _ = planner.shown_step(PROBABILITIES, &logits, PROBABILITIES),
        _ => {}
    }
    let program = planner.finish();
    let classes = Classes::of(&folder.files.config);
    Ok(Arc::new(Speech {
        reader: Reader { folder, alphabet, classes }.into(),
        program,
    }))
}

fn row(samples: Vec<f32>) -> Tensor {
    Tensor::from_f32(vec![1, samples.len()], samples)
}

impl Steps {
    fn output(&self, ports: &Ports) -> Result<Tensor, MediaError> {
        let Reader { folder, alphabet, classes } = &*self.reader;
        let samples = || input(ports, SOUND).to_f32();
        let dtype_of = |name| folder.input(name).and_then(|port| port.signature.dtype).unwrap_or(DType::F32);
        Ok(match (&*ports.invoke.name, alphabet) {
            ("resample", _) => {
                let given = input(ports, RATE);
                let Some(&[rate @ 1000..=768_000]) = given.integers().as_deref() else {
                    return Err(MediaError::Tensor {
                        name: RATE.into(),
                        wanted: "from 1,000 to 768,000",
                        given: given.clone(),
                    });
                };
                let resampled = sounds::resampled(samples(), rate as usize, self.hearing.rate);
                row(resampled.map_err(|why| MediaError::File { file: "the sound".into(), why })?)
            }
            ("normalise", _) => row(self.hearing.normalised(&samples())).cast(dtype_of(VALUES)),
            ("mask", _) => row(vec![1.0; input(ports, SOUND).len()]).cast(dtype_of(MASK)),
            ("decode", Some(alphabet)) => {
                let tokens = alphabet.tokens(input(ports, "logits"));
                Tensor::from_i64(vec![1, tokens.len()], tokens)
            }
            (PROBABILITIES, _) => classes.probabilities(input(ports, "logits")),
            (other, _) => unreachable!("the plan has no built-in component `{other}`"),
        })
    }
}

impl Backend for Steps {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        Ok(vec![self.output(ports).map_err(Finding::from)?])
    }
}

impl TaskModel for Speech {
    const KIND: &'static Kind = &KIND;
    const GIVEN: (&'static str, InputForm) = (SOUND, InputForm::File(&AUDIO));
    const PREPARED: &'static str = VALUES;

    fn steps(&self) -> &Arc<Program> {
        &self.program
    }

    fn folder(&self) -> &ModelFolder {
        &self.reader.folder
    }

    fn least_request(&self) -> Request {
        let mut request = Request::default();
        request.set_input(SOUND, "[[0]]".into());
        request
    }

    fn prepare_run(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, MediaError> {
        let mut settings = Settings::new(request);
        let hearing = Hearing::read(&self.reader.folder.files, 0, &mut settings)?;
        let logits = || self.reader.folder.output(&["logits"]);
        self.reader.classes.check_count(logits(), &mut settings);
        if let Some(alphabet) = &self.reader.alphabet {
            alphabet.check_count(logits(), &mut settings);
        }
        let mut tensors = planner::named_inputs(&self.program, request)?;
        let mut rate = hearing.rate;
        if let Some(file) = request.get(&AUDIO).or(request.input_sets().last()) {
            let sound = sounds::read(file, &mut settings)?;
            rate = sound.rate as usize;
            tensors.insert(SOUND.into(), row(sound.samples));
        }
        if !tensors.contains_key(SOUND) {
            return Err(MediaError::Missing { noun: "sound", input: SOUND, flag: "audio FILE" });
        }
        tensors
            .entry(RATE.into())
            .or_insert_with(|| Tensor::from_i64(vec![1], [rate as i64]));
        planner::prepared(&self.program, tensors, settings, Steps { hearing, reader: self.reader.clone() }, warnings)
    }
}

impl Task for Speech {
    fn answer(&self, run: &Run) -> Option<TaskAnswer> {
        let output = |name| run.output(&self.program.plan, name);
        Some(match (&self.reader.alphabet, output(TOKENS)) {
            (Some(alphabet), Some(tokens)) => TaskAnswer::Transcript {
                text: alphabet.text(&tokens.integers()?),
                segments: Vec::new(),
            },
            _ => TaskAnswer::Labels {
                texts: Vec::new(),
                rows: self.reader.classes.labels(&output(PROBABILITIES)?),
            },
        })
    }
}
