//! The graphs of a text model, and what each of their ports is for.

use std::sync::Arc;

use serde_json::Value;

use super::{
    cache::{self, CachePort},
    error::{FileFault, TextError},
    names,
};
use crate::{
    engine::pipeline::{capabilities::Rewrite, graph_file::open_graph},
    format::{
        onnx::{Model, Signature, proto::ValueInfoProto},
        text::{GENAI_CONFIG, GraphFiles, TextFolder},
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

/// What `genai_config.json` says that the component calls one of the usual ports.
fn renamed<'a>(text: &'a TextFolder, component: &str, side: &str, usual: &str) -> Option<&'a Value> {
    text.genai_table(&["model", component, side])?.get(usual)
}

fn role_of(text: &TextFolder, component: &str, port: &str) -> Role {
    let mut renamings = text.genai_table(&["model", component, "inputs"]).into_iter().flatten();
    let usual = renamings.find(|(_, own)| *own == port).map_or(port, |(usual, _)| usual);
    let known = ROLES.iter().find(|(name, _)| *name == usual);
    known.map_or(Role::Other, |&(_, role)| role)
}

/// An input that has a default is left to it.
fn input_ports(text: &TextFolder, component: &str, model: &Model) -> Vec<Port> {
    let has_default = |name: &str| model.graph.initializer.iter().any(|default| default.name() == name);
    let port = |input: &ValueInfoProto| Port {
        name: input.name().into(),
        role: role_of(text, component, input.name()),
        signature: input.signature(),
    };
    let required = model.graph.input.iter().filter(|input| !has_default(input.name()));
    required.map(port).collect()
}

fn check_renamed_ports(text: &TextFolder, component: &str, file: &str, model: &Model) -> Result<(), TextError> {
    let check = |side, usual, ports: &[ValueInfoProto]| match renamed(text, component, side, usual) {
        // genai's builder names the usual ports whatever the graph has.
        Some(own) if own != usual && !ports.iter().any(|port| own == port.name()) => {
            let key = format!("{side}.{usual}");
            Err(FileFault::RenamedPort { port: own.to_string(), key, graph: file.into() }.of(GENAI_CONFIG))
        }
        _ => Ok(()),
    };
    check("inputs", "input_ids", &model.graph.input)?;
    check("outputs", "logits", &model.graph.output)
}

impl Graph {
    fn open(
        text: &TextFolder,
        component: &'static str,
        file: &str,
        rewrite: Option<Rewrite>,
    ) -> Result<Self, TextError> {
        let mut model = open_graph(&text.folder, file).map_err(|why| FileFault::Graph(why).of(file))?;
        if let Some(rewrite) = rewrite {
            model = rewrite(&model);
        }
        check_renamed_ports(text, component, file, &model)?;
        let lacking = |lack| not_generative(file, &model, lack);

        let is_encoder = component == names::ENCODER;
        let logits = renamed(text, component, "outputs", "logits")
            .and_then(Value::as_str)
            .unwrap_or("logits");
        let output = model.graph.output.iter().find(|output| is_encoder || output.name() == logits);
        let output = output.ok_or_else(|| lacking("no output `logits`"))?;
        let inputs = input_ports(text, component, &model);
        if !inputs.iter().any(|port| matches!(port.role, Role::Tokens | Role::Features)) {
            return Err(lacking("no input `input_ids`"));
        }
        if !is_encoder && output.signature().shape.is_some_and(|shape| shape.len() != 3) {
            return Err(lacking("no logits for each position, as a classifier has none"));
        }
        Ok(Self {
            component,
            file: file.into(),
            output: output.name().into(),
            inputs,
            model: model.into(),
        })
    }

    pub fn port(&self, role: Role) -> Option<&Port> {
        self.inputs.iter().find(|port| port.role == role)
    }

    pub fn has_output(&self, name: &str) -> bool {
        self.model.graph.output.iter().any(|output| output.name() == name)
    }
}

fn not_generative(file: &str, model: &Model, lack: &'static str) -> TextError {
    let names = |ports: &[ValueInfoProto]| ports.iter().map(|port| port.name().to_owned()).collect();
    TextError::NotGenerative {
        file: file.into(),
        path: model.path.clone(),
        lack,
        inputs: names(&model.graph.input),
        outputs: names(&model.graph.output),
    }
}

impl Graphs {
    pub fn open(text: &TextFolder, files: &GraphFiles, rewrite: Option<Rewrite>) -> Result<Self, TextError> {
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
            return Err(FileFault::NoEncoder { decoder: first.file.clone() }.of("encoder_model.onnx"));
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
