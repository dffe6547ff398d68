//! Versions, contracts, inputs and outputs.

use super::{
    Judge,
    catalogue::{
        ARTIFACT_PATH, BAD_DEFAULT, BATCH_LAYOUT, MEDIA, MODEL_IO, OPTIONAL_WITHOUT_DEFAULT, PRESENCE, RANK_SHAPE,
        REQUEST_ROLE, UNKNOWN_DTYPE, VALUE_RANGE, VERSION_FEATURE,
    },
};
use crate::{
    finding::Origin,
    format::workflow::{
        Contract, DefaultValue, Input, InputRole, InputSource, Layout, Name, Output, OutputRole, OutputStage, Version,
        leaves_package,
    },
    tensor::{DType, LiteralError, element_count},
};

impl Judge<'_> {
    pub(super) fn declarations(&mut self) {
        let workflow = self.workflow;
        if let Some(origin) = self.document.find(&["model", "io"]) {
            self.refuse(&MODEL_IO, &origin, "`model.io` stands beside a workflow, which replaces it".into());
        }
        let mode = workflow.publication_mode.as_ref();
        self.exactly_from(Version(7), mode.is_some(), "`publication_mode`", mode.unwrap_or(&workflow.origin));
        for (name, input) in &workflow.inputs {
            self.contract(&input.contract, &format!("the input `{name}`"));
            self.input(name, input);
        }
        for (name, output) in &workflow.outputs {
            self.contract(&output.contract, &format!("the output `{name}`"));
            let feature = format!("`family` on the output `{name}`");
            self.exactly_from(Version(5), output.family.is_some(), &feature, &name.origin);
            self.output(name, output);
        }
    }

    fn exactly_from(&mut self, first: Version, present: bool, feature: &str, origin: &Origin) {
        let version = self.document.version;
        let demand = match (present, version >= first) {
            (true, false) => "is not allowed before",
            (false, true) => "is required from",
            _ => return,
        };
        let message = format!("{feature} {demand} schema version 1.{}, and this is 1.{}", first.0, version.0);
        self.refuse(&VERSION_FEATURE, origin, message);
    }

    pub(super) fn contract(&mut self, contract: &Contract, owner: &str) {
        if contract.dtype.is_none() {
            let name = &contract.dtype_name;
            self.refuse(&UNKNOWN_DTYPE, &name.origin, format!("{owner} has the unknown dtype `{name}`"));
        }
        if let Some(shape) = contract.shape.as_ref().filter(|shape| shape.len() != contract.rank) {
            let message = format!("{owner} has `rank` {}, but its `shape` has {} axes", contract.rank, shape.len());
            self.refuse(&RANK_SHAPE, &contract.origin, message);
        }
        if matches!(contract.layout, Layout::Expanded { factor: 0, .. }) {
            self.refuse(&BATCH_LAYOUT, &contract.origin, format!("{owner} has a `batch_layout` with `factor` 0"));
        }
    }

    pub(super) fn artifact_path(&mut self, path: &Name, owner: &str) {
        if leaves_package(path) {
            let message = format!("the path `{path}` of {owner} must be relative and stay inside the package");
            self.refuse(&ARTIFACT_PATH, &path.origin, message);
        }
    }

    fn input(&mut self, name: &Name, input: &Input) {
        let is_request = matches!(input.source, InputSource::Request);
        if is_request && input.role.is_none() {
            let message = format!("the input `{name}` comes from the request, so its role cannot be `opaque`");
            self.refuse(&REQUEST_ROLE, &name.origin, message);
        }
        if !input.required && input.default.is_none() && input.present_as.is_none() {
            let message = format!("the input `{name}` is not required, but has neither `default` nor `present_as`");
            self.refuse(&OPTIONAL_WITHOUT_DEFAULT, &name.origin, message);
        }
        if let InputSource::Artifact(path) = &input.source {
            self.artifact_path(path, &format!("the input `{name}`"));
        }
        if let Some(default) = &input.default
            && let Err(why) = check_default(default, &input.contract)
        {
            let message = format!("the `default` of the input `{name}` is wrong: {why}");
            self.refuse(&BAD_DEFAULT, &default.origin, message);
        }
        let Some(flag) = &input.present_as else { return };
        let has_optional_role =
            matches!(input.role, Some(InputRole::Media | InputRole::Constraint | InputRole::SessionId));
        let may_be_absent = matches!(input.source, InputSource::Application(_)) || (is_request && has_optional_role);
        let why = match input {
            Input { required: true, .. } => "it is required",
            Input { default: Some(_), .. } => "it has a `default`",
            _ if !may_be_absent => {
                "only `application` inputs and a request's media, constraint or session id may be absent"
            }
            _ => return,
        };
        let message = format!("the input `{name}` cannot have `present_as: {flag}`: {why}");
        self.refuse(&PRESENCE, &flag.origin, message);
    }

    fn output(&mut self, name: &Name, output: &Output) {
        let fault = match (output.role, output.value_range) {
            (OutputRole::Image, None) => Some("needs a `value_range`"),
            (OutputRole::Image | OutputRole::Video, _) | (_, None) => None,
            _ => Some("cannot have a `value_range`"),
        };
        if let Some(fault) = fault {
            self.refuse(&VALUE_RANGE, &name.origin, format!("the {} output `{name}` {fault}", output.role));
        }
        let Some(media) = &output.media else { return };
        let wav_fits = output.contract.dtype.is_none_or(|dtype| match output.stage {
            OutputStage::PreAdapter => matches!(dtype, DType::F32 | DType::F16 | DType::BF16),
            OutputStage::PostAdapter => dtype == DType::U8,
        });
        let faults = [
            (output.role != OutputRole::Audio, "is only for the role `audio`"),
            (media.sample_rate.unwrap_or(0) == 0, "needs a `sample_rate_hz` above 0"),
            (media.channels.unwrap_or(0) == 0, "needs `channels` above 0"),
            (media.source_sample_rate == Some(0), "cannot have `source_sample_rate_hz` 0"),
            (
                media.is_wav && !wav_fits,
                "is `wav`, which needs a float dtype at `pre_adapter` and uint8 at `post_adapter`",
            ),
        ];
        for (_, fault) in faults.iter().filter(|(holds, _)| *holds) {
            self.refuse(&MEDIA, &media.origin, format!("`media` of the output `{name}` {fault}"));
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum DefaultError<'a> {
    #[error("text does not fit {0}")]
    Text(DType),
    #[error("{0}")]
    Literal(LiteralError),
    #[error("the contract gives no `shape` to fill")]
    NoShape,
    #[error("a list of {count} elements does not fill {contract}")]
    WrongCount { count: usize, contract: &'a Contract },
}

fn check_default<'a>(default: &DefaultValue, contract: &'a Contract) -> Result<(), DefaultError<'a>> {
    let dtype = match contract.dtype {
        Some(dtype) if contract.is_sound() => dtype,
        _ => return Ok(()),
    };
    let literal = default.literal.as_ref().ok_or(DefaultError::Text(dtype))?;
    literal.check(dtype).map_err(DefaultError::Literal)?;
    if contract.rank > 0 && contract.shape.is_none() {
        return Err(DefaultError::NoShape);
    }
    let count = literal.values.len();
    let fixed: Option<Vec<_>> = (0..contract.rank).map(|axis| contract.fixed(axis)).collect();
    match fixed {
        Some(shape) if !literal.shape.is_empty() && element_count(&shape) != Some(count) => {
            Err(DefaultError::WrongCount { count, contract })
        }
        _ => Ok(()),
    }
}
