//! Why the values of a manifest's node cannot be had.

use std::{path::PathBuf, sync::Arc};

use crate::{engine::context::Cancelled, finding::Rule};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("the values of `{node}` are not available: {why}")]
    NoValues { node: String, why: Arc<Unavailable> },
    #[error("the edge lacks an end")]
    LooseEdge,
    #[error("the edge's two sides differ in size")]
    SizesDiffer,
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// A node shares it with all that are made from that node.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("it lies on a cycle")]
    OnCycle,
    #[error("`{node}` is refused by {}", rule.id)]
    RefusedNode { node: String, rule: &'static Rule },
    #[error("the edge `{edge}` is refused by {}", rule.id)]
    RefusedEdge { edge: String, rule: &'static Rule },

    #[error("it has no bytes of its own")]
    NoBytes,
    #[error("`{artifact}` was not found")]
    NoFile { artifact: String },
    #[error("{} ends before the bytes of `{node}` do", file.display())]
    ShortFile { file: PathBuf, node: String },

    #[error("no edge makes it")]
    NoEdge,
    #[error("its edge has no input")]
    NoInput,
    #[error("it is far larger than the files that it comes from")]
    TooLarge,
    #[error("it is more than {limit} changes away from stored bytes")]
    TooDeep { limit: usize },
    #[error("its codec is unknown")]
    UnknownCodec,
    #[error("quantising depends on the encoder, so it cannot be replayed")]
    Quantised,
    #[error("`{edge}` is a {kind} of a block type, which cannot be replayed")]
    MovesBlocks { edge: String, kind: &'static str },
    #[error("its bake's heads do not fit its rows")]
    MisfitHeads,
}
