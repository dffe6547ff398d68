//! A package's adapters: host code that the workflow names by its ABI.
//!
//! The sections that describe one are read only when it is reached, since declaring an adapter is harmless.

mod grammar;
mod overlay;
mod pictures;
mod recipe;
mod sounds;
mod telemetry;

use std::sync::Arc;

use crate::{
    engine::run::{Backend, Ports, RunError, Sessions},
    finding::listed,
    format::{workflow::ComponentContract, yaml::Node},
    tensor::Tensor,
};

const PREFIX: &str = "onnx-genai.";
const VERSION: &str = "1";

/// Makes the backend from the whole metadata file.
type Make = fn(&Node) -> Arc<dyn Backend>;

const ADAPTERS: [(&str, Make); 5] = [
    ("audio-preprocess", |file| {
        Arc::new(sounds::Preprocess(recipe::Section::of(file, "audio")))
    }),
    ("grammar-guidance", |_| Arc::new(grammar::Grammar)),
    ("image-preprocess", |file| {
        Arc::new(pictures::Preprocess(recipe::Section::of(file, "image")))
    }),
    ("parameter-overlay", |file| Arc::new(overlay::Overlay::of(file))),
    ("telemetry", |_| Arc::new(telemetry::Clock)),
];

pub fn backend(abi: &str, version: &str, file: &Node) -> Arc<dyn Backend> {
    let is_named = |&(name, _): &(&str, Make)| abi.strip_prefix(PREFIX) == Some(name) && version == VERSION;
    match ADAPTERS.into_iter().find(is_named) {
        Some((_, make)) => make(file),
        None => Arc::new(Unimplemented),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("this ABI is not implemented here; version {VERSION} of {} is", listed(ADAPTERS.map(|(name, _)| name)))]
struct Unimplemented;

impl Backend for Unimplemented {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        Err(ports.adapter_error(Self))
    }
}

#[derive(Debug, thiserror::Error)]
enum RoleError {
    #[error("it has no `contract` to say which port is which")]
    NoContract,
    #[error("no port is bound for `{0}`")]
    Unbound(&'static str),
    #[error("it gives only `{role}`, and the step also binds the port `{port}`")]
    OtherOutput { role: &'static str, port: String },
}

/// An invocation's ports by the roles that the component's contract gives them.
struct Roles<'a> {
    ports: &'a Ports<'a>,
    contract: &'a ComponentContract,
}

impl<'a> Roles<'a> {
    fn of(ports: &'a Ports<'a>) -> Result<Self, RoleError> {
        let contract = ports.declaration().contract.as_ref().ok_or(RoleError::NoContract)?;
        Ok(Self { ports, contract })
    }

    fn input(&self, role: &'static str) -> Result<&'a Tensor, RoleError> {
        let tensor = self.contract.bindings.get(role).and_then(|port| self.ports.input(port));
        tensor.ok_or(RoleError::Unbound(role))
    }

    /// The step's outputs, for an adapter that has one.
    fn only_output(&self, role: &'static str, tensor: &Tensor) -> Result<Vec<Tensor>, RoleError> {
        let is_its_port = |port: &str| self.contract.bindings.get(role).is_some_and(|bound| **bound == *port);
        let output = |port: &str| match is_its_port(port) {
            true => Ok(tensor.clone()),
            false => Err(RoleError::OtherOutput { role, port: port.into() }),
        };
        self.ports.output_names().map(output).collect()
    }
}
