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

/// How a tensor breaks a contract.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("the dtypes differ")]
    DType,
    #[error("the rank is {found}, not {expected}")]
    Rank { found: usize, expected: usize },
    #[error("axis {axis} is {found}, not {expected}")]
    Extent { axis: usize, found: usize, expected: usize },
    #[error("axis {axis} is {found}, not a multiple of its factor {factor}")]
    Factor { axis: usize, found: usize, factor: usize },
    #[error("axis {axis} makes `{symbol}` {found}, but `{by}` made it {bound}")]
    Symbol {
        axis: usize,
        symbol: Arc<str>,
        found: usize,
        by: Arc<str>,
        bound: usize,
    },
}

/// A tensor that does not fit a contract. Its message completes "… is".
#[derive(Clone, Debug, thiserror::Error)]
#[error("{tensor}: {why}")]
pub struct Breach {
    pub contract: Arc<Contract>,
    pub tensor: Tensor,
    pub why: Mismatch,
}

impl Breach {
    /// Whether all is right but that a symbol stands for another size elsewhere.
    pub fn is_symbol_clash(&self) -> bool {
        matches!(self.why, Mismatch::Symbol { .. })
    }
}

impl Symbols {
    pub fn with_dynamic(dynamic: &HashSet<Arc<str>>) -> Self {
        Self {
            bound: Arc::default(),
            dynamic: Some(Arc::new(dynamic.clone())),
        }
    }

    /// The size that a contract gives an axis, if it is fixed or bound.
    pub fn extent(&self, contract: &Contract, axis: usize) -> Option<usize> {
        match contract.dim(axis) {
            Dim::Fixed(extent) => Some(*extent),
            Dim::Symbol(symbol) => Some(self.bound.get(symbol)?.extent.saturating_mul(contract.layout.factor_on(axis))),
            Dim::Any => None,
        }
    }

    pub fn rebind(&mut self, symbol: &Arc<str>, extent: usize, by: &Arc<str>) {
        Arc::make_mut(&mut self.bound).insert(symbol.clone(), Binding { extent, by: by.clone() });
    }

    /// Binds the symbols that are still free, in the name of `by`. A clash is given only if nothing else is wrong.
    pub fn check(
        &mut self,
        tensor: &Tensor,
        contract: &Arc<Contract>,
        by: &Arc<str>,
        growing_axis: Option<usize>,
    ) -> Result<(), Breach> {
        let breach = |why| Breach {
            contract: contract.clone(),
            tensor: tensor.clone(),
            why,
        };
        if contract.dtype.is_none() {
            return Ok(());
        }
        if Some(tensor.dtype()) != contract.dtype {
            return Err(breach(Mismatch::DType));
        }
        if tensor.rank() != contract.rank {
            return Err(breach(Mismatch::Rank { found: tensor.rank(), expected: contract.rank }));
        }
        let mut first_clash = Ok(());
        for (axis, &found) in tensor.shape().iter().enumerate() {
            let factor = contract.layout.factor_on(axis);
            match contract.dim(axis) {
                _ if Some(axis) == growing_axis => {}
                &Dim::Fixed(expected) if expected != found => {
                    return Err(breach(Mismatch::Extent { axis, found, expected }));
                }
                _ if found % factor != 0 => return Err(breach(Mismatch::Factor { axis, found, factor })),
                Dim::Symbol(symbol) if !self.is_dynamic(symbol) => {
                    first_clash = first_clash.and(self.bind(symbol, axis, found / factor, by));
                }
                _ => {}
            }
        }
        first_clash.map_err(breach)
    }

    fn is_dynamic(&self, symbol: &Arc<str>) -> bool {
        self.dynamic.as_ref().is_some_and(|dynamic| dynamic.contains(symbol))
    }

    fn bind(&mut self, symbol: &Arc<str>, axis: usize, found: usize, by: &Arc<str>) -> Result<(), Mismatch> {
        match self.bound.get(symbol) {
            None => self.rebind(symbol, found, by),
            Some(bound) if bound.extent == found => {}
            Some(Binding { extent, by }) => {
                return Err(Mismatch::Symbol {
                    axis,
                    symbol: symbol.clone(),
                    found,
                    by: by.clone(),
                    bound: *extent,
                });
            }
        }
        Ok(())
    }
}
