//! Which input of a package each flag goes to.

use crate::{
    engine::{
        pipeline::{
            Request, RequestError,
            flags::{AUDIO, Flag, GUIDANCE, IMAGE, NEGATIVE_PROMPT, PROMPT, SEED, STEPS},
            values::input_named,
        },
        run::{Supplied, Supply},
    },
    format::workflow::InputRole,
    graph::workflow::{InputSlot, Plan},
};

/// A flag goes to the first of its roles that any input has.
const ROLES: [(&Flag, &[InputRole]); 7] = [
    (&PROMPT, &[InputRole::PromptTokens]),
    (&NEGATIVE_PROMPT, &[InputRole::NegativePromptTokens]),
    (&SEED, &[InputRole::Seed]),
    (&STEPS, &[InputRole::MaxIterations, InputRole::MaxOutputTokens]),
    (&GUIDANCE, &[InputRole::GuidanceScale]),
    (&IMAGE, &[InputRole::Media]),
    (&AUDIO, &[InputRole::Media]),
];

/// The flag whose roles include that of this input.
pub fn flag_of(slot: &InputSlot) -> Option<&'static Flag> {
    let role = slot.input.role?;
    ROLES.iter().find(|(_, roles)| roles.contains(&role)).map(|&(flag, _)| flag)
}

pub fn input_of<'a>(plan: &'a Plan, flag: &Flag) -> Result<&'a InputSlot, RequestError> {
    let (_, roles) = ROLES
        .iter()
        .find(|(known, _)| *known == flag)
        .expect("each flag of a package has roles");
    let with_role = |&role: &InputRole| Vec::from_iter(plan.inputs.iter().filter(|slot| slot.input.role == Some(role)));
    let found = roles.iter().map(with_role).find(|found| !found.is_empty()).unwrap_or_default();
    if let [only] = found[..] {
        return Ok(only);
    }
    let found = found.iter().map(|slot| slot.name.to_string()).collect();
    Err(RequestError::Role { flag: flag.name, role: roles[0].word(), found })
}

pub fn give(supply: &mut Supply, slot: &InputSlot, value: Supplied) -> Result<(), RequestError> {
    match supply.insert(slot.name.to_string(), value) {
        None => Ok(()),
        Some(_) => Err(RequestError::GivenTwice { name: slot.name.to_string() }),
    }
}

/// A flag and an `--input` may mean the same input, so setting either one drops the other.
pub fn assign(plan: &Plan, request: &mut Request, name: &str, value: String) -> Result<(), RequestError> {
    let flag = ROLES.iter().map(|&(flag, _)| flag).find(|flag| flag.name == name);
    let (slot, flag) = match flag.map(|flag| input_of(plan, flag)) {
        Some(Ok(slot)) => (slot, flag),
        // An input may be named like a flag without having its role.
        Some(Err(fault)) => (input_named(plan, name).or(Err(fault))?, None),
        None => (input_named(plan, name)?, None),
    };
    request
        .inputs
        .retain(|(other, _)| input_named(plan, other).is_ok_and(|other| other.name != slot.name));
    for (other, _) in ROLES
        .iter()
        .filter(|(_, roles)| slot.input.role.is_some_and(|role| roles.contains(&role)))
    {
        request.remove_flag(other);
    }
    match flag {
        Some(flag) => request.set_flag(flag, value)?,
        None => request.set_input(&slot.name, value),
    }
    Ok(())
}
