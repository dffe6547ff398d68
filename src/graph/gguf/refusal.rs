//! One thing in a GGUF that llama.cpp refuses.

use crate::finding::{Finding, Rule};

pub struct Refusal {
    pub rule: &'static Rule,
    /// Or the name of a tensor.
    pub key: String,
    /// It goes on from the key's name.
    pub why: String,
}

impl Refusal {
    pub fn finding(&self) -> Finding {
        Finding::error(self.rule, format!("`{}` {}", self.key, self.why)).about(&self.key)
    }
}
