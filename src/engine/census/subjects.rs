//! The graphs that a path holds, each with the pins that apply to it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Advice, Cause, Census, CensusError, Depth, Pin, Pins, error::Pinnable, pins::axis_name, repeated};
use crate::{
    finding::Finding,
    graph::{
        operators::{NodeId, Operators, ValueId},
        workflow::{ComponentId, Program},
    },
};

/// One per axis, where it is known.
type Extents = Vec<Option<usize>>;

#[derive(Clone)]
pub struct Subject {
    pub name: String,
    pub component: Option<ComponentId>,
    pub graph: Arc<Operators>,
    /// What the contracts fix.
    pub declared: Pins,
    /// What the run has shown, which outranks the contracts.
    pub seen: Pins,
    /// What the user has asked for, which outranks the contracts and the run.
    pub asked: Pins,
    /// The inputs that the loop never changes, if a loop calls the graph.
    pub steady_ports: Option<HashSet<String>>,
}

/// A census with all that is said about it.
pub struct CensusReport {
    pub census: Census,
    pub advice: Vec<Advice>,
    pub causes: Vec<Cause>,
    pub by_op: Vec<(String, [usize; 6])>,
    pub repeated: Vec<NodeId>,
    pub findings: Vec<Finding>,
}

impl CensusReport {
    pub fn take(subject: &Subject, budget: usize) -> Result<Self, CensusError> {
        let census = Census::take(subject.graph.clone(), subject.pins(), budget)?;
        let repeated = subject.steady_ports.iter().flat_map(|ports| census.repeated(ports)).collect();
        Ok(Self {
            advice: census.advice(),
            causes: census.causes(Depth::Any),
            by_op: census.by_op(),
            repeated,
            findings: census.findings(),
            census,
        })
    }
}

impl Subject {
    pub fn lone(name: String, graph: Arc<Operators>) -> Self {
        Self {
            name,
            component: None,
            graph,
            declared: Pins::default(),
            seen: Pins::default(),
            asked: Pins::default(),
            steady_ports: None,
        }
    }

    pub fn pins(&self) -> Pins {
        let mut pins = self.declared.clone();
        pins.shapes.extend(self.seen.shapes.clone());
        // An extent gives way to a size that the user has asked for by the name of its dimension.
        let is_asked = |symbol: String| self.asked.symbols.contains_key(&symbol);
        for (input, _) in self.graph.inputs() {
            let name = &*self.graph.values[input].name;
            let Some(extents) = pins.shapes.get_mut(name) else {
                continue;
            };
            let declared = self.graph.signature(input).shape.unwrap_or_default();
            for (axis, (extent, dim)) in extents.iter_mut().zip(declared).enumerate() {
                if is_asked(dim.to_string()) || is_asked(axis_name(name, axis)) {
                    *extent = None;
                }
            }
        }
        pins.shapes.extend(self.asked.shapes.clone());
        Pins { symbols: self.asked.symbols.clone(), ..pins }
    }

    /// By input: its extents under the pins, if its rank is known.
    pub fn input_extents(&self) -> Result<HashMap<String, Option<Extents>>, CensusError> {
        let (facts, _) = self.pins().apply(&self.graph)?;
        let name = |input: ValueId| self.graph.values[input].name.to_string();
        Ok(facts.into_iter().map(|(input, fact)| (name(input), fact.extents())).collect())
    }

    pub fn check_pins(&self) -> Result<(), CensusError> {
        self.pins().apply(&self.graph).map(drop)
    }

    /// Where the input's shape comes from.
    pub fn origin_of(&self, input: &str) -> Option<&'static str> {
        let origins = [
            (&self.asked, "pinned"),
            (&self.seen, "seen"),
            (&self.declared, "contract"),
        ];
        let (_, origin) = origins.into_iter().find(|(pins, _)| pins.shapes.contains_key(input))?;
        Some(origin)
    }
}

/// A graph that is refused adds its findings and is left out.
pub fn of_program(program: &Program, findings: &mut Vec<Finding>) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for (id, steady_ports) in repeated::steady_ports(program).into_iter_enumerated() {
        let (name, _) = &program.plan.components[id];
        match program.operators(id) {
            Some(Ok(graph)) => subjects.push(Subject {
                component: Some(id),
                declared: repeated::contract_pins(program, id, graph),
                steady_ports,
                ..Subject::lone(name.to_string(), graph.clone())
            }),
            Some(Err(faults)) => findings.extend(faults.iter().cloned().map(|mut fault| {
                fault.message = format!("in `{name}`, {}", fault.message);
                fault
            })),
            None => {}
        }
    }
    subjects
}

/// A name goes to every graph that has it, and `component.name` to one.
pub fn pin(subjects: &mut [Subject], shapes: &[Pin], symbols: &[(String, usize)]) -> Result<(), CensusError> {
    for pin in shapes {
        for (index, name) in find(subjects, Pinnable::Input, &pin.name)? {
            subjects[index].asked.shapes.insert(name, pin.extents.clone());
        }
    }
    for (symbol, size) in symbols {
        for (index, name) in find(subjects, Pinnable::FreeDimension, symbol)? {
            subjects[index].asked.symbols.insert(name, *size);
        }
    }
    Ok(())
}

/// The place of each subject that has the name, with what it is called there.
fn find(subjects: &[Subject], kind: Pinnable, typed: &str) -> Result<Vec<(usize, String)>, CensusError> {
    let names_in = |graph: &Operators| match kind {
        Pinnable::Input => graph.input_names().into_iter().map(str::to_owned).collect(),
        Pinnable::FreeDimension => graph.symbols(),
    };
    let mut found = Vec::new();
    for (index, subject) in subjects.iter().enumerate() {
        let unqualified = typed.strip_prefix(&subject.name).and_then(|rest| rest.strip_prefix('.'));
        let is_meant = |name: &String| name == typed || Some(&**name) == unqualified;
        found.extend(names_in(&subject.graph).into_iter().filter(is_meant).map(|name| (index, name)));
    }
    if !found.is_empty() {
        return Ok(found);
    }
    let mut seen = HashSet::new();
    let names = subjects.iter().flat_map(|subject| names_in(&subject.graph));
    let known = names.filter(|name| seen.insert(name.clone())).collect();
    Err(CensusError::NothingToPin { kind, name: typed.into(), known })
}
