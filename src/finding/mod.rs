//! Refusals as data: one type that renders as a pane, as compiler-style text and as JSON.

mod json;
mod printout;
mod rule;
mod scene;
mod source;
mod verdict;
mod wording;

use std::{fmt, ops::Range};

pub use printout::{Printable, Printout};
pub use rule::Rule;
pub use scene::Scene;
pub use source::{Excerpt, Place, Source};
pub use verdict::{Checks, Claim, Conclusion, Unchecked, Verdict};
pub use wording::{did_you_mean, in_iteration, listed, printable, quoted};

/// Bytes of a [`Source`].
pub type Span = Range<usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

/// Boxed, so that a `Result` that may hold one stays small.
#[derive(Clone, Debug)]
pub struct Finding(Box<Details>);

#[derive(Clone, Debug)]
pub struct Details {
    pub rule: &'static Rule,
    pub severity: Severity,
    pub message: String,
    /// Where in the document, such as `pipeline.workflow.steps[0].inputs.sample`.
    pub path: Option<String>,
    /// What it is about, where that is not a place in a document: a file, an input, a tensor.
    pub subject: Option<String>,
    /// Whether the subject is the label of a node in an ONNX graph.
    pub is_about_node: bool,
    pub place: Option<Place>,
    /// Other places that take part in the fault, each with a label.
    pub related: Vec<(Place, String)>,
    /// What was expected, and what was found.
    pub sides: Option<(String, String)>,
    pub scene: Option<Box<Scene>>,
    /// What an experiment has shown.
    pub proof: Option<String>,
    pub help: Option<String>,
    /// Whether it is a consequence of the nearest finding before it that is not one.
    pub follows: bool,
}

impl std::ops::Deref for Finding {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl std::ops::DerefMut for Finding {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl Finding {
    pub fn error(rule: &'static Rule, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            rule,
            severity: Severity::Error,
            message: message.into(),
            path: None,
            subject: None,
            is_about_node: false,
            place: None,
            related: Vec::new(),
            sides: None,
            scene: None,
            proof: None,
            help: None,
            follows: false,
        }))
    }

    pub fn warning(rule: &'static Rule, message: impl Into<String>) -> Self {
        Self::error(rule, message).lowered()
    }

    /// The same finding as a warning.
    pub fn lowered(mut self) -> Self {
        self.severity = Severity::Warning;
        self
    }

    /// Does nothing for what was not read from a text.
    pub fn at(mut self, origin: &Origin) -> Self {
        if origin.place.is_some() {
            self.path = Some(origin.path.clone());
            self.place.clone_from(&origin.place);
        }
        self
    }

    pub fn about(mut self, subject: impl Into<String>) -> Self {
        self.subject = Some(subject.into());
        self
    }

    pub fn about_node(mut self, label: impl Into<String>) -> Self {
        self.is_about_node = true;
        self.about(label)
    }

    pub fn see(mut self, origin: &Origin, label: impl Into<String>) -> Self {
        self.related.extend(origin.place.clone().map(|place| (place, label.into())));
        self
    }

    pub fn help(mut self, help: impl Into<Option<String>>) -> Self {
        self.help = help.into();
        self
    }

    pub fn in_scene(mut self, scene: Scene) -> Self {
        self.scene = Some(scene.into());
        self
    }

    pub fn proved(mut self, proof: impl Into<Option<String>>) -> Self {
        self.proof = proof.into();
        self
    }

    pub fn following(mut self, follows: bool) -> Self {
        self.follows = follows;
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Finding {}

/// One line for findings that refuse something: the message of the first error.
pub fn why_refused(findings: &[Finding]) -> &str {
    let error = findings.iter().find(|finding| finding.is_error());
    error.map_or("it is refused", |finding| &finding.message)
}

pub fn accepted(findings: &[Finding]) -> bool {
    !findings.iter().any(Finding::is_error)
}

/// Where something was written: its path in the document, and its place in the text.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub path: String,
    /// `None` for what the program built itself, such as the steps of a diffusion export.
    pub place: Option<Place>,
}
