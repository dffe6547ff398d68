//! The rules of the cache check.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&TEXT_CACHE];

pub static TEXT_CACHE: Rule = Rule {
    id: "text/cache",
    fires_when: "Decoding with the KV cache gives other logits than a fresh pass over the text up to that token.",
    protects: "Garbage from the second token on is traced to the cache.",
    usual_cause: "An export that ignores the cache's length in its positions or its mask.",
    mend: "Look at the layer that is named, and export again with a newer exporter.",
};
