//! A workflow as it is written.

use std::{borrow::Borrow, cmp::Ordering, collections::BTreeMap, fmt, ops::Deref, sync::Arc};

use super::Contract;
use crate::{
    finding::Origin,
    format::words::words,
    tensor::{Literal, ValueRange},
};

/// Text, and where it was written. It compares as its text.
#[derive(Clone, Debug, Default)]
pub struct Name {
    pub text: Arc<str>,
    pub origin: Origin,
}

/// In the byte order of the names, which is the format's order wherever order matters.
pub type Named<T> = BTreeMap<Name, T>;

/// The minor number of a `schema_version`, whose major is always 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

words!(InputRole {
    PromptText "prompt_text" PromptTokens "prompt_tokens" NegativePromptText "negative_prompt_text"
    NegativePromptTokens "negative_prompt_tokens" Media "media" MaxIterations "max_iterations"
    MaxOutputTokens "max_output_tokens" EosTokenIds "eos_token_ids" EosTokenLengths "eos_token_lengths" Seed "seed"
    GuidanceScale "guidance_scale" Width "width" Height "height" DenoisingStrength "denoising_strength"
    SamplingTemperature "sampling_temperature" SamplingTopK "sampling_top_k" SamplingTopP "sampling_top_p"
    SamplingMinP "sampling_min_p" Constraint "constraint" SessionId "session_id" RowSelection "row_selection"
    AdapterSegments "adapter_segments" AdapterCounts "adapter_counts" AdapterScales "adapter_scales"
    AdapterActive "adapter_active"
});
words!(OutputRole { Tokens "tokens" Text "text" Image "image" Video "video" Audio "audio" Tensor "tensor" Event "event" });
words!(OutputStage { PreAdapter "pre_adapter" PostAdapter "post_adapter" });
words!(OutputFamily { Materialized "materialized" Events "events" Revisions "revisions" });
words!(CellScope { Invocation "invocation" Session "session" });
words!(CellClass { Semantic "semantic" Advisory "advisory" });
words!(Management { Workflow "workflow" Runtime "runtime" External "external" });
words!(ReleaseBoundary { Invocation "invocation" Session "session" Row "row" });
words!(EmitMode { Replace "replace" Append "append" Event "event" Retract "retract" Finalize "finalize" });

pub struct Workflow {
    pub origin: Origin,
    pub capabilities: Option<(Vec<Name>, Origin)>,
    pub adapter_abis: Named<Name>,
    pub inputs: Named<Arc<Input>>,
    pub outputs: Named<Arc<Output>>,
    pub components: Named<Arc<Component>>,
    pub state: Named<Arc<Cell>>,
    /// Each effect, with its `max_depth` if it is rewindable.
    pub effects: Named<Option<usize>>,
    pub serving: Option<Serving>,
    pub publication_mode: Option<Origin>,
    pub steps: Steps,
}

pub struct Input {
    pub contract: Arc<Contract>,
    /// `None` for an opaque role.
    pub role: Option<InputRole>,
    pub source: InputSource,
    pub required: bool,
    pub default: Option<DefaultValue>,
    pub present_as: Option<Name>,
}

pub enum InputSource {
    Request,
    Application(Name),
    Literal,
    Artifact(Name),
}

pub struct DefaultValue {
    /// `None` if an element is text, which no dtype holds.
    pub literal: Option<Literal>,
    pub origin: Origin,
}

pub struct Output {
    pub contract: Arc<Contract>,
    pub role: OutputRole,
    pub stage: OutputStage,
    pub value_range: Option<ValueRange>,
    pub media: Option<Media>,
    pub family: Option<OutputFamily>,
}

#[derive(Clone)]
pub struct Media {
    pub is_wav: bool,
    pub is_float: bool,
    pub sample_rate: Option<usize>,
    pub source_sample_rate: Option<usize>,
    pub channels: Option<usize>,
    pub origin: Origin,
}

#[derive(Default)]
pub struct Component {
    pub implementation: Implementation,
    pub inputs: Named<Arc<Contract>>,
    pub outputs: Named<Arc<Contract>>,
    pub contract: Option<ComponentContract>,
    pub overridable: bool,
    pub effects: Vec<Name>,
    pub row_scope: Option<(usize, Origin)>,
    pub cache_affects_state: bool,
}

#[derive(Default)]
pub enum Implementation {
    Onnx {
        artifact: Name,
    },
    Adapter {
        abi: Name,
        version: Name,
        artifact: Option<Name>,
    },
    #[default]
    Binding,
    /// Code of this program, which only a built plan can name.
    BuiltIn,
    /// A file that llama.cpp runs. This too only a built plan can name.
    Gguf {
        artifact: Name,
    },
}

pub struct ComponentContract {
    pub id: Name,
    pub version: Name,
    /// From role to port.
    pub bindings: Named<Name>,
    pub action: Option<String>,
    /// The component and the weight that an overlay is for.
    pub overlaid: Option<(String, String)>,
    pub origin: Origin,
}

pub struct Cell {
    pub contract: Arc<Contract>,
    pub scope: CellScope,
    pub initializer: Name,
    pub recurrence: Recurrence<Name>,
    pub class: CellClass,
    pub management: Management,
    pub release_boundary: Option<ReleaseBoundary>,
    pub service_group: Option<Name>,
    pub has_session: bool,
}

/// `V` refers to a value: by name as written, and by id once compiled.
#[derive(Clone)]
pub enum Recurrence<V> {
    Invariant,
    Growing { axis: usize, increment: V, max: V },
    Bounded { axis: usize, max: V },
}

pub struct Serving {
    pub active: Name,
    pub done: Name,
    pub accepted_len: Option<Name>,
    pub groups: Named<Group>,
    pub origin: Origin,
}

pub struct Group {
    pub sequence_axis: Option<usize>,
    pub logical_lengths: Option<Name>,
    pub has_checkpoint: bool,
    /// By component, then by cell.
    pub ports: Named<Named<GroupPort>>,
    pub update: Option<Update>,
}

pub struct GroupPort {
    pub input: Option<Name>,
    pub output: Option<Name>,
    pub read_only: bool,
}

pub struct Update {
    pub kind: Name,
    pub write_indices: Option<Name>,
    pub capacity: Option<Name>,
    /// From component to port.
    pub write_indices_ports: Named<Name>,
}

pub struct Steps {
    pub list: Vec<Step>,
    pub origin: Origin,
}

pub struct Step {
    pub kind: StepKind,
    pub origin: Origin,
}

pub enum StepKind {
    Sequence(Steps),
    Invoke(Box<Invoke>),
    Loop(Box<Loop>),
    Branch(Box<Branch>),
    Emit(Box<Emit>),
}

pub struct Invoke {
    pub component: Name,
    /// From port to value.
    pub inputs: Named<Name>,
    pub outputs: Named<Name>,
}

pub struct Loop {
    pub setup: Steps,
    pub body: Steps,
    pub continue_when: Name,
    pub max_iterations: Name,
    pub iteration: Option<(Name, Arc<Contract>)>,
    pub carried: Vec<Carry>,
}

pub struct Carry {
    pub cell: Name,
    pub initial: Option<Name>,
    pub next: Name,
}

pub struct Branch {
    pub predicate: Name,
    pub arms: Arms<Step>,
    pub outputs: Named<Arms<Name>>,
}

/// Something for each arm of a branch.
pub struct Arms<T> {
    pub cases: Named<T>,
    pub default: Option<T>,
}

pub struct Emit {
    pub value: Option<Name>,
    pub output: Name,
    pub mode: EmitMode,
    pub when: Option<Name>,
    pub valid_length: Option<Name>,
    pub axis: Option<usize>,
    pub stream: Option<Name>,
}

impl Implementation {
    /// `` `onnx-genai.grammar-guidance` version 1 ``, for an adapter.
    pub fn abi_text(&self) -> Option<String> {
        match self {
            Self::Adapter { abi, version, .. } => Some(format!("`{abi}` version {version}")),
            Self::BuiltIn => Some("built in".into()),
            Self::Onnx { .. } | Self::Gguf { .. } | Self::Binding => None,
        }
    }
}

impl InputRole {
    pub fn is_of_adapters(self) -> bool {
        matches!(
            self,
            Self::AdapterSegments | Self::AdapterCounts | Self::AdapterScales | Self::AdapterActive
        )
    }
}

impl EmitMode {
    /// Whether it takes back or closes what was emitted before, and so needs no value.
    pub fn is_revision(self) -> bool {
        matches!(self, Self::Retract | Self::Finalize)
    }
}

impl Input {
    /// One that the request must give.
    pub fn required(contract: Arc<Contract>) -> Self {
        Self {
            contract,
            role: None,
            source: InputSource::Request,
            required: true,
            default: None,
            present_as: None,
        }
    }
}

impl Output {
    pub fn tensor(contract: Arc<Contract>) -> Self {
        Self {
            contract,
            role: OutputRole::Tensor,
            stage: OutputStage::PreAdapter,
            value_range: None,
            media: None,
            family: None,
        }
    }

    pub fn image(contract: Arc<Contract>, range: ValueRange) -> Self {
        Self {
            role: OutputRole::Image,
            value_range: Some(range),
            ..Self::tensor(contract)
        }
    }
}

impl Cell {
    /// One that the workflow owns for the length of a run.
    pub fn local(contract: Arc<Contract>) -> Self {
        Self {
            contract,
            scope: CellScope::Invocation,
            initializer: "".into(),
            recurrence: Recurrence::Invariant,
            class: CellClass::Semantic,
            management: Management::Workflow,
            release_boundary: None,
            service_group: None,
            has_session: false,
        }
    }
}

impl Component {
    /// One that declares no ports.
    pub fn new(implementation: Implementation) -> Self {
        Self { implementation, ..Self::default() }
    }

    /// Whether the graph alone says which ports there are.
    pub fn has_inferred_ports(&self) -> bool {
        matches!(self.implementation, Implementation::Onnx { .. }) && self.inputs.is_empty() && self.outputs.is_empty()
    }

    pub fn ports(&self) -> impl Iterator<Item = (&Name, &Arc<Contract>)> {
        self.inputs.iter().chain(&self.outputs)
    }
}

impl<V> Recurrence<V> {
    pub fn axis(&self) -> Option<usize> {
        match *self {
            Self::Invariant => None,
            Self::Growing { axis, .. } | Self::Bounded { axis, .. } => Some(axis),
        }
    }
}

impl<T> Arms<T> {
    /// The cases in order, then the default, whose key is `None`.
    pub fn iter(&self) -> impl Iterator<Item = (Option<&Name>, &T)> {
        self.cases
            .iter()
            .map(|(key, item)| (Some(key), item))
            .chain(self.default.iter().map(|item| (None, item)))
    }

    pub fn get(&self, key: Option<&Name>) -> Option<&T> {
        key.map_or(self.default.as_ref(), |key| self.cases.get(key))
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self { text: text.into(), origin: Origin::default() }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Name {}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
