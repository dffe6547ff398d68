//! What an export may go without.

use ndarray::Axis;
use serde_json::json;

use super::export::{Export, SQUARE, WIDTH};

fn two_layers() -> Export {
    let mut export = Export::new();
    export.linear("encoder.layers.0.fc", "x", "h");
    export.linear("encoder.layers.1.fc", "h", "y");
    export
}

#[test]
fn a_lost_bias_is_an_error_unless_it_is_zero() {
    let mut export = two_layers();
    export.source("encoder.layers.1.fc.bias", &[WIDTH]);
    export.lacks("encoder.layers.1.fc.bias");
    export.sources.get_mut("encoder.layers.1.fc.bias").unwrap().fill(0.0);
    export.passes_whole();
}

#[test]
fn a_lost_layer_or_norm_is_an_error() {
    for (name, shape) in [
        ("encoder.layers.2.fc.weight", SQUARE),
        ("encoder.norm.weight", &[WIDTH]),
    ] {
        let mut export = two_layers();
        export.source(name, shape);
        export.lacks(name);
    }
}

#[test]
fn a_weight_that_no_output_depends_on_is_lost() {
    let mut export = two_layers();
    export.linear("encoder.layers.2.fc", "y", "unused");
    export.lacks("encoder.layers.2.fc.weight");
}

#[test]
fn a_whole_part_may_be_left_out() {
    let mut export = two_layers();
    for name in ["decoder.layers.0.fc.weight", "pooler.dense.weight", "lm_head.weight"] {
        export.source(name, SQUARE);
    }
    assert_eq!(export.passes_whole().json["left_out"], json!(["decoder", "lm_head", "pooler"]));
    export.edited("\"y\"", "\"logits\"").lacks("lm_head.weight");
}

#[test]
fn a_part_of_unknown_purpose_is_unchecked() {
    let mut export = two_layers();
    export.source("refiner.blocks.0.weight", SQUARE);
    assert_eq!(export.trace().succeeds().json["unchecked"][0]["what"], "refiner.blocks.0.weight");
}

#[test]
fn a_classifier_needs_what_comes_before_it() {
    let without = |module: &str| {
        let mut export = Export::new();
        export.linear("bert.encoder.fc", "x", "h");
        export.linear("classifier", "h", "y");
        export.source(&format!("{module}.weight"), SQUARE);
        export
    };
    without("pre_classifier").lacks("pre_classifier.weight");
    let unpooled = |task: &str| without("bert.pooler.dense").configured(json!({"architectures": [task]}));
    unpooled("BertForSequenceClassification").lacks("bert.pooler.dense.weight");
    unpooled("BertForTokenClassification").passes_whole();
}

#[test]
fn a_bias_of_four_axes_is_no_attention_mask() {
    let mut export = two_layers();
    export.source("encoder.layers.0.attn.bias", &[1, 1, WIDTH, WIDTH]);
    export.passes_whole();
    export.source("encoder.layers.0.grn.bias", &[1, 1, 1, WIDTH]);
    export.lacks("grn.bias");
}

#[test]
fn a_lone_number_that_is_not_found_is_unchecked() {
    let mut export = two_layers();
    export.source("logit_scale", &[]);
    assert_eq!(export.trace().succeeds().json["unchecked"][0]["what"], "logit_scale");
}

#[test]
fn what_the_exporter_worked_out_is_unchecked() {
    let with_constant = |lacking: &str| {
        let mut export = Export::new();
        export.linear("encoder.fc", "x", "h");
        let source = export.source(lacking, &[WIDTH]);
        export.store("result", source.broadcast(vec![2, WIDTH]).unwrap().to_owned());
        export.node("y = Add h result");
        export
    };
    let is_unchecked = |export: Export, name: &str| export.trace().succeeds().json["unchecked"][1]["what"] == name;
    assert!(is_unchecked(with_constant("cell.bias_hh"), "cell.bias_hh"));
    let norm = with_constant("encoder.LayerNorm.bias");
    norm.lacks("encoder.LayerNorm.bias");
    assert!(is_unchecked(
        norm.configured(json!({"model_type": "deberta-v2"})),
        "encoder.LayerNorm.bias"
    ));
}

#[test]
fn a_convolution_in_the_runtime_s_own_layout_excuses_only_what_it_could_hold() {
    let mut export = Export::new();
    let kernel = export.source("conv.weight", &[WIDTH, WIDTH, 1, 1]);
    export.source("bn.running_var", &[WIDTH]);
    export.store("reorder", kernel.permuted_axes(vec![1, 0, 2, 3]));
    export.node_with("h = Conv x reorder", r#"domain: "com.microsoft.nchwc""#);
    export.linear("fc", "h", "y");
    assert_eq!(export.trace().succeeds().json["unchecked"].as_array().unwrap().len(), 3);
    export.source("fc.bias", &[WIDTH]);
    export.lacks("fc.bias");
}

#[test]
fn only_a_decoder_may_go_without_its_encoder() {
    let without_encoder = |module: &str| {
        let mut export = Export::new();
        export.linear(&format!("model.{module}.fc"), "x", "y");
        export.source("model.encoder.layers.0.fc.weight", SQUARE);
        export
    };
    without_encoder("decoder").passes_whole();
    without_encoder("embeddings").lacks("model.encoder.layers.0.fc.weight");
}

#[test]
fn an_embedding_as_output_needs_its_own_projection() {
    let mut export = two_layers();
    export.source("visual_projection.weight", SQUARE);
    export.edited("\"y\"", "\"text_embeds\"").passes_whole();
    export.edited("\"y\"", "\"image_embeds\"").lacks("visual_projection.weight");
}

#[test]
fn with_a_fixed_length_the_first_positions_stand_for_their_table() {
    let mut export = Export::new();
    export.linear("fc", "x", "h");
    let table = export.source("wpe.weight", &[24, WIDTH]);
    export.store("positions", table.select(Axis(0), &[0, 1, 2]).insert_axis(Axis(0)));
    export.node("y = Add h positions");
    export.passes_whole();
}

#[test]
fn a_language_model_needs_its_tied_output_layer() {
    let mut export = Export::new().configured(json!({"architectures": ["GemmaForCausalLM"]}));
    let table = export.source("model.embed_tokens.weight", &[24, WIDTH]);
    export.store("table", table);
    export.node("h = Gather table x");
    export.node("y = Gemm h table transB=1");
    let logits = export.edited("\"y\"", "\"logits\"");
    logits.passes_whole();
    logits
        .edited("[\"h\", \"table\"]", "[\"h\", \"h\"]")
        .lacks("without the output layer");
}

#[test]
fn an_autoencoder_s_decoder_goes_without_the_encoder_s_last_convolution() {
    let mut export = Export::new();
    export.linear("decoder.conv_in", "x", "y");
    export.source("encoder.conv_in.weight", SQUARE);
    export.source("quant_conv.weight", SQUARE);
    export.passes_whole();
    export.source("post_quant_conv.weight", SQUARE);
    export.lacks("post_quant_conv.weight");
}
