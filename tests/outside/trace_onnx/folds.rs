//! A scale that is folded into a weight must come from the checkpoint.

use ndarray::Axis;
use serde_json::json;

use super::export::{Array, Export, SQUARE, WIDTH, transposed};

const KERNEL: &[usize] = &[WIDTH, WIDTH, 3];

/// One value for each index of a kernel's first axis.
fn by_channel(values: &Array) -> Array {
    values.clone().insert_axis(Axis(1)).insert_axis(Axis(1))
}

/// Adds a BatchNorm to the checkpoint, and gives the factors and the terms that it comes to.
fn batch_norm(export: &mut Export, module: &str) -> (Array, Array) {
    let gain = export.source_around(1.0, &format!("{module}.weight"), &[WIDTH]);
    let shift = export.source(&format!("{module}.bias"), &[WIDTH]);
    let mean = export.source(&format!("{module}.running_mean"), &[WIDTH]);
    let variance = export.source_around(2.0, &format!("{module}.running_var"), &[WIDTH]);
    let scale = gain / (variance + 1e-5).sqrt();
    (scale.clone(), shift - mean * scale)
}

#[test]
fn a_scale_that_the_checkpoint_does_not_have_is_a_fault() {
    let mut export = Export::new();
    export.linear("fc", "x", "y");
    export.changed("w_y", |weight| weight * 1000.0).differs(&["times 1000"]);
    export.changed("w_y", |weight| weight * 1.001).differs(&["times 1.001"]);
    let factors = Array::from_shape_fn(vec![WIDTH], |index| 2.0 + index[0] as f32);
    export.changed("w_y", |weight| weight * &factors).differs(&["each row"]);
}

#[test]
fn a_batch_norm_is_folded_in_with_its_own_statistics() {
    let mut export = Export::new();
    let kernel = export.source("conv.weight", KERNEL);
    let bias = export.source("conv.bias", &[WIDTH]);
    let (scale, shift) = batch_norm(&mut export, "bn");
    export.store("w", &kernel * by_channel(&scale));
    export.store("b", &bias * &scale + shift);
    export.node("y = Conv x w b");
    let tensors = export.passes_whole().json["tensors"].to_string();
    assert!(tensors.contains("`bn` folded in"), "{tensors}");

    let without_variance = &kernel * by_channel(&export.sources["bn.weight"]);
    export.changed("w", |_| without_variance).fails_for("`w`, from `conv.weight`");
    export.changed("b", |_| bias.clone()).differs(&["`b`"]);
    let unfolded = export.changed("w", |_| kernel).changed("b", |_| bias);
    unfolded.lacks("bn.running_var");
}

#[test]
fn a_batch_norm_belongs_to_its_own_convolution() {
    let export = |norms: [usize; 2]| {
        let mut export = Export::new();
        let kernels = ["conv1.weight", "conv2.weight"].map(|name| export.source(name, KERNEL));
        let folds = ["bn1", "bn2"].map(|module| batch_norm(&mut export, module));
        for (layer, (kernel, norm)) in kernels.iter().zip(norms).enumerate() {
            export.store(&format!("w{layer}"), kernel * by_channel(&folds[norm].0));
            export.store(&format!("b{layer}"), folds[norm].1.clone());
        }
        export.named_node("/conv1/Conv", "h = Conv x w0 b0");
        export.named_node("/conv2/Conv", "y = Conv h w1 b1");
        export
    };
    export([0, 1]).passes_whole();
    export([1, 0]).differs(&["belongs to another layer"]);
}

#[test]
fn a_weight_norm_is_folded_in_with_its_own_lengths() {
    for [lengths, direction] in [
        ["conv.weight_g", "conv.weight_v"],
        [
            "conv.parametrizations.weight.original0",
            "conv.parametrizations.weight.original1",
        ],
    ] {
        let mut export = Export::new();
        let lengths = export.source_around(2.0, lengths, &[WIDTH, 1, 1]);
        let direction = export.source(direction, KERNEL);
        let norms = by_channel(&direction.pow2().sum_axis(Axis(2)).sum_axis(Axis(1)).sqrt());
        export.store("w", &direction * &lengths / &norms);
        export.named_node("/conv/Conv", "y = Conv x w");
        export.passes_whole();
        export.changed("w", |_| &direction / &norms).differs(&["each row"]);
        export.changed("w", |_| direction).differs(&["each row"]);
    }
}

#[test]
fn a_norm_is_folded_into_a_matmul_once() {
    let mut export = Export::new();
    let gain = export.source_around(1.0, "norm.weight", &[WIDTH]);
    let weight = export.source("fc.weight", SQUARE);
    export.store("w", transposed(&(&weight * &gain)));
    export.node("h = LpNormalization x");
    export.named_node("/fc/MatMul", "y = MatMul h w");
    export.passes_whole();
    export.changed("w", |_| transposed(&weight)).lacks("norm.weight");
    let on_the_outputs = transposed(&weight) * &gain;
    export.changed("w", |_| on_the_outputs).fails_for("`w`, from `fc.weight`");

    let mut twice = export.edited("input: [\"x\"]", "input: [\"scaled\"]");
    twice.store("norm.weight", gain);
    twice.node("scaled = Mul x norm.weight");
    twice.differs(&["which the graph applies as well"]);
}

#[test]
fn a_merged_node_may_have_the_name_of_its_batch_norm() {
    let mut export = Export::new();
    let kernel = export.source("stem.0.weight", KERNEL);
    let (scale, shift) = batch_norm(&mut export, "stem.1");
    export.store("stem.0.weight", kernel * by_channel(&scale));
    export.store("b", shift);
    export.named_node("/stem.1/Conv", "y = Conv x stem.0.weight b");
    export.passes_whole();
}

#[test]
fn an_epsilon_that_is_not_the_default_needs_the_configuration() {
    let mut export = Export::new();
    let kernel = export.source("conv.weight", KERNEL);
    let variance = export.source_around(1.0, "bn.running_var", &[WIDTH]);
    let mean = export.source("bn.running_mean", &[WIDTH]);
    let deviation = (variance + 1e-3).sqrt();
    export.store("w", kernel / by_channel(&deviation));
    export.store("b", -mean / deviation);
    export.node("y = Conv x w b");
    assert!(
        export.trace().succeeds().json["unchecked"]
            .to_string()
            .contains("epsilon of 1e-3")
    );
    export.configured(json!({"batch_norm_eps": 0.001})).passes_whole();
    export
        .configured(json!({"model_type": "resnet"}))
        .fails_for("`w`, from `conv.weight`");
}

#[test]
fn a_frozen_batch_norm_is_a_product_and_a_sum() {
    let mut export = Export::new();
    let (scale, shift) = batch_norm(&mut export, "bn");
    export.store("scale", scale);
    export.store("shift", shift);
    export.named_node("/bn/Mul", "h = Mul x scale");
    export.named_node("/bn/Add", "y = Add h shift");
    export.passes_whole();
    export.changed("scale", |scale| scale.mapv(|_| 1.0)).differs(&["`scale`"]);
}

#[test]
fn a_spectral_norm_is_folded_in_with_its_own_vectors() {
    let mut export = Export::new();
    let raw = export.source_around(1.0, "fc.weight_orig", SQUARE);
    let left = export.source_around(1.0, "fc.weight_u", &[WIDTH]);
    let right = export.source_around(1.0, "fc.weight_v", &[WIDTH]);
    let sigma = ((&raw * right).sum_axis(Axis(1)) * left).sum();
    export.store("w", &raw / sigma);
    export.named_node("/fc/Gemm", "y = Gemm x w transB=1");
    export.passes_whole();
    export.changed("w", |_| raw).differs(&["its source times"]);
}

#[test]
fn a_scale_in_the_graph_counts_as_one_in_the_weight() {
    let mut export = Export::new();
    let weight = export.source("fc.weight", SQUARE);
    export.store("w", transposed(&weight));
    export.store("two", Array::from_elem(vec![], 2.0));
    export.node("doubled = Mul w two");
    export.node("y = MatMul x doubled");
    let llama = export.configured(json!({"model_type": "llama"}));
    llama.differs(&["times 2"]);
    llama.changed("w", |weight| weight / 2.0).passes_whole();
}
