//! The `telemetry` adapter: a clock, by which a workflow times its own steps.

use std::{sync::LazyLock, time::Instant};

use super::{RoleError, Roles};
use crate::{
    engine::run::{Backend, Ports, RunError, Sessions},
    tensor::Tensor,
};

/// Timestamps are nanoseconds from here. All clocks share it, since one component starts what another ends.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Clock;

#[derive(Debug, thiserror::Error)]
enum ClockError {
    #[error(transparent)]
    Role(#[from] RoleError),
    #[error("`timestamp` must be one integer, but is {0}")]
    NotATimestamp(Tensor),
}

fn read(ports: &Ports) -> Result<Vec<Tensor>, ClockError> {
    let roles = Roles::of(ports)?;
    let now = EPOCH.elapsed().as_nanos() as i64;
    if roles.contract.action.as_deref() == Some("start") {
        return Ok(roles.only_output("timestamp", &Tensor::from_i64(vec![], [now]))?);
    }
    let timestamp = roles.input("timestamp")?;
    let Some(&[started]) = timestamp.integers().as_deref() else {
        return Err(ClockError::NotATimestamp(timestamp.clone()));
    };
    let milliseconds = now.saturating_sub(started).max(0) as f32 / 1e6;
    Ok(roles.only_output("duration_ms", &Tensor::from_f32(vec![], [milliseconds]))?)
}

impl Backend for Clock {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        read(ports).map_err(|why| ports.adapter_error(why))
    }
}
