//! What the folder of a text model says of its precision and its hyperparameters.

use serde_json::Value;

use crate::{
    engine::pipeline::capabilities::{EPSILON, Makeup, Precision, ROPE_BASE, Stated},
    format::{
        onnx::{Model, at_any_depth, proto::NodeProto},
        text::TextFolder,
    },
    tensor::DType,
};

/// The table of sines that onnxruntime-genai's builder writes, by position and frequency.
const SINES: &str = "sin_cache";

pub fn of(folder: &TextFolder, decoder: &Model) -> Makeup {
    let config = folder
        .config
        .get("text_config")
        .and_then(Value::as_object)
        .unwrap_or(&folder.config);
    let stated = |key: &str, value: Option<&Value>| {
        Some(Stated {
            key: key.into(),
            value: value?.as_f64()?.to_string(),
        })
    };
    let base = config
        .get("rope_theta")
        .or_else(|| config.get("rope_parameters")?.get("rope_theta"));
    let hyperparameters = [
        (ROPE_BASE, stated("rope_theta", base).or_else(|| base_of_sines(decoder))),
        (EPSILON, stated("rms_norm_eps", config.get("rms_norm_eps"))),
    ];
    let known = hyperparameters
        .into_iter()
        .filter_map(|(name, stated)| Some((name.into(), stated?)));
    Makeup {
        hyperparameters: known.collect(),
        otherwise: precision(decoder),
        ..Makeup::default()
    }
}

/// At position 1 the angles are 1, and then the base to the power of minus one over their number.
fn base_of_sines(decoder: &Model) -> Option<Stated> {
    let stored = decoder.graph.initializer.iter().find(|stored| stored.name() == SINES)?;
    let sines = decoder.values(stored).ok().filter(|sines| sines.dtype() == DType::F32)?;
    let &[positions, count] = sines.shape() else {
        return None;
    };
    if positions < 2 || count < 2 {
        return None;
    }
    let [first, second] = [count, count + 1].map(|index| sines.scalar(index).to_f64().asin());
    let is_unscaled = (first - 1.0).abs() < 1e-5;
    let base = second.powi(-(count as i32));
    (is_unscaled && base.is_finite()).then(|| Stated {
        key: format!("the rope base of {SINES}"),
        value: format!("{base:.3e}").parse::<f64>().unwrap_or(base).to_string(),
    })
}

/// As the nearest of a GGUF's types. Other ways to quantise have no such type, and so excuse nothing.
fn precision(decoder: &Model) -> Precision {
    let of_node = |node: &NodeProto| match node.find("bits").map_or(4, |bits| bits.i()) {
        4 => Some("Q4_0"),
        8 => Some("Q8_0"),
        _ => None,
    };
    let quantised = at_any_depth(&decoder.graph.node).filter(|node| node.op_type() == "MatMulNBits");
    let has = |dtype: DType| {
        decoder
            .graph
            .initializer
            .iter()
            .any(|stored| stored.data_type() == dtype.onnx_code())
    };
    let floats = [(DType::F16, "F16"), (DType::BF16, "BF16")]
        .into_iter()
        .filter(|&(dtype, _)| has(dtype));
    let names = quantised.filter_map(of_node).chain(floats.map(|(_, name)| name));
    names.map(Precision::of).fold(Precision::default(), Precision::coarser)
}
