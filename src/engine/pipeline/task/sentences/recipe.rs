//! What sentence-transformers does around the graph, as the folder's files say.

use serde::Deserialize;
use serde_json::Value;

use super::{Head, Reader};
use crate::{
    engine::pipeline::{
        Request, RequestError,
        flags::PROMPT_NAME,
        media::{
            error::MediaError,
            settings::{COUNT, Settings},
        },
        rules::MEDIA_SETTING,
    },
    finding::{Finding, listed},
    format::{
        config::{Config, FileError},
        text::{CONFIG, TOKENIZER_CONFIG, TextFolder, token_text},
        tokenizer::Batching,
    },
    tensor::pooling::Pooling,
};

pub const MODULES: &str = "modules.json";
const TRANSFORMER_CONFIG: &str = "sentence_bert_config.json";
const PROMPTS_CONFIG: &str = "config_sentence_transformers.json";
/// A tokenizer with no limit states a huge one.
const MOST_TOKENS: usize = 1 << 20;

/// In the order in which several are joined. Each has its newer name, and the ending of its older key.
const POOLINGS: [(&str, &str, Pooling); 6] = [
    ("cls", "cls_token", Pooling::First),
    ("max", "max_tokens", Pooling::Largest),
    ("mean", "mean_tokens", Pooling::Mean),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", Pooling::RootMean),
    ("weightedmean", "weightedmean_tokens", Pooling::WeightedMean),
    ("lasttoken", "lasttoken", Pooling::Last),
];

pub struct Recipe {
    /// It goes before each text.
    pub prefix: String,
    pub lowers_case: bool,
    pub batching: Batching,
    pub poolings: Vec<Pooling>,
    pub normalises: bool,
}

#[derive(Deserialize)]
struct Module {
    #[serde(default)]
    path: String,
    #[serde(rename = "type")]
    class: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Modes {
    One(String),
    Several(Vec<String>),
}

impl Module {
    fn all(files: &TextFolder) -> Result<Vec<Self>, FileError> {
        let text = files.folder.read_text(MODULES)?.unwrap_or_else(|| "[]".into());
        serde_json::from_str(&text).map_err(|error| FileError::new(MODULES, error))
    }

    fn is(&self, name: &str) -> bool {
        self.class.rsplit('.').next() == Some(name)
    }
}

impl Recipe {
    pub fn read(reader: &Reader, request: &Request, settings: &mut Settings) -> Result<Self, MediaError> {
        let files = &reader.folder.files;
        settings.add_file(TRANSFORMER_CONFIG, &files.folder.read_config(TRANSFORMER_CONFIG)?);
        let mut recipe = Self {
            prefix: prefix(files, request, settings)?,
            lowers_case: settings.switch("do_lower_case", false)?,
            batching: batching(reader, settings)?,
            poolings: Vec::new(),
            normalises: false,
        };
        check_sizes(reader, &recipe, settings);
        if let (Head::Ranking, Some(function)) = (reader.head, &reader.classes.unknown_function) {
            return Err(MediaError::Unreproducible {
                key: "activation_fn".into(),
                value: function.clone(),
                origin: CONFIG.into(),
            });
        }
        if matches!(reader.head, Head::Ranking | Head::Labels | Head::Tagging) {
            return Ok(recipe);
        }
        let modules = Module::all(files)?;
        recipe.normalises = modules.iter().any(|module| module.is("Normalize"));
        match settings.get("normalize", "true or false")? {
            Some(normalises) => recipe.normalises = normalises,
            None => {
                settings.note("normalize", recipe.normalises, if modules.is_empty() { "the default" } else { MODULES })
            }
        }
        if reader.head == Head::Pooling {
            recipe.poolings = poolings(files, &modules, settings)?;
            settings.refuse_unless("include_prompt", |includes| includes == true || recipe.prefix.is_empty())?;
        }
        Ok(recipe)
    }
}

/// Each of these fails only on some texts.
fn check_sizes(reader: &Reader, recipe: &Recipe, settings: &mut Settings) {
    let files = &reader.folder.files;
    reader.classes.check_count(reader.folder.output(&["logits"]), settings);
    let tokens = reader.tokenizer.ordinary_tokens();
    if let Some((key, rows)) = files.size(&["vocab_size"]).filter(|&(_, rows)| rows < tokens) {
        settings.doubt(
            "the tokens",
            "tokenizer.json",
            format!("tokenizer.json has {tokens} tokens, and `{key}` is {rows}"),
        );
    }
    let has_table = files
        .config
        .get("position_embedding_type")
        .is_none_or(|kind| kind == "absolute");
    let positions = files.size(&["max_position_embeddings"]).zip(recipe.batching.most_tokens);
    if let Some(((key, positions), most)) = positions.filter(|&((_, positions), most)| has_table && positions < most) {
        settings.doubt(
            "long texts",
            TRANSFORMER_CONFIG,
            format!("`max_seq_length` is {most}, and `{key}` is {positions}"),
        );
    }
}

fn prefix(files: &TextFolder, request: &Request, settings: &mut Settings) -> Result<String, MediaError> {
    let config = files.folder.read_config(PROMPTS_CONFIG)?;
    let by_default = config.get("default_prompt_name").and_then(Value::as_str);
    let Some(name) = request.get(&PROMPT_NAME).or(by_default) else {
        return Ok(String::new());
    };
    let prompts = config.get("prompts").and_then(Value::as_object).cloned().unwrap_or_default();
    let Some(prefix) = prompts.get(name).and_then(Value::as_str) else {
        let wanted = format!("a name among the `prompts` of {PROMPTS_CONFIG}, which has {}", listed(prompts.keys()));
        return Err(RequestError::FlagValue { flag: PROMPT_NAME.name, wanted, text: name.into() }.into());
    };
    settings.note_of(&PROMPT_NAME, "prefix", prefix, PROMPTS_CONFIG);
    Ok(prefix.into())
}

fn batching(reader: &Reader, settings: &mut Settings) -> Result<Batching, MediaError> {
    let files = &reader.folder.files;
    let config = &files.tokenizer_config;
    let mut most_tokens = settings.get_with("max_seq_length", COUNT, |count: usize| (count > 3).then_some(count))?;
    if most_tokens.is_none() {
        let of_tokenizer = config.get("model_max_length").and_then(Value::as_u64);
        let of_tokenizer = of_tokenizer.map(|count| (count as usize, TOKENIZER_CONFIG));
        let of_model = files.size(&["max_position_embeddings"]).map(|(_, count)| (count, CONFIG));
        let least = of_tokenizer
            .into_iter()
            .chain(of_model)
            .filter(|&(count, _)| (4..MOST_TOKENS).contains(&count))
            .min();
        least
            .iter()
            .for_each(|&(count, origin)| settings.note("max_seq_length", count, origin));
        most_tokens = least.map(|(count, _)| count);
    }
    let padded_to = reader
        .folder
        .input("input_ids")
        .and_then(|port| port.extent(1))
        .filter(|count| (4..MOST_TOKENS).contains(count));
    Ok(Batching {
        most_tokens: most_tokens.into_iter().chain(padded_to).min(),
        padded_to,
        cuts_left: config.get("truncation_side").is_some_and(|side| side == "left"),
        pads_left: config.get("padding_side").is_some_and(|side| side == "left"),
        pad_id: config
            .get("pad_token")
            .and_then(token_text)
            .and_then(|token| reader.tokenizer.id_of(token)),
    })
}

fn poolings(files: &TextFolder, modules: &[Module], settings: &mut Settings) -> Result<Vec<Pooling>, MediaError> {
    let is_known = |module: &&Module| ["Transformer", "Pooling", "Normalize"].iter().any(|name| module.is(name));
    if let Some(other) = modules.iter().find(|module| !is_known(module)) {
        return Err(MediaError::Unreproducible {
            key: "type".into(),
            value: other.class.clone(),
            origin: MODULES.into(),
        });
    }
    let path = modules
        .iter()
        .find(|module| module.is("Pooling"))
        .map_or("1_Pooling", |module| &module.path);
    let file = format!("{path}/config.json");
    settings.add_file(&file, &with_newer_key(files.folder.read_config(&file)?));
    if settings.has_none_of(&["pooling_mode"]) {
        let message = format!("the folder has no {file} that says how the tokens are pooled, so we take their mean");
        let help = "say how, as with --preprocessor-config pooling_mode=cls".to_owned();
        settings.leave_unchecked("the pooling", Finding::warning(&MEDIA_SETTING, message).help(help));
    }
    let named = |name: &String| POOLINGS.iter().find(|(known, ..)| known == name).map(|&(.., pooling)| pooling);
    let of_modes = |modes: Value| match Modes::deserialize(modes).ok()? {
        Modes::One(name) => Some(vec![named(&name)?]),
        Modes::Several(names) => names
            .iter()
            .map(named)
            .collect::<Option<Vec<_>>>()
            .filter(|all| !all.is_empty()),
    };
    settings.or(
        "pooling_mode",
        "mean".into(),
        "cls, max, mean, mean_sqrt_len_tokens, weightedmean or lasttoken",
        of_modes,
    )
}

/// Older files have a switch for each mode.
fn with_newer_key(mut config: Config) -> Config {
    let is_on = |ending: &str| config.get(&format!("pooling_mode_{ending}")) == Some(&true.into());
    let names: Vec<_> = POOLINGS
        .iter()
        .filter(|(_, ending, _)| is_on(ending))
        .map(|&(name, ..)| name)
        .collect();
    match names[..] {
        [] => {}
        [only] => _ = config.entry("pooling_mode").or_insert(only.into()),
        _ => _ = config.entry("pooling_mode").or_insert(names.into()),
    }
    config
}
