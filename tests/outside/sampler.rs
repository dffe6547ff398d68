//! The logits processors and their order, on a decoder whose logits are a table's row for the last token.
//!
//! `fixtures/scripts/sampler_answers.py` gets the answers from transformers' `generate`.

use std::fs;

use proptest::{collection::vec, prelude::*};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    graphs::{F32, Graph, I64},
    support::{Scratch, fixture, seeded},
};

/// As many as the candidates that a run keeps, so that those are the whole distribution.
const VOCABULARY: usize = 8;
const DRAWS: usize = 250;

type Row = [f32; VOCABULARY];

#[derive(Deserialize)]
struct Answers {
    table: Vec<Row>,
    greedy: Vec<Greedy>,
    row: Row,
    sampled: Vec<Sampled>,
}

#[derive(Deserialize)]
struct Greedy {
    prompt: Vec<i64>,
    settings: Value,
    tokens: Vec<i64>,
    probabilities: Vec<Row>,
}

#[derive(Deserialize)]
struct Sampled {
    prompt: Vec<i64>,
    settings: Value,
    /// How often each token is drawn, in the long run.
    shares: Row,
}

struct Generated {
    tokens: Vec<i64>,
    /// For each step, by token.
    probabilities: Vec<Row>,
    chosen_probabilities: Vec<f32>,
    entropies: Vec<f32>,
}

fn answers() -> Answers {
    serde_json::from_slice(&fs::read(fixture("text/sampler.json")).unwrap()).unwrap()
}

fn generate(table: &[Row], prompt: &[i64], settings: &Value, flags: &[&str]) -> Generated {
    let folder = Scratch::empty();
    folder.write("tokenizer.json", fs::read(fixture("stories/tokenizer.json")).unwrap());
    folder.write("config.json", "{}");
    folder.write("generation_config.json", settings.to_string());
    Graph::default()
        .input("input_ids", I64, "1 length")
        .constant("table", F32, &[VOCABULARY, VOCABULARY], table.as_flattened())
        .node("logits = Gather table input_ids")
        .result("logits", F32, "1 length 8")
        .save_binary(&folder, "model");
    let prompt = format!("prompt_tokens=[{prompt:?}]");
    folder.run(&[&["--input", &prompt], flags].concat()).succeeds();

    let floats = |name: &str| folder.array::<f32>(&format!("out/{name}.npy")).1;
    let tokens = folder.integers("tokens");
    let mut probabilities = vec![Row::default(); tokens.len()];
    let candidates = folder.integers("candidates").into_iter().zip(floats("candidate_probabilities"));
    for (index, (token, probability)) in candidates.enumerate() {
        probabilities[index / VOCABULARY][token as usize] = probability;
    }
    Generated {
        tokens,
        probabilities,
        chosen_probabilities: floats("probabilities"),
        entropies: floats("entropies"),
    }
}

#[test]
fn each_penalty_and_ban_gives_the_probabilities_of_transformers() {
    let answers = answers();
    for Greedy { prompt, settings, tokens, probabilities } in answers.greedy {
        let ours = generate(&answers.table, &prompt, &settings, &[]);
        assert_eq!(ours.tokens, tokens, "{prompt:?} {settings}");
        let mut pairs = ours.probabilities.as_flattened().iter().zip(probabilities.as_flattened());
        assert!(
            pairs.all(|(a, b)| (a - b).abs() < 1e-5),
            "{prompt:?} {settings}: {:?}",
            ours.probabilities
        );
    }
}

#[test]
fn tokens_are_drawn_as_often_as_transformers_would() {
    let answers = answers();
    let flags = ["--sample", "--max-new-tokens", &DRAWS.to_string()];
    for Sampled { prompt, settings, shares } in answers.sampled {
        let tokens = generate(&[answers.row; VOCABULARY], &prompt, &settings, &flags).tokens;
        for (token, share) in (0..).zip(shares) {
            let count = tokens.iter().filter(|&&drawn| drawn == token).count();
            let expected = share * DRAWS as f32;
            let deviation = (expected * (1.0 - share)).sqrt();
            let is_plausible = (count as f32 - expected).abs() <= 3.0 * deviation;
            assert!(is_plausible, "{settings}: token {token} came {count} times, and not about {expected}");
        }
    }
}

#[test]
fn top_k_keeps_a_token_that_ties_with_its_last() {
    let row = [2.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    let flags = ["--top-k", "2", "--max-new-tokens", &DRAWS.to_string()];
    let mut tokens = generate(&[row; VOCABULARY], &[0], &json!({}), &flags).tokens;
    tokens.sort_unstable();
    tokens.dedup();
    assert_eq!(tokens, [0, 1, 2]);
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn a_drawn_token_keeps_every_rule(
        table in vec(prop::array::uniform8(-4.0_f32..4.0), VOCABULARY),
        prompt in vec(0..VOCABULARY as i64, 1..4),
        suppressed in 0..VOCABULARY as i64,
        penalty in 0.5..2.0,
        temperature in 0.3..5.0,
        top_k in 1..=VOCABULARY,
        seed in any::<u32>(),
    ) {
        let settings = json!({
            "suppress_tokens": [suppressed],
            "no_repeat_ngram_size": 2,
            "repetition_penalty": penalty,
            "temperature": temperature,
            "top_k": top_k,
            // So few that the bans always leave a token.
            "max_new_tokens": 5,
        });
        let ours = generate(&table, &prompt, &settings, &["--sample", "--seed", &seed.to_string()]);
        prop_assert_eq!(ours.tokens.len(), 5);
        let mut text = prompt;
        for (step, &token) in ours.tokens.iter().enumerate() {
            let pair = [text[text.len() - 1], token];
            prop_assert!(text.windows(2).all(|earlier| earlier != pair), "{:?} comes twice", pair);
            prop_assert_ne!(token, suppressed);
            text.push(token);

            let row = ours.probabilities[step];
            let chosen = row[token as usize];
            let likelier = row.iter().filter(|&&other| other > chosen).count();
            let entropy: f32 = row.iter().filter(|&&p| p > 0.0).map(|p| -p * p.ln()).sum();
            prop_assert!(likelier < top_k);
            prop_assert!((row.iter().sum::<f32>() - 1.0).abs() < 1e-5);
            prop_assert_eq!(ours.chosen_probabilities[step], chosen);
            prop_assert!((ours.entropies[step] - entropy).abs() < 1e-4);
        }
    }
}
