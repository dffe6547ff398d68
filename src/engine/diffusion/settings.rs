//! Which scheduler runs, with which settings, and where each came from.

use serde_json::Value;

use crate::{
    finding::{Finding, did_you_mean, listed},
    format::diffusers::{self, Export, Family},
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
}

/// A scheduler's keys are those of its class in diffusers 0.35, each written as
/// `key=default`, as `key:value` where only that value is implemented, or as `key` alone where it then has no effect.
struct Kind {
    method: Method,
    name: &'static str,
    class: &'static str,
    keys: &'static str,
}

const SHARED_KEYS: &str = "prediction_type=epsilon timestep_spacing=linspace steps_offset=0 num_train_timesteps=1000 \
    beta_schedule=linear beta_start=0.0001 beta_end=0.02 trained_betas:null";

const KINDS: [Kind; 7] = [
    Kind {
        method: Method::Pndm,
        name: "pndm",
        class: "PNDMScheduler",
        keys: "timestep_spacing=leading set_alpha_to_one=false skip_prk_steps=false",
    },
    Kind {
        method: Method::Ddim,
        name: "ddim",
        class: "DDIMScheduler",
        keys: "timestep_spacing=leading set_alpha_to_one=true clip_sample=true clip_sample_range=1 thresholding:false \
            rescale_betas_zero_snr:false dynamic_thresholding_ratio sample_max_value",
    },
    Kind {
        method: Method::Euler,
        name: "euler",
        class: "EulerDiscreteScheduler",
        keys: "use_karras_sigmas=false use_exponential_sigmas:false use_beta_sigmas:false interpolation_type:linear \
            sigma_min:null sigma_max:null timestep_type:discrete rescale_betas_zero_snr:false final_sigmas_type:zero",
    },
    Kind {
        method: Method::EulerAncestral,
        name: "euler-ancestral",
        class: "EulerAncestralDiscreteScheduler",
        keys: "rescale_betas_zero_snr:false",
    },
    Kind {
        method: Method::Lms,
        name: "lms",
        class: "LMSDiscreteScheduler",
        keys: "use_karras_sigmas=false use_exponential_sigmas:false use_beta_sigmas:false",
    },
    Kind {
        method: Method::DpmSolver,
        name: "dpmpp-2m",
        class: "DPMSolverMultistepScheduler",
        keys: "use_karras_sigmas=false solver_order:2 algorithm_type:dpmsolver++ solver_type:midpoint thresholding:false \
            euler_at_final:false use_exponential_sigmas:false use_beta_sigmas:false use_lu_lambdas:false \
            use_flow_sigmas:false use_dynamic_shifting:false final_sigmas_type:zero lambda_min_clipped:-Infinity \
            variance_type:null rescale_betas_zero_snr:false lower_order_final dynamic_thresholding_ratio sample_max_value \
            flow_shift time_shift_type",
    },
    Kind {
        method: Method::Lcm,
        name: "lcm",
        class: "LCMScheduler",
        keys: "beta_schedule=scaled_linear beta_start=0.00085 beta_end=0.012 original_inference_steps=50 timestep_scaling=10 \
            clip_sample=false clip_sample_range=1 thresholding:false rescale_betas_zero_snr:false timestep_spacing \
            steps_offset set_alpha_to_one dynamic_thresholding_ratio sample_max_value",
    },
];

const FILE: &str = "scheduler_config.json";

pub struct Setting {
    pub key: &'static str,
    pub value: Value,
    pub origin: &'static str,
}

/// The first setting is the scheduler's own name.
pub struct Settings {
    pub method: Method,
    pub list: Vec<Setting>,
}

/// `true`, `false`, `null`, a number or a bare word, as JSON or Python would write it.
fn parse(text: &str) -> Value {
    match &*text.trim().to_lowercase() {
        "none" => Value::Null,
        "-inf" | "-infinity" => "-Infinity".into(),
        lower => serde_json::from_str(lower).unwrap_or(lower.into()),
    }
}

/// diffusers' pipelines for SD 1 and 2 correct these in the folder's own scheduler, since early files had them wrong.
fn forced_value(key: &str) -> Option<Value> {
    match key {
        "steps_offset" => Some(1.into()),
        "clip_sample" => Some(false.into()),
        _ => None,
    }
}

fn key_of(entry: &str) -> &str {
    entry.split(['=', ':']).next().unwrap_or_default()
}

impl Kind {
    /// The scheduler's own entry for a key takes the place of the shared one.
    fn entries(&self) -> impl Iterator<Item = &'static str> {
        let (own, shared) = (self.keys.split_whitespace(), SHARED_KEYS.split_whitespace());
        let is_own = |entry: &&str| self.keys.split_whitespace().any(|own| key_of(own) == key_of(entry));
        shared.filter(move |entry| !is_own(entry)).chain(own)
    }

    fn takes(&self, key: &str) -> bool {
        self.entries().any(|entry| key_of(entry) == key)
    }
}

impl Setting {
    pub fn text(&self) -> String {
        self.value.as_str().map_or_else(|| format!("{:.60}", self.value.to_string()), str::to_owned)
    }

    pub fn refused(&self, why: &str) -> Finding {
        let message = format!("the scheduler setting `{}` is {} (from {}), {why}", self.key, self.text(), self.origin);
        Finding::error("export/setting", message).about(self.key)
    }
}

impl Settings {
    pub fn resolve(
        export: &Export,
        chosen: Option<&str>,
        overrides: &[(String, String)],
        warnings: &mut Vec<Finding>,
    ) -> Result<Self, Finding> {
        let file = &export.scheduler;
        let (name, origin) = match (chosen, &export.scheduler_class) {
            (Some(name), _) => (name, "--scheduler"),
            (None, Some(class)) => (&**class, diffusers::INDEX),
            (None, None) => (file.get("_class_name").and_then(Value::as_str).unwrap_or_default(), FILE),
        };
        let is_corrected = chosen.is_none() && export.family == Family::StableDiffusion;
        let kind = KINDS
            .iter()
            .find(|kind| kind.name.eq_ignore_ascii_case(name) || kind.class.eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                let message = format!("the scheduler `{name}` (from {origin}) is not implemented");
                Finding::error("export/setting", message)
                    .about(name)
                    .help(format!("--scheduler takes {}", listed(KINDS.map(|kind| kind.name))))
            })?;
        if let Some((key, _)) = overrides.iter().find(|(key, _)| !kind.takes(key)) {
            let keys = || kind.entries().filter(|entry| entry.contains('=')).map(key_of);
            let help = did_you_mean(key, keys()).unwrap_or(format!("it takes {}", listed(keys())));
            return Err(Finding::error(
                "export/setting",
                format!("the scheduler `{}` takes no setting `{key}`", kind.name),
            )
            .about(key)
            .help(help));
        }
        let strangers: Vec<_> =
            file.keys().filter(|key| !key.starts_with('_') && !KINDS.iter().any(|kind| kind.takes(key))).collect();
        let message =
            format!("{FILE} sets {}, which `{}` does not take in diffusers either", listed(&strangers), kind.name);
        warnings.extend((!strangers.is_empty()).then(|| Finding::warning("export/setting", message)));

        let mut list = vec![Setting { key: "scheduler", value: kind.name.into(), origin }];
        for (entry, (key, usual)) in kind.entries().filter_map(|entry| Some((entry, entry.split_once(['=', ':'])?))) {
            let overridden =
                overrides.iter().rfind(|(other, _)| other == key).map(|(_, text)| (parse(text), "--scheduler-config"));
            let stored = file.get(key).map_or_else(|| (parse(usual), "the default"), |value| (value.clone(), FILE));
            let forced = forced_value(key).filter(|forced| is_corrected && *forced != stored.0);
            let (value, origin) = overridden.or(forced.map(|value| (value, "the pipeline"))).unwrap_or(stored);
            let setting = Setting { key, value, origin };
            if entry.contains('=') {
                list.push(setting);
            } else if setting.value != parse(usual) && !(setting.value.is_null() && usual == "false") {
                let help = format!("to run without it, give --scheduler-config {key}={usual}");
                return Err(setting.refused(&format!("and only {usual} is implemented")).help(help));
            }
        }
        Ok(Self { method: kind.method, list })
    }

    pub fn find(&self, key: &str) -> Option<&Setting> {
        self.list.iter().find(|setting| setting.key == key)
    }

    /// A scheduler that does not take the key gets the type's default.
    fn read<T: Default>(&self, key: &str, wanted: &str, convert: impl Fn(&Value) -> Option<T>) -> Result<T, Finding> {
        self.find(key).map_or(Ok(T::default()), |setting| {
            convert(&setting.value).ok_or_else(|| setting.refused(&format!("and must be {wanted}")))
        })
    }

    pub fn flag(&self, key: &str) -> Result<bool, Finding> {
        self.read(key, "true or false", |value| value.as_bool().or(value.is_null().then_some(false)))
    }

    pub fn positive(&self, key: &str, below: f64) -> Result<f64, Finding> {
        self.read(key, &format!("a number above 0 and below {below}"), |value| {
            value.as_f64().filter(|&x| x > 0.0 && x < below)
        })
    }

    pub fn count(&self, key: &str, least: usize, most: usize) -> Result<usize, Finding> {
        let wanted = format!("a whole number from {least} to {most}");
        self.read(key, &wanted, |value| {
            value
                .as_f64()
                .filter(|&x| x.fract() == 0.0 && (least as f64..=most as f64).contains(&x))
                .map(|x| x as usize)
        })
    }

    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<&'static str, Finding> {
        self.read(key, &format!("one of {}, since no other is implemented", listed(choices)), |value| {
            choices.iter().copied().find(|choice| value == choice)
        })
    }
}
