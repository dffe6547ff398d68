//! A rule of the manifest, with what a breach of it means for the rest.

use crate::finding::Rule;

pub struct ManifestRule {
    pub rule: Rule,
    pub effect: Effect,
    pub cause: Cause,
    /// Whether a node or edge that breaks it still says how to get its values.
    pub keeps_values: bool,
}

/// What a fault does to the checks around it.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Local,
    /// The node describes itself wrongly, so it may not fit its neighbours.
    WrongNode,
    /// What lies downstream has the wrong ancestors.
    BrokenGraph,
    /// The graph is broken, and some node has lost its producer.
    LostOutput,
    /// Sealing the manifest again mends it.
    BrokenSeal,
}

/// The kind of fault that this one may merely follow from.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    None,
    BrokenUpstream,
    WrongNeighbour,
    LostOutput,
}

impl ManifestRule {
    pub const fn new(rule: Rule) -> Self {
        Self {
            rule,
            effect: Effect::Local,
            cause: Cause::None,
            keeps_values: false,
        }
    }

    pub const fn leaves(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    pub const fn may_follow(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub const fn keeping_values(self) -> Self {
        Self { keeps_values: true, ..self }
    }
}
