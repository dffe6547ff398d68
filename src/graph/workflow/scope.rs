//! Which value a name stands for at each point of a workflow.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Producer, Use, Value, ValueId};
use crate::{
    finding::{Finding, did_you_mean},
    format::workflow::{Contract, Name},
};

#[derive(Default)]
pub struct Scope {
    pub values: Vec<Value>,
    pub findings: Vec<Finding>,
    /// From an input that may be absent to its `present_as` flag.
    pub flags: HashMap<ValueId, ValueId>,
    /// The flags in whose `true` arm we are.
    pub known_true: Vec<ValueId>,
    visible: HashMap<Arc<str>, ValueId>,
    /// The visible values in the order of their definition.
    defined: Vec<ValueId>,
    vanished: HashMap<Arc<str>, ValueId>,
    ambiguous: HashSet<ValueId>,
}

impl Scope {
    pub fn lookup(&self, name: &str) -> Option<ValueId> {
        self.visible.get(name).copied()
    }

    pub fn visible(&self) -> &[ValueId] {
        &self.defined
    }

    pub fn define(&mut self, name: &Name, contract: Option<Arc<Contract>>, producer: Producer) -> ValueId {
        let Some(earlier) = self.lookup(name) else { return self.define_quietly(name, contract, producer) };
        let finding =
            Finding::error("workflow/redefined-value", format!("the value `{name}` is defined a second time"));
        self.findings.push(finding.at(&name.origin).see(&self.values[earlier].name.origin, "first defined here"));
        // Later readers may mean either definition, so neither contract is held against them.
        self.ambiguous.insert(earlier);
        self.define_quietly(name, contract, producer)
    }

    /// For a name whose clash, if any, has been reported.
    pub fn define_quietly(&mut self, name: &Name, contract: Option<Arc<Contract>>, producer: Producer) -> ValueId {
        let id = self.add(name, contract, producer);
        self.visible.entry(name.text.clone()).or_insert(id);
        self.defined.push(id);
        id
    }

    fn add(&mut self, name: &Name, contract: Option<Arc<Contract>>, producer: Producer) -> ValueId {
        self.values.push(Value { name: name.clone(), contract, producer });
        self.values.len() - 1
    }

    pub fn read(&mut self, name: &Name) -> Use {
        let value = self.lookup(name).unwrap_or_else(|| self.undefined(name));
        if let Some(flag) = self.flags.get(&value).filter(|flag| !self.known_true.contains(flag)) {
            let flag = &self.values[*flag].name;
            let message =
                format!("the input `{name}` may be absent, and is read outside the `true` arm of a branch on `{flag}`");
            self.findings.push(Finding::error("workflow/unguarded-optional", message).at(&name.origin));
        }
        let value = if self.ambiguous.contains(&value) { self.add(name, None, Producer::Undefined) } else { value };
        Use { value, origin: name.origin.clone() }
    }

    fn undefined(&mut self, name: &Name) -> ValueId {
        let finding = Finding::error("workflow/undefined-value", format!("no value `{name}` is visible here"));
        self.findings.push(match self.vanished.get(&**name) {
            Some(&gone) => finding
                .at(&name.origin)
                .see(&self.values[gone].name.origin, "defined here, in a scope that has ended")
                .help("a value leaves a loop through a carried cell, and a branch through its `outputs`".to_owned()),
            None => {
                finding.at(&name.origin).help(did_you_mean(name, self.defined.iter().map(|&id| &*self.values[id].name)))
            }
        });
        self.add(name, None, Producer::Undefined)
    }

    /// Opens a scope, which [`leave`](Self::leave) closes.
    pub fn enter(&self) -> usize {
        self.defined.len()
    }

    pub fn leave(&mut self, entered: usize) {
        for id in self.defined.drain(entered..) {
            let name = &self.values[id].name.text;
            if self.visible.get(name) == Some(&id) {
                self.visible.remove(name);
                self.vanished.insert(name.clone(), id);
            }
        }
    }
}
