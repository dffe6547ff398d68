//! How a recorded program loaded a model: its options, and the weights that it supplied.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use bytes::Bytes;
use lineage_journal::frames::Initializer;

use super::{Header, Record, Session, Setup};
use crate::{
    format::onnx::{Model, proto::TensorProto},
    tensor::{DType, Tensor},
};

/// As ONNX Runtime numbers its levels, by the names that Python and our flag give them.
const LEVELS: [(u32, &str, &str); 5] = [
    (0, "ORT_DISABLE_ALL", "none"),
    (1, "ORT_ENABLE_BASIC", "basic"),
    (2, "ORT_ENABLE_EXTENDED", "extended"),
    (3, "ORT_ENABLE_LAYOUT", "layout"),
    (99, "ORT_ENABLE_ALL", "all"),
];

#[derive(Clone, Default)]
pub struct Loading {
    pub setup: Setup,
    /// Each with whether it stands for external data.
    pub initializers: Vec<(String, bool, Tensor)>,
    /// Files of external data, by their locations.
    pub files: BTreeMap<String, Bytes>,
    /// Set if the graph that is browsed has those weights put in, and so is not what ONNX Runtime was given.
    pub own_model: Option<Arc<Model>>,
    /// Set in place of a graph for a model in the `.ort` format: its path and its bytes.
    pub ort_format: Option<(PathBuf, Bytes)>,
}

#[derive(Debug, thiserror::Error)]
#[error("the program supplied `{0}` itself, and the record does not have it whole")]
pub struct MissingWeight(String);

impl Header {
    fn session_of(&self, component: &str) -> Option<&Session> {
        self.sessions
            .iter()
            .find(|session| session.component == component && session.failure.is_none())
    }

    /// `None` unless the record has it whole.
    pub fn setup_of(&self, component: &str) -> Option<&Setup> {
        self.session_of(component)?.setup.as_ref()
    }
}

impl Record {
    /// Nothing of it is set if the record says nothing.
    fn setup_of(&self, component: &str) -> Setup {
        if let Some(setup) = self.header.setup_of(component) {
            return setup.clone();
        }
        let session = self.header.session_of(component);
        // A program's record of version 2 has only its level, and that of a run has its flags.
        let settings = &self.header.settings;
        let level = session.and_then(|session| session.options.get("graph_optimization_level"));
        let level = level.or(settings.get("optimize"));
        let named = LEVELS
            .iter()
            .find(|(_, name, flag)| level.is_some_and(|level| level == name || level == flag));
        let disabled = settings.get("disabled_optimizers").into_iter().flat_map(|list| list.split(';'));
        Setup {
            optimization_level: named.map(|&(number, ..)| number),
            disabled_optimizers: disabled.map(String::from).collect(),
            is_partly_known: session.is_some() && self.header.replays.is_none(),
            ..Setup::default()
        }
    }

    pub fn loading_of(&self, component: &str) -> Result<Loading, MissingWeight> {
        let setup = self.setup_of(component);
        let mut loading = Loading::default();
        for Initializer { name, is_external, dtype, shape, key } in &setup.initializers {
            let read = || Tensor::new(DType::from_name(dtype)?, shape.clone(), self.kept(key.as_ref()?)?).ok();
            let tensor = read().ok_or_else(|| MissingWeight(name.clone()))?;
            loading.initializers.push((name.clone(), *is_external, tensor));
        }
        for (location, key) in &setup.files {
            let bytes = self.kept(key).ok_or_else(|| MissingWeight(location.clone()))?;
            loading.files.insert(location.clone(), bytes);
        }
        Ok(Loading { setup, ..loading })
    }
}

impl Loading {
    /// For a model that has weights of its own.
    pub fn without_weights(&self) -> Self {
        let setup = Setup {
            initializers: Vec::new(),
            files: BTreeMap::new(),
            ..self.setup.clone()
        };
        Self { setup, ..Self::default() }
    }

    /// For another model than the recorded one, which may have other weights, or keep them in itself.
    pub fn keep_what_fits(&mut self, model: &Model) {
        self.initializers.retain(|(name, is_external, tensor)| {
            let stored = model.graph.initializer.iter().find(|stored| stored.name() == name);
            stored.is_some_and(|stored| {
                let has_type =
                    stored.dtype() == Some(tensor.dtype()) && stored.shape().as_deref() == Some(tensor.shape());
                has_type && (!is_external || stored.external().is_some())
            })
        });
        let locations = model.data_files();
        self.files
            .retain(|location, _| locations.contains(&**location) && model.data_file(location).is_err());
    }

    /// The model as it computed, for looking inside it. `None` if the program supplied no weights.
    pub fn supplied_to(&self, model: &Model) -> Option<Model> {
        if self.initializers.is_empty() && self.files.is_empty() {
            return None;
        }
        let mut proto = model.to_proto();
        proto.visit_tensors(&mut |stored| self.read_from_files(stored));
        let supplied: BTreeMap<_, _> = self.initializers.iter().map(|(name, _, tensor)| (&**name, tensor)).collect();
        for stored in proto.graph.iter_mut().flat_map(|graph| &mut graph.initializer) {
            if let Some(tensor) = supplied.get(stored.name()) {
                *stored = TensorProto::of(stored.name(), tensor);
            }
        }
        let mut changed = model.derived(proto);
        changed.path.as_mut_os_string().push(" (with the program's weights)");
        Some(changed)
    }

    fn read_from_files(&self, stored: &mut TensorProto) {
        let read = || {
            let place = stored.external()?;
            super::part_of(self.files.get(place.location)?, place.offset.try_into().ok()?, stored.external_len()?)
        };
        if let Some(bytes) = read() {
            stored.raw_data = Some(bytes);
            stored.external_data.clear();
            stored.data_location = None;
        }
    }
}

/// Each option that is set, as a name and a value. The supplied weights are no options.
pub fn options_of(setup: &Setup) -> Vec<(String, String)> {
    let level = LEVELS.iter().find(|(number, ..)| setup.optimization_level == Some(*number));
    let mut options = Vec::from_iter(level.map(|&(_, _, flag)| ("optimize".into(), flag.into())));
    let lists = [
        ("disabled_optimizers", &setup.disabled_optimizers),
        ("custom_ops", &setup.custom_ops),
    ];
    for (name, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
        options.push((name.into(), list.join(";")));
    }
    let dimensions = setup.dimensions_by_name.iter().chain(&setup.dimensions_by_denotation);
    options.extend(dimensions.map(|(name, extent)| (format!("dimension {name}"), extent.to_string())));
    options.extend(setup.config.clone());
    options
}
