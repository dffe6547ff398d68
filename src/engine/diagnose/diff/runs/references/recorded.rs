//! The tensors that a record holds, by the names that a reference may give them.

use std::collections::HashMap;

use super::reference::{Reading, Reference, readings};
use crate::{
    engine::diagnose::diff::runs::{Gap, Role, side::Side},
    format::record::{Port, Record, RecordError},
    tensor::{Tensor, compare::Tolerance},
};

#[derive(Clone, Copy)]
struct Place<'a> {
    entry: usize,
    role: Role,
    iteration: Option<u64>,
    port: &'a Port,
}

impl Place<'_> {
    fn outside_loops(self) -> Self {
        Self { iteration: None, ..self }
    }
}

/// Every input or every output of an invocation, in the order of the run.
fn places_of(record: &Record, role: Role) -> impl Iterator<Item = Place<'_>> {
    record.entries.iter().enumerate().flat_map(move |(entry, call)| {
        let ports = if role == Role::Input {
            &call.inputs
        } else {
            &call.outputs
        };
        let iteration = call.iteration;
        ports.iter().map(move |port| Place { entry, role, iteration, port })
    })
}

pub struct Recorded<'a> {
    record: &'a Record,
    slots: HashMap<&'a str, Place<'a>>,
    /// By value and by `component.port`, in the order of the run.
    series: HashMap<String, Vec<Place<'a>>>,
}

impl<'a> Recorded<'a> {
    pub fn new(record: &'a Record) -> Self {
        let mut series = HashMap::<String, Vec<Place>>::new();
        // A name means what is made under it, and only else what is read.
        for place in places_of(record, Role::Output).chain(places_of(record, Role::Input)) {
            let component = &record.entries[place.entry].component;
            for name in [place.port.value.clone(), format!("{component}.{}", place.port.name)] {
                let places = series.entry(name).or_default();
                if places.first().is_none_or(|first| first.role == place.role) {
                    places.push(place);
                }
            }
        }
        let end = record.entries.len();
        let place_of = |port: &'a Port| match series.get(&port.name).map(Vec::as_slice) {
            // An output that is one invocation's tensor takes its turn there, and not at the end.
            Some(&[made]) if made.role == Role::Output && made.port.identity == port.identity => made.outside_loops(),
            _ => Place {
                entry: end,
                role: Role::Output,
                iteration: None,
                port,
            },
        };
        let outputs = record.outputs_at(end).iter();
        let slots = outputs.map(|port| (&*port.name, place_of(port))).collect();
        Self { record, slots, series }
    }

    /// The invocation and the port at which a final output is compared.
    pub fn place_of_slot(&self, slot: &str) -> Option<(usize, &'a Port)> {
        self.slots.get(slot).map(|place| (place.entry, place.port))
    }

    /// Whether the key names something that the workflow could have made.
    pub fn could_make(&self, key: &str) -> bool {
        readings(key).any(|Reading { name, .. }| {
            self.record.header.names.contains(name) || self.slots.contains_key(name) || self.series.contains_key(name)
        })
    }

    /// `None` if the record holds nothing of that name.
    pub fn compare(&self, key: &str, tensor: &Tensor, tolerance: Tolerance) -> Result<Option<Vec<Gap>>, RecordError> {
        let found = readings(key).find_map(|reading| Some((self.places(&reading, tensor)?, reading.iterations)));
        let Some((places, named)) = found else { return Ok(None) };
        let mut reference = Reference::new(key, tensor, named);
        for Place { entry, role, iteration, port } in places {
            let iterations = iteration.as_slice();
            if reference.wants(iterations) {
                let gap = |measure| Gap::new(entry, role, &port.name, measure);
                reference.compare(&Side::recorded(self.record, port)?, iterations, tolerance, gap);
            }
        }
        Ok(Some(reference.finish(self.record.entries.len())))
    }

    fn places(&self, reading: &Reading, tensor: &Tensor) -> Option<Vec<Place<'a>>> {
        let is_whole_key = reading.iterations.is_empty();
        let has_items = |place: &Place| !place.port.items.is_empty();
        if let Some(&slot) = self.slots.get(reading.name).filter(|slot| is_whole_key || has_items(slot)) {
            return Some(vec![slot]);
        }
        let places = self.series.get(reading.name)?;
        let looped: Vec<_> = places.iter().copied().filter(|place| place.iteration.is_some()).collect();
        if !is_whole_key {
            if places.iter().all(has_items) {
                return Some(places.clone());
            }
            return (!looped.is_empty() && reading.iterations.len() == 1).then_some(looped);
        }
        // An input that never changes is one tensor, however many iterations read it.
        let first = places[0];
        let is_constant =
            first.role == Role::Input && places.iter().all(|place| place.port.identity == first.port.identity);
        let single = places.iter().find(|place| is_constant || place.iteration.is_none());
        match single {
            Some(single) if looped.is_empty() || tensor.rank() <= single.port.shape.len() => {
                Some(vec![single.outside_loops()])
            }
            _ => Some(looped),
        }
    }
}
