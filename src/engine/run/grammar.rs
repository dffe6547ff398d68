//! The `grammar-guidance` adapter: a table-driven automaton for each row.

use crate::{
    format::workflow::Component,
    graph::workflow::Invoke,
    tensor::{DType, MAX_BUILT_BYTES, Scalar, Tensor},
};

pub fn run<'a>(
    component: &Component,
    invoke: &Invoke,
    given: impl Fn(&str) -> Option<&'a Tensor>,
) -> Result<Vec<Tensor>, String> {
    let contract = component.contract.as_ref().ok_or("it has no `contract` to say which port is which")?;
    let input = |role: &str, rank: usize| {
        let tensor = contract
            .bindings
            .get(role)
            .and_then(|port| given(port))
            .ok_or_else(|| format!("no port is bound for `{role}`"))?;
        match tensor.integers().filter(|_| tensor.dtype() == DType::I64 && tensor.rank() == rank) {
            Some(elements) => Ok((tensor.shape(), elements)),
            None => Err(format!("`{role}` must be int64 of rank {rank}, but is {tensor}")),
        }
    };
    let action = contract.action.as_deref().unwrap_or_default();
    let (_, mut states) = input("state", 1)?;
    let (rows, mut consumed) = (states.len(), vec![0; states.len()]);
    let table =
        input("transition_table", 2).map(|(shape, entries)| Table { entries, states: shape[0], tokens: shape[1] });
    if action != "clone" {
        let ((shape, tokens), (_, lengths), table) = (input("tokens", 2)?, input("valid_length", 1)?, table.as_ref()?);
        if shape[0] != rows || lengths.len() != rows {
            return Err(format!(
                "`state` has {rows} rows, but `tokens` has {} and `valid_length` {}",
                shape[0],
                lengths.len()
            ));
        }
        for (row, (state, &length)) in states.iter_mut().zip(&lengths).enumerate() {
            let fed =
                usize::try_from(length).ok().and_then(|length| tokens[row * shape[1]..][..shape[1]].get(..length));
            for &token in fed
                .ok_or_else(|| format!("`valid_length` is {length} in row {row}, but there are {} tokens", shape[1]))?
            {
                let index = usize::try_from(token).map_err(|_| format!("row {row} has the negative token {token}"))?;
                match table.row(*state)?.get(index) {
                    Some(&next) if next >= 0 => (*state, consumed[row]) = (next, consumed[row] + 1),
                    _ if action == "lookahead" => break,
                    _ => {
                        return Err(format!(
                            "row {row} commits the token {token}, which the grammar does not allow in state {state}"
                        ));
                    }
                }
            }
        }
    }
    let output = |role: &str| {
        let forced = || states.iter().map(|&state| table.as_ref()?.forced(state)).collect::<Result<Vec<_>, String>>();
        Ok(match role {
            "next_state" => Tensor::from_i64(vec![rows], states.iter().copied()),
            "consumed_length" => Tensor::from_i64(vec![rows], consumed.iter().copied()),
            "logits_mask" => table.as_ref()?.mask(&states)?,
            "forced_tokens" => Tensor::from_i64(vec![rows, 1], forced()?.iter().map(|token| token.unwrap_or(0))),
            "forced_length" => Tensor::from_i64(vec![rows], forced()?.iter().map(|token| token.is_some().into())),
            _ => return Err(format!("`{role}` is not an output of grammar guidance")),
        })
    };
    let role_of = |port| contract.bindings.iter().find(|(_, bound)| *bound == port).map(|(role, _)| role);
    invoke
        .outputs
        .iter()
        .map(|(port, _)| output(role_of(port).ok_or_else(|| format!("the port `{port}` has no role"))?))
        .collect()
}

struct Table {
    entries: Vec<i64>,
    states: usize,
    tokens: usize,
}

impl Table {
    fn row(&self, state: i64) -> Result<&[i64], String> {
        let index = usize::try_from(state).ok().filter(|&index| index < self.states);
        let index =
            index.ok_or_else(|| format!("the state {state} is not among the table's {} states", self.states))?;
        Ok(&self.entries[index * self.tokens..][..self.tokens])
    }

    /// The token that the state allows, if it allows just one.
    fn forced(&self, state: i64) -> Result<Option<i64>, String> {
        let mut allowed = (0..).zip(self.row(state)?).filter(|&(_, &next)| next >= 0).map(|(token, _)| token);
        Ok(allowed.next().filter(|_| allowed.next().is_none()))
    }

    fn mask(&self, states: &[i64]) -> Result<Tensor, String> {
        if states.len().saturating_mul(self.tokens) > MAX_BUILT_BYTES {
            return Err("`logits_mask` would be past the limit for one tensor".into());
        }
        let rows = states.iter().map(|&state| self.row(state)).collect::<Result<Vec<_>, _>>()?;
        let allowed = rows.into_iter().flatten().map(|&next| Scalar::Bool(next >= 0));
        Ok(Tensor::from_scalars(DType::Bool, vec![states.len(), self.tokens], allowed))
    }
}
