//! The graphs of a text model, and what each of their ports is for.

use std::{path::Path, sync::Arc};

use serde_json::Value;

use super::{
    cache::{self, CachePort},
    names,
};
use crate::{
    engine::pipeline::{capabilities::Rewrite, rules::TEXT_PORTS},
    finding::{Finding, listed},
    format::{
        onnx::{Model, Signature},
        text::{GENAI_CONFIG, GraphFiles, TextFolder, fault},
    },
};

/// The component for the first token of a split export. Its steps are shown as `decoder`.
const FIRST_DECODER: &str = "decoder_without_past";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Tokens,
    Mask,
    Positions,
    /// The positions again, without a batch axis.
    CachePositions,
    UsesCache,
    Features,
    EncoderStates,
    EncoderMask,
    /// How many of the last positions to give logits for. 0 is all.
    LogitsToKeep,
    /// The index of a [`CachePort`].
    Cache(usize),
    /// An index into [`Graphs::encoder_caches`].
    EncoderCache(usize),
    /// The user gives it with `--input`.
    Other,
}

const ROLES: [(&str, Role); 13] = [
    ("input_ids", Role::Tokens),
    ("decoder_input_ids", Role::Tokens),
    ("attention_mask", Role::Mask),
    ("decoder_attention_mask", Role::Mask),
    ("position_ids", Role::Positions),
    ("cache_position", Role::CachePositions),
    ("use_cache_branch", Role::UsesCache),
    ("input_features", Role::Features),
    ("audio_features", Role::Features),
    ("encoder_hidden_states", Role::EncoderStates),
    ("encoder_attention_mask", Role::EncoderMask),
    ("num_logits_to_keep", Role::LogitsToKeep),
    ("logits_to_keep", Role::LogitsToKeep),
];

pub struct Port {
    pub name: String,
    pub role: Role,
    pub signature: Signature,
}

pub struct Graph {
    pub component: &'static str,
    pub file: String,
    pub model: Arc<Model>,
    pub inputs: Vec<Port>,
    /// The logits, or the encoder's states.
    pub output: String,
}

pub struct Graphs {
    pub encoder: Option<Graph>,
    pub decoder: Graph,
    pub first_decoder: Option<Graph>,
    pub cache: Vec<CachePort>,
    /// The encoder's outputs that are the keys and values of cross-attention. Other exports leave those to the decoder.
    pub encoder_caches: Vec<String>,
}

impl Graph {
    fn open(text: &TextFolder, component: &'static str, file: &str, rewrite: Option<Rewrite>) -> Result<Self, Finding> {
        let path = text.folder.resolve(Path::new(file)).map_err(|why| fault(file, why))?;
        let model = Model::open(&path).map_err(|why| fault(file, format!("cannot be read: {why}")))?;
        let model = rewrite.map(|rewrite| rewrite(&model)).unwrap_or(model);
        let renamed = |side: &str| text.genai_table(&["model", component, side]).into_iter().flatten();
        for (side, usual, ports) in [
            ("inputs", "input_ids", &model.graph.input),
            ("outputs", "logits", &model.graph.output),
        ] {
            let own = renamed(side).find(|(key, _)| *key == usual).map(|(_, own)| own);
            // genai's builder names the usual ports whatever the graph has.
            if let Some(own) = own.filter(|&own| own != usual && !ports.iter().any(|port| own == port.name())) {
                return Err(fault(GENAI_CONFIG, format!("gives {own} for `{side}.{usual}`, which `{file}` lacks")));
            }
        }
        let mut inputs = Vec::new();
        for input in &model.graph.input {
            let name = input.name();
            if model.graph.initializer.iter().any(|default| default.name() == name) {
                continue;
            }
            let usual = renamed("inputs").find(|(_, own)| *own == name).map_or(name, |(usual, _)| usual);
            let role = ROLES
                .iter()
                .find(|(known, _)| *known == usual)
                .map_or(Role::Other, |&(_, role)| role);
            inputs.push(Port {
                name: name.into(),
                role,
                signature: input.signature(),
            });
        }
        let logits = renamed("outputs")
            .find(|(usual, _)| *usual == "logits")
            .map(|(_, own)| own)
            .and_then(Value::as_str);
        let mut outputs = model.graph.output.iter().map(|output| output.name());
        let output = if component == names::ENCODER {
            outputs.next()
        } else {
            outputs.find(|&name| name == logits.unwrap_or("logits"))
        };
        let output = output.ok_or_else(|| unusable(file, &model, "no output `logits`"))?.to_owned();
        let graph = Self {
            component,
            file: file.into(),
            model: model.into(),
            inputs,
            output,
        };
        if graph.port(Role::Tokens).is_none() && graph.port(Role::Features).is_none() {
            return Err(unusable(file, &graph.model, "no input `input_ids`"));
        }
        let logits = graph
            .model
            .graph
            .output
            .iter()
            .find(|port| port.name() == graph.output)
            .and_then(|port| port.signature().shape);
        if component != names::ENCODER && logits.is_some_and(|shape| shape.len() != 3) {
            return Err(unusable(file, &graph.model, "no logits for each position, as a classifier has none"));
        }
        Ok(graph)
    }

    pub fn port(&self, role: Role) -> Option<&Port> {
        self.inputs.iter().find(|port| port.role == role)
    }

    pub fn has_output(&self, name: &str) -> bool {
        self.model.graph.output.iter().any(|output| output.name() == name)
    }
}

fn unusable(file: &str, model: &Model, lack: &str) -> Finding {
    let inputs = listed(model.graph.input.iter().map(|port| port.name()));
    let outputs = listed(model.graph.output.iter().map(|port| port.name()));
    let message = format!("`{file}` does not generate text: it has {lack}; it takes {inputs} and gives {outputs}");
    Finding::error(&TEXT_PORTS, message)
        .about(file)
        .help(format!("open the graph alone: lineage-tui {}", model.path.display()))
}

impl Graphs {
    pub fn open(text: &TextFolder, files: &GraphFiles, rewrite: Option<Rewrite>) -> Result<Self, Finding> {
        let open = |component, file: &Option<String>, rewrite| {
            file.as_ref()
                .map(|file| Graph::open(text, component, file, rewrite))
                .transpose()
        };
        let mut decoder = Graph::open(text, names::DECODER, &files.decoder, rewrite)?;
        let first_decoder = open(FIRST_DECODER, &files.first_decoder, rewrite)?;
        let encoder = open(names::ENCODER, &files.encoder, None)?;
        let first = first_decoder.as_ref().unwrap_or(&decoder);
        if encoder.is_none() && first.port(Role::EncoderStates).is_some() {
            return Err(fault("encoder_model.onnx", format!("is missing, and `{}` reads its states", first.file)));
        }
        let outputs: Vec<_> = first.model.graph.output.iter().map(|port| port.name()).collect();
        let cache = cache::find(text, &decoder.model, &outputs)?;
        let mut encoder_caches = Vec::new();
        for port in &mut decoder.inputs {
            if let Some(index) = cache.iter().position(|cache| cache.past == port.name) {
                port.role = Role::Cache(index);
            } else if let Some(present) = cache::present_of(text, &port.name)
                && encoder.as_ref().is_some_and(|encoder| encoder.has_output(&present))
            {
                port.role = Role::EncoderCache(encoder_caches.len());
                encoder_caches.push(present);
            }
        }
        Ok(Self {
            encoder,
            decoder,
            first_decoder,
            cache,
            encoder_caches,
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Graph> {
        [&self.decoder].into_iter().chain(&self.first_decoder).chain(&self.encoder)
    }

    /// The decoder that reads the prompt.
    pub fn first(&self) -> &Graph {
        self.first_decoder.as_ref().unwrap_or(&self.decoder)
    }

    /// The encoder's input, if it takes sound.
    pub fn features(&self) -> Option<&Port> {
        self.encoder.as_ref()?.port(Role::Features)
    }

    pub fn takes_sound(&self) -> bool {
        self.features().is_some()
    }
}
