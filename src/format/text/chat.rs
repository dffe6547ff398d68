//! Chat templates, rendered as transformers renders them.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use minijinja::{
    Environment, Error, ErrorKind,
    syntax::SyntaxConfig,
    value::{Serde, Value},
};
use serde::Serialize;

use super::{TextFolder, fault, read_config, read_text};
use crate::finding::Finding;

/// A template is a program from a file, so its length, its steps and its output are bounded.
const MAX_TEMPLATE_BYTES: usize = 1 << 20;
const MAX_STEPS: u64 = 1_000_000;
const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub struct ChatTemplate {
    source: String,
    pub file: &'static str,
    /// `bos_token` and the like.
    special_tokens: BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct Message<'a> {
    pub role: &'static str,
    pub content: &'a str,
}

#[derive(Serialize)]
struct Context<'a> {
    messages: &'a [Message<'a>],
    add_generation_prompt: bool,
    tools: (),
    documents: (),
    #[serde(flatten)]
    special_tokens: &'a BTreeMap<String, String>,
}

/// One text, or a list of named ones.
fn default_of(templates: &serde_json::Value) -> Option<String> {
    let named = || templates.as_array()?.iter().find(|entry| entry["name"] == "default")?["template"].as_str();
    templates.as_str().or_else(named).map(str::to_owned)
}

impl ChatTemplate {
    pub fn read(text: &TextFolder) -> Result<Self, Finding> {
        let (file, source) = if let Some(source) = read_text(&text.folder, "chat_template.jinja")? {
            ("chat_template.jinja", source)
        } else if let Some(source) = text.tokenizer_config.get("chat_template").and_then(default_of) {
            ("tokenizer_config.json", source)
        } else if let Some(source) = read_config(&text.folder, "chat_template.json")?
            .get("chat_template")
            .and_then(default_of)
        {
            ("chat_template.json", source)
        } else {
            let message = "the folder has no chat template, in chat_template.jinja or in tokenizer_config.json";
            return Err(Finding::error("text/file", message)
                .about("--chat")
                .help("run it without --chat".to_owned()));
        };
        if source.len() > MAX_TEMPLATE_BYTES {
            return Err(fault(file, "has a chat template past the limit of 1 MiB"));
        }
        let mut special_tokens = BTreeMap::new();
        for (key, token) in text.tokenizer_config.iter().filter(|(key, _)| key.ends_with("_token")) {
            special_tokens.extend(
                token
                    .as_str()
                    .or(token["content"].as_str())
                    .map(|token| (key.clone(), token.to_owned())),
            );
        }
        // Jinja turns every line end into a line feed. The `generation` tag only marks text for training.
        let mut source = source.replace("\r\n", "\n");
        for dash in ["%}", "-%}"] {
            source = source.replace(&format!(" endgeneration {dash}"), &format!(" endif {dash}"));
            source = source.replace(&format!(" generation {dash}"), &format!(" if true {dash}"));
        }
        Ok(Self { source, file, special_tokens })
    }

    pub fn render(&self, messages: &[Message]) -> Result<String, Finding> {
        self.try_render(messages)
            .map_err(|error| fault(self.file, format!("has a chat template that fails: {error}")))
    }

    fn try_render(&self, messages: &[Message]) -> Result<String, Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(MAX_STEPS));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |why: String| {
            Err::<Value, _>(Error::new(ErrorKind::InvalidOperation, why))
        });
        environment.add_function("strftime_now", |format: String| {
            let today = jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now());
            today.map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
        });
        let context = Context {
            messages,
            add_generation_prompt: true,
            tools: (),
            documents: (),
            special_tokens: &self.special_tokens,
        };
        let mut output = Bounded(Vec::new());
        environment
            .template_from_str(&self.source)?
            .render_captured_to(Serde(&context), &mut output)?;
        Ok(String::from_utf8_lossy(&output.0).into_owned())
    }
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other("its text is past the limit of 16 MiB"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
