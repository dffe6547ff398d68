//! Float16 and quantised weights: rounding explains so much, and no more.

use half::f16;
use ndarray::Axis;

use super::export::{Array, Export, SQUARE, WIDTH, transposed};
use crate::graphs::F16;

const U8: i32 = 2;
const I8: i32 = 3;

/// The rows of a matrix as blocks of 4-bit codes.
struct Blocks {
    bytes: Vec<i32>,
    scales: Array,
}

impl Blocks {
    /// `reach` is how much of each row's largest magnitude the codes cover.
    fn of(matrix: &Array, reach: f32, zero_point: f32) -> Self {
        let mut codes = Vec::new();
        let mut scales = Vec::new();
        for row in matrix.rows() {
            let scale = row.fold(0.0, |largest: f32, value| largest.max(value.abs())) * reach / 7.0;
            codes.extend(
                row.iter()
                    .map(|value| (value / scale + zero_point).round().clamp(0.0, 15.0) as i32),
            );
            scales.push(scale);
        }
        Self {
            bytes: codes.chunks(2).map(|pair| pair[0] | pair[1] << 4).collect(),
            scales: Array::from_shape_vec(vec![WIDTH, 1], scales).unwrap(),
        }
    }
}

fn n_bits(reach: f32, zero_point: f32) -> Export {
    let mut export = Export::new();
    let blocks = Blocks::of(&export.source("fc.weight", SQUARE), reach, zero_point);
    export.store_integers("fc.weight_Q4", U8, &[WIDTH, 1, WIDTH / 2], &blocks.bytes);
    export.store("scales", blocks.scales);
    export.store("zeros", Array::from_elem(vec![WIDTH, 1], zero_point));
    export.contrib_node("y = MatMulNBits x fc.weight_Q4 scales zeros K=16 N=16 bits=4 block_size=16");
    export
}

fn with_first_changed(array: &Array, change: impl FnOnce(f32) -> f32) -> Array {
    let mut array = array.clone();
    let first = array.first_mut().unwrap();
    *first = change(*first);
    array
}

#[test]
fn a_wrong_scale_or_zero_point_of_one_block_is_found() {
    let export = n_bits(1.0, 8.0);
    assert_eq!(export.passes_whole().json["tensors"][0]["verdict"], "consistent");
    let scaled = export.changed("scales", |scales| with_first_changed(scales, |scale| scale * 1.2));
    scaled.differs(&["fc.weight"]);
    let shifted = export.changed("zeros", |zeros| with_first_changed(zeros, |zero| zero + 1.0));
    shifted.differs(&["fc.weight"]);
}

#[test]
fn hqq_s_fractional_zero_points_pass() {
    n_bits(1.0, 7.37).passes_whole();
}

#[test]
fn k_quant_may_clip_the_extremes_but_not_the_bulk() {
    n_bits(0.8, 8.0).passes_whole();
    n_bits(0.3, 8.0).differs(&["too coarse or too narrow"]);
}

#[test]
fn a_table_in_bytes_has_the_middle_code_as_its_zero_point() {
    let table = |zero_point| {
        let mut export = Export::new();
        let blocks = Blocks::of(&export.source("embed_tokens.weight", SQUARE), 1.0, zero_point);
        export.store_integers("table", U8, &[WIDTH, WIDTH / 2], &blocks.bytes);
        export.store("scales", blocks.scales);
        export.contrib_node("y = GatherBlockQuantized table x scales bits=4 block_size=16 quantize_axis=1");
        export
    };
    table(8.0).passes_whole();
    table(7.0).differs(&["embed_tokens.weight"]);
}

#[test]
fn dequantize_linear_is_held_to_its_scale_and_zero_point() {
    let export = |zero_point| {
        let mut export = Export::new();
        let weight = transposed(&export.source("fc.weight", SQUARE));
        let codes: Vec<_> = weight.iter().map(|value| (value * 254.0).round() as i32).collect();
        export.store_integers("codes", I8, SQUARE, &codes);
        export.store_integers("zero", I8, &[], &[zero_point]);
        export.store("scale", Array::from_elem(vec![], 1.0 / 254.0));
        export.node("w = DequantizeLinear codes scale zero");
        export.node("y = MatMul x w");
        export
    };
    export(0).passes_whole();
    export(0).changed("scale", |scale| scale * 1.02).differs(&["times 1.02"]);
    export(1).differs(&["its source plus"]);
}

#[test]
fn onnxconverter_common_may_lift_tiny_values_but_not_clip_large_ones() {
    let export = |first: f32| {
        let mut export = Export::new();
        let weight = with_first_changed(&export.source("fc.weight", SQUARE), |_| first);
        let converted = |value: &f32| f16::from_f32(value.abs().clamp(1e-7, 1e4).copysign(*value));
        let bits: Vec<_> = weight.iter().map(|value| converted(value).to_bits().into()).collect();
        export.sources.insert("fc.weight".into(), weight);
        export.store_integers("fc.weight", F16, SQUARE, &bits);
        export.node("y = Gemm x fc.weight transB=1");
        export
    };
    export(1e-12).passes_whole();
    export(3e4).differs(&["1 value clipped", "max_finite_val"]);
}

#[test]
fn an_integer_product_has_its_weight_s_scale_beside_that_of_its_input() {
    let mut export = Export::new();
    let weight = transposed(&export.source("fc.weight", SQUARE));
    let codes: Vec<_> = weight.iter().map(|value| (value * 254.0).round() as i32).collect();
    export.store_integers("codes", I8, SQUARE, &codes);
    export.store("input_scale", Array::from_elem(vec![], 0.1));
    export.store("scale", Array::from_elem(vec![], 1.0 / 254.0));
    export.node("sums = MatMulInteger x codes");
    export.node("floats = Cast sums to=1");
    export.node("scales = Mul input_scale scale");
    export.node("y = Mul floats scales");
    export.passes_whole();
    export.changed("scale", |scale| scale * 2.0).differs(&["times 2"]);
}

#[test]
fn a_bare_square_parameter_may_be_packed_either_way_round() {
    let mut export = n_bits(1.0, 8.0).edited("fc.weight_Q4", "proj_Q4");
    let weight = export.sources.remove("fc.weight").unwrap();
    export.sources.insert("proj".into(), transposed(&weight));
    assert!(
        export.trace().succeeds().json["unchecked"]
            .to_string()
            .contains("which way round")
    );
}

#[test]
fn a_quantised_lstm_has_a_scale_for_each_direction() {
    let mut export = Export::new();
    let rows: Vec<_> = [0, 3, 1, 2].iter().flat_map(|gate| gate * WIDTH..(gate + 1) * WIDTH).collect();
    let scales = [0.01, 0.02];
    for name in ["ih", "hh"] {
        let mut codes = Vec::new();
        for (direction, scale) in ["", "_reverse"].iter().zip(scales) {
            let weight = export.source(&format!("lstm.weight_{name}_l0{direction}"), &[4 * WIDTH, WIDTH]);
            codes.extend(
                weight
                    .select(Axis(0), &rows)
                    .t()
                    .iter()
                    .map(|value| (value / scale).round() as i32),
            );
        }
        export.store_integers(name, I8, &[2, WIDTH, 4 * WIDTH], &codes);
    }
    export.store("scales", Array::from_shape_vec(vec![2], scales.into()).unwrap());
    export.store_integers("zeros", I8, &[2], &[0, 0]);
    export.contrib_node("y = DynamicQuantizeLSTM x ih hh '' '' '' '' '' scales zeros scales zeros");
    export.passes_whole();
}

#[test]
fn a_weight_that_is_quantised_twice_has_both_errors() {
    let mut export = Export::new();
    let weight = transposed(&export.source("fc.weight", SQUARE));
    let codes: Vec<_> = weight.iter().map(|value| (value * 100.0).round() as i32).collect();
    export.store_integers("codes", I8, SQUARE, &codes);
    export.store_integers("zero", I8, &[], &[0]);
    export.store("first", Array::from_elem(vec![], 0.01));
    export.store("second", Array::from_elem(vec![], 0.007));
    export.node("once = DequantizeLinear codes first zero");
    export.node("again = QuantizeLinear once second zero");
    export.node("twice = DequantizeLinear again second zero");
    export.node("y = MatMul x twice");
    export.passes_whole();
    export.changed("first", |scale| scale * 1.1).differs(&["fc.weight"]);
}
