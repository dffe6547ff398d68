//! Whisper: its prompt, genai's export of it, and the WAV files that it hears.

use std::fs;

use serde_json::{Value, json};

use crate::{
    graphs::{F32, Graph, I64},
    support::{Answer, Scratch, fixture},
};

const SPECIALS: [&str; 6] = [
    "startoftranscript",
    "en",
    "fr",
    "translate",
    "transcribe",
    "notimestamps",
];
const START: i64 = 376;
const ENGLISH: i64 = 377;
const FRENCH: i64 = 378;
const TRANSLATE: i64 = 379;
const TRANSCRIBE: i64 = 380;
const NO_TIMESTAMPS: i64 = 381;
const VOCABULARY: usize = 382;
const FAVOURITE: i64 = 74;
const BANDS: usize = 80;

fn with_tokenizer() -> Scratch {
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(fixture("stories/tokenizer.json")).unwrap()).unwrap();
    let added = tokenizer["added_tokens"].as_array_mut().unwrap();
    for (name, id) in SPECIALS.iter().zip(START..) {
        let mut token = added[0].clone();
        token["id"] = id.into();
        token["content"] = format!("<|{name}|>").into();
        added.push(token);
    }
    let folder = Scratch::empty();
    folder.write("tokenizer.json", tokenizer.to_string());
    folder.write("plain.wav", plain_wav());
    folder
}

/// Its output is the mean of each band.
fn encoder(input: &str, output: &str) -> Graph {
    Graph::default()
        .input(input, F32, "1 80 3000")
        .ints("last", &[-1])
        .node(&format!("means = ReduceMean {input} last"))
        .node(&format!("{output} = Transpose means perm=[0,2,1]"))
        .result(output, F32, "1 1 80")
}

/// It likes one token best, and of the languages French. What it hears is added to the first logits.
fn decoder(heard: &str) -> Graph {
    let mut likes = vec![0.0; VOCABULARY];
    likes[FAVOURITE as usize] = 9.0;
    likes[FRENCH as usize] = 5.0;
    Graph::default()
        .input("input_ids", I64, "1 new")
        .input(heard, F32, "1 1 80")
        .constant("likes", F32, &[1, VOCABULARY], &likes)
        .ints("pads", &[0, 0, 0, 0, 0, (VOCABULARY - BANDS) as i64])
        .node("zeros = Sub input_ids input_ids")
        .node("rows = Gather likes zeros")
        .node(&format!("padded = Pad {heard} pads"))
        .node("logits = Add rows padded")
        .result("logits", F32, "1 new 382")
}

fn optimum_whisper(settings: Value) -> Scratch {
    let folder = with_tokenizer();
    encoder("input_features", "last_hidden_state").save_binary(&folder, "encoder_model");
    decoder("encoder_hidden_states").save_binary(&folder, "decoder_model");
    folder.write("config.json", "{}");
    let mut generation = json!({
        "decoder_start_token_id": START,
        "lang_to_id": {"<|en|>": ENGLISH, "<|fr|>": FRENCH},
        "task_to_id": {"transcribe": TRANSCRIBE, "translate": TRANSLATE},
        "no_timestamps_token_id": NO_TIMESTAMPS,
    });
    for (key, value) in settings.as_object().unwrap() {
        generation[key] = value.clone();
    }
    folder.write("generation_config.json", generation.to_string());
    folder
}

fn hear(folder: &Scratch, file: &str, flags: &[&str]) -> Answer {
    folder.run(&[&["--audio", &folder.path(file), "--max-new-tokens", "2"], flags].concat())
}

#[test]
fn the_language_and_the_task_follow_transformers() {
    let forced = json!({"forced_decoder_ids": [[1, null], [2, TRANSLATE]]});
    let cases: [(Value, &[&str], &[i64]); 8] = [
        (json!({}), &[], &[FRENCH]),
        (json!({}), &["--language", "English"], &[ENGLISH, TRANSCRIBE]),
        (json!({"language": "<|en|>"}), &[], &[ENGLISH, TRANSCRIBE]),
        (
            json!({"language": "english", "task": "translate"}),
            &["--language", "fr"],
            &[FRENCH, TRANSLATE],
        ),
        (json!({}), &["--generation-config", "task=translate"], &[FRENCH, TRANSLATE]),
        (forced.clone(), &[], &[FRENCH, TRANSLATE]),
        (forced, &["--language", "en"], &[ENGLISH, TRANSCRIBE]),
        (json!({"is_multilingual": false, "lang_to_id": null}), &[], &[]),
    ];
    for (settings, flags, middle) in cases {
        let folder = optimum_whisper(settings.clone());
        hear(&folder, "plain.wav", flags).succeeds();
        let prompt = [&[START], middle, &[NO_TIMESTAMPS]].concat();
        assert_eq!(folder.integers("prompt_tokens"), prompt, "{settings} {flags:?}");
    }
}

#[test]
fn max_length_counts_the_prompt() {
    let folder = optimum_whisper(json!({"max_length": 8}));
    folder
        .run(&["--audio", &folder.path("plain.wav"), "--language", "en"])
        .succeeds();
    assert_eq!(folder.integers("tokens"), [FAVOURITE; 4]);
}

#[test]
fn a_language_or_task_that_the_model_lacks_is_refused() {
    let folder = optimum_whisper(json!({}));
    hear(&folder, "plain.wav", &["--language", "german"]).fails("text/setting", &["german", "fr"]);
    hear(&folder, "plain.wav", &["--generation-config", "task=sing"]).fails("text/setting", &["sing"]);
    let english = optimum_whisper(json!({"is_multilingual": false}));
    hear(&english, "plain.wav", &["--language", "fr"]).fails("text/setting", &["English-only"]);
}

#[test]
fn in_genais_export_the_encoder_makes_the_cache_of_cross_attention() {
    let folder = with_tokenizer();
    encoder("audio_features", "present_key_cross_0").save_binary(&folder, "encoder");
    decoder("past_key_cross_0").save_binary(&folder, "decoder");
    let model = json!({
        "bos_token_id": 0,
        "encoder": {"filename": "encoder.onnx", "outputs": {"cross_present_key_names": "present_key_cross_%d"}},
        "decoder": {"filename": "decoder.onnx", "inputs": {"cross_past_key_names": "past_key_cross_%d"}},
    });
    folder.write("genai_config.json", json!({"model": model}).to_string());
    hear(&folder, "plain.wav", &[]).succeeds();
    assert_eq!(folder.integers("prompt_tokens"), [START, FRENCH, TRANSCRIBE, NO_TIMESTAMPS]);
    assert_eq!(folder.integers("tokens"), [FAVOURITE; 2]);
}

const PCM: u16 = 1;
const FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xfffe;

fn chunk_of_length(name: &[u8; 4], length: u32, body: &[u8]) -> Vec<u8> {
    [name, &length.to_le_bytes()[..], body, &vec![0; body.len() % 2]].concat()
}

fn chunk(name: &[u8; 4], body: &[u8]) -> Vec<u8> {
    chunk_of_length(name, body.len() as u32, body)
}

fn wav(chunks: &[Vec<u8>]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE", &chunks.concat()[..]].concat())
}

fn format(kind: u16, channels: u16, frame_bytes: u16, bits: u16, extension: &[u8]) -> Vec<u8> {
    let counts = [kind, channels].map(u16::to_le_bytes).concat();
    let rates = [16_000, 16_000 * u32::from(frame_bytes)].map(u32::to_le_bytes).concat();
    let sizes = [frame_bytes, bits].map(u16::to_le_bytes).concat();
    chunk(b"fmt ", &[&counts, &rates, &sizes, extension].concat())
}

fn extension(valid_bits: u8, speakers: u32) -> Vec<u8> {
    let pcm = hex::decode("0100000000001000800000aa00389b71").unwrap();
    [&[22, 0, valid_bits, 0], &speakers.to_le_bytes()[..], &pcm].concat()
}

/// A second of a tone.
fn samples<const N: usize>(encode: impl Fn(i16) -> [u8; N]) -> Vec<u8> {
    let tone = (0..16_000).map(|index| (8000.0 * (f64::from(index) * 0.2).sin()) as i16);
    tone.flat_map(encode).collect()
}

fn plain_wav() -> Vec<u8> {
    wav(&[format(PCM, 1, 2, 16, &[]), chunk(b"data", &samples(i16::to_le_bytes))])
}

#[test]
fn the_same_sound_is_heard_in_each_kind_of_wav() {
    let mono = format(PCM, 1, 2, 16, &[]);
    let shorts = samples(i16::to_le_bytes);
    let piped = |file_length: u32, data_length: u32| {
        let chunks = [b"WAVE", &mono[..], &chunk_of_length(b"data", data_length, &shorts)].concat();
        chunk_of_length(b"RIFF", file_length, &chunks)
    };
    let in_high_bits = chunk(b"data", &samples(|sample| (i32::from(sample) << 16).to_le_bytes()));
    let doubles = chunk(b"data", &samples(|sample| (f64::from(sample) / 32768.0).to_le_bytes()));
    let doubled_on_left = chunk(b"data", &samples(|sample| u32::from((sample * 2) as u16).to_le_bytes()));
    let all_speakers = extension(16, 1 << 31);
    let tag = chunk(b"LIST", b"INFOodd");
    let files = [
        ("24 bits in 32", wav(&[format(EXTENSIBLE, 1, 4, 32, &extension(24, 4)), in_high_bits])),
        ("12 bits in 16", wav(&[format(PCM, 1, 2, 12, &[]), chunk(b"data", &shorts)])),
        ("float64", wav(&[format(FLOAT, 1, 8, 64, &[]), doubles])),
        ("stereo", wav(&[format(EXTENSIBLE, 2, 4, 16, &all_speakers), doubled_on_left])),
        ("tags", wav(&[mono.clone(), tag.clone(), chunk(b"data", &shorts), tag])),
        ("piped by sox", piped(0x7fff_f024, 0x7fff_f000)),
        ("piped by ffmpeg", piped(u32::MAX, u32::MAX)),
        ("piped with lengths of zero", piped(0, 0)),
    ];
    let folder = optimum_whisper(json!({}));
    let logits = |file: &str| {
        hear(&folder, file, &["--strict"]).succeeds();
        folder.array::<f32>("out/logits.npy").1
    };
    let plain = logits("plain.wav");
    for (kind, file) in files {
        folder.write("other.wav", file);
        assert_eq!(logits("other.wav"), plain, "{kind}");
    }
}

#[test]
fn sound_that_is_not_heard_as_it_is_meant_is_refused_or_unchecked() {
    let folder = optimum_whisper(json!({}));
    let data = chunk(b"data", &samples(|sample| (i32::from(sample) << 8).to_le_bytes()));
    let refused = [
        (wav(&[format(PCM, 1, 4, 24, &[]), data.clone()]), "4 bytes for a frame of 24 bits"),
        (wav(&[format(PCM, 40_000, 4, 32, &[]), data]), "40000 channels"),
        (
            wav(&[format(PCM, 1, 2, 16, &[]), chunk(b"data", &[]), chunk(b"LIST", b"INFO")]),
            "no samples",
        ),
        (b"ID3 and an MP3".to_vec(), "ffmpeg"),
    ];
    for (file, why) in refused {
        folder.write("other.wav", file);
        hear(&folder, "other.wav", &[]).fails("text/audio", &[why]);
    }
    folder.write("cut.wav", &plain_wav()[..16_044]);
    assert!(
        hear(&folder, "cut.wav", &[]).json["unchecked"]
            .to_string()
            .contains("after 0.5 s")
    );
    let long = chunk(b"data", &samples(i16::to_le_bytes).repeat(40));
    folder.write("long.wav", wav(&[format(PCM, 1, 2, 16, &[]), long]));
    let heard = hear(&folder, "long.wav", &[]).succeeds();
    assert!(heard.json["unchecked"].to_string().contains("40.0 s"));
}
