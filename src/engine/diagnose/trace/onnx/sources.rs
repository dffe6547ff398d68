//! The checkpoint's tensors, by name and by module.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use typed_index_collections::TiVec;

use super::names::{self, Name};
use crate::{
    engine::{
        diagnose::trace::{SourceId, checkpoint::Checkpoint, conventions::Conventions, names::is_number},
        weights::Values,
    },
    tensor::Codec,
};

const TABLE_WORDS: [&str; 5] = ["pos", "embed", "token", "relative", "wpe"];
const TOKEN_EMBEDDINGS: [&str; 5] = ["embed_tokens", "wte", "word_embeddings", "shared", "embed_in"];

pub struct Sources<'a> {
    checkpoint: &'a Checkpoint,
    pub conventions: &'a Conventions,
    tensors: TiVec<SourceId, Source<'a>>,
    /// By the module's path and the leaf.
    by_name: HashMap<(&'a str, String), SourceId>,
    by_last_word: HashMap<String, Vec<SourceId>>,
    by_len: HashMap<usize, Vec<SourceId>>,
}

pub struct Source<'a> {
    pub full_name: &'a str,
    /// Of its module, as it is written.
    pub path: &'a str,
    pub name: Name,
    pub shape: Vec<usize>,
    /// The shape without the axes of length 1.
    pub extents: Vec<usize>,
    /// `None` if it is unreadable, or is no weight: indices, counters and masks.
    values: Option<Arc<Values>>,
    /// Whether it is part of a weight that the checkpoint holds quantised, or is cut short.
    pub is_unreadable: bool,
    pub layout: Layout,
    /// Under a weight norm or a spectral norm: the factors that make it the weight.
    pub norm_factors: OnceLock<Arc<[f32]>>,
}

/// How a matrix lies, if a linear layer applies it.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// As in `torch.nn.Linear`.
    OutputsFirst,
    /// As in GPT-2's `Conv1D`.
    InputsFirst,
    /// A bare parameter, which the model's own code may apply either way.
    Unknown,
}

impl<'a> Source<'a> {
    /// `packed_modules` are those whose weight the checkpoint holds quantised.
    fn new(checkpoint: &'a Checkpoint, id: SourceId, packed_modules: &HashSet<&str>) -> Self {
        let entry = checkpoint.entry(id);
        let (path, leaf) = names::split_leaf(&entry.name);
        let shape = checkpoint.shape(id);
        let is_quantised = checkpoint.is_packed(id) || (leaf == "weight" && packed_modules.contains(path));
        let is_integer = matches!(entry.codec, Some(Codec::Dense(dtype)) if !dtype.is_float());
        let is_weight = (!is_integer || entry.name.ends_with("weight")) && !shape.contains(&0);
        let values = (is_weight && !is_quantised).then(|| checkpoint.weight_values(id)).flatten();
        Self {
            full_name: &entry.name,
            path,
            name: Name::of_tensor(&entry.name),
            extents: shape.iter().copied().filter(|&extent| extent != 1).collect(),
            shape,
            is_unreadable: is_quantised || (is_weight && values.is_none()),
            values,
            layout: if leaf.contains("weight") {
                Layout::OutputsFirst
            } else {
                Layout::Unknown
            },
            norm_factors: OnceLock::new(),
        }
    }

    pub fn leaf(&self) -> &str {
        &self.name.leaf
    }

    pub fn values(&self) -> Option<&Arc<Values>> {
        self.values.as_ref()
    }

    pub fn len(&self) -> usize {
        self.values().map_or(0, |values| values.len)
    }

    pub fn read(&self) -> Vec<f32> {
        self.values().map_or_else(Vec::new, |values| values.floats(0..values.len))
    }

    /// Whether its name says that its rows are looked up by an index.
    pub fn is_table(&self) -> bool {
        let name = self.full_name.to_lowercase();
        let is_layer = name.ends_with(".bias") || name.contains("norm");
        let has_table_name = TABLE_WORDS.iter().any(|word| name.contains(word)) || self.is_token_embedding();
        self.shape.len() > 1 && has_table_name && !is_layer
    }

    pub fn is_token_embedding(&self) -> bool {
        self.name.is_in_any(&TOKEN_EMBEDDINGS)
    }

    /// The module that holds its module.
    pub fn parent(&self) -> &str {
        self.path.rsplit_once('.').map_or("", |(parent, _)| parent)
    }
}

impl<'a> Sources<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        let packed = checkpoint.entries().filter(|&(id, _)| checkpoint.is_packed(id));
        let packed_modules = packed.map(|(_, entry)| names::split_leaf(&entry.name).0).collect();
        let tensors = checkpoint.entries().map(|(id, _)| Source::new(checkpoint, id, &packed_modules));
        let mut sources = Self {
            checkpoint,
            conventions: &checkpoint.conventions,
            tensors: tensors.collect(),
            by_name: HashMap::new(),
            by_last_word: HashMap::new(),
            by_len: HashMap::new(),
        };
        for (id, source) in sources.tensors.iter_enumerated() {
            let Name { module, leaf } = &source.name;
            sources.by_name.insert((source.path, leaf.clone()), id);
            let last_word = module.last().cloned().unwrap_or_default();
            sources.by_last_word.entry(last_word).or_default().push(id);
            sources.by_len.entry(source.len()).or_default().push(id);
        }
        sources.find_conv1d_weights();
        sources
    }

    /// The family says so, or a bias does: it is as long as a weight's outputs. A square weight follows its siblings.
    fn find_conv1d_weights(&mut self) {
        let has_outputs_last = |id: SourceId| match (&self[id].shape[..], self.bias_of(id)) {
            (&[rows, columns], Some(bias)) => rows != columns && self[bias].shape == [columns],
            _ => false,
        };
        let plain_cases = self.all().filter(|&id| has_outputs_last(id));
        let parents: HashSet<_> = plain_cases.map(|id| self[id].parent()).collect();
        let is_conv1d = |&id: &SourceId| {
            let source = &self[id];
            let is_square = matches!(source.shape[..], [rows, columns] if rows == columns);
            let follows_siblings = is_square && self.bias_of(id).is_some() && parents.contains(source.parent());
            self.conventions.is_conv1d(&source.name.module) || has_outputs_last(id) || follows_siblings
        };
        for id in self.all().filter(is_conv1d).collect::<Vec<_>>() {
            self.tensors[id].layout = Layout::InputsFirst;
        }
    }

    pub fn all(&self) -> impl Iterator<Item = SourceId> + use<> {
        (0..self.tensors.len()).map(SourceId::new)
    }

    pub fn readable(&self) -> impl Iterator<Item = SourceId> {
        self.all().filter(|&id| self[id].values().is_some())
    }

    pub fn of_len(&self, len: usize) -> &[SourceId] {
        self.by_len.get(&len).map_or(&[], Vec::as_slice)
    }

    /// A readable tensor of the same module.
    pub fn sibling(&self, id: SourceId, leaf: &str) -> Option<SourceId> {
        let sibling = *self.by_name.get(&(self[id].path, leaf.to_owned()))?;
        self[sibling].values().map(|_| sibling)
    }

    pub fn siblings(&self, id: SourceId, leaves: [&str; 3]) -> impl Iterator<Item = SourceId> {
        leaves.into_iter().filter_map(move |leaf| self.sibling(id, leaf))
    }

    /// Whether the model multiplies by one plus this tensor.
    pub fn adds_one_to(&self, id: SourceId) -> bool {
        self.conventions.adds_one_to(self[id].full_name)
    }

    /// `in_proj_bias` goes with `in_proj_weight`, and `bias` with a weight that is normalised.
    pub fn bias_of(&self, weight: SourceId) -> Option<SourceId> {
        let bias = match self[weight].leaf() {
            "weight_v" | "weight_orig" => "bias".into(),
            leaf => leaf.replace("weight", "bias"),
        };
        self.sibling(weight, &bias).filter(|&bias| bias != weight)
    }

    /// The tensors with a wanted leaf in the modules that the words may stand for. Wrappers may come before them.
    pub fn in_module(&self, words: &[String], is_wanted: impl Fn(&Source) -> bool) -> Vec<SourceId> {
        let last = words.last().map_or("", String::as_str);
        let mut last_words = vec![last, names::without_counter(last)];
        last_words.dedup();
        let alike = last_words.into_iter().filter_map(|word| self.by_last_word.get(word)).flatten();
        let alike: Vec<_> = alike.copied().filter(|&id| is_wanted(&self[id])).collect();
        for skipped in 0..words.len().max(1) {
            let rest = &words[skipped..];
            // A bare index or a lone word fits too many modules.
            let is_telling = rest.first().is_some_and(|first| !is_number(first)) && (skipped == 0 || rest.len() > 1);
            let is_named = |&id: &SourceId| {
                let module = &self[id].name.module;
                module == rest || (is_telling && names::may_name(rest, module))
            };
            let mut found: Vec<_> = alike.iter().copied().filter(is_named).collect();
            found.sort_by_key(|&id| self[id].name.module != rest);
            // A layer's index is no wrapper.
            let is_at_index = skipped > 0 && is_number(&rest[0]);
            if !found.is_empty() || is_at_index {
                return found;
            }
        }
        Vec::new()
    }

    /// Whether the two hold the same values, as tied weights and untrained norms do.
    pub fn are_twins(&self, first: SourceId, second: SourceId) -> bool {
        let are_alike = self[first].shape == self[second].shape && self[first].len() > 0;
        first == second || (are_alike && self.checkpoint.have_same_bytes(first, second))
    }

    pub fn has_twin(&self, id: SourceId) -> bool {
        self.twins_of(id).next().is_some()
    }

    pub fn twins_of(&self, id: SourceId) -> impl Iterator<Item = SourceId> {
        let alike = self.of_len(self[id].len()).iter().copied();
        alike.filter(move |&other| other != id && self.are_twins(id, other))
    }
}

impl<'a> std::ops::Index<SourceId> for Sources<'a> {
    type Output = Source<'a>;

    fn index(&self, id: SourceId) -> &Source<'a> {
        &self.tensors[id]
    }
}
