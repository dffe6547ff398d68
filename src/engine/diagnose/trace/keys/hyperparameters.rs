//! A GGUF's hyperparameters, as llama.cpp takes them, against those that transformers takes from the checkpoint.

use super::{
    JudgedKey, Source, Standing,
    configuration::{Configuration, layers_with_window},
    fixed, rope_tables, shown,
};
use crate::{
    engine::diagnose::trace::rules::TRACE_METADATA,
    format::weights::{KeyValue, Keys, WeightSet},
    graph::gguf::{ARCHITECTURE, Architecture, Hyperparameters, key},
};

/// A key has 32 bits, and the configuration's number may have been rounded once more on its way there.
const FLOAT_TOLERANCE: f64 = 1e-5;
/// No model has more, and a damaged file may claim any number.
const MOST_BLOCKS: f64 = 4096.0;
const ABSENT: &str = "absent";
const IDLE_CAP: f64 = 1e6;
const LACKED: &str = "the checkpoint's configuration does not have it";

struct Judge<'a> {
    model: Hyperparameters<'a>,
    config: Configuration<'a>,
    judged: Vec<JudgedKey>,
}

pub fn judge(set: &WeightSet, keys: &Keys, source: &Source) -> Vec<JudgedKey> {
    let config = Configuration(&source.text.config);
    let name = keys.text(ARCHITECTURE).unwrap_or_default();
    let whole = JudgedKey::new(&TRACE_METADATA, "the hyperparameters", name, config.model_type());
    let Some(model) = Hyperparameters::of(keys) else {
        return vec![whole.unchecked(format!("we do not know those of `{name:.80}`"))];
    };
    if config.0.is_empty() {
        return vec![whole.unchecked("the checkpoint has no config.json")];
    }
    if !keys.has_any_under(&format!("{name}.")) {
        return vec![whole.unchecked("the file has none")];
    }
    if let Some(right) = Architecture::of_model_type(config.model_type()).filter(|right| right.name != name) {
        let row = JudgedKey::new(&TRACE_METADATA, ARCHITECTURE, name, right.name);
        let why = format!("is `{name}`, and a checkpoint of `{}` becomes `{}`", config.model_type(), right.name);
        return vec![row.differs(why)];
    }
    let mut judge = Judge { model, config, judged: Vec::new() };
    judge.sizes();
    judge.attention();
    if model.architecture.has_rope {
        judge.rope();
    }
    // What neither side states is nothing to compare.
    judge.judged.retain(|row| row.source != ABSENT || keys.get(&row.key).is_some());
    judge.judged.extend(rope_tables::judge(set, config));
    judge.judged.extend(fixed::departures(model, config));
    judge.unknown_keys();
    judge.judged
}

pub fn are_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= FLOAT_TOLERANCE * b.abs()
}

impl Judge<'_> {
    fn count(&mut self, key: &str) {
        self.judged
            .push(self.compare(key, self.config.effective(key), |count| KeyValue::count(count as u64)));
    }

    fn float(&mut self, key: &str) {
        self.judged.push(self.compare(key, self.config.effective(key), KeyValue::float));
    }

    /// `as_key` makes the key's value of a number.
    fn compare(&self, key: &str, source: Option<f64>, as_key: fn(f64) -> KeyValue) -> JudgedKey {
        let name = self.model.full_name(key);
        let effective = self.model.effective(key);
        let stored = match effective {
            Some(default) if self.model.keys.get(&name).is_none() => format!("absent, and so {}", as_key(default)),
            _ => shown(self.model.keys, &name),
        };
        let Some(source) = source else {
            return JudgedKey::new(&TRACE_METADATA, &name, stored, ABSENT).unchecked(LACKED);
        };
        let row = JudgedKey::new(&TRACE_METADATA, &name, &stored, as_key(source)).repaired_by(&name, as_key(source));
        if effective.is_some_and(|effective| are_close(effective, source)) {
            return row;
        }
        row.differs(format!("is {stored}, and the checkpoint has {}", as_key(source)))
    }

    /// Another build of llama.cpp may act on one.
    fn unknown_keys(&mut self) {
        let prefix = self.model.full_name("");
        for key in self.model.keys.under(&prefix).filter(|key| !key::ALL.contains(key)) {
            let name = self.model.full_name(key);
            let row = JudgedKey::new(&TRACE_METADATA, &name, shown(self.model.keys, &name), "");
            self.judged.push(row.unchecked("we do not know this key"));
        }
    }

    fn sizes(&mut self) {
        let architecture = self.model.architecture;
        for key in [key::BLOCKS, key::EMBEDDING, key::HEADS, key::KV_HEADS] {
            self.count(key);
        }
        // Where these are left out, they follow from the counts above, and so does a difference.
        let follows = self.judged.iter().any(|row| row.standing == Standing::Differs);
        for key in [key::KEY_LENGTH, key::VALUE_LENGTH] {
            if !follows || self.model.keys.get(&self.model.full_name(key)).is_some() {
                self.count(key);
            }
        }
        self.float(architecture.epsilon_key);
        if architecture.has_small_experts {
            self.count(key::EXPERT_FEED_FORWARD);
        } else {
            self.count(key::FEED_FORWARD);
        }
        if [self.model.effective(key::EXPERTS), self.config.effective(key::EXPERTS)]
            .iter()
            .flatten()
            .any(|&n| n > 0.0)
        {
            self.count(key::EXPERTS);
            self.count(key::EXPERTS_USED);
        }
        self.count(key::CONTEXT);
        // llama.cpp takes it for the default length of a text, and computes the same under any other.
        let is_only_a_limit = architecture.has_rope && self.model.effective(key::CONTEXT).is_some();
        if let Some(row) = self
            .judged
            .last_mut()
            .filter(|row| row.standing == Standing::Differs && is_only_a_limit)
        {
            row.standing = Standing::Doubtful;
        }
    }

    fn attention(&mut self) {
        let architecture = self.model.architecture;
        if self.model.effective(key::CAUSAL) != self.config.effective(key::CAUSAL).or(Some(1.0)) {
            let as_flag = |flag| KeyValue::flag(flag != 0.0);
            self.judged
                .push(self.compare(key::CAUSAL, self.config.effective(key::CAUSAL), as_flag));
        }
        for (key, default) in [
            (key::ATTENTION_CAP, architecture.attention_cap),
            (key::FINAL_CAP, architecture.final_cap),
        ] {
            match default {
                Some(default) if default > 0.0 && self.config.effective(key) == Some(0.0) => self.idle_cap(key),
                Some(_) => self.float(key),
                None => {}
            }
        }
        self.window();
    }

    /// The checkpoint has no cap, and llama.cpp always applies one. It must be so high that it changes nothing.
    fn idle_cap(&mut self, key: &str) {
        let mut row = self.compare(key, Some(IDLE_CAP), KeyValue::float);
        row.source = "no cap".into();
        let why = format!("is {}, and the checkpoint has no cap", row.stored);
        self.judged
            .push(if self.model.effective(key).is_some_and(|cap| cap >= IDLE_CAP / 10.0) {
                row.agreeing()
            } else {
                row.differs(why)
            });
    }

    fn window(&mut self) {
        let context = self.config.effective(key::CONTEXT).unwrap_or(f64::INFINITY);
        // One that holds the longest text is as none.
        let in_force = |window: Option<f64>| window.filter(|&window| window > 0.0 && window < context);
        let source = self.config.effective(key::WINDOW);
        let row = self.compare(key::WINDOW, source, |count| KeyValue::count(count as u64));
        if self.model.architecture.window.is_none() {
            let why =
                |window| format!("llama.cpp has none for this architecture, so texts past {window} tokens may differ");
            self.judged.extend(in_force(source).map(|window| JudgedKey {
                repair: Default::default(),
                ..row.unchecked(why(window))
            }));
            return;
        }
        let is_same = source.is_some() && in_force(source) == in_force(self.model.effective(key::WINDOW));
        self.judged.push(if is_same { row.agreeing() } else { row });
        if in_force(source).is_some() {
            self.window_pattern();
        }
    }

    /// Older builds do not read this key, and the converter does not write it.
    fn window_pattern(&mut self) {
        let blocks = self.model.effective(key::BLOCKS).unwrap_or(0.0).min(MOST_BLOCKS) as usize;
        let name = self.model.full_name(key::WINDOW_PATTERN);
        let stored = match self.model.keys.numbers(&name) {
            Some(flags) => Some(flags.iter().map(|flag| flag.to_f64() != 0.0).collect()),
            None => self
                .model
                .effective(key::WINDOW_PATTERN)
                .map(|period| layers_with_window(period, blocks)),
        };
        let usual = self
            .model
            .architecture
            .window
            .map(|window| layers_with_window(window.period, blocks));
        let source = self.config.windowed_layers(blocks).or(usual.clone());
        if source == stored {
            return;
        }
        let row = JudgedKey::new(&TRACE_METADATA, &name, shown(self.model.keys, &name), "other layers");
        self.judged.push(if source == usual {
            row.differs("gives the window to other blocks than the checkpoint does")
                .repaired_by(&name, None)
        } else {
            row.unchecked("llama.cpp gives the window to other blocks, so long texts may differ")
        });
    }

    fn rope(&mut self) {
        self.float(key::ROPE_BASE);
        let has_width = self.model.keys.get(&self.model.full_name(key::ROPE_WIDTH)).is_some();
        if has_width || self.config.effective(key::ROPE_WIDTH) != self.config.effective(key::KEY_LENGTH) {
            self.count(key::ROPE_WIDTH);
        }
        let is_stated = self.model.keys.get(&self.model.full_name(key::ROPE_BASE_IN_WINDOW)).is_some();
        let has_own_base = self
            .model
            .architecture
            .window
            .is_some_and(|window| is_stated || window.rope_base.is_some());
        if has_own_base && self.model.effective(key::WINDOW) != Some(0.0) {
            self.float(key::ROPE_BASE_IN_WINDOW);
        }
        self.rope_scaling();
    }

    fn rope_scaling(&mut self) {
        let scaling = self.config.scaling();
        let context = self.config.effective(key::CONTEXT);
        let original = scaling.original_context.or(context);
        let stretch = context.zip(original).map_or(1.0, |(context, original)| context / original);
        let factor = scaling.factor.unwrap_or(stretch);
        let mut attention_factor = Some(1.0);
        let source = match scaling.kind {
            "linear" | "yarn" if factor != 1.0 => (scaling.kind, factor),
            // The converter puts this one in a table among the tensors.
            "default" | "linear" | "yarn" | "llama3" => ("none", 1.0),
            "longrope" | "su" => {
                attention_factor = original.map(|original| (1.0 + stretch.max(1.0).ln() / original.ln()).sqrt());
                ("none", 1.0)
            }
            other => {
                let row = JudgedKey::new(&TRACE_METADATA, &self.model.full_name(key::ROPE_SCALING), "", other);
                return self
                    .judged
                    .push(row.unchecked(format!("we do not know the scaling `{other:.40}`")));
            }
        };
        self.judged.push(self.compare_scaling(source));
        if source.0 == "yarn" || ["longrope", "su"].contains(&scaling.kind) {
            self.judged
                .push(self.compare(key::ROPE_ORIGINAL_CONTEXT, original, |count| KeyValue::count(count as u64)));
        }
        let row = self.compare(key::ROPE_ATTENTION_FACTOR, attention_factor, KeyValue::float);
        if scaling.is_tuned {
            let row = JudgedKey { repair: Default::default(), ..row };
            self.judged
                .push(row.unchecked("the checkpoint tunes its scaling further, and we do not follow that"));
        } else if row.standing != Standing::Agrees || attention_factor != Some(1.0) {
            self.judged.push(row);
        }
    }

    /// `source` is a kind and a factor.
    fn compare_scaling(&self, source: (&str, f64)) -> JudgedKey {
        let [kind_key, factor_key, older_key] =
            [key::ROPE_SCALING, key::ROPE_FACTOR, key::ROPE_SCALE_LINEAR].map(|key| self.model.full_name(key));
        let stored = self.model.rope_scaling();
        let text = |(kind, factor)| {
            if kind == "none" {
                "no scaling".into()
            } else {
                format!("{kind} by {factor}")
            }
        };
        let is_scaled = source.0 != "none";
        let is_of_same_kind = stored.0 == source.0;
        let blamed = if is_of_same_kind && is_scaled {
            &factor_key
        } else {
            &kind_key
        };
        let row = JudgedKey::new(&TRACE_METADATA, blamed, text(stored), text(source))
            .repaired_by(&kind_key, is_scaled.then(|| KeyValue::Text(source.0.into())))
            .repaired_by(&factor_key, is_scaled.then(|| KeyValue::float(source.1)))
            .repaired_by(&older_key, None);
        if is_of_same_kind && are_close(stored.1, source.1) {
            return row;
        }
        let has_older = self.model.keys.get(&older_key).is_some() && self.model.keys.get(&factor_key).is_none();
        let other = match (is_of_same_kind, has_older) {
            (_, true) => &older_key,
            (true, false) => &kind_key,
            (false, false) => &factor_key,
        };
        let right = match self.config.scaling().kind {
            kind @ ("llama3" | "longrope") => format!("{kind} scaling, which is a table among the tensors"),
            _ => text(source),
        };
        row.differs(format!("and `{other}` give {}, and the checkpoint has {right}", text(stored)))
    }
}
