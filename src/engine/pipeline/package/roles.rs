//! Which input of a package each flag goes to.

use crate::{
    engine::{
        pipeline::{
            Request,
            flags::{Flag, GUIDANCE, NEGATIVE_PROMPT, PROMPT, SEED, STEPS},
            values::input_named,
        },
        run::{Supplied, Supply, input_fault},
    },
    finding::{Finding, listed},
    graph::workflow::{InputSlot, Plan},
};

/// A flag goes to the first of its roles that any input has.
const ROLES: [(&Flag, &[&str]); 5] = [
    (&PROMPT, &["prompt_tokens"]),
    (&NEGATIVE_PROMPT, &["negative_prompt_tokens"]),
    (&SEED, &["seed"]),
    (&STEPS, &["max_iterations", "max_output_tokens"]),
    (&GUIDANCE, &["guidance_scale"]),
];

pub fn input_of<'a>(plan: &'a Plan, flag: &Flag) -> Result<&'a InputSlot, Finding> {
    let roles = ROLES
        .iter()
        .find(|(known, _)| *known == flag)
        .map_or(&[][..], |(_, roles)| roles);
    let with_role = |role: &&str| {
        plan.inputs
            .iter()
            .filter(|slot| slot.input.role == Some(role))
            .collect::<Vec<_>>()
    };
    let found = roles.iter().map(with_role).find(|found| !found.is_empty()).unwrap_or_default();
    if let [only] = found[..] {
        return Ok(only);
    }
    let message = format!(
        "--{} needs one input with the role `{}`; the workflow has {}",
        flag.name,
        roles[0],
        listed(found.iter().map(|slot| &slot.name))
    );
    Err(input_fault(&format!("--{}", flag.name), message).help("name the input with --input NAME=VALUE".to_owned()))
}

pub fn give(supply: &mut Supply, slot: &InputSlot, value: Supplied) -> Result<(), Finding> {
    match supply.insert(slot.name.to_string(), value) {
        None => Ok(()),
        Some(_) => Err(input_fault(&slot.name, format!("the input `{}` is given twice", slot.name))),
    }
}

/// A flag and an `--input` may mean the same input, so setting either one drops the other.
pub fn assign(plan: &Plan, request: &mut Request, name: &str, value: String) -> Result<(), Finding> {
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
    for (other, roles) in ROLES {
        if slot.input.role.is_some_and(|role| roles.contains(&role)) {
            request.remove_flag(other);
        }
    }
    match flag {
        Some(flag) => request.set_flag(flag, value)?,
        None => request.set_input(&slot.name, value),
    }
    Ok(())
}
