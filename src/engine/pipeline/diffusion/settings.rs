//! Which scheduler runs, with which settings, and where each came from.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::{
    error::{DiffusionError, Objection},
    job::Job,
};
use crate::{
    engine::{
        pipeline::{Flag, Request, Syntax, values::setting_value},
        run::Setting,
    },
    finding::{Finding, listed},
    format::{
        config::Config,
        diffusers::{self, Export, Family, rules::EXPORT_SETTING},
    },
};

pub const SCHEDULER: Flag = Flag {
    name: "scheduler",
    value_name: "NAME",
    syntax: Syntax::Word,
    help: "The scheduler: pndm, ddim, euler, euler-ancestral, lms, dpmpp-2m, lcm or flow-euler",
};

pub const SCHEDULER_CONFIG: Flag = Flag {
    name: "scheduler-config",
    value_name: "KEY=VALUE",
    syntax: Syntax::Assignments,
    help: "Override one of the scheduler's settings, such as prediction_type=v_prediction",
};

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Pndm,
    Ddim,
    Euler,
    EulerAncestral,
    Lms,
    DpmSolver,
    Lcm,
    FlowEuler,
}

/// A scheduler's keys are those of its class in diffusers 0.35, each written as
/// `key=default`, as `key:value` where only that value is implemented, or as `key` alone where it then has no effect.
struct SchedulerKind {
    method: Method,
    name: &'static str,
    class: &'static str,
    keys: &'static str,
}

/// Those of every scheduler that has betas.
const SHARED_KEYS: &str = "prediction_type=epsilon timestep_spacing=linspace steps_offset=0 num_train_timesteps=1000 \
    beta_schedule=linear beta_start=0.0001 beta_end=0.02 trained_betas:null";

static KINDS: [SchedulerKind; 8] = [
    SchedulerKind {
        method: Method::Pndm,
        name: "pndm",
        class: "PNDMScheduler",
        keys: "timestep_spacing=leading set_alpha_to_one=false skip_prk_steps=false",
    },
    SchedulerKind {
        method: Method::Ddim,
        name: "ddim",
        class: "DDIMScheduler",
        keys: "timestep_spacing=leading set_alpha_to_one=true clip_sample=true clip_sample_range=1 thresholding:false \
            rescale_betas_zero_snr:false dynamic_thresholding_ratio sample_max_value",
    },
    SchedulerKind {
        method: Method::Euler,
        name: "euler",
        class: "EulerDiscreteScheduler",
        keys: "use_karras_sigmas=false use_exponential_sigmas:false use_beta_sigmas:false interpolation_type:linear \
            sigma_min:null sigma_max:null timestep_type:discrete rescale_betas_zero_snr:false final_sigmas_type:zero",
    },
    SchedulerKind {
        method: Method::EulerAncestral,
        name: "euler-ancestral",
        class: "EulerAncestralDiscreteScheduler",
        keys: "rescale_betas_zero_snr:false",
    },
    SchedulerKind {
        method: Method::Lms,
        name: "lms",
        class: "LMSDiscreteScheduler",
        keys: "use_karras_sigmas=false use_exponential_sigmas:false use_beta_sigmas:false",
    },
    SchedulerKind {
        method: Method::DpmSolver,
        name: "dpmpp-2m",
        class: "DPMSolverMultistepScheduler",
        keys: "use_karras_sigmas=false solver_order:2 algorithm_type:dpmsolver++ solver_type:midpoint \
            thresholding:false euler_at_final:false use_exponential_sigmas:false use_beta_sigmas:false \
            use_lu_lambdas:false use_flow_sigmas:false use_dynamic_shifting:false final_sigmas_type:zero \
            lambda_min_clipped:-Infinity variance_type:null rescale_betas_zero_snr:false lower_order_final \
            dynamic_thresholding_ratio sample_max_value flow_shift time_shift_type",
    },
    SchedulerKind {
        method: Method::Lcm,
        name: "lcm",
        class: "LCMScheduler",
        keys: "beta_schedule=scaled_linear beta_start=0.00085 beta_end=0.012 original_inference_steps=50 \
            timestep_scaling=10 clip_sample=false clip_sample_range=1 thresholding:false rescale_betas_zero_snr:false \
            timestep_spacing steps_offset set_alpha_to_one dynamic_thresholding_ratio sample_max_value",
    },
    SchedulerKind {
        method: Method::FlowEuler,
        name: "flow-euler",
        class: "FlowMatchEulerDiscreteScheduler",
        keys: "num_train_timesteps=1000 shift=1 use_dynamic_shifting=false base_shift=0.5 max_shift=1.15 \
            base_image_seq_len=256 max_image_seq_len=4096 time_shift_type=exponential shift_terminal=null \
            use_karras_sigmas=false use_exponential_sigmas=false stochastic_sampling=false use_beta_sigmas:false \
            invert_sigmas:false",
    },
];

const FILE: &str = "scheduler_config.json";

/// The first setting is the scheduler's own name.
pub struct SchedulerSettings {
    pub method: Method,
    pub list: Vec<Setting>,
}

/// A scheduler's words are in lower case, and its files write infinity as Python's `json` does.
fn parse(text: &str) -> Value {
    match &*text.to_lowercase() {
        "-inf" | "-infinity" => "-Infinity".into(),
        lower => setting_value(lower),
    }
}

/// diffusers' pipelines for SD 1 and 2 correct these in the folder's own scheduler, since early files had them wrong.
fn forced_value(key: &str, job: Job) -> Option<Value> {
    match (key, job) {
        ("steps_offset", _) => Some(1.into()),
        ("skip_prk_steps", Job::Inpainting) => Some(true.into()),
        ("clip_sample", Job::TextToImage | Job::ImageToImage) => Some(false.into()),
        _ => None,
    }
}

/// One word of a scheduler's `keys`.
#[derive(Clone, Copy)]
struct Key {
    name: &'static str,
    support: Support,
}

#[derive(Clone, Copy)]
enum Support {
    Implemented { default: &'static str },
    OnlyValue(&'static str),
    NoEffect,
}

impl Key {
    fn parse(word: &'static str) -> Self {
        if let Some((name, default)) = word.split_once('=') {
            Self { name, support: Support::Implemented { default } }
        } else if let Some((name, value)) = word.split_once(':') {
            Self { name, support: Support::OnlyValue(value) }
        } else {
            Self { name: word, support: Support::NoEffect }
        }
    }
}

impl SchedulerKind {
    /// By our name for it or by its class in diffusers. A model of flow matching has no use for betas, nor the reverse.
    fn named(name: &str, origin: &'static str, family: Family) -> Result<&'static Self, DiffusionError> {
        let suited = || {
            KINDS
                .iter()
                .filter(|kind| (kind.method == Method::FlowEuler) == family.is_flow_matching())
        };
        let is_named = |kind: &&Self| kind.name.eq_ignore_ascii_case(name) || kind.class.eq_ignore_ascii_case(name);
        suited().find(is_named).ok_or_else(|| DiffusionError::UnknownScheduler {
            name: name.into(),
            origin,
            known: suited().map(|kind| kind.name).collect(),
        })
    }

    /// The scheduler's own word for a key takes the place of the shared one.
    fn keys(&self) -> Vec<Key> {
        let own: Vec<Key> = self.keys.split_whitespace().map(Key::parse).collect();
        if self.method == Method::FlowEuler {
            return own;
        }
        let mut keys: Vec<Key> = SHARED_KEYS.split_whitespace().map(Key::parse).collect();
        keys.retain(|shared| own.iter().all(|key| key.name != shared.name));
        keys.extend(own);
        keys
    }

    fn takes(&self, name: &str) -> bool {
        self.keys().iter().any(|key| key.name == name)
    }

    fn unknown_key_error(&self, name: &str) -> DiffusionError {
        let mut keys = self.keys();
        keys.retain(|key| matches!(key.support, Support::Implemented { .. }));
        let known = keys.iter().map(|key| key.name).collect();
        DiffusionError::UnknownSetting { scheduler: self.name, key: name.into(), known }
    }

    /// Another scheduler's keys are common in a file, so only keys that no scheduler takes get a warning.
    fn unknown_keys_warning(&self, file: &Config) -> Option<Finding> {
        let is_known = |name: &str| name.starts_with('_') || KINDS.iter().any(|kind| kind.takes(name));
        let unknown: Vec<_> = file.keys().filter(|name| !is_known(name)).collect();
        if unknown.is_empty() {
            return None;
        }
        let message = format!(
            "{FILE} sets {}, which `{}` does not take in diffusers either",
            listed(&unknown),
            self.name
        );
        Some(Finding::warning(&EXPORT_SETTING, message))
    }
}

/// Where a setting may come from, strongest first.
struct Sources<'a> {
    overrides: &'a [(String, String)],
    /// Set if the pipeline for this job forces some values.
    forcing: Option<Job>,
    file: &'a Config,
}

impl Sources<'_> {
    fn setting(&self, key: &'static str, default: &str) -> Setting {
        let (value, origin) = self.look_up(key, default);
        Setting::new(key, value, origin, format!("{}={key}", SCHEDULER_CONFIG.name))
    }

    /// The value with its origin.
    fn look_up(&self, key: &str, default: &str) -> (Value, &'static str) {
        if let Some((_, text)) = self.overrides.iter().rfind(|(name, _)| name == key) {
            return (parse(text), "--scheduler-config");
        }
        let (stored, origin) = match self.file.get(key) {
            Some(value) => (value.clone(), FILE),
            None => (parse(default), "the default"),
        };
        match self.forcing.and_then(|job| forced_value(key, job)) {
            Some(forced) if forced != stored => (forced, "the pipeline"),
            _ => (stored, origin),
        }
    }
}

fn require_value(setting: &Setting, implemented: &'static str) -> Result<(), DiffusionError> {
    // Python takes `None` as false.
    if setting.value == parse(implemented) || (setting.value.is_null() && implemented == "false") {
        return Ok(());
    }
    Err(Objection::Unimplemented { implemented }.to(setting))
}

impl SchedulerSettings {
    pub fn resolve(
        export: &Export,
        job: Job,
        request: &Request,
        warnings: &mut Vec<Finding>,
    ) -> Result<Self, DiffusionError> {
        let chosen = request.get(&SCHEDULER);
        let overrides = &request.assignments(&SCHEDULER_CONFIG);
        let file = &export.scheduler;
        let (name, origin) = match (chosen, &export.scheduler_class) {
            (Some(name), _) => (name, "--scheduler"),
            (None, Some(class)) => (&**class, diffusers::INDEX),
            (None, None) => (file.get("_class_name").and_then(Value::as_str).unwrap_or_default(), FILE),
        };
        let kind = SchedulerKind::named(name, origin, export.family)?;
        if let Some((key, _)) = overrides.iter().find(|(key, _)| !kind.takes(key)) {
            return Err(kind.unknown_key_error(key));
        }
        warnings.extend(kind.unknown_keys_warning(file));

        let forcing = (chosen.is_none() && export.family == Family::StableDiffusion).then_some(job);
        let sources = Sources { overrides, forcing, file };
        let mut list = vec![Setting::new("scheduler", kind.name.into(), origin, SCHEDULER.name)];
        for key in kind.keys() {
            match key.support {
                Support::Implemented { default } => list.push(sources.setting(key.name, default)),
                Support::OnlyValue(value) => require_value(&sources.setting(key.name, value), value)?,
                Support::NoEffect => {}
            }
        }
        let settings = Self { method: kind.method, list };
        warnings.extend(overrides.iter().filter_map(|(key, _)| settings.idle_shift_warning(key)));
        Ok(settings)
    }

    /// A file has the keys of both kinds of shift, but whoever overrides one expects a change.
    fn idle_shift_warning(&self, key: &str) -> Option<Finding> {
        let is_dynamic = self.flag("use_dynamic_shifting").ok()?;
        let is_idle = match key {
            "shift" => is_dynamic,
            "base_shift" | "max_shift" | "base_image_seq_len" | "max_image_seq_len" | "time_shift_type" => !is_dynamic,
            _ => false,
        };
        let message = format!("`{key}` does nothing while `use_dynamic_shifting` is {is_dynamic}, as in diffusers");
        is_idle.then(|| Finding::warning(&EXPORT_SETTING, message))
    }

    pub fn find(&self, key: &str) -> Option<&Setting> {
        self.list.iter().find(|setting| setting.key == key)
    }

    /// A scheduler that does not take the key gets the type's default.
    fn read<T: Default>(
        &self,
        key: &str,
        wanted: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<T, DiffusionError> {
        let Some(setting) = self.find(key) else {
            return Ok(T::default());
        };
        convert(&setting.value).ok_or_else(|| Objection::Type { wanted: wanted.into() }.to(setting))
    }

    pub fn flag(&self, key: &str) -> Result<bool, DiffusionError> {
        self.read(key, "true or false", |value| value.as_bool().or(value.is_null().then_some(false)))
    }

    pub fn positive(&self, key: &str, below: f64) -> Result<f64, DiffusionError> {
        self.read(key, &format!("a number above 0 and below {below}"), |value| {
            value.as_f64().filter(|&x| x > 0.0 && x < below)
        })
    }

    pub fn count(&self, key: &str, range: RangeInclusive<usize>) -> Result<usize, DiffusionError> {
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(key, &wanted, |value| whole_number(value).filter(|count| range.contains(count)))
    }

    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<&'static str, DiffusionError> {
        self.read(key, &format!("one of {}, since no other is implemented", listed(choices)), |value| {
            choices.iter().copied().find(|choice| value == choice)
        })
    }
}

/// Files write some counts as floats, such as `1000.0`.
fn whole_number(value: &Value) -> Option<usize> {
    let number = value.as_f64()?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}
