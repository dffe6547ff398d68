//! Starting a run: binding what was supplied, then the defaults.

use std::{collections::BTreeMap, sync::Arc};

use typed_index_collections::ti_vec;

use super::{Run, RunError, RunErrorKind, Setup, symbols::Symbols};
use crate::{
    format::workflow::InputRole,
    graph::workflow::{InputSlot, Plan},
    tensor::{DType, Literal, Tensor},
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

impl Run {
    /// The plan must be one that [can start](crate::graph::workflow::Program::can_start).
    pub fn start(plan: &Plan, supply: &Supply, setup: Setup) -> Result<Self, RunError> {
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
                run.values[flag] = Some(Tensor::from_bool(Vec::new(), supplied.is_some()));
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

    fn bind_literal(&mut self, slot: &InputSlot, literal: &Literal) -> Result<(), RunError> {
        let contract = &slot.input.contract;
        let extent = |axis| self.symbols.extent(contract, axis).unwrap_or(contract.layout.factor_on(axis));
        let shape = (0..contract.rank.min(MAX_RANK)).map(extent).collect();
        let tensor = literal.to_tensor(contract.dtype.unwrap_or(DType::F32), shape).map_err(|why| {
            let kind = RunErrorKind::Default {
                input: slot.name.text.clone(),
                contract: contract.clone(),
                why: why.into(),
            };
            kind.at(&slot.name.origin)
        })?;
        self.bind(slot, tensor)
    }

    fn bind(&mut self, slot: &InputSlot, tensor: Tensor) -> Result<(), RunError> {
        let InputSlot { name, input, .. } = slot;
        let checked = self.symbols.check(&tensor, &input.contract, &name.text, None);
        checked.map_err(|breach| RunErrorKind::Input { input: name.text.clone(), breach }.at(&name.origin))?;
        self.values[slot.value] = Some(tensor);
        Ok(())
    }
}

fn missing(InputSlot { name, input, .. }: &InputSlot) -> RunError {
    let kind = RunErrorKind::MissingInput {
        input: name.text.clone(),
        contract: input.contract.clone(),
        is_prompt: matches!(input.role, Some(InputRole::PromptTokens | InputRole::NegativePromptTokens)),
    };
    kind.at(&name.origin)
}
