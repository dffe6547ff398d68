//! Whether a tensor that a converted model lacks belongs to a part that was plainly left out.

use std::collections::HashSet;

use super::names::is_number;

/// Words in the names of modules that a model can be exported without.
const PARTS: [&str; 21] = [
    "encoder",
    "decoder",
    "vision",
    "visual",
    "text",
    "audio",
    "speech",
    "projector",
    "projection",
    "connector",
    "pooler",
    "quantizer",
    "project",
    "generator",
    "discriminator",
    "aux",
    "auxiliary",
    "auxlogits",
    "mtp",
    "teacher",
    "ema",
];
/// Words in the names of modules that only make a task's output.
const HEADS: [&str; 12] = [
    "head",
    "heads",
    "cls",
    "classifier",
    "score",
    "predictions",
    "predictor",
    "relationship",
    "outputs",
    "logits",
    "logit",
    "vocab",
];
/// Heads whose names do not say that they are.
const OTHER_HEADS: [&str; 3] = ["proj_out", "embed_out", "pre_classifier"];

pub enum Omission<'a> {
    /// With the name of the part or the head.
    Part(&'a str),
    /// Nothing of this module is there, and it has layers of its own, but its name does not say what it is.
    UnknownPart(&'a str),
    /// It belongs to something that is there.
    Missing,
}

/// The modules, at every depth, of which a converted model holds something.
pub struct UsedModules<'a>(HashSet<&'a str>);

fn ancestors(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(end, _)| &name[..end])
}

fn has_word(module: &str, words: &[&str]) -> bool {
    module
        .to_lowercase()
        .split('_')
        .any(|word| words.contains(&word.trim_end_matches(|letter: char| letter.is_ascii_digit())))
}

fn is_head(module: &str) -> bool {
    has_word(module, &HEADS) || OTHER_HEADS.contains(&module)
}

impl<'a> FromIterator<&'a str> for UsedModules<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(tensors: I) -> Self {
        Self(tensors.into_iter().flat_map(ancestors).collect())
    }
}

impl UsedModules<'_> {
    pub fn has_head(&self) -> bool {
        self.0.iter().any(|module| module.split('.').any(is_head))
    }

    /// Whether the module that holds this tensor itself is in use.
    pub fn has_module_of(&self, tensor: &str) -> bool {
        ancestors(tensor).last().is_some_and(|module| self.0.contains(module))
    }

    /// Whether the absent module lies between the input and the rest of the model.
    fn is_on_the_way(&self, module: &str, own_name: &str) -> bool {
        let parent = &module[..module.len() - own_name.len()];
        match own_name {
            "encoder" => !self.0.contains(&*format!("{parent}decoder")),
            "transformer" | "backbone" => !parent.is_empty(),
            "feature_projection" | "project_in" | "project_out" => true,
            _ => false,
        }
    }

    /// The autoencoder of diffusers keeps one convolution of each half outside that half.
    fn is_beside_absent_half(&self, own_name: &str) -> bool {
        match own_name {
            "quant_conv" => !self.0.contains("encoder"),
            "post_quant_conv" => !self.0.contains("decoder"),
            _ => false,
        }
    }

    pub fn omission<'n>(&self, tensor: &'n str) -> Omission<'n> {
        let Some(part) = ancestors(tensor).find(|module| !self.0.contains(module)) else {
            // `final_logits_bias`, `logit_scale` and CLIP's `text_projection` hang on the model itself.
            let is_of_head = !tensor.contains('.') && has_word(tensor, &["logit", "logits", "projection"]);
            return if is_of_head {
                Omission::Part(tensor)
            } else {
                Omission::Missing
            };
        };
        let own_name = part.rsplit('.').next().unwrap_or(part);
        if part.split('.').any(is_number) || self.is_on_the_way(part, own_name) {
            return Omission::Missing;
        }
        let inside = &tensor[part.len() + 1..];
        let has_layers = inside.split('.').any(is_number);
        // The head may be the decoder's or the encoder's.
        if own_name == "decoder" && self.has_head() {
            return if has_layers {
                Omission::UnknownPart(part)
            } else {
                Omission::Missing
            };
        }
        let is_named_as_part = has_word(own_name, &PARTS) && !own_name.contains("norm");
        let is_list = inside.split('.').next().is_some_and(is_number);
        if is_named_as_part || is_head(own_name) || self.is_beside_absent_half(own_name) {
            Omission::Part(part)
        } else if has_layers && !is_list {
            Omission::UnknownPart(part)
        } else {
            Omission::Missing
        }
    }
}
