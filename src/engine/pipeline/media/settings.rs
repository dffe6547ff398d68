//! The settings of a preparation: from `--preprocessor-config`, the folder's files or a default, each with its origin.

use std::collections::BTreeSet;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::error::MediaError;
use crate::{
    engine::{
        pipeline::{Flag, Request, flags::PREPROCESSOR_CONFIG, rules::MEDIA_SETTING, values::setting_value},
        run::{Setting, SettingGroup},
    },
    finding::{Finding, Unchecked, did_you_mean},
    format::config::Config,
};

const FLAG: &str = "true or false";
pub const COUNT: &str = "a whole number";

pub struct Settings {
    overrides: Config,
    /// Each with its file. The first that has a key counts.
    tables: Vec<(String, Config)>,
    asked: BTreeSet<String>,
    found: SettingGroup,
    warnings: Vec<Finding>,
}

impl Settings {
    pub fn new(request: &Request) -> Self {
        let assignments = request.assignments(&PREPROCESSOR_CONFIG).into_iter();
        Self {
            overrides: assignments.map(|(key, text)| (key, setting_value(&text))).collect(),
            tables: Vec::new(),
            asked: BTreeSet::new(),
            found: SettingGroup::new("preprocessing", "Preparation"),
            warnings: Vec::new(),
        }
    }

    pub fn add_file(&mut self, file: &str, table: &Config) {
        self.tables.push((file.into(), table.clone()));
    }

    /// With its origin. A flag that gives `null` takes the file's value away.
    fn look_up(&mut self, key: &str) -> Option<(Value, String)> {
        self.asked.insert(key.into());
        let of_flag = self
            .overrides
            .get(key)
            .map(|value| (value, format!("--{}", PREPROCESSOR_CONFIG.name)));
        let of_files = || {
            self.tables
                .iter()
                .find_map(|(file, table)| Some((table.get(key)?, file.clone())))
        };
        let (value, origin) = of_flag.or_else(of_files)?;
        (!value.is_null()).then(|| (value.clone(), origin))
    }

    pub fn has_none_of(&mut self, keys: &[&str]) -> bool {
        keys.iter().all(|key| self.look_up(key).is_none())
    }

    /// The keys of the files that start so.
    pub fn keys_under(&self, prefix: &str) -> Vec<String> {
        let keys = self.tables.iter().flat_map(|(_, table)| table.keys());
        keys.filter(|key| key.starts_with(prefix)).cloned().collect()
    }

    pub fn note(&mut self, key: &'static str, value: impl Serialize, origin: impl Into<String>) {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.found
            .list
            .push(Setting::new(key, value, origin, format!("{}={key}", PREPROCESSOR_CONFIG.name)));
    }

    /// For one that another flag changes.
    pub fn note_of(&mut self, flag: &Flag, key: &'static str, value: &str, origin: &str) {
        self.found.list.push(Setting::new(key, value.into(), origin, flag.name));
    }

    /// `make` gives `None` for a value that is not what is `wanted`.
    pub fn get_with<T: DeserializeOwned, Made>(
        &mut self,
        key: &'static str,
        wanted: &'static str,
        make: impl FnOnce(T) -> Option<Made>,
    ) -> Result<Option<Made>, MediaError> {
        let Some((value, origin)) = self.look_up(key) else {
            return Ok(None);
        };
        let Some(made) = T::deserialize(&value).ok().and_then(make) else {
            return Err(MediaError::Value {
                key: key.into(),
                value: value.to_string(),
                origin,
                wanted,
            });
        };
        self.note(key, value, origin);
        Ok(Some(made))
    }

    pub fn get<T: DeserializeOwned>(
        &mut self,
        key: &'static str,
        wanted: &'static str,
    ) -> Result<Option<T>, MediaError> {
        self.get_with(key, wanted, Some)
    }

    /// The default is listed too.
    pub fn or<T: DeserializeOwned + Serialize, Made>(
        &mut self,
        key: &'static str,
        default: T,
        wanted: &'static str,
        make: impl Fn(T) -> Option<Made>,
    ) -> Result<Made, MediaError> {
        if let Some(made) = self.get_with(key, wanted, &make)? {
            return Ok(made);
        }
        self.note(key, &default, "the default");
        let value = serde_json::to_string(&default).unwrap_or_default();
        make(default).ok_or_else(|| MediaError::Value {
            key: key.into(),
            value,
            origin: "the default".into(),
            wanted,
        })
    }

    /// It is listed only if it turns the default around.
    pub fn switch(&mut self, key: &'static str, default: bool) -> Result<bool, MediaError> {
        let is_on = self.get(key, FLAG)?.unwrap_or(default);
        if is_on == default {
            self.found.list.retain(|setting| setting.key != key);
        }
        Ok(is_on)
    }

    /// An image processor takes a `null` for off.
    pub fn switch_or_null(&mut self, key: &'static str, default: bool) -> Result<bool, MediaError> {
        let is_null = self.tables.iter().any(|(_, table)| table.get(key).is_some_and(Value::is_null));
        self.switch(key, default && !is_null)
    }

    /// For a key of the files that the model's own library does not read.
    pub fn pass_over(&mut self, key: &str) {
        self.tables.iter_mut().for_each(|(_, table)| _ = table.remove(key));
    }

    /// For settings that turn out to have no effect.
    pub fn unlist(&mut self, keys: &[&str]) {
        self.found.list.retain(|setting| !keys.contains(&setting.key));
    }

    /// For a file that does not describe this graph. The run goes on, so that it can be looked into.
    pub fn doubt(&mut self, what: &str, file: &str, message: String) {
        self.leave_unchecked(what, Finding::warning(&MEDIA_SETTING, message).about(file));
    }

    /// For a setting that we do not follow. `is_harmless` is asked about its value.
    pub fn refuse_unless(&mut self, key: &str, is_harmless: impl FnOnce(&Value) -> bool) -> Result<(), MediaError> {
        match self.look_up(key) {
            Some((value, origin)) if !is_harmless(&value) => {
                Err(MediaError::Unreproducible { key: key.into(), value: value.to_string(), origin })
            }
            _ => Ok(()),
        }
    }

    pub fn warn(&mut self, warning: Finding) {
        self.warnings.push(warning);
    }

    /// For what the model's own library may do otherwise.
    pub fn leave_unchecked(&mut self, what: &str, warning: Finding) {
        self.found.unchecked.push(Unchecked::new(what, &warning.message));
        self.warn(warning);
    }

    /// A key from the flag that nothing has asked for is refused.
    pub fn finish(self, warnings: &mut Vec<Finding>) -> Result<SettingGroup, MediaError> {
        if let Some(key) = self.overrides.keys().find(|key| !self.asked.contains(*key)) {
            let suggestion = did_you_mean(key, self.asked.iter().map(String::as_str));
            return Err(MediaError::UnknownKey { key: key.clone(), suggestion });
        }
        warnings.extend(self.warnings);
        Ok(self.found)
    }
}
