//! Which value a name stands for at each point of a workflow.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    builder::PlanBuilder,
    plan::{Producer, Use, ValueId},
    rules::catalogue::{REDEFINED_VALUE, UNDEFINED_VALUE, UNGUARDED_OPTIONAL},
};
use crate::{
    finding::{Finding, did_you_mean},
    format::workflow::Name,
};

#[derive(Default)]
pub struct Scope {
    pub findings: Vec<Finding>,
    /// From an input that may be absent to its `present_as` flag.
    pub flags: HashMap<ValueId, ValueId>,
    /// The flags in whose `true` arm we are.
    pub known_true: Vec<ValueId>,
    visible: HashMap<Arc<str>, ValueId>,
    /// The visible values in the order of their definition.
    defined: Vec<ValueId>,
    /// The values of scopes that have ended.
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

    /// Makes the value visible by its name.
    pub fn define(&mut self, builder: &PlanBuilder, value: ValueId) {
        let name = &builder.values()[value].name;
        if let Some(earlier) = self.lookup(name) {
            let message = format!("the value `{name}` is defined a second time");
            let finding = Finding::error(&REDEFINED_VALUE, message).at(&name.origin);
            self.findings
                .push(finding.see(&builder.values()[earlier].name.origin, "first defined here"));
            // Later readers may mean either definition, so neither contract is checked against them.
            self.ambiguous.insert(earlier);
        }
        self.define_quietly(builder, value);
    }

    /// For a name whose clash, if any, has been reported.
    pub fn define_quietly(&mut self, builder: &PlanBuilder, value: ValueId) {
        self.visible.entry(builder.values()[value].name.text.clone()).or_insert(value);
        self.defined.push(value);
    }

    pub fn read(&mut self, builder: &mut PlanBuilder, name: &Name) -> Use {
        let found = self.lookup(name);
        match found {
            Some(value) => self.check_guarded(builder, name, value),
            None => self.report_undefined(builder, name),
        }
        let value = match found {
            Some(value) if !self.ambiguous.contains(&value) => value,
            _ => builder.value(name.clone(), None, Producer::Undefined),
        };
        Use { value, origin: name.origin.clone() }
    }

    fn check_guarded(&mut self, builder: &PlanBuilder, name: &Name, value: ValueId) {
        let Some(&flag) = self.flags.get(&value) else { return };
        if !self.known_true.contains(&flag) {
            let flag = &builder.values()[flag].name;
            let message =
                format!("the input `{name}` may be absent, and is read outside the `true` arm of a branch on `{flag}`");
            self.findings
                .push(Finding::error(&UNGUARDED_OPTIONAL, message).at(&name.origin));
        }
    }

    fn report_undefined(&mut self, builder: &PlanBuilder, name: &Name) {
        let values = builder.values();
        let message = format!("no value `{name}` is visible here");
        let finding = Finding::error(&UNDEFINED_VALUE, message).at(&name.origin);
        self.findings.push(match self.vanished.get(&**name) {
            Some(&gone) => finding
                .see(&values[gone].name.origin, "defined here, in a scope that has ended")
                .help("a value leaves a loop through a carried cell, and a branch through its `outputs`".to_owned()),
            None => finding.help(did_you_mean(name, self.defined.iter().map(|&id| &*values[id].name))),
        });
    }

    /// Opens a scope, which [`leave`](Self::leave) closes.
    pub fn enter(&self) -> usize {
        self.defined.len()
    }

    pub fn leave(&mut self, builder: &PlanBuilder, entered: usize) {
        for id in self.defined.drain(entered..) {
            let name = &builder.values()[id].name.text;
            if self.visible.get(name) == Some(&id) {
                self.visible.remove(name);
                self.vanished.insert(name.clone(), id);
            }
        }
    }
}
