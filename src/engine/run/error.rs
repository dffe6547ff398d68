//! Why a run cannot start, or cannot do its next operation.

use std::{error::Error, fmt, sync::Arc};

use super::{
    rules::{RUN_ADAPTER, RUN_CAPACITY, RUN_CONTROL, RUN_EMIT, RUN_INPUT, RUN_PORT, RUN_STATE, RUN_SYMBOL_CLASH},
    state::StateError,
    symbols::Breach,
};
use crate::{
    engine::runtime::{
        onnx::{OrtError, RuntimeError},
        rules::RUN_KERNEL,
    },
    finding::{Finding, Origin, listed},
    format::{onnx::Signature, workflow::Contract},
    tensor::{DType, LiteralError, SizeError, Tensor},
};

/// The label of the place of a contract that is broken.
const DECLARATION: &str = "declared here";

/// What went wrong, and where. It is boxed, so that a `Result` that may hold one stays small.
#[derive(Clone, Debug)]
pub struct RunError(Box<Located>);

#[derive(Clone, Debug)]
struct Located {
    kind: RunErrorKind,
    /// What in the workflow file is at fault.
    origin: Origin,
    /// The step with its iteration, and where that step is written.
    step: Option<(String, Origin)>,
    /// What was learnt after the failure.
    remarks: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum RunErrorKind {
    #[error("`{value}` is absent")]
    Absent { value: Arc<str> },
    #[error("the required input `{input}`, {contract}, is missing")]
    MissingInput {
        input: Arc<str>,
        contract: Arc<Contract>,
        is_prompt: bool,
    },
    #[error("the input `{input}` must be {}, but is {breach}", breach.contract)]
    Input { input: Arc<str>, breach: Breach },
    #[error("the input `{input}`, {contract}, cannot be built from its default: {why}")]
    Default {
        input: Arc<str>,
        contract: Arc<Contract>,
        why: Arc<LiteralError>,
    },
    #[error("the port `{port}` of `{component}` is {}, but `{value}` is {breach}", breach.contract)]
    Port {
        component: Arc<str>,
        port: Arc<str>,
        value: Arc<str>,
        breach: Breach,
    },
    #[error("the port `{port}` of `{component}` is {signature} in its graph, but `{value}` is {given}")]
    GraphPort {
        component: Arc<str>,
        port: Arc<str>,
        signature: Signature,
        value: Arc<str>,
        given: Tensor,
    },
    #[error("`{component}` would break the capacity of the group `{group}`: {why}")]
    Capacity {
        component: Arc<str>,
        group: Arc<str>,
        why: CapacityError,
    },
    /// ONNX Runtime is not to be had, or does not load the graph.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error("`{component}` failed in ONNX Runtime: {}", why.reason())]
    Kernel {
        component: Arc<str>,
        given: Vec<(String, Tensor)>,
        why: OrtError,
    },
    #[error("the adapter `{component}` ({abi}): {why}")]
    Adapter {
        component: Arc<str>,
        abi: String,
        why: Arc<dyn Error + Send + Sync>,
    },
    #[error("`{field}` must be {wanted}, but `{value}` is {given}{}", elements_of(given))]
    Control {
        field: &'static str,
        wanted: String,
        value: Arc<str>,
        given: Tensor,
    },
    #[error(
        "`{value}` is {key}, but the branch has only the cases {} and no `default`",
        listed(cases)
    )]
    NoArm {
        value: Arc<str>,
        key: String,
        cases: Vec<Arc<str>>,
    },
    #[error("the iteration value `{value}`, {contract}, cannot be built: {why}")]
    Iteration {
        value: Arc<str>,
        contract: String,
        why: IterationError,
    },
    #[error("the cell `{cell}` is {}, but starts from `{value}`, which is {breach}", breach.contract)]
    CellStart {
        cell: Arc<str>,
        value: Arc<str>,
        breach: Breach,
    },
    #[error("the cell `{cell}` is {held}, and cannot become `{value}`, which is {given}: {why}")]
    CellChange {
        cell: Arc<str>,
        held: Tensor,
        value: Arc<str>,
        given: Tensor,
        why: StateError,
    },
    #[error("the emit into `{output}` fails: {why}")]
    Emit { output: Arc<str>, why: EmitError },
    #[error("at the end, the output `{output}` must be {}, but is {breach}", breach.contract)]
    FinalOutput { output: Arc<str>, breach: Breach },
    /// A fault that is not the run loop's to word: that of a file which the step needs, or of a pipeline's request.
    #[error(transparent)]
    Refused(#[from] Finding),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum IterationError {
    #[error("nothing has bound the symbol `{symbol}`")]
    Unbound { symbol: String },
    #[error(transparent)]
    Size(#[from] SizeError),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum EmitError {
    #[error("`{stream}` has been finalized, and takes no more emits")]
    Finalized { stream: String },
    #[error("`{stream}` holds nothing to retract")]
    NothingToRetract { stream: String },
    #[error("`{mode}` takes no `value`")]
    StrayValue { mode: &'static str },
    #[error("`{value}` is {given}, and only numbers can be appended or split into rows")]
    NotNumbers { value: Arc<str>, given: Tensor },
    #[error("`{value}` is {given}, which lacks the axis to grow or to take rows from")]
    NoAxis { value: Arc<str>, given: Tensor },
    #[error("the output is {}, but `{value}` gives {breach}", breach.contract)]
    Contract { value: Arc<str>, breach: Breach },
    #[error("it holds {held}, and `{value}` gives {chunk}, which differs in more than axis {axis}")]
    DoesNotJoin {
        held: Tensor,
        value: Arc<str>,
        chunk: Tensor,
        axis: usize,
    },
    #[error("`valid_length` is {length} in row {row}, but axis {axis} has {extent} entries")]
    ValidLength {
        length: i64,
        row: usize,
        axis: usize,
        extent: usize,
    },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CapacityError {
    #[error("its `capacity` must name a visible integer above 0")]
    NoCapacity,
    #[error("{what} is not of integers")]
    NotIntegers { what: String },
    #[error("{what} holds {element}, but a capacity of {capacity} allows 0 to {most}")]
    OutOfRange {
        what: String,
        element: i64,
        capacity: i64,
        most: i64,
    },
    #[error("the port `{port}` is given {given}, whose axis {axis} is not the capacity, {capacity}")]
    CacheSize {
        port: String,
        given: Tensor,
        axis: usize,
        capacity: i64,
    },
}

fn elements_of(tensor: &Tensor) -> String {
    tensor.elements_text(8).map_or(String::new(), |text| format!(" = {text}"))
}

pub fn conversion_help(wanted: Option<DType>, given: &Tensor) -> Option<String> {
    let dtype = wanted.filter(|&dtype| dtype != given.dtype())?;
    let needs_ml_dtypes = matches!(dtype, DType::BF16 | DType::F8E4M3 | DType::F8E5M2);
    let import = if needs_ml_dtypes { "`import ml_dtypes` and " } else { "" };
    Some(format!(
        "nothing is converted for you; in NumPy, {import}save `array.astype(\"{dtype}\")`"
    ))
}

impl<Kind: Into<RunErrorKind>> From<Kind> for RunError {
    fn from(kind: Kind) -> Self {
        Self(Box::new(Located {
            kind: kind.into(),
            origin: Origin::default(),
            step: None,
            remarks: String::new(),
        }))
    }
}

impl RunErrorKind {
    pub(super) fn at(self, origin: &Origin) -> RunError {
        let mut error = RunError::from(self);
        error.0.origin = origin.clone();
        error
    }
}

impl RunError {
    /// Whether an operator failed as the graph ran, so that a probe can find which.
    pub fn is_of_operator(&self) -> bool {
        matches!(self.0.kind, RunErrorKind::Kernel { .. })
    }

    /// Whether the graph did not load or did not run, which other settings of the optimisers might cure.
    pub fn is_about_graph(&self) -> bool {
        match &self.0.kind {
            RunErrorKind::Runtime(error) => error.is_about_graph(),
            _ => self.is_of_operator(),
        }
    }

    /// The remark goes at the end of the message, and so brings its own punctuation.
    pub fn with_remark(mut self, remark: &str) -> Self {
        self.0.remarks += remark;
        self
    }

    pub(super) fn in_step(mut self, name: String, origin: &Origin) -> Self {
        self.0.step = Some((name, origin.clone()));
        self
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some((step, _)) = &self.0.step {
            write!(f, "{step}: ")?;
        }
        write!(f, "{}{}", self.0.kind, self.0.remarks)
    }
}

impl Error for RunError {}

impl From<RunError> for Finding {
    fn from(error: RunError) -> Self {
        let message = error.to_string();
        let Located { kind, origin, step, .. } = *error.0;
        let mut finding = finding_of(kind).at(&origin);
        finding.message = message;
        match step {
            Some((_, origin)) if finding.place.is_none() => finding.at(&origin),
            _ => finding,
        }
    }
}

/// The rule, the subject and the help.
fn finding_of(kind: RunErrorKind) -> Finding {
    use RunErrorKind as Kind;

    let message = kind.to_string();
    let under = |rule| Finding::error(rule, message);
    match kind {
        Kind::Absent { .. } => under(&RUN_INPUT),
        Kind::MissingInput { input, is_prompt, .. } => {
            let by_prompt = if is_prompt { "--prompt TEXT, or " } else { "" };
            let help = format!(
                "give {by_prompt}--input {input}=VALUE, where VALUE is a .npy file or a literal such as [[1,2]]"
            );
            under(&RUN_INPUT).about(&*input).help(help)
        }
        Kind::Input { input, breach } => under(&RUN_INPUT)
            .about(&*input)
            .help(conversion_help(breach.contract.dtype, &breach.tensor)),
        Kind::Default { input, .. } => under(&RUN_INPUT).about(&*input),
        Kind::Port { component, breach, .. } => {
            let rule = if breach.is_symbol_clash() {
                &RUN_SYMBOL_CLASH
            } else {
                &RUN_PORT
            };
            under(rule).about(&*component).see(&breach.contract.origin, DECLARATION)
        }
        Kind::GraphPort { component, .. } => under(&RUN_PORT).about(&*component),
        Kind::Capacity { .. } => under(&RUN_CAPACITY),
        Kind::Runtime(error) => error.into(),
        Kind::Kernel { component, given, .. } => {
            let given: Vec<_> = given.iter().map(|(port, tensor)| format!("`{port}` {tensor}")).collect();
            let help = (!given.is_empty()).then(|| format!("it was given {}", given.join(", ")));
            under(&RUN_KERNEL).about(&*component).help(help)
        }
        Kind::Adapter { component, .. } => under(&RUN_ADAPTER).about(&*component),
        Kind::Control { value, .. } | Kind::NoArm { value, .. } => under(&RUN_CONTROL).about(&*value),
        Kind::Iteration { .. } => under(&RUN_CONTROL),
        Kind::CellStart { cell, breach, .. } => {
            under(&RUN_STATE).about(&*cell).see(&breach.contract.origin, DECLARATION)
        }
        Kind::CellChange { cell, .. } => under(&RUN_STATE).about(&*cell),
        Kind::Emit { output, .. } | Kind::FinalOutput { output, .. } => under(&RUN_EMIT).about(&*output),
        Kind::Refused(finding) => finding,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_has_the_step_before_the_message_and_the_remarks_after_it() {
        let kind = RunErrorKind::Kernel {
            component: "unet".into(),
            given: vec![("x".into(), Tensor::from_i64(vec![2], [1, 2]))],
            why: OrtError::Failed { message: "no".into() },
        };
        let error = RunError::from(kind)
            .with_remark(" (here)")
            .in_step("step `a`".into(), &Origin::default());
        assert!(error.is_of_operator() && error.is_about_graph());
        let finding = Finding::from(error);
        assert_eq!(finding.message, "step `a`: `unet` failed in ONNX Runtime: no (here)");
        assert_eq!(finding.subject.as_deref(), Some("unet"));
        assert_eq!(finding.help.as_deref(), Some("it was given `x` int64[2]"));
    }
}
