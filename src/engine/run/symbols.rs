//! Checking a tensor against a contract, and the table of symbols that this binds.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use crate::{
    format::workflow::{Contract, Dim},
    tensor::Tensor,
};

#[derive(Clone, Default)]
pub struct Symbols {
    /// Shared, since a run is copied far more often than a symbol is bound.
    bound: Arc<BTreeMap<Arc<str>, Binding>>,
    dynamic: Option<Arc<HashSet<Arc<str>>>>,
}

#[derive(Clone)]
struct Binding {
    extent: usize,
    /// The input, cell, port or output that bound it.
    by: Arc<str>,
}

pub struct Mismatch {
    pub why: String,
    /// Whether all is right but that a symbol stands for another size elsewhere.
    pub is_clash: bool,
}

impl Symbols {
    pub fn with_dynamic(dynamic: &HashSet<Arc<str>>) -> Self {
        Self { bound: Arc::default(), dynamic: Some(Arc::new(dynamic.clone())) }
    }

    /// The size that a contract gives an axis, if it is fixed or bound.
    pub fn extent(&self, contract: &Contract, axis: usize) -> Option<usize> {
        match contract.dim(axis) {
            Dim::Fixed(extent) => Some(*extent),
            Dim::Symbol(symbol) => Some(self.find(symbol)?.extent.saturating_mul(contract.layout.factor_on(axis))),
            Dim::Any => None,
        }
    }

    fn find(&self, symbol: &str) -> Option<&Binding> {
        self.bound.get(symbol)
    }

    pub fn rebind(&mut self, symbol: &Arc<str>, extent: usize, by: &Arc<str>) {
        Arc::make_mut(&mut self.bound).insert(symbol.clone(), Binding { extent, by: by.clone() });
    }

    pub fn check(
        &mut self,
        tensor: &Tensor,
        contract: &Contract,
        by: &Arc<str>,
        skipped: Option<usize>,
    ) -> Result<(), Mismatch> {
        let wrong = |why: String| Err(Mismatch { why, is_clash: false });
        if contract.dtype.is_none() {
            return Ok(());
        } else if Some(tensor.dtype()) != contract.dtype {
            return wrong("the dtypes differ".into());
        } else if tensor.rank() != contract.rank {
            return wrong(format!("the rank is {}, not {}", tensor.rank(), contract.rank));
        }
        let mut clash = None;
        for (axis, &extent) in tensor.shape().iter().enumerate().filter(|&(axis, _)| Some(axis) != skipped) {
            let factor = contract.layout.factor_on(axis);
            match contract.dim(axis) {
                Dim::Fixed(fixed) if *fixed != extent => return wrong(format!("axis {axis} is {extent}, not {fixed}")),
                _ if extent % factor != 0 => {
                    return wrong(format!("axis {axis} is {extent}, not a multiple of its factor {factor}"));
                }
                Dim::Symbol(symbol) if self.dynamic.as_ref().is_none_or(|dynamic| !dynamic.contains(symbol)) => {
                    match self.find(symbol) {
                        None => self.rebind(symbol, extent / factor, by),
                        Some(bound) if bound.extent == extent / factor => {}
                        Some(Binding { extent: other, by }) => {
                            clash.get_or_insert_with(|| {
                                format!("axis {axis} makes `{symbol}` {}, but `{by}` made it {other}", extent / factor)
                            });
                        }
                    }
                }
                _ => {}
            }
        }
        clash.map_or(Ok(()), |why| Err(Mismatch { why, is_clash: true }))
    }
}
