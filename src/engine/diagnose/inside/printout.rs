//! What `--inside` prints. The text has a line for each block, and the JSON every tensor.

use std::path::Path;

use serde_json::{Value, json};

use super::Inside;
use crate::{
    engine::{diagnose::Report, runtime::llama::InnerTensor},
    finding::Printout,
    tensor::brief,
};

impl Report for Inside {
    fn printout(&self, _: &Path) -> Printout {
        let heading = format!("{:>5} {:>10} {:>10}  its largest tensor", "block", "output σ", "absmax");
        let blocks = self.block_outputs().map(|output| self.line(output));
        Printout {
            lines: [self.headline(), heading].into_iter().chain(blocks).collect(),
            ..Printout::json_of(&json!({"inside": Value::from_iter(self.tensors.iter().map(fields))}))
        }
    }
}

impl Inside {
    fn line(&self, output: &InnerTensor) -> String {
        let own = || self.tensors.iter().filter(|tensor| tensor.block == output.block);
        let largest = own()
            .max_by(|a, b| a.stats.absmax().total_cmp(&b.stats.absmax()))
            .unwrap_or(output);
        let remark = match own().find(|tensor| tensor.is_faulty) {
            Some(faulty) => format!("{} has {}", faulty.name, faulty.stats.nonfinite_text().unwrap_or_default()),
            None => format!("{} ({}), {}", largest.name, largest.op, brief(largest.stats.absmax())),
        };
        let [deviation, absmax] = [output.stats.deviation, output.stats.absmax()].map(brief);
        format!("{:>5} {deviation:>10} {absmax:>10}  {remark}", output.block.unwrap_or_default())
    }
}

fn fields(tensor: &InnerTensor) -> Value {
    let stats = &tensor.stats;
    json!({
        "layer": tensor.block,
        "name": tensor.name,
        "op": tensor.op,
        "dtype": tensor.dtype_name,
        "shape": tensor.shape,
        "weights": tensor.weights,
        "min": stats.min,
        "max": stats.max,
        "mean": stats.mean,
        "deviation": stats.deviation,
        "nans": stats.nans,
        "infinities": stats.infinities,
    })
}
