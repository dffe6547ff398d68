//! A model that takes whole sentences: it embeds them, ranks passages for a query, or gives labels.

mod recipe;
mod steps;

use std::sync::Arc;

pub use recipe::MODULES;
use recipe::Recipe;
use steps::{MASK, Steps, TEXTS, is_made_by_tokenizer};

use super::model::TaskModel;
use crate::{
    engine::{
        pipeline::{
            InputForm, Kind, Opening, Prepared, Request, RequestError,
            capabilities::{Task, TaskAnswer},
            flags::{PREPROCESSOR_CONFIG, PROMPT, PROMPT_NAME, VARIANT},
            media::{
                classes::Classes,
                error::MediaError,
                folder::{ModelFolder, Port},
                planner::{self, Planner},
                settings::Settings,
            },
        },
        run::Run,
    },
    finding::Finding,
    format::tokenizer::Tokenizer,
    graph::workflow::Program,
    tensor::Tensor,
};

static KIND: Kind = Kind::of_task("a model of sentences", &[&PROMPT, &PROMPT_NAME, &PREPROCESSOR_CONFIG, &VARIANT]);

const EMBEDDING: &str = "embedding";
const PROBABILITIES: &str = "probabilities";
const SCORES: &str = "scores";

#[derive(Clone, Copy, PartialEq)]
enum Head {
    /// The graph gives each token's state.
    Pooling,
    /// The graph gives the embedding itself.
    Embedding,
    Ranking,
    Labels,
    /// It has logits for each token, which stay a tensor.
    Tagging,
}

/// What does not change from run to run.
struct Reader {
    folder: ModelFolder,
    tokenizer: Tokenizer,
    classes: Classes,
    head: Head,
}

struct Sentences {
    reader: Arc<Reader>,
    program: Arc<Program>,
}

impl Head {
    /// With the output that it reads.
    fn of(folder: &ModelFolder) -> Option<(Self, Port)> {
        if let Some(logits) = folder.output(&["logits"]) {
            let count = logits.extent(1).or(Classes::of(&folder.files.config).count);
            let head = if count == Some(1) { Self::Ranking } else { Self::Labels };
            return Some((
                if logits.rank().is_none_or(|rank| rank == 2) {
                    head
                } else {
                    Self::Tagging
                },
                logits,
            ));
        }
        let finished = folder
            .output(&["sentence_embedding", "text_embeds"])
            .map(|port| (Self::Embedding, port));
        finished.or_else(|| Some((Self::Pooling, folder.output(&["token_embeddings", "last_hidden_state"])?)))
    }
}

pub fn takes(folder: &ModelFolder) -> bool {
    let takes_only_text = folder.input("input_ids").is_some() && folder.input("pixel_values").is_none();
    takes_only_text && folder.files.folder.has("tokenizer.json") && Head::of(folder).is_some()
}

pub fn open(folder: ModelFolder) -> Opening {
    let (head, read) = Head::of(&folder).expect("it was recognised by its head");
    let mut planner = Planner::new(&folder);
    let texts = planner.input(TEXTS, "string[texts]");
    let ports = folder.inputs();
    let mut names: Vec<_> = ports
        .iter()
        .filter(|port| is_made_by_tokenizer(port))
        .map(|port| &*port.name)
        .collect();
    // Pooling needs it, though the graph may not.
    names.retain(|&name| name != MASK);
    names.insert(0, MASK);
    let made = planner.step_for("tokenize", &[(TEXTS, texts)], &names);
    let output = planner.call_model(&Vec::from_iter(names.into_iter().zip(made.iter().copied())))[&read.name];
    match head {
        Head::Pooling => {
            let pooled = planner.step("pool", &[("states", output), (MASK, made[0])], "pooled");
            planner.shown_step("normalise", &[("pooled", pooled)], EMBEDDING)
        }
        Head::Embedding => planner.shown_step("normalise", &[("pooled", output)], EMBEDDING),
        Head::Tagging => output,
        Head::Ranking => planner.shown_step(SCORES, &[("logits", output)], SCORES),
        Head::Labels => planner.shown_step(PROBABILITIES, &[("logits", output)], PROBABILITIES),
    };
    let program = planner.finish();
    let mut tokenizer = folder.files.tokenizer()?;
    tokenizer
        .follow_bert_switches(&folder.files.tokenizer_config)
        .map_err(RequestError::untokenizable)
        .map_err(MediaError::from)?;
    let reader = Reader {
        tokenizer,
        classes: Classes::of(&folder.files.config),
        folder,
        head,
    };
    Ok(Arc::new(Sentences { reader: reader.into(), program }))
}

impl TaskModel for Sentences {
    const KIND: &'static Kind = &KIND;
    const GIVEN: (&'static str, InputForm) = (TEXTS, InputForm::Text(&PROMPT));
    const PREPARED: &'static str = "input_ids";

    fn steps(&self) -> &Arc<Program> {
        &self.program
    }

    fn folder(&self) -> &ModelFolder {
        &self.reader.folder
    }

    fn least_request(&self) -> Request {
        Request::default().with(&PROMPT, "a").and(&PROMPT, "b")
    }

    fn prepare_run(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, MediaError> {
        request.check_inputs_are_named(TEXTS)?;
        let mut settings = Settings::new(request);
        let recipe = Recipe::read(&self.reader, request, &mut settings)?;
        let mut tensors = planner::named_inputs(&self.program, request)?;
        let prompts: Vec<_> = request.values(&PROMPT).map(String::from).collect();
        if !prompts.is_empty() {
            tensors.insert(TEXTS.into(), Tensor::from_strings(vec![prompts.len()], prompts));
        }
        let missing = MediaError::Missing { noun: "prompt", input: TEXTS, flag: "prompt TEXT" };
        let steps = Steps { reader: self.reader.clone(), recipe };
        steps.warn_of_cuts(tensors.get(TEXTS).ok_or(missing)?, &mut settings)?;
        planner::prepared(&self.program, tensors, settings, steps, warnings)
    }
}

impl Task for Sentences {
    fn answer(&self, run: &Run) -> Option<TaskAnswer> {
        let plan = &self.program.plan;
        let texts = run.value(plan.input_named(TEXTS)?.value)?.strings().to_vec();
        Some(match self.reader.head {
            Head::Pooling | Head::Embedding => {
                let rows = run.output(plan, EMBEDDING)?.float_rows();
                (rows.len() == texts.len()).then_some(TaskAnswer::Embeddings { texts, rows })?
            }
            Head::Labels => TaskAnswer::Labels {
                texts,
                rows: self.reader.classes.labels(&run.output(plan, PROBABILITIES)?),
            },
            Head::Tagging => return None,
            Head::Ranking => {
                let scores = run.output(plan, SCORES)?.to_f32();
                (scores.len() + 1 == texts.len()).then(|| TaskAnswer::Ranking { texts: texts[1..].into(), scores })?
            }
        })
    }
}
