//! Checking that an invocation writes within the capacity of an `indexed_scatter` cache.

use super::{backend::Ports, error::CapacityError};
use crate::{graph::workflow::CapacityGuard, tensor::Tensor};

pub fn check(guard: &CapacityGuard, ports: &Ports) -> Result<(), CapacityError> {
    let capacity = match guard.capacity.and_then(|id| ports.run.value(id)?.integers()).as_deref() {
        Some(&[capacity]) if capacity > 0 => capacity,
        _ => return Err(CapacityError::NoCapacity),
    };
    if let Some(indices) = ports.input(&guard.write_indices_port) {
        check_range(format!("the port `{}`", guard.write_indices_port), indices, capacity, capacity - 1)?;
    }
    let axis = guard.sequence_axis;
    for port in &guard.cache_ports {
        if let Some(cache) = ports.input(port)
            && cache.shape().get(axis) != Some(&(capacity as usize))
        {
            return Err(CapacityError::CacheSize {
                port: port.to_string(),
                given: cache.clone(),
                axis,
                capacity,
            });
        }
    }
    match guard.logical_lengths.and_then(|id| ports.run.value(id)) {
        Some(lengths) => check_range("its `logical_lengths` cell".into(), lengths, capacity, capacity),
        None => Ok(()),
    }
}

fn check_range(what: String, tensor: &Tensor, capacity: i64, most: i64) -> Result<(), CapacityError> {
    let Some(elements) = tensor.integers() else {
        return Err(CapacityError::NotIntegers { what });
    };
    match elements.into_iter().find(|element| !(0..=most).contains(element)) {
        Some(element) => Err(CapacityError::OutOfRange { what, element, capacity, most }),
        None => Ok(()),
    }
}
