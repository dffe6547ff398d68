//! `--check-cache`, on a small decoder with faults planted in it.

use serde_json::{Value, json};

use crate::{
    graphs::{F32, Graph, I64},
    support::{Answer, Scratch, call},
    terminal::Terminal,
};

const U8: i32 = 2;
const VOCABULARY: usize = 376;
const POSITIONS: usize = 1000;
const WIDTH: usize = 4;
const PROMPT: [&str; 2] = ["--input", "prompt_tokens=[[5,6,7]]"];
const PROMPT_LENGTH: i64 = 3;

/// A token's key is its embedding times its position's, and its logits follow the sum of the keys so far.
/// Each field is lines of nodes, where a fault can be planted.
#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    /// From `position_ids` to `positions`.
    positions: &'a str,
    /// From `past.0` to `past`.
    past: &'a str,
    /// From `sums` to `logits`.
    head: &'a str,
    /// The value of the constant `limit`.
    limit: i64,
}

impl Default for Decoder<'_> {
    fn default() -> Self {
        Self {
            positions: "positions = Identity position_ids",
            past: "past = Identity past.0",
            head: "logits = MatMul sums head",
            limit: 0,
        }
    }
}

/// Past its original length, it turns every position of the call by another angle.
const LONG_ROPE: &str = "last = ReduceMax position_ids keepdims=0; is_long = GreaterOrEqual last limit
    halved = Div position_ids two; positions = Where is_long halved position_ids";
const RESTARTED: &str = "first = ReduceMin position_ids keepdims=0; positions = Sub position_ids first";
const SLIGHTLY_SCALED: &str = "past = Mul past.0 almost_one";
const QUANTISED_HEAD: &str = "codes scale zero = DynamicQuantizeLinear sums
    product = MatMulInteger codes head_codes zero; floats = Cast product to=1; logits = Mul floats scale";
const HALF_PAST: &str = "half = Cast past.0 to=10; past = Cast half to=1";

impl Decoder<'_> {
    pub fn save(self, folder: &Scratch) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut floats = |count: usize| Vec::from_iter((0..count).map(|_| random.f32() - 0.5));
        let head = floats(WIDTH * VOCABULARY);
        let head_codes = Vec::from_iter(head.iter().map(|weight| ((weight + 0.5) * 255.0) as u8));
        let mut bans = vec![0.0; VOCABULARY];
        bans[200..].fill(-999.0);
        let graph = Graph::default()
            .input("input_ids", I64, "1 new")
            .input("position_ids", I64, "1 new")
            .input("past.0", F32, "1 past 4")
            .constant("embeddings", F32, &[VOCABULARY, WIDTH], &floats(VOCABULARY * WIDTH))
            .constant("places", F32, &[POSITIONS, WIDTH], &floats(POSITIONS * WIDTH))
            .constant("head", F32, &[WIDTH, VOCABULARY], &head)
            .constant("head_codes", U8, &[WIDTH, VOCABULARY], &head_codes)
            .constant("almost_one", F32, &[], &[1.02])
            .constant("bans", F32, &[VOCABULARY], &bans)
            .constant("step", F32, &[], &[0.03])
            .constant("middle", U8, &[], &[128])
            .constant("limit", I64, &[], &[self.limit])
            .constant("one", I64, &[], &[1])
            .constant("two", I64, &[], &[2])
            .ints("other_order", &[1, 0, 3, 2])
            .ints("flat", &[-1]);
        let Self { positions, past, head, .. } = self;
        let lines = format!(
            "{positions}; {past}
            embedded = Gather embeddings input_ids; placed = Gather places positions; keys = Mul embedded placed
            present.0 = Concat past keys axis=1; all_sums = CumSum present.0 one
            rows = Reshape position_ids flat; sums = Gather all_sums rows axis=1; {head}"
        );
        let graph = lines.split([';', '\n']).fold(graph, |graph, line| graph.node(line.trim()));
        graph
            .result("logits", F32, "1 rows 376")
            .result("present.0", F32, "1 total 4")
            .save_binary(folder, "model");
    }

    fn folder(self) -> Scratch {
        let folder = Scratch::of("stories");
        folder.write("config.json", "{}");
        self.save(&folder);
        folder
    }

    fn check(self, new_tokens: usize) -> Answer {
        let flags = ["--check-cache", "--strict", "--max-new-tokens", &new_tokens.to_string()];
        self.folder().run(&[&PROMPT[..], &flags].concat())
    }
}

#[test]
fn a_sound_cache_passes_at_every_token_of_a_long_text() {
    let cache = &Decoder::default().check(300).succeeds().json["cache"];
    assert_eq!(cache["first_token"], Value::Null);
    assert_eq!(cache["errors"].as_array().unwrap().len(), 300);
}

#[test]
fn positions_that_restart_are_found_at_the_second_token() {
    let decoder = Decoder { positions: RESTARTED, ..Decoder::default() };
    let cache = &decoder.check(6).fails("text/cache", &["the positions"]).json["cache"];
    assert_eq!([&cache["first_token"], &cache["first_layer"]], [1, 0]);
}

#[test]
fn a_cache_that_is_dropped_or_mangled_is_found_at_the_second_token() {
    for past in [
        "past = Sub past.0 past.0",
        "past = Neg past.0",
        "past = Gather past.0 other_order axis=2",
    ] {
        let checked = Decoder { past, ..Decoder::default() }.check(4);
        assert_eq!(
            checked.fails("text/cache", &["the earlier tokens"]).json["cache"]["first_token"],
            1,
            "{past}"
        );
    }
}

#[test]
fn a_cache_that_turns_to_nan_fails() {
    let past = "zeros = Sub past.0 past.0; past = Div zeros zeros";
    let checked = Decoder { past, ..Decoder::default() }.check(4);
    assert_eq!(checked.fails("text/cache", &[]).json["cache"]["first_token"], 1);
}

#[test]
fn a_cache_that_is_lost_past_a_length_is_found_at_that_token() {
    let past = "length = Shape past.0 start=1 end=2; fits = Less length limit; kept = Cast fits to=1
        past = Mul past.0 kept";
    // New token N reads a cache of the prompt and N - 1 new tokens.
    let limit = PROMPT_LENGTH + 9 - 1;
    let decoder = Decoder { past, limit, ..Decoder::default() };
    decoder.check(9).succeeds();
    assert_eq!(decoder.check(10).fails("text/cache", &[]).json["cache"]["first_token"], 9);
}

#[test]
fn under_long_rope_the_first_token_is_the_one_at_which_the_rule_changes() {
    for token in [6, 200] {
        // New token N is made from the position of the one before it.
        let limit = PROMPT_LENGTH + token - 1;
        let decoder = Decoder { positions: LONG_ROPE, limit, ..Decoder::default() };
        let checked = decoder.check(token as usize + 30).fails("text/cache", &["LongRoPE"]);
        assert_eq!(checked.json["cache"]["first_token"], token);
    }
}

#[test]
fn rounding_is_an_excuse_only_for_what_is_gone_without_it() {
    let quantised = Decoder { head: QUANTISED_HEAD, ..Decoder::default() };
    let half = Decoder { past: HALF_PAST, ..Decoder::default() };
    for sound in [quantised, half] {
        let cache = &sound.check(40).succeeds().json["cache"];
        assert!(cache["with_rounding"].as_f64().unwrap() > 2e-4, "{cache}");
    }
    let half_and_scaled = "half = Cast past.0 to=10; back = Cast half to=1; past = Mul back almost_one";
    for broken in [
        Decoder { past: SLIGHTLY_SCALED, ..quantised },
        Decoder { past: half_and_scaled, ..half },
    ] {
        let checked = broken.check(6).fails("text/cache", &["the earlier tokens"]);
        assert_eq!(checked.json["cache"]["first_token"], 1);
    }
}

#[test]
fn a_cache_that_is_rounded_far_more_than_the_rest_of_the_model_fails() {
    let coarse = "past_codes = QuantizeLinear past.0 step middle; past = DequantizeLinear past_codes step middle";
    for head in [Decoder::default().head, QUANTISED_HEAD] {
        let decoder = Decoder { past: coarse, head, ..Decoder::default() };
        let checked = decoder.check(6).fails("text/cache", &["how the cache is rounded"]);
        assert_eq!(checked.json["cache"]["first_token"], 1);
    }
}

#[test]
fn the_large_logits_of_banned_tokens_hide_no_fault() {
    let head = "scores = MatMul sums head; logits = Add scores bans";
    Decoder { head, ..Decoder::default() }.check(6).succeeds();
    let checked = Decoder { head, past: SLIGHTLY_SCALED, ..Decoder::default() }.check(6);
    assert_eq!(checked.fails("text/cache", &[]).json["cache"]["first_token"], 1);
}

#[test]
fn a_decoder_that_gives_only_the_last_logits_is_checked_at_every_token() {
    let head = "newest = Gather sums flat axis=1; logits = MatMul newest head";
    let cache = &Decoder { head, ..Decoder::default() }.check(140).succeeds().json["cache"];
    assert_eq!(cache["errors"].as_array().unwrap().len(), 140);
}

#[test]
fn a_cache_that_was_never_read_is_unchecked() {
    let checked = Decoder::default().check(1);
    assert_eq!((checked.status, &checked.json["unchecked"][0]["what"]), (1, &json!("the KV cache")));
}

#[test]
fn the_interface_names_the_same_token() {
    let decoder = Decoder {
        positions: LONG_ROPE,
        limit: 8,
        ..Decoder::default()
    };
    let folder = decoder.folder();
    let arguments = [folder.root(), PROMPT[0], PROMPT[1], "--max-new-tokens", "12"];
    Terminal::open_with(&arguments, (80, 24), &[])
        .see("paused")
        .press("K")
        .see("diverges at token 6 of 12");
}

#[test]
fn a_record_s_loop_is_checked_by_the_flag_and_by_the_key() {
    for (past, is_sound) in [(Decoder::default().past, true), ("past = Neg past.0", false)] {
        let folder = Decoder { past, ..Decoder::default() }.folder();
        let record = folder.path("a.run");
        folder
            .run(&[&PROMPT[..], &["--max-new-tokens", "6", "--record", &record]].concat())
            .succeeds();
        let checked = call(&["run", &record, "--check-cache", "--strict"]);
        let words = if is_sound {
            checked.succeeds();
            "the logits of 5 cached calls"
        } else {
            checked.fails("text/cache", &["fresh pass"]);
            "the KV cache goes wrong at call"
        };
        Terminal::open_with(&[&record], (160, 48), &[])
            .see("a.run")
            .press("1K")
            .see(words);
    }
}
