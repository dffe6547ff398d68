//! A classifier's labels, and how its logits become their probabilities.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{folder::Port, settings::Settings};
use crate::{
    engine::pipeline::capabilities::Label,
    format::{config::Config, text::CONFIG},
    tensor::{Tensor, counted, rows},
};

const LABELS_GIVEN: usize = 5;

#[derive(Clone, Default)]
pub struct Classes {
    names: BTreeMap<usize, String>,
    /// How many the configuration has.
    pub count: Option<usize>,
    problem: Problem,
    /// A cross-encoder's function for its score, if it is one that we do not have.
    pub unknown_function: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Problem {
    #[default]
    OneLabel,
    ManyLabels,
    /// The logits are the answer.
    Regression,
}

impl Classes {
    pub fn of(config: &Config) -> Self {
        let of_table = config.get("id2label").and_then(Value::as_object).into_iter().flatten();
        let of_table = of_table.filter_map(|(id, name)| Some((id.parse().ok()?, name.as_str()?.to_owned())));
        let of_timm = config
            .get("label_names")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .enumerate();
        let of_timm = of_timm.filter_map(|(id, name)| Some((id, name.as_str()?.to_owned())));
        let names: BTreeMap<_, _> = of_table.chain(of_timm).collect();
        let stated = config.get("num_classes").and_then(Value::as_u64).map(|count| count as usize);
        // A cross-encoder names the function that its score goes through.
        let of_sentence_transformers = config.get("sentence_transformers").map(|table| &table["activation_fn"]);
        let function = of_sentence_transformers.or(config.get("sbert_ce_default_activation_function"));
        let is_unknown = |name: &&str| !name.ends_with("Identity") && !name.ends_with("Sigmoid");
        let problem = match config.get("problem_type").and_then(Value::as_str) {
            _ if function.and_then(Value::as_str).is_some_and(|name| name.ends_with("Identity")) => Problem::Regression,
            Some("multi_label_classification") => Problem::ManyLabels,
            Some("regression") if function.is_none() => Problem::Regression,
            _ => Problem::OneLabel,
        };
        Self {
            count: stated.or(names.last_key_value().map(|(last, _)| last.saturating_add(1))),
            names,
            problem,
            unknown_function: function.and_then(Value::as_str).filter(is_unknown).map(String::from),
        }
    }

    /// `logits` is the graph's output, if it has one.
    pub fn check_count(&self, logits: Option<Port>, settings: &mut Settings) {
        let width = logits.filter(|port| port.rank() == Some(2)).and_then(|port| port.extent(1));
        if let Some((count, width)) = self.count.zip(width).filter(|(count, width)| count != width) {
            let message = format!("{CONFIG} has {}, and the graph gives {width} logits", counted(count, "label"));
            settings.doubt("the labels", CONFIG, message);
        }
    }

    pub fn name(&self, class: usize) -> String {
        self.names.get(&class).cloned().unwrap_or_else(|| format!("class {class}"))
    }

    /// As transformers' pipelines give them.
    pub fn probabilities(&self, logits: &Tensor) -> Tensor {
        logits.map_rows(|row| match self.problem {
            Problem::Regression => row.to_vec(),
            Problem::OneLabel if row.len() > 1 => rows::softmax(row),
            Problem::OneLabel | Problem::ManyLabels => rows::sigmoid(row),
        })
    }

    /// For each row, the likeliest first. A NaN gives no label.
    pub fn labels(&self, probabilities: &Tensor) -> Vec<Vec<Label>> {
        let of_row = |row: Vec<f32>| {
            let label = |class: usize| Label {
                label: self.name(class),
                probability: row[class],
                class,
            };
            let numbers = rows::ranked(&row).into_iter().filter(|&class| !row[class].is_nan());
            numbers.take(LABELS_GIVEN).map(label).collect()
        };
        probabilities.float_rows().into_iter().map(of_row).collect()
    }
}
