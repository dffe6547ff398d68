//! Finding each stored tensor's sources: by name in a known family, and else by shape and content.

use std::collections::HashMap;

use super::{
    Trace,
    families::{self, Family, PLAIN, layer_of},
    recipe::{Change, Recipe, values_of},
};
use crate::format::weights::Entry;

/// A sample that is nearer than this to a source comes from it, however damaged. Unrelated values give about 1.4.
const RELATED: f64 = 0.9;

/// By the GGUF's name: each source with its expert's number, in that order.
type Named = HashMap<String, Vec<(usize, usize)>>;

impl Trace {
    pub(super) fn match_sources(&self) -> Vec<Recipe> {
        let (family, mut named) = (self.family.unwrap_or(&PLAIN), Named::new());
        for source in
            (0..self.checkpoint.len()).filter(|&source| !families::is_left_out(&self.checkpoint.entry(source).name))
        {
            let stored = family.stored_name(&self.checkpoint.entry(source).name);
            stored.into_iter().for_each(|(name, expert)| named.entry(name).or_default().push((expert, source)));
        }
        named.values_mut().for_each(|sources| sources.sort_unstable());
        let mut recipes: Vec<_> =
            (0..self.gguf.len()).map(|tensor| self.by_name(family, &named, self.gguf.entry(tensor))).collect();
        if self.family.is_none() {
            self.match_by_content(&mut recipes);
        }
        recipes
    }

    fn by_name(&self, family: &Family, named: &Named, stored: &Entry) -> Recipe {
        let (name, is_stack) = (&*stored.name, stored.name.contains("_exps."));
        let parts = |name: &str| -> Vec<_> {
            let sources = named.get(name).into_iter().flatten();
            sources
                .map(|&(_, source)| (source, self.change(family, name, self.checkpoint.entry(source), stored)))
                .collect()
        };
        let renamed =
            |from: &str, to: &str| if name.contains(from) { parts(&name.replace(from, to)) } else { Vec::new() };
        let halved = |from: &str, which| {
            renamed(from, "ffn_gate_up_exps").into_iter().map(|(source, _)| (source, Change::Half(which))).collect()
        };
        let fused_experts = || {
            renamed("gate_up_exps", "gate_exps")
                .into_iter()
                .zip(renamed("gate_up_exps", "up_exps"))
                .flat_map(<[_; 2]>::from)
                .collect()
        };
        let ways: [&dyn Fn() -> Vec<_>; 6] = [
            &|| parts(name),
            // Tied embeddings may be saved under either name.
            &|| match name {
                "output.weight" => parts("token_embd.weight"),
                "token_embd.weight" => parts("output.weight"),
                _ => Vec::new(),
            },
            &|| ["attn_q.", "attn_k.", "attn_v."].into_iter().flat_map(|part| renamed("attn_qkv.", part)).collect(),
            &fused_experts,
            &|| halved("ffn_gate_exps", 0),
            &|| halved("ffn_up_exps", 1),
        ];
        let parts = ways.into_iter().map(|way| way()).find(|parts| !parts.is_empty()).unwrap_or_default();
        let is_stacked_here =
            is_stack && parts.first().is_some_and(|&(source, _)| self.checkpoint.entry(source).shape.len() < 3);
        let per_expert = if name.contains("gate_up_exps") { 2 } else { 1 };
        Recipe { experts: is_stacked_here.then_some((parts.len() as u64 / per_expert).max(1)), parts }
    }

    fn change(&self, family: &Family, name: &str, source: &Entry, stored: &Entry) -> Change {
        match (&source.shape[..], &stored.shape[..]) {
            _ if family.permutes
                && let Some(permutation) = self.permutation(name, source) =>
            {
                permutation
            }
            _ if family.adds_one_to_norms && source.name.ends_with("norm.weight") => Change::AddOne,
            ([_, _], _) if family.transposes && name.starts_with("blk.") => Change::Transpose,
            ([all, _], &[kept, _]) if family.cuts_vocabulary && kept < *all && !name.starts_with("blk.") => {
                Change::FirstRows(kept)
            }
            _ => Change::None,
        }
    }

    /// What a family that permutes would do to this tensor, if it is a q or a k.
    pub(super) fn permutation(&self, name: &str, source: &Entry) -> Option<Change> {
        let count = |key: &str, stored_key: &str| {
            let stored = || self.gguf.number(&format!("{}.attention.{stored_key}", self.architecture));
            self.checkpoint.setting(key).and_then(|count| Some(count.as_u64()? as usize)).or_else(stored)
        };
        let queries = || count("num_attention_heads", "head_count");
        let heads = match name.rsplit('.').nth(1)? {
            "attn_q" => queries(),
            "attn_k" => count("num_key_value_heads", "head_count_kv").or_else(queries),
            _ => None,
        };
        let (rows, heads) = (*source.shape.first()? as usize, heads.filter(|&heads| heads > 0)?);
        rows.is_multiple_of(heads.checked_mul(2)?).then(|| Change::Permute(rows / heads, 1))
    }

    /// The match by name stays unless the values speak for another. Equal norms are told apart by layer, then by turn.
    fn match_by_content(&self, recipes: &mut [Recipe]) {
        let (mut is_taken, mut by_size) = (vec![false; self.checkpoint.len()], HashMap::<_, Vec<_>>::new());
        let size = |entry: &Entry| crate::tensor::value_count(&entry.shape);
        (0..self.checkpoint.len())
            .for_each(|source| by_size.entry(size(self.checkpoint.entry(source))).or_default().push(source));
        for (tensor, recipe) in
            recipes.iter_mut().enumerate().filter(|&(tensor, _)| !families::is_computed(&self.gguf.entry(tensor).name))
        {
            let (entry, Some(stored)) = (self.gguf.entry(tensor), values_of(&self.gguf, tensor)) else { continue };
            let mut sources = by_size.get(&size(entry)).cloned().unwrap_or_default();
            sources.sort_by_key(|&source| {
                (
                    layer_of(&self.checkpoint.entry(source).name) != layer_of(&entry.name),
                    is_taken[source],
                    !recipe.sources().any(|named| named == source),
                )
            });
            let changed = sources.into_iter().flat_map(|source| {
                let changes = [Change::None, Change::AddOne, Change::Transpose]
                    .into_iter()
                    .chain(self.permutation(&entry.name, self.checkpoint.entry(source)));
                changes.map(move |change| Recipe::of(source, change))
            });
            let mut best = (RELATED, None);
            for candidate in Some(recipe.clone()).filter(|named| named.parts.len() > 1).into_iter().chain(changed) {
                let Some(error) = self.sampled_error(tensor, &stored, &candidate) else { continue };
                let is_close = error <= self.noise_of(tensor).tensor_limit();
                best = if error < best.0 || is_close { (error, Some(candidate)) } else { best };
                if is_close {
                    break;
                }
            }
            // Two norms are always near each other, so a vector that has no close source keeps what its name says.
            let is_convincing = best.0 <= self.noise_of(tensor).tensor_limit() || entry.shape.len() > 1;
            *recipe = best.1.filter(|_| is_convincing).unwrap_or(recipe.clone());
            recipe.sources().for_each(|source| is_taken[source] = true);
        }
    }
}
