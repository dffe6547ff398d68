//! Starting a run: binding what was supplied, then the defaults.

use std::{collections::BTreeMap, sync::Arc};

use typed_index_collections::ti_vec;

use super::{Run, Setup, rules::RUN_INPUT, symbols::Symbols};
use crate::{
    finding::Finding,
    graph::workflow::{InputSlot, Plan},
    tensor::{DType, Literal, Scalar, Tensor},
};

/// No tensor has more axes. A contract that claims more fails its check.
const MAX_RANK: usize = 64;

pub enum Supplied {
    Tensor(Tensor),
    /// Shaped as a default would be.
    Scalar(Literal),
}

/// By the name of the input.
pub type Supply = BTreeMap<String, Supplied>;

pub fn input_fault(subject: &str, message: impl Into<String>) -> Finding {
    Finding::error(&RUN_INPUT, message).about(subject)
}

pub fn conversion_help(wanted: Option<DType>, given: &Tensor) -> Option<String> {
    let dtype = wanted.filter(|&dtype| dtype != given.dtype())?;
    let needs_ml_dtypes = matches!(dtype, DType::BF16 | DType::F8E4M3 | DType::F8E5M2);
    let import = if needs_ml_dtypes { "`import ml_dtypes` and " } else { "" };
    Some(format!(
        "nothing is converted for you; in NumPy, {import}save `array.astype(\"{dtype}\")`"
    ))
}

impl Run {
    /// The plan must be one that [can start](crate::graph::workflow::Program::can_start).
    pub fn start(plan: &Plan, supply: &Supply, setup: Setup) -> Result<Self, Finding> {
        let mut run = Self {
            values: ti_vec![None; plan.values.len()],
            symbols: Symbols::with_dynamic(&plan.dynamic_symbols),
            setup: Arc::new(setup),
            ..Self::default()
        };
        // Tensors go first, because they bind the symbols that give scalars and defaults their shapes.
        for slot in &plan.inputs {
            let supplied = supply.get(&*slot.name);
            if let Some(Supplied::Tensor(tensor)) = supplied {
                run.bind(slot, tensor.clone())?;
            }
            if let Some(flag) = slot.presence {
                let is_present = Scalar::Bool(supplied.is_some());
                run.values[flag] = Some(Tensor::from_scalars(DType::Bool, Vec::new(), [is_present]));
            }
        }
        for slot in &plan.inputs {
            let default = slot.input.default.as_ref().and_then(|default| default.literal.as_ref());
            match (supply.get(&*slot.name), default) {
                (Some(Supplied::Tensor(_)), _) => {}
                (Some(Supplied::Scalar(literal)), _) | (None, Some(literal)) => run.bind_literal(slot, literal)?,
                (None, None) if slot.input.required => return Err(missing(slot)),
                (None, None) => {}
            }
        }
        Ok(run)
    }

    fn bind_literal(&mut self, slot: &InputSlot, literal: &Literal) -> Result<(), Finding> {
        let contract = &slot.input.contract;
        let extent = |axis| self.symbols.extent(contract, axis).unwrap_or(contract.layout.factor_on(axis));
        let shape = (0..contract.rank.min(MAX_RANK)).map(extent).collect();
        let tensor = literal.to_tensor(contract.dtype.unwrap_or(DType::F32), shape).map_err(|why| {
            fault(
                slot,
                format!("the input `{}`, {contract}, cannot be built from its default: {why}", slot.name),
            )
        })?;
        self.bind(slot, tensor)
    }

    fn bind(&mut self, slot: &InputSlot, tensor: Tensor) -> Result<(), Finding> {
        let contract = &slot.input.contract;
        if let Err(mismatch) = self.symbols.check(&tensor, contract, &slot.name.text, None) {
            let message = format!("the input `{}` must be {contract}, but is {tensor}: {mismatch}", slot.name);
            return Err(fault(slot, message).help(conversion_help(contract.dtype, &tensor)));
        }
        self.values[slot.value] = Some(tensor);
        Ok(())
    }
}

fn fault(slot: &InputSlot, message: String) -> Finding {
    input_fault(&slot.name, message).at(&slot.name.origin)
}

fn missing(slot: &InputSlot) -> Finding {
    let InputSlot { name, input, .. } = slot;
    let is_prompt = matches!(input.role, Some("prompt_tokens" | "negative_prompt_tokens"));
    let by_prompt = if is_prompt { "--prompt TEXT, or " } else { "" };
    fault(slot, format!("the required input `{name}`, {}, is missing", input.contract)).help(format!(
        "give {by_prompt}--input {name}=VALUE, where VALUE is a .npy file or a literal such as [[1,2]]"
    ))
}
