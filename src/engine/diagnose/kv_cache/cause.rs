//! Where to look, once a token's logits are known to differ.

use std::fmt;

use super::{PassError, Passes};
use crate::{
    engine::run::Invocation,
    tensor::{Distance, Tensor, compare::tolerance},
};

/// One output of the decoder that is fed back to it.
pub struct Cache {
    layer: usize,
    port: String,
    axis: usize,
}

pub enum Cause {
    /// The two differ before the cache is ever read.
    NotRepeatable,
    /// The two agree in float32 on the CPU.
    Precision,
    /// Even without the cache, a longer text changes the keys or values of the tokens before.
    PastChanges(Cache),
    /// The decoder does not pass on the rows of the earlier tokens as it should.
    EarlierRows(Cache),
    NewRow(Cache),
    /// All keys and values agree.
    LastLayer,
}

impl Cause {
    pub fn find(passes: &mut Passes, token: usize) -> Result<Self, PassError> {
        if token == 0 {
            return Ok(Self::NotRepeatable);
        }
        let shorter = passes.fresh(token - 1)?;
        let fresh = passes.fresh(token)?;
        let cached = passes.cached(token)?;
        for cache in caches_by_layer(passes) {
            let of = |done: &Invocation| passes.output(done, &cache.port).map(Tensor::contiguous);
            let (Some(shorter), Some(fresh), Some(cached)) = (of(&shorter), of(&fresh), of(&cached)) else {
                continue;
            };
            if let Some(cause) = cache.first_fault(&shorter, &fresh, &cached) {
                return Ok(cause);
            }
        }
        Ok(Self::LastLayer)
    }

    /// The first whose keys or values differ.
    pub fn layer(&self) -> Option<usize> {
        match self {
            Self::PastChanges(cache) | Self::EarlierRows(cache) | Self::NewRow(cache) => Some(cache.layer),
            Self::NotRepeatable | Self::Precision | Self::LastLayer => None,
        }
    }
}

fn differ(reference: &Tensor, other: &Tensor) -> bool {
    reference.shape() != other.shape() || Distance::between(reference, other).relative() > tolerance::cache::ROWS
}

/// A graph may list all its keys before its values.
fn caches_by_layer(passes: &Passes) -> Vec<Cache> {
    let numbered = |(port, axis): &(String, usize)| {
        let mut numbers = port.split(|c: char| !c.is_ascii_digit());
        let layer = numbers.find_map(|digits| digits.parse().ok())?;
        Some(Cache { layer, port: port.clone(), axis: *axis })
    };
    let mut caches: Vec<_> = passes.generator.decoder().caches.iter().filter_map(numbered).collect();
    caches.sort_by_key(|cache| cache.layer);
    caches
}

impl Cache {
    /// From its rows after a fresh pass that stops a token short, after a whole one, and after decoding with the cache.
    fn first_fault(self, shorter: &Tensor, fresh: &Tensor, cached: &Tensor) -> Option<Cause> {
        let rows = self.split(fresh).zip(self.split(cached));
        let Some(([fresh_earlier, fresh_new], [cached_earlier, cached_new])) = rows else {
            return Some(Cause::EarlierRows(self));
        };
        if !differ(&fresh_earlier, &cached_earlier) {
            return differ(&fresh_new, &cached_new).then_some(Cause::NewRow(self));
        }
        // A cache of a sliding window, or one that is cut short, has other rows in a longer pass.
        let is_comparable = shorter.shape() == fresh_earlier.shape();
        if is_comparable && differ(shorter, &fresh_earlier) {
            Some(Cause::PastChanges(self))
        } else {
            Some(Cause::EarlierRows(self))
        }
    }

    /// The rows of the earlier tokens, and that of the newest.
    fn split(&self, rows: &Tensor) -> Option<[Tensor; 2]> {
        let newest = rows.shape().get(self.axis)?.checked_sub(1)?;
        Some([0..newest, newest..newest + 1].map(|range| rows.slice(self.axis, range)))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotRepeatable => {
                f.write_str("the cache is still empty, so the decoder draws random numbers, or a fork changed the run")
            }
            Self::Precision => f.write_str(
                "in float32 on the CPU they agree, so look at how the cache is rounded or clipped, or at the provider",
            ),
            Self::PastChanges(Cache { layer, port, .. }) => write!(
                f,
                "at this length a fresh pass gives the earlier tokens another `{port}` in layer {layer}, \
                 as when LongRoPE changes its factors or the mask is not causal"
            ),
            Self::EarlierRows(Cache { layer, port, .. }) => write!(
                f,
                "`{port}` of layer {layer} is the first to differ, in the rows of the earlier tokens, \
                 so look at how it is made from the past"
            ),
            Self::NewRow(Cache { layer: 0, port, .. }) => {
                write!(f, "`{port}` of layer 0 differs already, so the positions or the embedding are wrong")
            }
            Self::NewRow(Cache { layer, port, .. }) => write!(
                f,
                "`{port}` of layer {layer} is the first to differ, so look at the attention of layer {}, \
                 or at the positions if this layer reads them",
                layer - 1
            ),
            Self::LastLayer => f.write_str(
                "the keys and values agree, so look at the last layer's attention, and at what it gives as `present`",
            ),
        }
    }
}
