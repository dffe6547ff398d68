//! What the files beside a graph say that its inputs should be.

use std::{cell::OnceCell, path::Path};

use serde_json::Value;

use super::{
    Request, chat,
    media::{
        folder::home_of,
        pictures::{self, Preparation},
        settings::Settings,
        sounds::Hearing,
    },
    text::{audio::Features, prompt::conversation},
};
use crate::format::{
    config::Config,
    onnx::Signature,
    text::{Chat, ChatTemplate, TextFolder, token_text},
    tokenizer::Tokenizer,
};

/// With any of these in `--preprocessor-config`, the user has said how pictures are scaled.
const SCALING_KEYS: [&str; 5] = [
    "image_mean",
    "image_std",
    "rescale_factor",
    "do_rescale",
    "do_normalize",
];

/// Each error is the reason why the files do not say.
pub struct Expected {
    pub files: TextFolder,
    /// Its flags override the files.
    request: Request,
    /// Set if the folder's files are there and cannot be read.
    unreadable: Option<String>,
    tokenizer: OnceCell<Result<Tokenizer, String>>,
}

impl Expected {
    pub fn beside(graph: &Path, request: &Request) -> Self {
        let home = home_of(graph);
        let (files, unreadable) = match TextFolder::read(&home) {
            Ok(files) => (files, None),
            Err(error) => (TextFolder::of_config(&home, Config::new()), Some(error.to_string())),
        };
        Self {
            files,
            request: request.clone(),
            unreadable,
            tokenizer: OnceCell::new(),
        }
    }

    fn silence(&self, about: &str) -> String {
        let silent = || format!("no file beside the model says {about}");
        self.unreadable.clone().unwrap_or_else(silent)
    }

    pub fn pictures(&self, port: &Signature) -> Result<Preparation, String> {
        let mut settings = Settings::new(&self.request);
        if !pictures::is_described(&self.files) && settings.has_none_of(&SCALING_KEYS) {
            let flag = "--preprocessor-config image_mean=… and image_std=…";
            return Err(format!("{}; say it with {flag}", self.silence("how it takes pictures")));
        }
        Preparation::read(&self.files, port, &mut settings).map_err(|error| error.to_string())
    }

    /// Whether the files say how a picture is resized and cropped.
    pub fn describes_pictures(&self) -> bool {
        pictures::is_described(&self.files)
    }

    /// For a model that takes the samples themselves.
    pub fn waveform(&self) -> Result<Hearing, String> {
        let mut settings = Settings::new(&self.request);
        if !self.files.preprocessor.contains_key("sampling_rate") && settings.has_none_of(&["sampling_rate"]) {
            let flag = "--preprocessor-config sampling_rate=…";
            return Err(format!("{}; say it with {flag}", self.silence("how it takes sound")));
        }
        Hearing::read(&self.files, 0, &mut settings).map_err(|error| error.to_string())
    }

    /// `None` unless the model is Whisper.
    pub fn features(&self, port: &Signature) -> Option<Features> {
        let names_whisper = |value: &Value| value.as_str().is_some_and(|name| name.to_lowercase().contains("whisper"));
        let names = [
            self.files.preprocessor.get("feature_extractor_type"),
            self.files.config.get("model_type"),
            self.files.genai_table(&["model"]).and_then(|model| model.get("type")),
        ];
        if !names.into_iter().flatten().any(names_whisper) {
            return None;
        }
        let (features, unapplied) = Features::read(&self.files, port).ok()?;
        unapplied.is_empty().then_some(features)
    }

    pub fn tokenizer(&self) -> Result<&Tokenizer, &str> {
        let read = || {
            if !self.files.folder.has("tokenizer.json") {
                return Err("there is no tokenizer.json beside the model".to_owned());
            }
            let mut tokenizer = self.files.tokenizer().map_err(|error| error.to_string())?;
            let followed = tokenizer.follow_bert_switches(&self.files.tokenizer_config);
            followed.map_err(|error| error.to_string())?;
            Ok(tokenizer)
        };
        self.tokenizer.get_or_init(read).as_ref().map_err(String::as_str)
    }

    /// The id that `tokenizer_config.json` gives a token such as `pad_token`.
    pub fn named_token(&self, key: &str) -> Option<i64> {
        let token = token_text(self.files.tokenizer_config.get(key)?)?;
        self.tokenizer().ok()?.id_of(token).map(i64::from)
    }

    /// The ids that the model's own files give a key such as `eos_token_id`.
    pub fn configured_ids(&self, key: &str) -> Vec<i64> {
        let tables = [
            Some(&self.files.generation),
            Some(&self.files.config),
            self.files.genai_table(&["model"]),
        ];
        let stated = tables.into_iter().flatten().filter_map(|table| table.get(key));
        let ids = stated.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        ids.filter_map(Value::as_i64).collect()
    }

    pub fn has_chat_template(&self) -> bool {
        ChatTemplate::read(&self.files).is_ok()
    }

    /// The prompt in the folder's template. `None` unless the request asks for a chat.
    pub fn chat(&self, prompt: &str) -> Option<Result<String, String>> {
        let messages = conversation(&self.request, prompt)?;
        let template = ChatTemplate::read(&self.files).map_err(|error| error.to_string());
        let render = |template| chat::render(&Chat { template, messages }).map_err(|error| error.to_string());
        Some(template.and_then(render))
    }
}
