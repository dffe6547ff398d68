//! Starting a run: binding what was supplied, then the defaults.

use std::sync::Arc;

use super::{
    Request, Run, Symbols,
    request::{Supplied, Supply, conversion_help, input_fault},
};
use crate::{
    engine::diffusion,
    finding::Finding,
    format::workflow::{Input, Name},
    graph::workflow::{Lowered, Package},
    tensor::{DType, Scalar, Tensor},
};

impl Run {
    /// The package must be one that [can start](Package::can_start).
    pub fn start(package: &Package, request: &Request, warnings: &mut Vec<Finding>) -> Result<Self, Finding> {
        let (supply, scheduler) = match &package.lowered {
            None => (request.supply(package, warnings)?, None),
            Some(Lowered::Lone(graph)) => (super::lone::supply(package, graph, request, warnings)?, None),
            Some(Lowered::Export(export)) => {
                let (tensors, scheduler) = diffusion::prepare(package, export, request, warnings)?;
                (
                    tensors.into_iter().map(|(name, tensor)| (name, Supplied::Tensor(tensor))).collect(),
                    Some(Arc::new(scheduler)),
                )
            }
        };
        let bound = Self::bind(package, &supply).map(|run| Self { scheduler, ..run });
        bound.map_err(|finding| if package.plan.is_lowered { finding.unplaced() } else { finding })
    }

    fn bind(package: &Package, supply: &Supply) -> Result<Self, Finding> {
        let plan = &package.plan;
        let symbols = Symbols::with_dynamic(&plan.dynamic_symbols);
        let mut run = Self { values: vec![None; plan.values.len()], symbols, ..Self::default() };
        let inputs = || plan.inputs.iter().zip(package.workflow().inputs.values());
        for (slot, input) in inputs() {
            let supplied = supply.get(&*slot.name);
            if let Some(Supplied::Tensor(tensor)) = supplied {
                run.values[slot.value] = Some(run.check_input(&slot.name, input, tensor.clone())?);
            }
            if let Some(flag) = slot.presence {
                run.values[flag] =
                    Some(Tensor::from_scalars(DType::Bool, Vec::new(), [Scalar::Bool(supplied.is_some())]));
            }
        }
        for (slot, input) in inputs() {
            let (name, contract) = (&slot.name, &input.contract);
            let literal =
                match (supply.get(&**name), input.default.as_ref().and_then(|default| default.literal.as_ref())) {
                    (Some(Supplied::Tensor(_)), _) => continue,
                    (Some(Supplied::Scalar(literal)), _) | (None, Some(literal)) => literal,
                    (None, None) if input.required => return Err(missing(name, input)),
                    (None, None) => continue,
                };
            // No tensor has more axes, and the check below says so.
            let axes = 0..contract.rank.min(64);
            let shape = axes
                .map(|axis| run.symbols.extent(contract, axis).unwrap_or(contract.layout.factor_on(axis)))
                .collect();
            let tensor = literal.to_tensor(contract.dtype.unwrap_or(DType::F32), shape).map_err(|why| {
                fault(name, format!("the input `{name}`, {contract}, cannot be built from its default: {why}"))
            })?;
            run.values[slot.value] = Some(run.check_input(name, input, tensor)?);
        }
        Ok(run)
    }

    fn check_input(&mut self, name: &Name, Input { contract, .. }: &Input, tensor: Tensor) -> Result<Tensor, Finding> {
        let Err(mismatch) = self.symbols.check(&tensor, contract, &name.text, None) else { return Ok(tensor) };
        let help = conversion_help(contract.dtype, &tensor);
        Err(fault(name, format!("the input `{name}` must be {contract}, but is {tensor}: {}", mismatch.why)).help(help))
    }
}

fn fault(name: &Name, message: String) -> Finding {
    input_fault(name, message).at(&name.origin)
}

fn missing(name: &Name, input: &Input) -> Finding {
    let by_prompt =
        if matches!(input.role, Some("prompt_tokens" | "negative_prompt_tokens")) { "--prompt TEXT, or " } else { "" };
    fault(name, format!("the required input `{name}`, {}, is missing", input.contract))
        .help(format!("give {by_prompt}--input {name}=VALUE, where VALUE is a .npy file or a literal such as [[1,2]]"))
}
