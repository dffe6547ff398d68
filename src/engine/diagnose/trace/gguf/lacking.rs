//! What the GGUF does not have: weights of the checkpoint, and tables that its configuration calls for.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    inputs::GgufInputs,
    name::{self, Name},
    name_table,
    recipe::Recipe,
};
use crate::{
    engine::diagnose::trace::{
        SourceId,
        checkpoint::Checkpoint,
        omission::{Omission, UsedModules},
    },
    format::weights::{Entry, WeightSet},
    tensor::Codec,
};

/// The architecture of a GGUF that holds only a vision or audio tower.
const PROJECTOR: &str = "clip";

pub struct Lack {
    pub name: String,
    pub kind: LackKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LackKind {
    /// The converter would have written it.
    Weight,
    RopeTable,
    /// It belongs to a part that was left out whole, and we do not know whether this family's converter writes that.
    Unexplained,
}

/// What the GGUF has of the checkpoint.
struct Held<'a> {
    inputs: &'a GgufInputs,
    is_projector: bool,
    embedding: Option<SourceId>,
    kinds: HashSet<Name>,
    modules: UsedModules<'a>,
    /// The local names that the converter is known to write.
    written_names: HashSet<&'static str>,
}

pub fn find_lacking(inputs: &GgufInputs, recipes: &[Recipe]) -> Vec<Lack> {
    let checkpoint = &inputs.checkpoint;
    let used: HashSet<_> = recipes.iter().flat_map(Recipe::sources).collect();
    let embedding = inputs.find_stored("token_embd.weight");
    let held = Held {
        inputs,
        is_projector: inputs.architecture == PROJECTOR,
        embedding: embedding.and_then(|tensor| recipes[tensor].sources().next()),
        kinds: used.iter().map(|&source| Name::parse(checkpoint.name(source)).kind()).collect(),
        modules: used.iter().map(|&source| checkpoint.name(source)).collect(),
        written_names: name_table::all_source_names().collect(),
    };
    let mut lacking = Vec::new();
    for (source, entry) in checkpoint.entries().filter(|(source, _)| !used.contains(source)) {
        lacking.extend(held.lack(source).map(|kind| Lack { name: entry.name.clone(), kind }));
    }
    if !held.is_projector {
        let tables = rope_tables(&checkpoint.set);
        let absent = tables.iter().filter(|table| inputs.find_stored(table).is_none());
        lacking.extend(absent.map(|&table| Lack { name: table.into(), kind: LackKind::RopeTable }));
    }
    lacking
}

impl Held<'_> {
    /// For a tensor that the GGUF does not have. `None` if nothing is lost by that.
    fn lack(&self, source: SourceId) -> Option<LackKind> {
        let checkpoint = &self.inputs.checkpoint;
        let entry = checkpoint.entry(source);
        let name = Name::parse(&entry.name);
        let is_dropped = name::is_dropped(&entry.name) && !self.is_projector;
        if is_dropped
            || is_draft_layer(checkpoint, &name)
            || self.is_tied_output(&name)
            || self.is_spare_embedding(source, &name)
        {
            return None;
        }
        if self.would_be_written(&name) {
            return Some(LackKind::Weight);
        }
        if checkpoint.values(source).is_some_and(|values| values.is_all(0.0)) {
            return None;
        }
        Some(if self.needs(entry) && is_learnt(entry) {
            LackKind::Weight
        } else {
            LackKind::Unexplained
        })
    }

    fn would_be_written(&self, name: &Name) -> bool {
        let has_written_name = matches!(&*name.stack, "" | "enc" | "dec") && self.written_names.contains(&*name.local);
        !self.is_projector && (self.inputs.family.is_some() || has_written_name || self.kinds.contains(&name.kind()))
    }

    fn needs(&self, entry: &Entry) -> bool {
        if self.is_projector {
            // Its converter drops the language model, and may drop the tower's last layers.
            self.modules.has_module_of(&entry.name)
        } else {
            matches!(self.modules.omission(&entry.name), Omission::Missing)
        }
    }

    fn is_tied_output(&self, name: &Name) -> bool {
        let GgufInputs { checkpoint, family, .. } = self.inputs;
        let configured = checkpoint.set.setting("tie_word_embeddings").and_then(Value::as_bool);
        let is_tied = configured.unwrap_or(family.is_some_and(|family| family.is_tied));
        let is_output = name.layer.is_none() && name.local == "lm_head" && name.role == name::Role::Weight;
        is_output && (is_tied || family.is_some_and(|family| family.drops_output))
    }

    /// An unknown family may tie by default, or save its embedding under several names.
    fn is_spare_embedding(&self, source: SourceId, name: &Name) -> bool {
        let is_copy_of = |embedding| self.inputs.checkpoint.have_same_bytes(source, embedding);
        self.inputs.family.is_none() && name.layer.is_none() && self.embedding.is_some_and(is_copy_of)
    }
}

/// The converter turns lone numbers into metadata, and has no use for indices.
fn is_learnt(entry: &Entry) -> bool {
    matches!(entry.codec, Some(Codec::Dense(dtype)) if dtype.is_float()) && entry.shape.iter().any(|&extent| extent > 1)
}

/// Layers for multi-token prediction follow the model's own, and the converter may skip them.
fn is_draft_layer(checkpoint: &Checkpoint, name: &Name) -> bool {
    let layers = checkpoint.count("num_hidden_layers");
    let is_past_the_end = name.layer.zip(layers).is_some_and(|(layer, all)| layer as u64 >= all);
    is_past_the_end && checkpoint.count("num_nextn_predict_layers").is_some_and(|count| count > 0)
}

/// llama.cpp has no other way to scale RoPE in these manners, so a model without its table runs wrong.
fn rope_tables(checkpoint: &WeightSet) -> &'static [&'static str] {
    let settings = ["rope_scaling", "rope_parameters"].map(|key| checkpoint.setting(key));
    let Some(rope) = settings.into_iter().flatten().find(|rope| rope.is_object()) else {
        return &[];
    };
    let rope = rope.get("full_attention").unwrap_or(rope);
    let rope_type = rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or_default();
    if rope_type.eq_ignore_ascii_case("llama3") {
        &[name::ROPE_FREQS]
    } else if rope["long_factor"].as_array().is_some_and(|factors| !factors.is_empty()) {
        &name::LONG_ROPE_FACTORS
    } else {
        &[]
    }
}
