//! Exports against the answers of diffusers' own pipelines, which `fixtures/scripts/export_answers.py` writes.

use std::{collections::BTreeMap, fs};

use serde::Deserialize;
use serde_json::json;

use crate::support::{Scratch, call, fixture};

#[derive(Deserialize)]
struct Case {
    name: String,
    /// The fixture whose files replace those of `export`.
    folder: String,
    flags: Vec<String>,
    /// The file of each input.
    inputs: BTreeMap<String, String>,
}

fn assert_matches_diffusers(case: &Case) {
    let answers = fixture("export-answers");
    let export = Scratch::of("export").overlaid_with(&case.folder);
    let record = export.path("a.run");
    let mut flags = case.flags.clone();
    flags.push(format!("--record={record}"));
    flags.extend(
        case.inputs
            .iter()
            .map(|(name, file)| format!("--input={name}={answers}/{file}")),
    );
    export.run(&flags.iter().map(String::as_str).collect::<Vec<_>>()).succeeds();

    let expected = format!("{answers}/{}.npz", case.name);
    let compared = call(&["diff", &record, &expected, "--atol", "1e-3", "--rtol", "1e-4"]);
    assert_eq!(compared.status, 0, "{}: {:#}", case.name, compared.json);
    assert_eq!(compared.json["unused"], json!([]), "{}", case.name);
}

fn assert_family_matches_diffusers(folder: &str) {
    let listing = fs::read_to_string(fixture("export-answers/cases.json")).unwrap();
    let mut cases: Vec<Case> = serde_json::from_str(&listing).unwrap();
    cases.retain(|case| case.folder == folder);
    assert!(!cases.is_empty());
    cases.iter().for_each(assert_matches_diffusers);
}

#[test]
fn each_scheduler_matches_with_each_prediction_type_and_with_karras_sigmas() {
    assert_family_matches_diffusers("export");
}

#[test]
fn sdxl_matches_with_each_kind_of_negative_prompt() {
    assert_family_matches_diffusers("export-sdxl");
}

#[test]
fn a_latent_consistency_model_matches() {
    assert_family_matches_diffusers("export-lcm");
}
