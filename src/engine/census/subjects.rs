//! The graphs that a path holds, each with the pins that apply to it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Advice, Cause, Census, Depth, Pin, Pins, repeated, rules::CENSUS_PIN};
use crate::{
    finding::{Finding, did_you_mean, listed},
    graph::{
        operators::{NodeId, Operators},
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
    /// Each outranks the one before it: what the contracts fix, what the run has shown, and what the user has asked for.
    pub declared: Pins,
    pub seen: Pins,
    pub asked: Pins,
    /// The inputs that the loop never changes, if a loop calls the graph.
    pub steady_ports: Option<HashSet<String>>,
}

/// A census with all that is said about it.
pub struct Reading {
    pub census: Census,
    pub advice: Vec<Advice>,
    pub causes: Vec<Cause>,
    pub by_op: Vec<(String, [usize; 6])>,
    pub repeated: Vec<NodeId>,
    pub findings: Vec<Finding>,
}

impl Reading {
    pub fn take(subject: &Subject, budget: usize) -> Result<Self, Finding> {
        let census = Census::take(subject.graph.clone(), subject.pins(), budget)?;
        let repeated = subject.steady_ports.iter().flat_map(|ports| census.repeated(ports)).collect();
        let (advice, causes, by_op, findings) =
            (census.advice(), census.causes(Depth::Any), census.by_op(), census.findings());
        Ok(Self { census, advice, causes, by_op, repeated, findings })
    }
}

impl Subject {
    pub fn lone(name: String, graph: Arc<Operators>) -> Self {
        let (declared, seen, asked) = Default::default();
        Self {
            name,
            component: None,
            graph,
            declared,
            seen,
            asked,
            steady_ports: None,
        }
    }

    pub fn pins(&self) -> Pins {
        let mut pins = self.declared.clone();
        pins.shapes.extend(self.seen.shapes.clone());
        for (input, _) in self.graph.inputs() {
            let name = &*self.graph.values[input].name;
            let declared = self.graph.signature(input).shape.unwrap_or_default();
            for ((axis, extent), dim) in pins.shapes.get_mut(name).into_iter().flatten().enumerate().zip(declared) {
                let symbols = [dim.to_string(), format!("{name}[{axis}]")];
                *extent = extent.filter(|_| !symbols.iter().any(|symbol| self.asked.symbols.contains_key(symbol)));
            }
        }
        pins.shapes.extend(self.asked.shapes.clone());
        Pins { symbols: self.asked.symbols.clone(), ..pins }
    }

    /// By input: its extents under the pins, if its rank is known.
    pub fn input_extents(&self) -> Result<HashMap<String, Option<Extents>>, Finding> {
        let (facts, _) = self.pins().apply(&self.graph)?;
        Ok(facts
            .into_iter()
            .map(|(input, fact)| (self.graph.values[input].name.to_string(), fact.extents()))
            .collect())
    }

    pub fn check_pins(&self) -> Result<(), Finding> {
        self.pins().apply(&self.graph).map(drop)
    }

    /// Where the input's shape comes from.
    pub fn origin_of(&self, input: &str) -> Option<&'static str> {
        let origins = [
            (&self.asked, "pinned"),
            (&self.seen, "seen"),
            (&self.declared, "contract"),
        ];
        origins
            .into_iter()
            .find(|(pins, _)| pins.shapes.contains_key(input))
            .map(|(_, origin)| origin)
    }
}

/// A graph that is refused adds its findings and is left out.
pub fn of_program(program: &Program, findings: &mut Vec<Finding>) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for ((id, (name, _)), steady_ports) in
        program.plan.components.iter_enumerated().zip(repeated::steady_ports(program))
    {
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
pub fn pin(subjects: &mut [Subject], shapes: &[Pin], symbols: &[(String, usize)]) -> Result<(), Finding> {
    let inputs = |graph: &Operators| graph.input_names().into_iter().map(str::to_owned).collect();
    for pin in shapes {
        assign(subjects, &pin.name, "input", inputs, |pins, name| {
            _ = pins.shapes.insert(name, pin.extents.clone())
        })?;
    }
    for (symbol, size) in symbols {
        assign(subjects, symbol, "free dimension", Operators::symbols, |pins, name| {
            _ = pins.symbols.insert(name, *size)
        })?;
    }
    Ok(())
}

fn assign(
    subjects: &mut [Subject],
    typed: &str,
    kind: &str,
    names_in: impl Fn(&Operators) -> Vec<String>,
    set: impl Fn(&mut Pins, String),
) -> Result<(), Finding> {
    let mut is_found = false;
    for subject in subjects.iter_mut() {
        let own = typed.strip_prefix(&subject.name).and_then(|rest| rest.strip_prefix('.'));
        for name in names_in(&subject.graph)
            .into_iter()
            .filter(|name| name == typed || Some(&**name) == own)
        {
            set(&mut subject.asked, name);
            is_found = true;
        }
    }
    if is_found {
        return Ok(());
    }
    let mut seen = HashSet::new();
    let names = subjects.iter().flat_map(|subject| names_in(&subject.graph));
    let known: Vec<_> = names.filter(|name| seen.insert(name.clone())).collect();
    let message = format!("there is no {kind} `{typed}` to pin; the {kind}s are {}", listed(&known));
    Err(Finding::error(&CENSUS_PIN, message)
        .about(typed)
        .help(did_you_mean(typed, known.iter().map(String::as_str))))
}
