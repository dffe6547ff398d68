//! Right values in the wrong place.

use ndarray::{Axis, concatenate};

use super::export::{Export, SQUARE, WIDTH, transposed};
use crate::graphs::Graph;

/// Neither its nodes nor its matrices have names.
fn anonymous(modules: &[&str]) -> Export {
    let mut export = Export::new();
    export.node("h0 = Relu x");
    for (index, module) in modules.iter().enumerate() {
        let weight = export.source(&format!("{module}.weight"), SQUARE);
        export.store(&format!("w{index}"), transposed(&weight));
        export.node(&format!("h{} = MatMul h{index} w{index}", index + 1));
    }
    export.node(&format!("y = Relu h{}", modules.len()));
    export
}

#[test]
fn a_node_s_name_says_whose_weight_it_needs() {
    let mut export = Export::new();
    export.linear("up", "x", "h");
    export.linear("down", "h", "y");
    export.passes_whole();
    export.swapped("w_h", "w_y").differs(&["holds what belongs in `down.weight`"]);
}

#[test]
fn so_does_the_dynamo_exporter_s_note_on_it() {
    let mut export = Export::new();
    for (module, line) in [("up", "h = MatMul x up"), ("down", "y = MatMul h down")] {
        let weight = export.source(&format!("{module}.weight"), SQUARE);
        export.store(module, transposed(&weight));
        let note = format!(r#"key: "pkg.torch.onnx.name_scopes" value: "['', '{module}', 'linear']""#);
        export.node_with(line, &format!("metadata_props {{ {note} }}"));
    }
    export.passes_whole();
    export.swapped("up", "down").differs(&["holds what belongs in `down.weight`"]);
}

#[test]
fn so_does_the_name_of_its_bias() {
    let mut export = anonymous(&["up", "down"]).edited("input: [\"h1\", ", "input: [\"up\", ");
    export = export.edited("input: [\"h2\"]", "input: [\"down\"]");
    for (module, product) in [("up", "h1"), ("down", "h2")] {
        let bias = export.source(&format!("{module}.bias"), &[WIDTH]);
        export.store(&format!("{module}.bias"), bias);
        export.node(&format!("{module} = Add {product} {module}.bias"));
    }
    export.passes_whole();
    export.swapped("w0", "w1").differs(&["holds what belongs in `down.weight`"]);
}

#[test]
fn without_any_name_the_order_of_the_layers_tells() {
    let modules = [0, 1].map(|layer| ["a", "b", "c"].map(|kind| format!("layers.{layer}.{kind}")));
    let export = anonymous(&Vec::from_iter(modules.as_flattened().iter().map(String::as_str)));
    export.trace().succeeds();
    export.swapped("w1", "w4").differs(&["out of order"]);
}

#[test]
fn where_nothing_tells_the_weights_are_unchecked() {
    let export = anonymous(&["up", "down"]);
    let answer = export.swapped("w0", "w1").trace().succeeds();
    assert_eq!(answer.json["unchecked"].as_array().unwrap().len(), 2);
    export.changed("w1", |_| export.stored["w0"].clone()).lacks("down.weight");
}

#[test]
fn in_a_function_the_name_of_the_call_counts() {
    let mut export = Export::new();
    let body = Graph::default().node("c = MatMul a b");
    export.functions = body.as_function("Linear", &["a", "b"], &["c"]).replace("n_c", "/up/MatMul");
    for (module, line) in [("up", "h = Linear x up"), ("down", "y = Linear h down")] {
        let weight = export.source(&format!("{module}.weight"), SQUARE);
        export.store(module, transposed(&weight));
        export.graph = export.graph.call(line);
    }
    assert_eq!(export.trace().succeeds().json["unchecked"].as_array().unwrap().len(), 2);
    let named = export.edited("n_h", "/up/Linear").edited("n_y", "/down/Linear");
    named.passes_whole();
    named.swapped("up", "down").differs(&["holds what belongs in `down.weight`"]);
}

#[test]
fn a_fusion_keeps_the_name_of_its_module() {
    let mut export = Export::new();
    export.linear("up", "x", "h");
    export.linear("down", "h", "y");
    export.edited("/MatMul\"", "/MatMul/MatMulScaleFusion/\"").passes_whole();
}

#[test]
fn a_tied_output_layer_does_not_vouch_for_the_embedding() {
    let mut export = Export::new();
    let table = export.source("embed_tokens.weight", &[24, WIDTH]);
    export.store("w", transposed(&table));
    export.store("table", table);
    export.node("h = Gather table x");
    export.node("y = MatMul h w");
    export.passes_whole();
    export
        .changed("table", |table| table * 0.0)
        .trace()
        .fails("trace/no-source", &["`table`"]);
}

#[test]
fn an_output_layer_without_a_weight_of_its_own_needs_the_embedding() {
    let mut export = Export::new();
    let table = export.source("wte.weight", SQUARE);
    export.store("w", transposed(&table));
    export.store("table", table);
    export.node("e = Gather table x");
    export.linear("fc", "e", "h");
    export.named_node("/lm_head/MatMul", "y = MatMul h w");
    export.passes_whole();
    export
        .changed("w", |_| export.stored["w_h"].clone())
        .differs(&["holds what belongs in `fc.weight`"]);
}

#[test]
fn a_fused_norm_is_placed_by_its_output_and_its_extra_bias_by_the_product() {
    let mut export = Export::new();
    let mut input = "x".to_owned();
    for layer in ["a", "b"] {
        let [gain, bias] = ["norm.weight", "fc.bias"].map(|name| format!("{layer}.{name}"));
        for name in [&gain, &bias] {
            let values = export.source(name, &[WIDTH]);
            export.store(name, values);
        }
        export.linear(&format!("{layer}.fc"), &input, layer);
        let output = format!("/{layer}/norm/Mul_output_0");
        export.contrib_node(&format!("{output} = SkipLayerNormalization {layer} {input} {gain} '' {bias}"));
        export = export.edited(&format!("n_{output}"), &format!("SkipLayerNorm_{layer}"));
        input = output;
    }
    export.node(&format!("y = Relu {input}"));
    export.passes_whole();
    for name in ["norm.weight", "fc.bias"] {
        export
            .rewired(&format!("a.{name}"), &format!("b.{name}"))
            .differs(&["holds what belongs in"]);
    }
}

#[test]
fn a_weight_that_the_graph_splits_belongs_to_its_reader_s_layer() {
    let mut export = Export::new();
    for (layer, input, output) in [(0, "x", "h"), (1, "h", "y")] {
        for (leaf, shape) in [("weight", &[2 * WIDTH, WIDTH][..]), ("bias", &[2 * WIDTH])] {
            let name = format!("layers.{layer}.attn.in_proj_{leaf}");
            let values = export.source(&name, shape);
            export.store(&name, values);
            export.node(&format!("{leaf}{layer} other_{leaf}{layer} = Split {name} num_outputs=2"));
        }
        export.named_node(
            &format!("/layers.{layer}/attn/Gemm"),
            &format!("p{layer} = Gemm {input} weight{layer} transB=1"),
        );
        export.named_node(&format!("/layers.{layer}/attn/Add"), &format!("{output} = Add p{layer} bias{layer}"));
    }
    export.passes_whole();
    for leaf in ["weight", "bias"] {
        let [first, second] = [0, 1].map(|layer| format!("layers.{layer}.attn.in_proj_{leaf}"));
        export.rewired(&first, &second).differs(&[&first]);
    }
}

#[test]
fn one_part_of_a_split_bias_does_not_vouch_for_the_other() {
    let mut export = Export::new();
    let weight = export.source("attn.in_proj_weight", &[2 * WIDTH, WIDTH]);
    let bias = export.source("attn.in_proj_bias", &[2 * WIDTH]);
    for (part, input, output) in [(0, "x", "h"), (1, "h", "y")] {
        let rows = Vec::from_iter(part * WIDTH..(part + 1) * WIDTH);
        export.store(&format!("w{part}"), weight.select(Axis(0), &rows));
        export.store(&format!("b{part}"), bias.select(Axis(0), &rows));
        export.node(&format!("{output} = Gemm {input} w{part} b{part} transB=1"));
    }
    export.trace().succeeds();
    export.changed("b1", |bias| bias * 0.0).differs(&["all zeros"]);
}

#[test]
fn two_matrices_may_share_the_inputs() {
    let mut export = Export::new();
    let first = export.source("decoder.weight", &[24, 6]);
    let second = export.source("dense.weight", &[10, 24]);
    export.store("w", concatenate![Axis(0), transposed(&first), second]);
    export.node("y = MatMul x w");
    assert!(
        export.trace().succeeds().json["unchecked"]
            .to_string()
            .contains("in which order")
    );
    export.changed("w", |weight| weight * 2.0).fails_for("dense.weight");
}

#[test]
fn a_weight_norm_that_the_graph_computes_reads_its_own_lengths() {
    let mut export = Export::new();
    for (module, input, output) in [("up", "x", "h"), ("down", "h", "y")] {
        let [lengths, direction] = ["g", "v"].map(|leaf| format!("{module}.weight_{leaf}"));
        for (name, shape) in [(&lengths, &[WIDTH, 1]), (&direction, &[WIDTH, WIDTH])] {
            let values = export.source(name, shape);
            export.store(name, values);
        }
        let product = format!("w_{module} = Mul {direction} {lengths}");
        export.named_node(&format!("/{module}/weight/weight.0/Mul"), &product);
        export.node(&format!("{output} = Gemm {input} w_{module} transB=1"));
    }
    export.passes_whole();
    export
        .rewired("up.weight_g", "down.weight_g")
        .differs(&["read in place of `up.weight_g`"]);
}
