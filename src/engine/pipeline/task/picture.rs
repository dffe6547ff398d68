//! A model that takes a picture: a classifier, a detector or an encoder.

use std::sync::Arc;

use super::model::TaskModel;
use crate::{
    engine::{
        pipeline::{
            InputForm, Kind, Opening, Prepared, Request,
            capabilities::{Task, TaskAnswer},
            flags::{IMAGE, PREPROCESSOR_CONFIG, VARIANT},
            media::{
                classes::Classes,
                detection,
                error::MediaError,
                folder::{ModelFolder, Port},
                pictures::{self, Preparation},
                planner::{self, Planner},
                settings::Settings,
            },
            native::input,
        },
        run::{Backend, Ports, Run, RunError, Sessions},
    },
    finding::Finding,
    format::onnx::Signature,
    graph::workflow::Program,
    tensor::{DType, Scalar, Tensor},
};

static KIND: Kind = Kind::of_task("a model of pictures", &[&IMAGE, &PREPROCESSOR_CONFIG, &VARIANT]);

const PICTURE: &str = "image";
const PIXELS: &str = "pixel_values";
const MASK: &str = "pixel_mask";
const PROBABILITIES: &str = "probabilities";
const BOXES: &str = "boxes";
const EMBEDDING: &str = "embedding";
/// The first that a graph has is its embedding.
const EMBEDDINGS: [&str; 3] = ["image_embeds", "pooler_output", "last_hidden_state"];

struct Seeing {
    folder: ModelFolder,
    port: Port,
    classes: Classes,
    program: Arc<Program>,
}

struct Steps {
    preparation: Preparation,
    port: Signature,
    mask: Option<Port>,
    classes: Classes,
    threshold: f32,
}

pub fn port_of(folder: &ModelFolder) -> Option<Port> {
    let takes_pictures = |port: &Port| port.rank() == Some(4) && port.takes_pictures();
    // A graph that takes one channel, or a film, is no task that we know.
    let named = folder
        .input(PIXELS)
        .filter(|port| port.rank().is_none() || port.takes_pictures());
    named.or_else(|| folder.inputs().into_iter().find(takes_pictures))
}

pub fn open(folder: ModelFolder) -> Opening {
    let port = port_of(&folder).expect("it was recognised by this port");
    let classes = Classes::of(&folder.files.config);
    let program = plan(&folder, &port, &classes);
    Ok(Arc::new(Seeing { folder, port, classes, program }))
}

fn plan(folder: &ModelFolder, port: &Port, classes: &Classes) -> Arc<Program> {
    let mut planner = Planner::new(folder);
    let picture = planner.input(PICTURE, "uint8[height,width,3]");
    let resized = planner.step("resize", &[(PICTURE, picture)], "resized");
    let cropped = planner.step("crop", &[(PICTURE, resized)], "cropped");
    let pixels = planner.shown_step("normalise", &[(PICTURE, cropped)], PIXELS);
    let mut prepared = vec![(&*port.name, pixels)];
    if folder.input(MASK).is_some() {
        prepared.push((MASK, planner.step("mask", &[(PICTURE, cropped)], MASK)));
    }
    let outputs = planner.call_model(&prepared);

    // timm and PyTorch's own exporters name the logits as they like.
    let counts_classes =
        |port: &Port| port.rank() == Some(2) && port.extent(1).is_some() && port.extent(1) == classes.count;
    let is_no_embedding = |port: &Port| !EMBEDDINGS.contains(&&*port.name);
    let logits = folder
        .output(&["logits"])
        .or_else(|| folder.outputs().into_iter().filter(is_no_embedding).find(counts_classes));
    match (logits, outputs.get("pred_boxes"), folder.output(&EMBEDDINGS)) {
        (Some(logits), Some(&centres), _) => {
            let inputs = [
                ("logits", outputs[&logits.name]),
                ("centres", centres),
                (PICTURE, picture),
            ];
            planner.shown_step(BOXES, &inputs, BOXES);
        }
        (Some(logits), None, _) if logits.rank().is_none_or(|rank| rank == 2) => {
            planner.shown_step(PROBABILITIES, &[("logits", outputs[&logits.name])], PROBABILITIES);
        }
        (None, None, Some(states)) => _ = planner.shown_step("pool", &[("states", outputs[&states.name])], EMBEDDING),
        _ => {}
    }
    planner.finish()
}

/// Of a transformer, its first token's. Of a convolutional network, the mean over the picture.
fn embedding(states: &Tensor) -> Tensor {
    match *states.shape() {
        [_, (1..), _] => states.index_axis(1, 0).cast(DType::F32),
        [pictures, channels, height @ (1..), width @ (1..)] => {
            let mean = |plane: &[f32]| plane.iter().sum::<f32>() / plane.len() as f32;
            Tensor::from_f32(vec![pictures, channels], states.to_f32().chunks_exact(height * width).map(mean))
        }
        _ => states.cast(DType::F32),
    }
}

impl Steps {
    fn output(&self, ports: &Ports) -> Result<Tensor, MediaError> {
        let picture = || input(ports, PICTURE);
        match &*ports.invoke.name {
            "resize" => self.preparation.resized(picture()),
            "crop" => self.preparation.cropped(picture()),
            "normalise" => self.preparation.normalised(picture(), &self.port),
            "mask" => Ok(self.mask(pictures::size_of(picture())?)),
            "pool" => Ok(embedding(input(ports, "states"))),
            PROBABILITIES => Ok(self.classes.probabilities(input(ports, "logits"))),
            BOXES => {
                let [logits, centres] = ["logits", "centres"].map(|port| input(ports, port));
                detection::boxes(logits, centres, &self.classes, pictures::size_of(picture())?, self.threshold)
            }
            other => unreachable!("the plan has no built-in component `{other}`"),
        }
    }

    /// One picture has no padding. Some exports fix the mask's size, and resize it themselves.
    fn mask(&self, [height, width]: [usize; 2]) -> Tensor {
        let extent = |axis, own| self.mask.as_ref().and_then(|port| port.extent(axis)).unwrap_or(own);
        let dtype = self.mask.as_ref().and_then(|port| port.signature.dtype).unwrap_or(DType::I64);
        Tensor::filled(dtype, vec![1, extent(1, height), extent(2, width)], Scalar::Int(1))
            .unwrap_or_else(|_| Tensor::absent())
    }
}

impl Backend for Steps {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        Ok(vec![self.output(ports).map_err(Finding::from)?])
    }
}

impl TaskModel for Seeing {
    const KIND: &'static Kind = &KIND;
    const GIVEN: (&'static str, InputForm) = (PICTURE, InputForm::File(&IMAGE));
    const PREPARED: &'static str = PIXELS;

    fn steps(&self) -> &Arc<Program> {
        &self.program
    }

    fn folder(&self) -> &ModelFolder {
        &self.folder
    }

    fn least_request(&self) -> Request {
        let mut request = Request::default();
        request.set_input(PICTURE, "[[[0,0,0]]]".into());
        request
    }

    fn prepare_run(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, MediaError> {
        let mut settings = Settings::new(request);
        let preparation = Preparation::read(&self.folder.files, &self.port.signature, &mut settings)?;
        preparation.check_fits(&self.port.signature)?;
        self.classes.check_count(self.folder.output(&["logits"]), &mut settings);
        let threshold = match self.program.plan.output_named(BOXES) {
            Some(_) => settings.or("threshold", detection::THRESHOLD, "a number", Some)?,
            None => detection::THRESHOLD,
        };
        let mut tensors = planner::named_inputs(&self.program, request)?;
        if let Some(file) = request.get(&IMAGE).or(request.input_sets().last()) {
            tensors.insert(PICTURE.into(), pictures::read(file)?);
        }
        let missing = MediaError::Missing {
            noun: "picture",
            input: PICTURE,
            flag: "image FILE",
        };
        pictures::size_of(tensors.get(PICTURE).ok_or(missing)?)?;
        let steps = Steps {
            preparation,
            port: self.port.signature.clone(),
            mask: self.folder.input(MASK),
            classes: self.classes.clone(),
            threshold,
        };
        planner::prepared(&self.program, tensors, settings, steps, warnings)
    }
}

impl Task for Seeing {
    fn answer(&self, run: &Run) -> Option<TaskAnswer> {
        let output = |name| run.output(&self.program.plan, name);
        let has_step = |name| self.program.plan.component_named(name).is_some();
        Some(if has_step(BOXES) {
            TaskAnswer::Boxes(detection::detections(&output(BOXES)?, &self.classes))
        } else if has_step(PROBABILITIES) {
            TaskAnswer::Labels {
                texts: Vec::new(),
                rows: self.classes.labels(&output(PROBABILITIES)?),
            }
        } else {
            TaskAnswer::Embeddings {
                texts: Vec::new(),
                rows: output(EMBEDDING)?.float_rows(),
            }
        })
    }
}
