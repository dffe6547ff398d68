//! Finding each stored tensor's sources by the converter's names.

use std::collections::HashMap;

use super::{
    content, guess,
    inputs::GgufInputs,
    name::{self, Name, Role},
    name_table::{self, NameTable},
    recipe::{Change, Half, Part, Recipe},
    reranker,
};
use crate::{engine::diagnose::trace::SourceId, format::weights::Entry};

/// By stored tensor.
pub fn match_sources(inputs: &GgufInputs) -> Vec<Recipe> {
    let matcher = Matcher::new(inputs);
    let mut recipes: Vec<_> = inputs.gguf.entries().map(|stored| matcher.recipe(stored)).collect();
    if let Some((tensor, recipe)) = matcher.reranker_head(&recipes) {
        recipes[tensor] = recipe;
    }
    if inputs.family.is_none() {
        guess::guess_changes(inputs, &mut recipes);
        content::match_the_rest(inputs, &mut recipes);
    }
    recipes
}

struct Matcher<'a> {
    inputs: &'a GgufInputs,
    tables: Vec<NameTable>,
    /// The checkpoint's tensors. Experts share a name and are in order; so do the parts of a quantised weight.
    sources: HashMap<Name, Vec<SourceId>>,
}

impl<'a> Matcher<'a> {
    fn new(inputs: &'a GgufInputs) -> Self {
        let mut sources = HashMap::<_, Vec<_>>::new();
        for (source, entry) in inputs.checkpoint.entries() {
            sources.entry(Name::parse(&entry.name)).or_default().push(source);
        }
        for experts in sources.values_mut() {
            experts.sort_by_cached_key(|&source| name::expert_of(inputs.checkpoint.name(source)));
        }
        let tables = match inputs.family {
            Some(family) => vec![family.names, name_table::COMMON],
            None => name_table::GENERAL.into(),
        };
        Self { inputs, tables, sources }
    }

    fn recipe(&self, stored: &Entry) -> Recipe {
        let name = Name::parse(&stored.name);
        let parts = self
            .not_replayed(stored, &name)
            .unwrap_or_else(|| self.parts_or_stand_ins(stored, &name));
        let is_per_expert = |part: &Part| name::expert_of(self.inputs.checkpoint.name(part.source)).is_some();
        let is_stacked = name.local.ends_with("_exps") && parts.first().is_some_and(is_per_expert);
        let parts_per_expert = if name.local == "ffn_gate_up_exps" { 2 } else { 1 };
        let experts = is_stacked.then_some((parts.len() as u64 / parts_per_expert).max(1));
        Recipe { parts, experts, is_by_content: false }
    }

    fn reranker_head(&self, recipes: &[Recipe]) -> Option<(usize, Recipe)> {
        let GgufInputs { gguf, architecture, .. } = self.inputs;
        let tensor = self.inputs.find_stored(reranker::HEAD)?;
        if !architecture.starts_with("qwen3") || !recipes[tensor].parts.is_empty() {
            return None;
        }
        let output_layer = self.parts_or_stand_ins(gguf.entry(tensor), &Name::parse("output.weight"));
        Some((tensor, reranker::head_recipe(self.inputs, tensor, output_layer.first()?.source)?))
    }

    fn sources_in(&self, tables: &[NameTable], name: &Name) -> Option<&[SourceId]> {
        name_table::source_names(tables, &name.local).find_map(|local| self.sources_named(&name.with_local(local)))
    }

    fn sources_named(&self, name: &Name) -> Option<&[SourceId]> {
        self.sources.get(name).map(Vec::as_slice)
    }

    fn not_replayed(&self, stored: &Entry, name: &Name) -> Option<Vec<Part>> {
        let sources = match stored.name.rsplit_once('.') {
            // The converter keeps the scales of a quantised checkpoint beside the weight that they belong to.
            Some((weight, "scale" | "input_scale")) => {
                let sources = self.sources_in(&self.tables, &Name::parse(weight))?;
                let is_packed = |&source: &SourceId| self.inputs.checkpoint.is_packed(source);
                sources.iter().any(is_packed).then_some(sources)?
            }
            _ if self.inputs.family.is_some() => return None,
            _ => self.sources_in(&[name_table::not_replayed(&self.inputs.architecture)], name)?,
        };
        Some(Part::each(sources.iter().copied(), Change::NotReplayed))
    }

    /// Weights may be tied, fused or split on either side.
    fn parts_or_stand_ins(&self, stored: &Entry, name: &Name) -> Vec<Part> {
        let parts_of = |local: &str| self.parts(stored, &name.with_local(local));
        let own = parts_of(&name.local);
        if !own.is_empty() {
            return own;
        }
        match &*name.local {
            "output" => parts_of("token_embd"),
            "token_embd" => parts_of("output"),
            "attn_qkv" => ["attn_q", "attn_k", "attn_v"].map(parts_of).concat(),
            "ffn_gate_up_exps" => {
                let pairs = parts_of("ffn_gate_exps").into_iter().zip(parts_of("ffn_up_exps"));
                pairs.flat_map(<[_; 2]>::from).collect()
            }
            "ffn_gate_exps" => halved(parts_of("ffn_gate_up_exps"), Half::First),
            "ffn_up_exps" => halved(parts_of("ffn_gate_up_exps"), Half::Second),
            _ => Vec::new(),
        }
    }

    fn parts(&self, stored: &Entry, name: &Name) -> Vec<Part> {
        let mut sources = self.sources_in(&self.tables, name);
        if matches!(name.role, Role::KeyScale | Role::ValueScale) {
            // The scales of the KV cache may hang on the attention module itself.
            sources = sources.or(self.sources_named(&name.with_local("self_attn")));
        } else if self.inputs.family.is_none() {
            // Converters other than llama.cpp's keep the checkpoint's names.
            sources = sources.or(self.sources_named(name));
        }
        let part = |&source: &SourceId| Part { source, change: self.change(name, source, stored) };
        sources.unwrap_or_default().iter().map(part).collect()
    }

    fn change(&self, name: &Name, source: SourceId, stored: &Entry) -> Change {
        let Some(family) = self.inputs.family else {
            return Change::None;
        };
        let source = self.inputs.checkpoint.entry(source);
        if family.permutes
            && !name_table::ALREADY_PERMUTED.contains(&&*Name::parse(&source.name).local)
            && let Some(permutation) = self.inputs.permutation(&name.local, source)
        {
            return permutation;
        }
        if family.adds_one_to_norms && source.name.ends_with("norm.weight") {
            return Change::AddOne;
        }
        match (&source.shape[..], &stored.shape[..]) {
            ([_, _], _) if family.transposes && name.layer.is_some() => Change::Transpose,
            (&[all, _], &[kept, _]) if family.cuts_vocabulary && kept < all && name.is_vocabulary() => {
                Change::FirstRows(kept as usize)
            }
            _ => Change::None,
        }
    }
}

fn halved(parts: Vec<Part>, which: Half) -> Vec<Part> {
    Part::each(parts.iter().map(|part| part.source), Change::Half(which))
}
