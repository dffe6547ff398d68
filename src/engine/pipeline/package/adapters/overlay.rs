//! The `parameter-overlay` adapter: adds to each row the low-rank updates (LoRA) that the request chooses for it.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use ndarray::{Array2, ArrayView2};

use super::{RoleError, Roles};
use crate::{
    engine::{
        pipeline::error::Cause,
        run::{Backend, Ports, RunError, Sessions},
    },
    format::{
        files,
        workflow::{
            Folder,
            overlays::{Artifact, FactorFile, Factors, Overlays, ScaleEncoding, Target, WeightFile},
        },
        yaml::Node,
    },
    tensor::{DType, Digest, Tensor},
};

const MAX_FILE_BYTES: usize = 1 << 30;
/// The engine of packages refuses a larger scale.
const MAX_SCALE: f32 = 16.0;

pub struct Overlay {
    section: Option<Node>,
    /// By the name of the artifact.
    loaded: Mutex<HashMap<String, Arc<Update>>>,
}

/// It gives `factor · b · a · x`.
struct Update {
    a: Array2<f32>,
    b: Array2<f32>,
    factor: f32,
}

#[derive(Debug, thiserror::Error)]
enum OverlayError {
    #[error(transparent)]
    Role(#[from] RoleError),
    #[error("the package has no section `adapters`")]
    NoSection,
    #[error("the section `adapters` cannot be read: {0}")]
    Section(#[from] serde_json::Error),
    #[error("its parameters `component` and `parameter` name no target in `adapters.target_manifest`")]
    NoTarget,
    #[error("`input` must be float32[batch,{features}], but is {given}")]
    Input { features: usize, given: Tensor },
    #[error(
        "`adapters.selection` names the input `{name}`, which must be given as {wanted} for each of the {rows} rows"
    )]
    Selection {
        name: String,
        wanted: &'static str,
        rows: usize,
    },
    #[error("row {row} counts {count} overlays, so its other places must have the index -1 and the scale 0")]
    Count { row: usize, count: i64 },
    #[error("row {row} asks for the index {index}, which {artifacts} artifacts have")]
    Index { row: usize, index: i64, artifacts: usize },
    #[error("row {row} asks for `{name}` twice")]
    Twice { row: usize, name: String },
    #[error("row {row} gives `{name}` the scale {scale}, which is not between -{MAX_SCALE} and {MAX_SCALE}")]
    Scale { row: usize, name: String, scale: f32 },
    #[error("row {row} has no overlay, and the others change the width from {from} to {to}")]
    BareRow { row: usize, from: usize, to: usize },
    #[error("the overlay `{name}` {why}")]
    Artifact { name: String, why: ArtifactError },
}

/// Each completes a sentence about the overlay.
#[derive(Debug, thiserror::Error)]
enum ArtifactError {
    #[error("has no weights in the format `json`, the only one that runs outside an execution provider")]
    NoJson,
    #[error("has no binding for the target `{0}`")]
    NoBinding(String),
    #[error("has the file `{location}`, which cannot be used: {why}")]
    File { location: String, why: Cause },
    #[error("has the file `{0}`, which does not have its `sha256`")]
    Digest(String),
    #[error("has no factors under the key `{0}`")]
    NoFactors(String),
    #[error("has {found} numbers in `{factor}`, where its rank and the target make it {rows}×{columns}")]
    Shape {
        factor: &'static str,
        found: usize,
        rows: usize,
        columns: usize,
    },
}

/// An artifact that a row asks for.
struct Choice<'a> {
    name: &'a str,
    artifact: &'a Artifact,
    scale: f32,
}

fn read_factors(folder: &Folder, file: &WeightFile) -> Result<FactorFile, ArtifactError> {
    let unusable = |why: Cause| ArtifactError::File { location: file.location.clone(), why };
    let path = folder.resolve(Path::new(&file.location)).map_err(|why| unusable(why.into()))?;
    let bytes = files::read(&path, MAX_FILE_BYTES).map_err(|why| unusable(why.into()))?;
    if file
        .sha256
        .as_ref()
        .is_some_and(|stated| !stated.eq_ignore_ascii_case(&Digest::of(&bytes).to_string()))
    {
        return Err(ArtifactError::Digest(file.location.clone()));
    }
    serde_json::from_slice(&bytes).map_err(|why| unusable(why.into()))
}

impl Update {
    fn load(folder: &Folder, artifact: &Artifact, target: &Target) -> Result<Self, ArtifactError> {
        let binding = artifact.bindings.iter().find(|binding| binding.target == target.id);
        let binding = binding.ok_or_else(|| ArtifactError::NoBinding(target.id.clone()))?;
        let file = artifact
            .weights
            .iter()
            .find(|file| file.format == "json")
            .ok_or(ArtifactError::NoJson)?;
        let factors = read_factors(folder, file)?.targets.remove(&binding.weight_key);
        let Factors { a, b } = factors.ok_or_else(|| ArtifactError::NoFactors(binding.weight_key.clone()))?;
        let rank = binding.rank.unwrap_or(artifact.rank).max(1);
        let matrix = |factor, numbers: Vec<f32>, rows, columns| {
            let misshapen = ArtifactError::Shape { factor, found: numbers.len(), rows, columns };
            Array2::from_shape_vec((rows, columns), numbers).or(Err(misshapen))
        };
        Ok(Self {
            a: matrix("a", a, rank, target.input_features)?,
            b: matrix("b", b, target.output_features, rank)?,
            factor: match file.scale_encoding {
                ScaleEncoding::AlphaOverRank => (binding.alpha.unwrap_or(artifact.alpha) / rank as f64) as f32,
                ScaleEncoding::Baked => 1.0,
            },
        })
    }
}

/// The elements of one of the workflow's inputs, which has a part for each row.
fn selector<T>(
    ports: &Ports,
    name: &str,
    rows: usize,
    wanted: &'static str,
    read: impl Fn(&Tensor) -> Option<Vec<T>>,
) -> Result<Vec<T>, OverlayError> {
    let tensor = ports
        .program
        .plan
        .input_named(name)
        .and_then(|slot| ports.run.value(slot.value));
    let elements = tensor.filter(|tensor| tensor.shape().first() == Some(&rows)).and_then(read);
    elements.ok_or_else(|| OverlayError::Selection { name: name.into(), wanted, rows })
}

/// For each row. One that is not active has none.
fn choices<'a>(ports: &Ports, overlays: &'a Overlays, rows: usize) -> Result<Vec<Vec<Choice<'a>>>, OverlayError> {
    let selection = &overlays.selection;
    let indices = selector(ports, &selection.segments, rows, "integers", Tensor::integers)?;
    let counts = selector(ports, &selection.adapter_counts, rows, "one integer", Tensor::integers)?;
    let as_many = |scales: &Tensor| (scales.len() == indices.len()).then(|| scales.to_f32());
    let scales = selector(ports, &selection.scales, rows, "a number for each index", as_many)?;
    let active = match &selection.active {
        Some(name) => selector(ports, name, rows, "one bool", Tensor::booleans)?,
        None => vec![true; rows],
    };
    let places = indices.len() / rows.max(1);

    let of_row = |row: usize| {
        let count = counts.get(row).copied().unwrap_or(0);
        let given: Vec<_> = (row * places..(row + 1) * places)
            .map(|place| (indices[place], scales[place]))
            .collect();
        let parts = usize::try_from(count).ok().and_then(|count| given.split_at_checked(count));
        let parts = parts.filter(|(_, unused)| unused.iter().all(|&place| place == (-1, 0.0)));
        let (used, _) = parts.ok_or(OverlayError::Count { row, count })?;
        let mut choices: Vec<Choice> = Vec::new();
        for &(index, scale) in used {
            let found = Vec::from_iter(overlays.artifacts.iter().filter(|(_, artifact)| artifact.index == index));
            let [(name, artifact)] = found[..] else {
                return Err(OverlayError::Index { row, index, artifacts: found.len() });
            };
            if active.get(row) == Some(&false) {
                continue;
            }
            if choices.iter().any(|earlier| earlier.name == name) {
                return Err(OverlayError::Twice { row, name: name.clone() });
            }
            if !(-MAX_SCALE..=MAX_SCALE).contains(&scale) {
                return Err(OverlayError::Scale { row, name: name.clone(), scale });
            }
            choices.push(Choice { name, artifact, scale });
        }
        Ok(choices)
    };
    (0..rows).map(of_row).collect()
}

impl Overlay {
    pub fn of(file: &Node) -> Self {
        Self {
            section: file.get("adapters").cloned(),
            loaded: Mutex::default(),
        }
    }

    fn update(&self, folder: &Folder, choice: &Choice, target: &Target) -> Result<Arc<Update>, OverlayError> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(update) = loaded.get(choice.name) {
            return Ok(update.clone());
        }
        let update = Update::load(folder, choice.artifact, target);
        let update = Arc::new(update.map_err(|why| OverlayError::Artifact { name: choice.name.into(), why })?);
        loaded.insert(choice.name.into(), update.clone());
        Ok(update)
    }

    fn apply(&self, ports: &Ports) -> Result<Vec<Tensor>, OverlayError> {
        let roles = Roles::of(ports)?;
        let section = self.section.as_ref().ok_or(OverlayError::NoSection)?;
        let overlays: Overlays = serde_json::from_value(section.to_json())?;
        let (component, weight) = roles.contract.overlaid.as_ref().ok_or(OverlayError::NoTarget)?;
        let is_overlaid = |target: &&Target| target.component == *component && target.initializer == *weight;
        let target = overlays
            .target_manifest
            .targets
            .iter()
            .find(is_overlaid)
            .ok_or(OverlayError::NoTarget)?;
        let (from, to) = (target.input_features, target.output_features);

        let input = roles.input("input")?;
        let rows = match *input.shape() {
            [rows, width] if width == from && input.dtype() == DType::F32 => rows,
            _ => return Err(OverlayError::Input { features: from, given: input.clone() }),
        };
        let choices = choices(ports, &overlays, rows)?;
        if choices.iter().all(Vec::is_empty) {
            return Ok(roles.only_output("output", input)?);
        }
        let numbers = input.to_f32();
        let activations = ArrayView2::from_shape((rows, from), &numbers).expect("the shape is the tensor's");
        let mut result = Vec::new();
        for (row, (x, choices)) in activations.outer_iter().zip(&choices).enumerate() {
            // As in the engine of packages, the update is added to the input itself, where their widths agree.
            let mut sum = (from == to).then(|| x.to_owned());
            for choice in choices {
                let update = self.update(&ports.program.folder, choice, target)?;
                let delta = update.b.dot(&update.a.dot(&x)) * (choice.scale * update.factor);
                sum = Some(sum.map_or(delta.clone(), |sum| sum + &delta));
            }
            result.extend(sum.ok_or(OverlayError::BareRow { row, from, to })?);
        }
        Ok(roles.only_output("output", &Tensor::from_f32(vec![rows, to], result))?)
    }
}

impl Backend for Overlay {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        self.apply(ports).map_err(|why| ports.adapter_error(why))
    }

    fn reads_only_ports(&self) -> bool {
        false
    }
}
