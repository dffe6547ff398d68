use proptest::prelude::*;

use super::{Step::*, *};
use crate::tensor::{DType, random, rows};

const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

/// A level from 0 to 255, by channel, row and column.
fn level(seed: u64, [channel, y, x]: [usize; 3]) -> f32 {
    (random::uniform(seed, (channel * 1_000_003 + y * 1009 + x) as u64) * 256.0).floor() as f32
}

/// What a program makes of a picture of 20 by 12 pixels, with these mistakes.
fn prepared(seed: u64, mistakes: &[Step]) -> Tensor {
    let has = |step| mistakes.contains(&step);
    let value = |index: usize| {
        let [channel, y, x] = match has(Layout) {
            true => [index % 3, index / 60, index / 3 % 20],
            false => [index / 240, index / 20 % 12, index % 20],
        };
        let level = level(
            seed,
            [
                if has(Channels) { 2 - channel } else { channel },
                if has(Flip) { 11 - y } else { y },
                x,
            ],
        );
        let value = if has(Scale) {
            level
        } else {
            (level / 255.0 - MEANS[channel]) / DEVIATIONS[channel]
        };
        if has(Bytes) {
            f32::from_bits(value.to_bits().swap_bytes())
        } else {
            value
        }
    };
    let bytes: Vec<_> = (0..720).flat_map(|index| value(index).to_le_bytes()).collect();
    Tensor::new(DType::F32, vec![1, 3, 12, 20], bytes).unwrap()
}

fn said(a: &Tensor, b: &Tensor) -> String {
    Relation::between(a, b, None).to_string()
}

fn ids(ids: &[i64]) -> Tensor {
    Tensor::from_i64(vec![1, ids.len()], ids.iter().copied())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_mistakes_are_found_whichever_side_has_them(
        seed in 0..1000u64,
        mistakes in prop::sample::subsequence(vec![Channels, Scale, Flip, Layout, Bytes], 1..=5),
    ) {
        let [right, wrong] = [prepared(seed, &[]), prepared(seed, &mistakes)];
        prop_assert_eq!(&Relation::between(&right, &wrong, None).steps(), &mistakes);
        prop_assert_eq!(&Relation::between(&wrong, &right, None).steps(), &mistakes);
        prop_assert!(!Relation::between(&prepared(seed + 1, &[]), &wrong, None).is_found());
    }

    #[test]
    fn steps_that_miss_one_element_are_not_named(index in 0..720usize) {
        let mut values = prepared(0, &[Channels]).to_f32();
        values[index] += 0.5;
        prop_assert!(!Relation::between(&prepared(0, &[]), &Tensor::from_f32(vec![1, 3, 12, 20], values), None).is_found());
    }
}

#[test]
fn the_steps_are_said_in_the_user_s_words() {
    assert_eq!(
        said(&prepared(0, &[]), &prepared(0, &[Channels, Scale, Layout])),
        "B is A with red and blue swapped, neither divided by 255 nor normalised, and laid out HWC"
    );
    let sound = random::normal(vec![1, 400], 0, "").unwrap();
    let unscaled = sound.map_rows(|row| row.iter().map(|sample| (sample * 32_768.0).round()).collect());
    assert_eq!(said(&sound, &unscaled), "B is A not divided by 32768");
    assert_eq!(said(&sound, &sound.map_rows(rows::softmax)), "B is A after softmax");
    assert_eq!(said(&sound.map_rows(rows::unit), &sound), "B is A before scaling each row to length 1");
}

#[test]
fn tokens_that_are_gained_or_lost_are_shown() {
    let text = ids(&[1, 52, 9, 300, 7, 2]);
    assert_eq!(
        said(&text, &ids(&[52, 9, 300, 7])),
        "B is A without 1 element (1) at its start and 1 element (2) at its end"
    );
    assert_eq!(said(&text, &ids(&[1, 1, 52, 9, 300, 7, 2])), "B is A with 1 element (1) at its start");
    assert_eq!(said(&text, &ids(&[52, 9, 300, 7, 2, 0])), "B is A moved by 1 place towards its start");
    assert_eq!(said(&text, &ids(&[1, 52, 9, 301, 7, 2])), "no simple steps make B from A");
}

#[test]
fn bytes_of_another_type_are_found() {
    let text = ids(&[1, 52, 9, 300, 7, 2]);
    let narrow = [&text.cast(DType::I32).bytes()[..], &[0; 24]].concat();
    let misread = Tensor::new(DType::I64, vec![1, 6], narrow).unwrap();
    assert_eq!(said(&text, &misread), "B is A written as int32 and read as int64");
}

#[test]
fn rounding_is_no_step() {
    let picture = prepared(0, &[]);
    assert!(!Relation::between(&picture, &picture.cast(DType::F16), None).is_found());
}
