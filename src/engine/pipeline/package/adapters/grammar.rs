//! The `grammar-guidance` adapter: a table-driven automaton for each row.

use super::{RoleError, Roles};
use crate::{
    engine::run::{Backend, Ports, RunError, Sessions},
    tensor::{DType, MAX_BUILT_BYTES, Scalar, Tensor},
};

pub struct Grammar;

#[derive(Debug, thiserror::Error)]
enum GrammarError {
    #[error(transparent)]
    Role(#[from] RoleError),
    #[error("`{role}` must be int64 of rank {rank}, but is {given}")]
    InputType {
        role: &'static str,
        rank: usize,
        given: String,
    },
    #[error("`state` has {states} rows, but `tokens` has {tokens} and `valid_length` {lengths}")]
    RowCounts {
        states: usize,
        tokens: usize,
        lengths: usize,
    },
    #[error("`valid_length` is {length} in row {row}, but there are {width} tokens")]
    Length { row: usize, length: i64, width: usize },
    #[error("row {row} has the negative token {token}")]
    NegativeToken { row: usize, token: i64 },
    #[error("row {row} commits the token {token}, which the grammar does not allow in state {state}")]
    Forbidden { row: usize, token: i64, state: i64 },
    #[error("the state {state} is not among the table's {count} states")]
    UnknownState { state: i64, count: usize },
    #[error("the port `{0}` has no role")]
    NoRole(String),
    #[error("`{0}` is not an output of grammar guidance")]
    UnknownRole(String),
    #[error("`logits_mask` would be past the limit for one tensor")]
    MaskTooLarge,
}

/// An int64 input.
struct Integers<'a> {
    shape: &'a [usize],
    elements: Vec<i64>,
}

/// For each state and token, the next state, or a negative number if the token is not allowed.
struct Table<'a>(Integers<'a>);

struct Automata<'a> {
    roles: Roles<'a>,
    /// Each row's state.
    states: Vec<i64>,
    /// How many tokens each row has taken.
    consumed: Vec<i64>,
}

impl Backend for Grammar {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        run(ports).map_err(|why| ports.adapter_error(why))
    }
}

fn run(ports: &Ports) -> Result<Vec<Tensor>, GrammarError> {
    let roles = Roles::of(ports)?;
    let states = input(&roles, "state", 1)?.elements;
    let consumed = vec![0; states.len()];
    let mut automata = Automata { roles, states, consumed };
    if automata.roles.contract.action.as_deref() != Some("clone") {
        automata.feed()?;
    }
    ports.output_names().map(|port| automata.output(port)).collect()
}

fn input<'a>(roles: &Roles<'a>, role: &'static str, rank: usize) -> Result<Integers<'a>, GrammarError> {
    let tensor = roles.input(role)?;
    match tensor.integers() {
        Some(elements) if tensor.dtype() == DType::I64 && tensor.rank() == rank => {
            Ok(Integers { shape: tensor.shape(), elements })
        }
        _ => Err(GrammarError::InputType { role, rank, given: tensor.to_string() }),
    }
}

impl<'a> Automata<'a> {
    fn table(&self) -> Result<Table<'a>, GrammarError> {
        input(&self.roles, "transition_table", 2).map(Table)
    }

    fn feed(&mut self) -> Result<(), GrammarError> {
        let tokens = input(&self.roles, "tokens", 2)?;
        let lengths = input(&self.roles, "valid_length", 1)?.elements;
        let table = self.table()?;
        let rows = self.states.len();
        if tokens.shape[0] != rows || lengths.len() != rows {
            return Err(GrammarError::RowCounts {
                states: rows,
                tokens: tokens.shape[0],
                lengths: lengths.len(),
            });
        }
        let width = tokens.shape[1];
        for (row, length) in lengths.into_iter().enumerate() {
            let count = usize::try_from(length).ok().filter(|&count| count <= width);
            let count = count.ok_or(GrammarError::Length { row, length, width })?;
            self.feed_row(&table, row, &tokens.elements[row * width..][..count])?;
        }
        Ok(())
    }

    /// A lookahead stops at the first token that is not allowed, and a commit fails there.
    fn feed_row(&mut self, table: &Table, row: usize, tokens: &[i64]) -> Result<(), GrammarError> {
        for &token in tokens {
            let index = usize::try_from(token).map_err(|_| GrammarError::NegativeToken { row, token })?;
            let state = self.states[row];
            match table.row(state)?.get(index) {
                Some(&next) if next >= 0 => self.states[row] = next,
                _ if self.roles.contract.action.as_deref() == Some("lookahead") => break,
                _ => return Err(GrammarError::Forbidden { row, token, state }),
            }
            self.consumed[row] += 1;
        }
        Ok(())
    }

    fn output(&self, port: &str) -> Result<Tensor, GrammarError> {
        let binding = self.roles.contract.bindings.iter().find(|(_, bound)| ***bound == *port);
        let (role, _) = binding.ok_or_else(|| GrammarError::NoRole(port.into()))?;
        let rows = self.states.len();
        Ok(match &**role {
            "next_state" => Tensor::from_i64(vec![rows], self.states.iter().copied()),
            "consumed_length" => Tensor::from_i64(vec![rows], self.consumed.iter().copied()),
            "logits_mask" => self.table()?.mask(&self.states)?,
            "forced_tokens" => Tensor::from_i64(vec![rows, 1], self.forced()?.iter().map(|token| token.unwrap_or(0))),
            "forced_length" => {
                Tensor::from_i64(vec![rows], self.forced()?.iter().map(|token| i64::from(token.is_some())))
            }
            _ => return Err(GrammarError::UnknownRole(role.to_string())),
        })
    }

    fn forced(&self) -> Result<Vec<Option<i64>>, GrammarError> {
        let table = self.table()?;
        self.states.iter().map(|&state| table.forced(state)).collect()
    }
}

impl Table<'_> {
    fn width(&self) -> usize {
        self.0.shape[1]
    }

    fn row(&self, state: i64) -> Result<&[i64], GrammarError> {
        let count = self.0.shape[0];
        let index = usize::try_from(state).ok().filter(|&index| index < count);
        let index = index.ok_or(GrammarError::UnknownState { state, count })?;
        Ok(&self.0.elements[index * self.width()..][..self.width()])
    }

    /// The token that the state allows, if it allows just one.
    fn forced(&self, state: i64) -> Result<Option<i64>, GrammarError> {
        let row = self.row(state)?;
        let mut allowed = (0..row.len()).filter(|&token| row[token] >= 0);
        match (allowed.next(), allowed.next()) {
            (Some(only), None) => Ok(Some(only as i64)),
            _ => Ok(None),
        }
    }

    fn mask(&self, states: &[i64]) -> Result<Tensor, GrammarError> {
        if states.len().saturating_mul(self.width()) > MAX_BUILT_BYTES {
            return Err(GrammarError::MaskTooLarge);
        }
        let rows = states.iter().map(|&state| self.row(state)).collect::<Result<Vec<_>, _>>()?;
        let allowed = rows.into_iter().flatten().map(|&next| Scalar::Bool(next >= 0));
        Ok(Tensor::from_scalars(DType::Bool, vec![states.len(), self.width()], allowed))
    }
}
