use std::fs;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{support::*, terminal::Terminal};

const MANIFEST: &str = "manifest.json";

fn manifest_of(scratch: &Scratch) -> Value {
    serde_json::from_str(&scratch.text(MANIFEST)).unwrap()
}

/// Writes the manifest, and has the program seal it.
fn seal(scratch: &Scratch, manifest: &Value) -> String {
    let path = scratch.write(MANIFEST, manifest.to_string());
    call(&["seal", &path, "--write", &path]);
    path
}

fn verify(scratch: &Scratch) -> Answer {
    call(&["check", &scratch.path(MANIFEST), "--artifacts", scratch.root()])
}

fn blamed(answer: &Answer) -> Vec<&str> {
    answer.json["nodes"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, node)| node["verdict"] == "differs")
        .map(|(id, _)| &**id)
        .collect()
}

fn flip(scratch: &Scratch, file: &str, offset: u64) {
    let mut bytes = fs::read(scratch.path(file)).unwrap();
    bytes[offset as usize] ^= 0x40;
    scratch.write(file, bytes);
}

#[test]
fn every_transform_is_replayed_to_its_digests() {
    let answer = verify(&Scratch::of("every-transform")).succeeds();
    assert!(
        answer.json["nodes"]
            .as_object()
            .unwrap()
            .values()
            .all(|node| node["verdict"] == "verified"),
        "{:#}",
        answer.json["findings"]
    );
}

#[test]
fn the_demo_is_true_from_checkpoint_to_graphs() {
    let answer = call(&["check", &fixture("shapes"), "--artifacts", &fixture("shapes")]).succeeds();
    assert_eq!(answer.json["findings"], json!([]));
    let other = call(&[
        "check",
        &fixture("shapes"),
        "--manifest",
        &fixture("every-transform/manifest.json"),
    ])
    .succeeds();
    assert_eq!(other.rules("warning"), ["weights/no-lineage"]);
    assert!(other.json["findings"].to_string().contains("unet.conv_in.weight"));
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn damage_is_blamed_on_its_own_node_alone(node: prop::sample::Index, byte: prop::sample::Index) {
        let scratch = Scratch::of("every-transform");
        let manifest = manifest_of(&scratch);
        let stored: Vec<_> = manifest["nodes"].as_array().unwrap().iter().filter(|node| node["artifact_region"].is_object()).collect();
        let (node, number) = (node.get(&stored), |value: &Value| value.as_u64().unwrap());
        let (region, id) = (&node["artifact_region"], node["node_id"].as_str().unwrap());
        flip(&scratch, region["artifact_id"].as_str().unwrap(), number(&region["byte_offset"]) + byte.index(number(&region["byte_len"]) as usize) as u64);
        let answer = verify(&scratch);
        prop_assert_eq!(blamed(&answer), [id]);
        let (offset, findings) = (format!("offset {}", region["byte_offset"]), &answer.json["findings"]);
        prop_assert!(findings[0]["message"].as_str().unwrap().contains(&offset));
        prop_assert_eq!((&findings[1]["rule"], &findings[1]["follows"]), (&json!("bytes/artifact-differs"), &json!(0)));
    }

    #[test]
    fn no_false_number_or_id_crashes_verifying(edits in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 1..40)) {
        let scratch = Scratch::of("every-transform");
        let text = manifest_of(&scratch).to_string();
        let mut tokens: Vec<_> = text.split_inclusive([',', '[', ']', '}']).flat_map(|part| <[&str; 2]>::from(part.split_at(part.find("\":").map_or(0, |at| at + 2)))).collect();
        let kind = |token: &str| (token.bytes().next().map(|byte| byte.is_ascii_digit()), token.bytes().last(), token.contains(":blk"));
        let changeable: Vec<_> = (0..tokens.len()).filter(|&at| kind(tokens[at]).0 == Some(true) || (kind(tokens[at]).2 && !tokens[at].contains("\":"))).collect();
        for [to, from] in edits {
            let to = *to.get(&changeable);
            let alike: Vec<_> = changeable.iter().filter(|&&at| kind(tokens[at]) == kind(tokens[to])).collect();
            tokens[to] = tokens[**from.get(&alike)];
        }
        scratch.write(MANIFEST, tokens.concat());
        let answer = verify(&scratch);
        prop_assert_eq!(answer.status == 0, answer.rules("error").is_empty());
    }
}

#[test]
fn artifacts_are_found_by_content_and_missed_by_name() {
    let scratch = Scratch::of("every-transform");
    let gguf = fs::read(scratch.path("model.gguf")).unwrap();
    scratch.write("model.gguf", &gguf[..gguf.len() - 700]);
    let answer = verify(&scratch).fails("bytes/artifact-differs", &["700 bytes short"]);
    assert_eq!((blamed(&answer).len(), answer.rules("warning")), (0, vec!["bytes/unchecked"]));
    fs::remove_file(scratch.path("model.gguf")).unwrap();
    verify(&scratch).fails("bytes/artifact-missing", &["model.gguf"]);
    scratch.write("blobs/0a1b", gguf);
    verify(&scratch).succeeds();
}

#[test]
fn a_false_claim_is_told_from_damage() {
    let with = |change: fn(&mut Value), rule: &str| {
        let scratch = Scratch::of("every-transform");
        let mut manifest = manifest_of(&scratch);
        change(&mut manifest);
        seal(&scratch, &manifest);
        assert_eq!(blamed(&verify(&scratch).fails(rule, &[])).len(), 1);
    };
    fn first<'a>(manifest: &'a mut Value, list: &str, holds: fn(&Value) -> bool) -> &'a mut Value {
        manifest[list]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .find(|item| holds(item))
            .unwrap()
    }
    with(
        |manifest| first(manifest, "nodes", |node| node["codec"]["dtype"] == "bf16")["codec"]["dtype"] = json!("f16"),
        "bytes/header-differs",
    );
    with(
        |manifest| {
            let pad = &mut first(manifest, "transforms", |edge| edge["operation"]["kind"] == "zero_pad")["operation"];
            (pad["before"], pad["after"]) =
                (json!(pad["before"].as_u64().unwrap() + 1), json!(pad["after"].as_u64().unwrap() - 1));
        },
        "bytes/replay-differs",
    );
}

#[test]
fn consequences_are_grouped_and_each_fault_has_its_place() {
    let answer = call(&["check", &fixture("refused-manifest.json")]);
    let findings = answer.json["findings"].as_array().unwrap();
    let roots: Vec<_> = findings.iter().filter(|finding| finding.get("follows").is_none()).collect();
    assert_eq!(
        roots.iter().map(|root| &root["rule"]).collect::<Vec<_>>(),
        ["manifest/edge-unknown-input", "manifest/edge-values-changed"]
    );
    assert!(findings.len() > 4 && roots[1]["expected"] != roots[1]["found"]);
    let (text, at) = (fs::read_to_string(fixture("refused-manifest.json")).unwrap(), |key: &str| {
        roots[0][key].as_u64().unwrap() as usize - 1
    });
    assert!(text.lines().nth(at("line")).unwrap()[at("column")..].starts_with("\"cvt:unet.time_in.wieght\""));
}

#[test]
fn sealing_gives_the_canonical_text() {
    let (scratch, canonical) = (
        Scratch::empty(),
        fs::read_to_string(fixture("shapes/tensor_execution_manifest.json")).unwrap(),
    );
    let mut manifest: Value = serde_json::from_str(&canonical).unwrap();
    manifest["nodes"].as_array_mut().unwrap().reverse();
    manifest["manifest_sha256"] = json!("");
    let path = scratch.write(MANIFEST, format!("{manifest:#}").replace('\n', "\r\n"));
    call(&["check", &path]).fails("manifest/seal-format", &[]);
    call(&["seal", &path, "--write", &path]).succeeds();
    assert!(scratch.text(MANIFEST) == canonical);
    let stored = ["--stored", "sto:unet.time_out.weight"];
    assert_eq!(
        call(&[&["digest", &path], &stored[..], &stored].concat()).json["stored_payload_bytes"],
        64 * 2 * 34
    );
    call(&["digest", &path, "--stored", "src:unet.time_out.weight"]).fails("manifest/no-such-item", &["not stored"]);
    assert_eq!(
        call(&["slice", &path, "unet.conv_in.bias"]).json["nodes"]
            .as_array()
            .unwrap()
            .len(),
        10
    );
}

/// Also fails if a dependency turns on a feature of serde_json that changes how numbers are read or keys ordered.
#[test]
fn the_surprising_refusals_name_their_cause() {
    let scratch = Scratch::of("every-transform");
    let (text, mut manifest) = (scratch.text(MANIFEST), manifest_of(&scratch));
    for (evidence, cause) in [
        ("[0.9452706955539223]", "reads floats inexactly"),
        (r#"{"b":1,"a":1}"#, "sorted keys"),
    ] {
        let binding = manifest["operations"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .find(|binding| binding["capability"]["kind"] == "ggml")
            .unwrap();
        binding["capability"]["request"]["canonical_json"] = json!(evidence);
        assert!(
            call(&["check", &seal(&scratch, &manifest)]).json["findings"]
                .to_string()
                .contains(cause)
        );
    }
    for (content, cause) in [
        (format!("\u{feff}{text}"), "byte order mark"),
        (text[..5000].to_owned(), "cut short"),
        (String::new(), "empty"),
    ] {
        call(&["check", &scratch.write(MANIFEST, content)]).fails("manifest/json-syntax", &[cause]);
    }
}

#[test]
fn a_very_long_chain_with_a_cycle_is_judged_and_verified() {
    const LINKS: usize = 20_000;
    let scratch = Scratch::of("every-transform");
    let mut manifest = manifest_of(&scratch);
    let find =
        |list: &str, holds: fn(&&Value) -> bool| manifest[list].as_array().unwrap().iter().find(holds).unwrap().clone();
    let (mut node, mut edge) = (
        find("nodes", |node| node["stage"] == "converted"),
        find("transforms", |edge| edge["operation"]["kind"] == "f16_roundtrip"),
    );
    for link in 0..LINKS {
        (edge["edge_id"], edge["inputs"][0]["node_id"]) = (json!(link.to_string()), node["node_id"].clone());
        (node["node_id"], edge["outputs"][0]["node_id"]) = (json!(link.to_string()), json!(link.to_string()));
        manifest["nodes"].as_array_mut().unwrap().push(node.clone());
        manifest["transforms"].as_array_mut().unwrap().push(edge.clone());
    }
    seal(&scratch, &manifest);
    assert!(verify(&scratch).rules("error").iter().all(|rule| rule.starts_with("bytes/")));
    let edges = manifest["transforms"].as_array_mut().unwrap();
    let first = edges.len() - LINKS;
    edges[first]["inputs"][0]["node_id"] = node["node_id"].clone();
    let answer = call(&["check", &scratch.write(MANIFEST, manifest.to_string())]);
    assert_eq!(
        answer.json["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["rule"] == "manifest/cycle")
            .count(),
        LINKS
    );
}

#[test]
fn from_a_refusal_to_the_node_at_fault() {
    let mut terminal = Terminal::open(&[&fixture("refused-manifest.json")]);
    terminal
        .see("edge-unknown-input")
        .press("/values-changed\r")
        .see("expected")
        .press("\r")
        .see("Slice of unet.time_out.weight");
    terminal
        .see("sto:unet.time_out.weight → lod:unet.time_out.weight")
        .see("≠")
        .see("✗◇   gguf_dequantize");
    terminal
        .press(&format!(":verify {}\r", fixture("shapes")))
        .see("1 differing")
        .press("\x7f")
        .see("Explanation");
}

#[test]
fn from_the_unet_invocation_to_a_checkpoint_tensor() {
    let mut terminal = Terminal::open(&["demo"]);
    terminal
        .see("paused")
        .press(":step 5\r")
        .see("Next: unet")
        .press("L")
        .see("0 with no lineage")
        .press("time_out.w\r");
    terminal
        .see("Slice of unet.time_out.weight")
        .see("f32[64,64], 16 KiB")
        .press("hh")
        .see("model.gguf")
        .press("k\r")
        .see("signal to noise");
    terminal
        .press("hhh")
        .see("model.safetensors")
        .see("bf16[64,64]")
        .press("\r")
        .see("src:unet.time_out.weight  float32[64,64]");
    terminal
        .press("\x7fv")
        .see("0 differing")
        .press("fq8_0 -protected\r")
        .see("Sources: q8_0")
        .press("\x7f")
        .see("Next: unet");
}

#[test]
fn escape_shows_the_sources_that_a_filter_has_hidden() {
    let mut terminal = Terminal::open(&[&fixture("refused-manifest.json")]);
    terminal
        .see("edge-unknown-input")
        .press("2:filter finding\r")
        .see("Sources: finding");
    terminal.press("jj").see("Slice of unet.time_out.weight");
    terminal.press("\x1b").see("3 of 3 sources").see("conv_in.weight");
    assert!(
        terminal.text().contains("Slice of unet.time_out.weight"),
        "the cursor stays on its source"
    );
}
