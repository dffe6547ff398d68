//! Seeded mutation of valid files, through each reader and all that is done with what it reads. Nothing may panic.
//!
//! `FUZZ=100 cargo test --lib fuzz` runs 100 times as many cases. A failure leaves its file in the folder that it names.

use std::{
    fs,
    io::Write,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
};

use annotate_snippets::Renderer;
use fastrand::Rng;

use super::{args::LineageOptions, report};
use crate::{
    engine::{
        census::{self, CensusReport},
        context::{Context, Progress, Settings},
        debugger::Condition,
        diagnose::{
            diff::{Options, RunDiff},
            trace::gguf::GgufTrace,
        },
        pipeline::{self, PROMPT, Request},
        weights,
    },
    format::{
        npy,
        text::{Chat, ChatTemplate, Message, TextFolder},
    },
    tensor::{Tensor, compare::Tolerance},
};

const NUMBERS: [&str; 12] = [
    "0",
    "1",
    "-1",
    "2",
    "255",
    "65536",
    "2147483648",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551616",
    "1e308",
    "0.5",
];
const WORDS: [u64; 8] = [0, 1, 0x7f, 0xffff, 1 << 31, 1 << 40, i64::MAX as u64, u64::MAX];

fn cases(usual: u64) -> u64 {
    usual * std::env::var("FUZZ").map_or(1, |factor| factor.parse().unwrap())
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// Only the first `reach` bytes are changed, so that a file's weights do not soak up every change.
fn mutate(original: &[u8], reach: usize, random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len().min(reach));
        let end = (at + random.usize(1..24)).min(bytes.len());
        let digits = |from: usize| bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (range, new) = match random.u8(..16) {
            0 => (at..bytes.len(), Vec::new()),
            1 => (at..end, Vec::new()),
            2 => (
                at..at,
                original[random.usize(..original.len().min(reach))..]
                    .iter()
                    .take(end - at)
                    .copied()
                    .collect(),
            ),
            3..=5 => (
                at..(at + 8).min(end),
                WORDS[random.usize(..WORDS.len())].to_le_bytes()[..(end - at).min(8)].to_vec(),
            ),
            6..=9 if let Some(from) = (at..bytes.len()).find(|&from| digits(from) > 0) => {
                (from..from + digits(from), NUMBERS[random.usize(..NUMBERS.len())].into())
            }
            _ => (at..(at + 1).min(end), vec![bytes.get(at).map_or(0, |byte| byte ^ (1 << random.u8(..8)))]),
        };
        bytes.splice(range, new);
    }
    bytes
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target)
        } else {
            fs::write(target, fs::read(entry.path()).unwrap()).unwrap()
        }
    }
}

/// `read` is given the copied folder and the changed file in it, and says whether the file was still accepted.
fn fuzz(folder: &Path, file: &str, reach: usize, count: u64, read: impl Fn(&Path, &Path) -> bool) {
    let scratch = tempfile::tempdir().unwrap();
    copy(folder, scratch.path());
    let (path, mut refused) = (scratch.path().join(file), 0);
    let original = fs::read(&path).unwrap();
    assert!(read(scratch.path(), &path), "{file} is refused as it is");
    for seed in 0..cases(count) {
        fs::remove_file(&path).unwrap();
        fs::write(&path, mutate(&original, reach, &mut Rng::with_seed(seed))).unwrap();
        match catch_unwind(AssertUnwindSafe(|| read(scratch.path(), &path))) {
            Ok(is_accepted) => refused += u64::from(!is_accepted),
            Err(_) => panic!("seed {seed} of {file} panics; see {}", scratch.keep().display()),
        }
    }
    println!("{file}: {} inputs, {refused} refused", cases(count));
    assert!(refused > 0, "no change to {file} was noticed");
}

/// All that needs no ONNX Runtime.
fn open(path: &Path) -> bool {
    let Ok(mut opened) = (LineageOptions { manifest: None, artifacts: None })
        .opener(path, Request::default())
        .open()
    else {
        return false;
    };
    let progress = Progress::default();
    if let Some(pipeline) = opened
        .pipeline
        .clone()
        .filter(|pipeline| pipeline.program().can_start() && path.is_dir())
    {
        let mut request = Request::default();
        let settings: &[_] = if pipeline.trial_request().is_some() {
            &[("prompt", "a cat's café!")]
        } else {
            &[("start", "1")]
        };
        for (name, value) in settings {
            _ = pipeline.assign(&mut request, name, (*value).into());
        }
        opened.findings.extend(pipeline.start(&request, &mut Vec::new()).err());
    }
    let subjects = if path.is_file() { &opened.subjects[..] } else { &[] };
    for subject in subjects {
        let Ok(CensusReport { census, .. }) = CensusReport::take(subject, 1 << 20) else {
            continue;
        };
        census.rulings.keys().for_each(|node| drop(census.why(node)));
        _ = census::write(&census, &path.with_file_name("folded.onnx"));
    }
    opened
        .weights
        .iter()
        .for_each(|set| drop(weights::check_weights(set, false, &progress)));
    opened.findings.extend(
        opened
            .lineage
            .iter()
            .flat_map(|lineage| weights::verify(lineage, &opened.artifacts, &progress).unwrap().findings),
    );
    opened
        .findings
        .iter()
        .take(20)
        .for_each(|finding| drop(report::text::render(finding, &[], &Renderer::plain())));
    crate::finding::accepted(&opened.findings)
}

const ALL: usize = usize::MAX;

#[test]
fn workflow_metadata() {
    fuzz(&fixture("counter"), "inference_metadata.yaml", ALL, 200, |folder, _| open(folder));
}

#[test]
fn graphs() {
    fuzz(&fixture("counter"), "add.textproto", ALL, 100, |_, file| open(file));
    fuzz(&fixture("shapes/policies"), "latent_noise.onnx", ALL, 150, |_, file| open(file));
    fuzz(&fixture("shapes/text_encoder"), "model.onnx", 12_000, 50, |_, file| open(file));
}

#[test]
fn manifests() {
    fuzz(&fixture("every-transform"), "manifest.json", ALL, 40, |_, file| open(file));
}

#[test]
fn weight_files() {
    fuzz(&fixture("ggml"), "blocks.gguf", 1500, 100, |_, file| open(file));
    fuzz(&fixture("trace/checkpoint"), "model.safetensors", 2300, 60, |_, file| open(file));
}

#[test]
fn export_configurations() {
    for file in [
        "model_index.json",
        "scheduler/scheduler_config.json",
        "tokenizer/special_tokens_map.json",
        "tokenizer/merges.txt",
        "tokenizer/vocab.json",
    ] {
        fuzz(&fixture("export"), file, ALL, 8, |folder, _| open(folder));
    }
}

#[test]
fn text_configurations_and_templates() {
    let starts = |folder: &Path, _: &Path| {
        let Ok(pipeline) = pipeline::open(folder, &Request::default()) else {
            return false;
        };
        let request = Request::default().with(&PROMPT, "a cat's café!");
        pipeline.program().can_start() && pipeline.start(&request, &mut Vec::new()).is_ok()
    };
    let llama = fixture("text/llama-genai-int4");
    for (file, count) in [
        ("genai_config.json", 40),
        ("tokenizer_config.json", 20),
        ("tokenizer.json", 20),
    ] {
        fuzz(&llama, file, ALL, count, starts);
    }
    for file in ["config.json", "generation_config.json"] {
        fuzz(&fixture("text/t5-merged"), file, ALL, 25, starts);
    }
    // Without the child process, which would be this test program.
    fuzz(&llama, "chat_template.jinja", ALL, 60, |folder, _| {
        let messages = vec![Message {
            role: "user".into(),
            content: "a cat's café!".into(),
        }];
        let template = ChatTemplate::read(&TextFolder::read(folder).unwrap());
        template.is_ok_and(|template| Chat { template, messages }.render().is_ok())
    });
}

#[test]
fn sounds() {
    let scratch = tempfile::tempdir().unwrap();
    let spec = hound::WavSpec {
        channels: 2,
        sample_rate: 8000,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    let mut writer = hound::WavWriter::create(scratch.path().join("a.wav"), spec).unwrap();
    (0..400_i16).for_each(|sample| writer.write_sample(sample * 50).unwrap());
    writer.finalize().unwrap();
    fuzz(scratch.path(), "a.wav", 48, 600, |_, file| {
        crate::format::sound::SoundFile::open(file)
            .and_then(|sound| sound.read_start(30))
            .is_ok()
    });
}

/// A changed frame loses its checksum, so each is sealed again, and the change reaches what reads its fields.
fn resealed(mut record: Vec<u8>) -> Vec<u8> {
    let mut at = record.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    while let Some((head, _)) = record.get(at..at + 24).map(|head| head.as_chunks::<8>()) {
        let [tensors, json] = [0, 1].map(|word| u64::from_le_bytes(head[word]) as usize);
        let Some(text) = record[at + 24..].get(tensors..).and_then(|rest| rest.get(..json)) else {
            break;
        };
        let checksum = xxhash_rust::xxh3::xxh3_64(text);
        record[at + 16..at + 24].copy_from_slice(&checksum.to_le_bytes());
        at += 24 + tensors + json;
    }
    record
}

#[test]
fn records_of_programs() {
    fuzz(&fixture("records"), "version-2.run", ALL, 300, |folder, file| {
        let sealed = tempfile::Builder::new().suffix(".run").tempfile_in(folder).unwrap();
        fs::write(&sealed, resealed(fs::read(file).unwrap())).unwrap();
        let record = crate::format::record::Record::open(sealed.path()).unwrap();
        let damaged = record.ports().filter(|port| record.tensor(port).is_err()).count();
        drop(record.unfed_caches());
        open(sealed.path()) && damaged == 0
    });
}

/// With the checksum of each frame put right, so that the changed JSON is read.
fn resealed_journal(mut record: Vec<u8>) -> Vec<u8> {
    let word = |record: &[u8], at: usize| Some(u64::from_le_bytes(*record.get(at..)?.first_chunk()?));
    let mut at = 32;
    while let Some((len @ 24.., json)) = word(&record, at).zip(word(&record, at + 8))
        && let Some(text) = record.get(at + 24..).and_then(|rest| rest.get(..json as usize))
    {
        let checksum = xxhash_rust::xxh3::xxh3_64_with_seed(text, len);
        record[at + 16..at + 24].copy_from_slice(&checksum.to_le_bytes());
        at = at.saturating_add(len as usize).min(record.len());
    }
    record
}

#[test]
fn journals() {
    fuzz(&fixture("records"), "version-3.run", ALL, 600, |folder, file| {
        let sealed = tempfile::Builder::new().suffix(".run").tempfile_in(folder).unwrap();
        fs::write(&sealed, resealed_journal(fs::read(file).unwrap())).unwrap();
        let record = crate::format::record::Record::open(sealed.path()).unwrap();
        let damaged = record.ports().filter(|port| record.tensor(port).is_err()).count();
        drop((record.unfed_caches(), record.contents()));
        open(sealed.path()) && damaged == 0
    });
}

#[test]
fn arrays() {
    fuzz(&fixture("export-answers"), "noise.npy", 128, 300, |_, file| npy::read(file).is_ok());
    fuzz(&fixture("export-answers"), "euler.npz", ALL, 300, |_, file| {
        npy::read_archive(file).is_ok()
    });
    let scratch = tempfile::tempdir().unwrap();
    let tensor = crate::format::onnx::proto::TensorProto::of("x", &Tensor::from_i64(vec![2, 1], [3, 4]));
    fs::write(scratch.path().join("input_0.pb"), prost::Message::encode_to_vec(&tensor)).unwrap();
    fuzz(scratch.path(), "input_0.pb", ALL, 300, |_, file| {
        crate::format::onnx::read_tensor(file).is_ok()
    });
}

#[test]
fn records() {
    fuzz(&fixture("records"), "version-1.run", ALL, 100, |_, file| {
        let record = crate::format::record::Record::open(file).unwrap();
        let options = Options {
            tolerance: Tolerance::EXACT,
            may_rerun: false,
            context: &Context::silent(Settings::default(), Progress::default()),
        };
        let sound = crate::format::record::Record::open(&fixture("records/version-1.run")).unwrap();
        let diff = RunDiff::against_record(&sound, record.into(), &options);
        !diff.checks.conclusion().is_failure()
    });
}

#[test]
fn traces() {
    for (file, reach, count) in [
        ("model.gguf", 2400, 40),
        ("checkpoint/config.json", ALL, 10),
        ("checkpoint/model.safetensors", 2300, 20),
    ] {
        fuzz(&fixture("trace"), file, reach, count, |folder, _| {
            let Ok(trace) = GgufTrace::open(&folder.join("checkpoint"), &folder.join("model.gguf")) else {
                return false;
            };
            trace.judge(&Progress::default()).unwrap();
            trace.findings().is_empty()
        });
    }
}

#[test]
fn conditions() {
    let scratch = tempfile::tempdir().unwrap();
    let pipeline = pipeline::open(&fixture("counter"), &Request::default()).unwrap();
    write!(
        fs::File::create(scratch.path().join("condition")).unwrap(),
        "!(component == \"add\" && absmax(`total`) > 2e1) || changed(total)"
    )
    .unwrap();
    fuzz(scratch.path(), "condition", ALL, 300, |_, file| {
        Condition::parse(&String::from_utf8_lossy(&fs::read(file).unwrap()), &pipeline.program().plan).is_ok()
    });
}
