//! The checkpoint's tensors that an export does not have, and whether it may go without them.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    iter::successors,
};

use super::{
    hiding::hiding_place,
    outcome::{Judged, Match, Obstacle, Outcome},
    recipe::Split,
    roles::Role,
    sources::Sources,
};
use crate::{
    engine::diagnose::trace::{
        SourceId,
        names::is_number,
        omission::{Omission, UsedModules},
    },
    graph::operators::{BodyId, NodeId, Operators},
};

/// The condition of the `If` with which Optimum merges a decoder's first step and its later ones.
const MERGED_DECODER: &str = "use_cache_branch";
/// Tensors that only training reads.
const FOR_TRAINING: [&str; 2] = ["masked_spec_embed", "mask_token"];
/// Buffers that older versions of transformers saved, and that a model computes anew.
const BUFFERS: [&str; 5] = ["inv_freq", "masked_bias", "_float_tensor", "version", "position_ids"];
const CROSS_ATTENTION: [&str; 4] = ["encoder_attn", "encdecattention", "crossattention", "cross_attn"];
const KEYS_AND_VALUES: [&str; 6] = ["k_proj", "v_proj", "k", "v", "key", "value"];
const OUTPUT_LAYERS: [&str; 6] = ["lm_head", "classifier", "score", "proj_out", "embed_out", "head"];
/// Each module, with an output that cannot do without it.
const NEEDED_FOR: [(&str, &str); 5] = [
    ("final_logits_bias", "logits"),
    ("text_projection", "text_embeds"),
    ("text_projection", "logits_per_image"),
    ("visual_projection", "image_embeds"),
    ("visual_projection", "logits_per_image"),
];

pub struct Lack {
    pub source: SourceId,
    pub kind: LackKind,
}

#[derive(Clone)]
pub enum LackKind {
    /// With the graph that lacks it, if another has it.
    Missing {
        graph: Option<usize>,
    },
    /// The embedding is looked up, but this graph does not apply it as the output layer that is tied to it.
    TiedOutput {
        graph: usize,
    },
    Unchecked(String),
    /// With the name of the part that it belongs to.
    LeftOut(String),
}

/// What runs as one: a graph, a branch of a merged decoder with the rest of its graph, or all graphs together.
struct View<'a> {
    graphs: Vec<&'a Operators>,
    matches: Vec<(Role, &'a Match)>,
    held: HashSet<SourceId>,
    modules: UsedModules<'a>,
}

pub fn find_lacking(sources: &Sources, graphs: &[Judged]) -> Vec<Lack> {
    let views: Vec<_> = graphs.iter().map(views_of).collect();
    let export = View::new(sources, graphs, None);
    let mut lacking = BTreeMap::new();
    for source in sources.readable().filter(|source| !export.held.contains(source)) {
        lacking.extend(export.lack(sources, source).map(|kind| (source, kind)));
    }
    let with_graphs = (0..views.len()).flat_map(|graph| views[graph].iter().map(move |view| (graph, view)));
    for (graph, view) in with_graphs {
        if let Some(embedding) = view.embedding_without_output_layer(sources) {
            lacking.entry(embedding).or_insert(LackKind::TiedOutput { graph });
        }
        let variants = views.iter().flatten().filter(|other| view.is_variant_of(other));
        for &source in variants.flat_map(|other| other.held.difference(&view.held)) {
            if let Some(LackKind::Missing { .. }) = view.lack(sources, source) {
                lacking.entry(source).or_insert(LackKind::Missing { graph: Some(graph) });
            }
        }
    }
    lacking.into_iter().map(|(source, kind)| Lack { source, kind }).collect()
}

/// The graph, or each of its merged branches with the rest of it.
fn views_of<'a>(judged: &'a Judged<'a>) -> Vec<View<'a>> {
    let Judged { graph, sources, .. } = judged;
    let readers = graph
        .find(MERGED_DECODER)
        .map_or(&[][..], |condition| &graph.values[condition].readers);
    let merges = readers.iter().filter(|&&node| graph.proto(node).is("If"));
    let branches = merges.flat_map(|&node| &graph.nodes[node].bodies);
    // Leaving out either branch leaves the other.
    let mut views: Vec<_> = branches.map(|&branch| View::new(sources, [judged], Some(branch))).collect();
    if views.is_empty() {
        views.push(View::new(sources, [judged], None));
    }
    views
}

fn is_inside(graph: &Operators, node: NodeId, body: BodyId) -> bool {
    let mut outwards = successors(Some(node), |&node| graph.bodies[graph.nodes[node].body].holder());
    outwards.any(|node| graph.nodes[node].body == body)
}

/// Either half of an encoder and decoder may compute these, and a later step takes them from the cache.
fn is_cross_attention_cache(sources: &Sources, source: SourceId) -> bool {
    let name = &sources[source].name;
    name.is_in_any(&KEYS_AND_VALUES) && name.module.iter().any(|word| CROSS_ATTENTION.contains(&&**word))
}

/// A tensor that was split is there only if all its rows are.
fn covers_all_rows(splits: &mut [&Split]) -> bool {
    splits.sort_by_key(|split| split.rows.start);
    let mut reach = 0;
    for split in splits.iter() {
        if split.rows.start <= reach {
            reach = reach.max(split.rows.end);
        }
    }
    splits.iter().all(|split| reach == split.of)
}

fn held_by(matches: &[(Role, &Match)]) -> HashSet<SourceId> {
    let mut held = HashSet::new();
    let mut splits = HashMap::<_, Vec<_>>::new();
    for (_, found) in matches {
        let mut whole = found.sources();
        for part in found.recipe.iter().flat_map(|recipe| &recipe.parts) {
            if let (Some(source), Some(split)) = (part.source, &part.split) {
                whole.retain(|&other| other != source);
                splits.entry(source).or_default().push(split);
            }
        }
        held.extend(whole);
    }
    splits.retain(|_, splits| covers_all_rows(splits));
    held.extend(splits.into_keys());
    held
}

fn used_modules<'a>(sources: &'a Sources, matches: &[(Role, &Match)]) -> UsedModules<'a> {
    // What was found by content may as well be its twin, in a part that is not there.
    let is_telling = |found: &Match, source| found.is_placed_by_node || !sources.has_twin(source);
    matches
        .iter()
        .flat_map(|(_, found)| found.sources().into_iter().filter(|&source| is_telling(found, source)))
        .filter(|&source| !is_cross_attention_cache(sources, source))
        .map(|source| sources[source].full_name)
        .collect()
}

impl<'a> View<'a> {
    fn new(sources: &'a Sources, judged: impl IntoIterator<Item = &'a Judged<'a>>, without: Option<BodyId>) -> Self {
        let mut graphs = Vec::new();
        let mut in_view = Vec::new();
        for Judged { graph, uses, matches, .. } in judged {
            graphs.push(*graph);
            for (applied, found) in uses.iter().zip(matches) {
                if without.is_none_or(|branch| !is_inside(graph, applied.route.node, branch)) {
                    in_view.push((applied.role(), found));
                }
            }
        }
        Self {
            graphs,
            held: held_by(&in_view),
            modules: used_modules(sources, &in_view),
            matches: in_view,
        }
    }

    /// Whether the two are the same part of the model, with or without a cache or in another precision.
    fn is_variant_of(&self, other: &Self) -> bool {
        2 * self.held.intersection(&other.held).count() > self.held.len().max(other.held.len())
    }

    fn has_input(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let takes = |graph: &&Operators| graph.inputs().any(|(input, _)| is_wanted(&graph.values[input].name));
        self.graphs.iter().any(takes)
    }

    fn has_output(&self, name: &str) -> bool {
        let gives = |graph: &&Operators| graph.main().results().any(|output| &*graph.values[output].name == name);
        self.graphs.iter().any(gives)
    }

    /// Whether the graph takes as an input what the tensor would compute.
    fn is_given(&self, sources: &Sources, id: SourceId) -> bool {
        let is_cross_cache = |name: &str| name.contains("past") && (name.contains("encoder") || name.contains("cross"));
        (is_cross_attention_cache(sources, id) && self.has_input(is_cross_cache))
            || (sources[id].is_token_embedding() && self.has_input(|name| name == "inputs_embeds"))
    }

    /// For a tensor that it does not hold. `None` if nothing is lost by that.
    fn lack(&self, sources: &Sources, id: SourceId) -> Option<LackKind> {
        let source = &sources[id];
        if is_redundant(sources, id) || self.holds_twin_of(sources, id) || has_no_effect(sources, id) {
            return None;
        }
        if FOR_TRAINING.contains(&source.leaf()) {
            return Some(LackKind::LeftOut(source.full_name.into()));
        }
        Some(match self.modules.omission(source.full_name) {
            Omission::Part(part) if !self.needs(sources, id) => LackKind::LeftOut(part.into()),
            _ if self.is_given(sources, id) => LackKind::LeftOut(source.path.into()),
            Omission::UnknownPart(part) => {
                LackKind::Unchecked(format!("the export has nothing of `{part}`, and we do not know whether it should"))
            }
            Omission::Part(_) | Omission::Missing => match hiding_place(sources, id, &self.matches, &self.held) {
                Some(why) => LackKind::Unchecked(why.into()),
                None => LackKind::Missing { graph: None },
            },
        })
    }

    /// Whether an embedding serves as a linear layer too, as in a model that ties the two.
    fn projects_with_embedding(&self) -> bool {
        let anchors = |wanted: Role| {
            let in_role = self.matches.iter().filter(move |(role, _)| *role == wanted);
            in_role.filter_map(|(_, found)| found.recipe.as_ref()?.anchor())
        };
        anchors(Role::Table).any(|table| anchors(Role::Linear).any(|matrix| matrix == table))
    }

    /// The embedding of a language model, if the graph gives logits and nothing in it could be the output layer.
    fn embedding_without_output_layer(&self, sources: &Sources) -> Option<SourceId> {
        if !sources.conventions.is_causal_language_model || !self.has_output("logits") {
            return None;
        }
        let embedding = self.held.iter().copied().filter(|&id| sources[id].is_token_embedding()).min()?;
        let is_like_embedding = |id: SourceId| sources[id].shape == sources[embedding].shape;
        let has_own_output_layer =
            |id: SourceId| OUTPUT_LAYERS.contains(&sources[id].path) && !sources.are_twins(id, embedding);
        let could_be_output_layer = |&(role, found): &(Role, &Match)| {
            let is_undecoded = matches!(found.outcome, Outcome::Unchecked(Obstacle::Undecodable));
            role != Role::Table && (is_undecoded || found.sources().into_iter().any(is_like_embedding))
        };
        let is_tied = !sources.all().any(has_own_output_layer);
        (is_tied && !self.matches.iter().any(could_be_output_layer)).then_some(embedding)
    }

    /// Whether a tensor of a head or a part is on the way to an output that the graph does give.
    fn needs(&self, sources: &Sources, id: SourceId) -> bool {
        let source = &sources[id];
        let top_module = source.full_name.split('.').next().unwrap_or_default();
        let is_pooler = source.name.module.iter().any(|word| word == "pooler");
        if is_pooler && self.has_output("pooler_output") {
            true
        } else if OUTPUT_LAYERS.contains(&top_module) {
            !self.modules.has_head() && (self.has_output("logits") || self.projects_with_embedding())
        } else if top_module == "pre_classifier" || (is_pooler && sources.conventions.classifies_pooled_output) {
            self.modules.has_module_of("classifier.weight")
        } else if source.len() == 1 && source.path.is_empty() {
            // CLIP's `logit_scale` is for a graph that has both towers.
            let mut matrices = sources.readable().filter(|&other| sources[other].extents.len() > 1);
            matrices.all(|matrix| self.held.contains(&matrix))
        } else {
            let mut needs = NEEDED_FOR.iter().filter(|(module, _)| *module == top_module);
            needs.any(|(_, output)| self.has_output(output))
        }
    }

    /// An exporter stores equal tensors once. But each layer of a list that has a weight needs its bias too.
    fn holds_twin_of(&self, sources: &Sources, id: SourceId) -> bool {
        let source = &sources[id];
        let is_in_list = source.name.module.iter().any(|word| is_number(word));
        let is_own = is_in_list && source.name.leaf == "bias" && self.modules.has_module_of(source.full_name);
        !is_own && sources.twins_of(id).any(|twin| self.held.contains(&twin))
    }
}

/// A causal mask, a buffer, or an output layer that the embedding stands in for.
fn is_redundant(sources: &Sources, id: SourceId) -> bool {
    let source = &sources[id];
    let leaf = source.leaf();
    let is_mask = leaf == "bias" && matches!(source.shape[..], [1, 1, rows, columns] if rows == columns);
    let is_output_layer = leaf == "weight" && source.name.is_in_any(&["lm_head"]);
    is_mask || BUFFERS.contains(&leaf) || (is_output_layer && sources.conventions.ties_embeddings)
}

/// Zeros, or the ones that a gain and a variance start as.
fn has_no_effect(sources: &Sources, id: SourceId) -> bool {
    let source = &sources[id];

    let is_factor = source.shape.len() == 1 && matches!(source.leaf(), "weight" | "running_var");
    let neutral = if is_factor && !sources.adds_one_to(id) {
        1.0
    } else {
        0.0
    };
    source.values().is_some_and(|values| values.is_all(neutral))
}
