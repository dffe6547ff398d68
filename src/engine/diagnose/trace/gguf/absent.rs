//! What the GGUF does not have: weights of the checkpoint, and tables that its configuration calls for.

use crate::engine::diagnose::trace::omission::{Omission, UsedModules};
use std::collections::HashSet;

use serde_json::Value;

use super::{
    inputs::GgufInputs,
    name::{self, Name},
    name_table,
    recipe::{Recipe, values_of},
};
use crate::{
    format::weights::{Entry, WeightSet},
    tensor::Codec,
};

/// The architecture of a GGUF that holds only a vision or audio tower.
const PROJECTOR: &str = "clip";

pub struct Absent {
    pub name: String,
    pub kind: AbsentKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AbsentKind {
    /// The converter would have written it.
    Weight,
    RopeTable,
    /// It belongs to a part that was left out whole, and we do not know whether this family's converter writes that.
    Unexplained,
}

pub fn find_absent(inputs: &GgufInputs, recipes: &[Recipe]) -> Vec<Absent> {
    let checkpoint = &inputs.checkpoint;
    let used: HashSet<_> = recipes.iter().flat_map(Recipe::sources).collect();
    let used_kinds: HashSet<_> = used
        .iter()
        .map(|&source| Name::parse(&checkpoint.entry(source).name).kind())
        .collect();
    let used_modules: UsedModules = used.iter().map(|&source| &*checkpoint.entry(source).name).collect();
    let written_names: HashSet<_> = name_table::all_source_names().collect();
    let embedding = embedding_source(inputs, recipes);
    let is_projector = inputs.architecture == PROJECTOR;
    let mut absent = Vec::new();
    for (source, entry) in checkpoint.entries().enumerate().filter(|(source, _)| !used.contains(source)) {
        let name = Name::parse(&entry.name);
        if (name::is_dropped(&entry.name) && !is_projector)
            || is_draft_layer(checkpoint, &name)
            || is_tied_output(inputs, &name)
            || (name.layer.is_none() && embedding.is_some_and(|other| is_spare_copy(inputs, source, other)))
        {
            continue;
        }
        let has_written_name = matches!(&*name.stack, "" | "enc" | "dec") && written_names.contains(&*name.local);
        let is_written = inputs.family.is_some() || has_written_name || used_kinds.contains(&name.kind());
        let is_needed = if is_projector {
            // Its converter drops the language model, and may drop the tower's last layers.
            used_modules.has_module_of(&entry.name)
        } else {
            matches!(used_modules.omission(&entry.name), Omission::Missing)
        };
        let kind = if is_written && !is_projector {
            AbsentKind::Weight
        } else if values_of(checkpoint, source).is_some_and(|values| values.is_all(0.0)) {
            continue;
        } else if is_needed && is_learnt(entry) {
            AbsentKind::Weight
        } else {
            AbsentKind::Unexplained
        };
        absent.push(Absent { name: entry.name.clone(), kind });
    }
    for table in rope_tables(checkpoint).into_iter().filter(|_| !is_projector) {
        if !inputs.gguf.entries().any(|stored| stored.name == table) {
            absent.push(Absent { name: table.into(), kind: AbsentKind::RopeTable });
        }
    }
    absent
}

/// The converter turns lone numbers into metadata, and has no use for indices.
fn is_learnt(entry: &Entry) -> bool {
    matches!(entry.codec, Some(Codec::Dense(dtype)) if dtype.is_float()) && entry.shape.iter().any(|&extent| extent > 1)
}

fn embedding_source(inputs: &GgufInputs, recipes: &[Recipe]) -> Option<usize> {
    let tensor = inputs.gguf.entries().position(|stored| stored.name == "token_embd.weight")?;
    recipes[tensor].sources().next()
}

/// Layers for multi-token prediction follow the model's own, and the converter may skip them.
fn is_draft_layer(checkpoint: &WeightSet, name: &Name) -> bool {
    let count = |key| checkpoint.setting(key).and_then(Value::as_u64);
    let is_past_the_end = name
        .layer
        .zip(count("num_hidden_layers"))
        .is_some_and(|(layer, all)| layer as u64 >= all);
    is_past_the_end && count("num_nextn_predict_layers").is_some_and(|count| count > 0)
}

fn is_tied_output(inputs: &GgufInputs, name: &Name) -> bool {
    let configured = inputs.checkpoint.setting("tie_word_embeddings").and_then(Value::as_bool);
    let is_tied = configured.unwrap_or(inputs.family.is_some_and(|family| family.is_tied));
    let is_output = name.layer.is_none() && name.local == "lm_head" && name.role == name::Role::Weight;
    is_output && (is_tied || inputs.family.is_some_and(|family| family.drops_output))
}

/// An unknown family may tie by default, or save its embedding under several names.
fn is_spare_copy(inputs: &GgufInputs, source: usize, embedding: usize) -> bool {
    let checkpoint = &inputs.checkpoint;
    let bytes = |tensor: usize| {
        let entry = checkpoint.entry(tensor);
        checkpoint.file_of(tensor).file.get(entry.offset as usize..entry.end() as usize)
    };
    inputs.family.is_none() && bytes(source).is_some_and(|own| Some(own) == bytes(embedding))
}

/// llama.cpp has no other way to scale RoPE in these manners, so a model without its table runs wrong.
fn rope_tables(checkpoint: &WeightSet) -> Vec<&'static str> {
    let mut settings = ["rope_parameters", "rope_scaling"]
        .into_iter()
        .filter_map(|key| checkpoint.setting(key));
    let Some(rope) = settings.find(|rope| rope.is_object()) else {
        return Vec::new();
    };
    let rope = rope.get("full_attention").unwrap_or(rope);
    let rope_type = rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or_default();
    if rope_type.eq_ignore_ascii_case("llama3") {
        vec![name::ROPE_FREQS]
    } else if rope["long_factor"].as_array().is_some_and(|factors| !factors.is_empty()) {
        name::LONG_ROPE_FACTORS.into()
    } else {
        Vec::new()
    }
}
