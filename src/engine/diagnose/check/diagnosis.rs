//! `check`: whether the files are sound, as far as can be told without running them.

use super::{
    check_contents,
    judgement::{Judgement, METADATA_ONLY_REASON},
    rules::RULES,
};
use crate::{
    engine::{
        context::Context,
        diagnose::{
            About, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Group, Method, Need, Parameter, Question,
            Subcommand, Syntax, Topic,
        },
        pipeline::Target,
    },
    finding::{Finding, Unchecked},
};

static PATH: Parameter = Parameter::new("path", Syntax::Subject("PATH"), "");
static METADATA_ONLY: Parameter =
    Parameter::new("metadata-only", Syntax::Switch, "Read only a package's metadata, not its graphs");

static ABOUT: About = About {
    name: "check",
    activity: "checking",
    needs: Need::FILES,
    command_line: Some(CommandLine::Subcommand(Subcommand {
        help: "Judge a package or file, and list every finding",
        parameters: &[&PATH, &METADATA_ONLY],
        groups: &[Group::Variant, Group::Lineage],
    })),
    // The Findings tab asks when it is first shown.
    command: None,
    rules: RULES,
};

pub struct Check;

impl Check {
    /// Whether the graphs load, their weights are finite, and a record's tensors are those that were recorded.
    pub fn contents_topic() -> Topic {
        Topic::untitled("contents")
    }

    /// The values in a weight file, or the files that a manifest describes.
    pub fn bytes_topic() -> Topic {
        Topic::untitled("bytes")
    }
}

impl Diagnosis for Check {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, question: &Question) -> Method {
        // The interface lists what opening found already, and reads the bytes only on `:verify`.
        if question.selection.is_some() {
            Method::Alone(check_what_is_open)
        } else {
            Method::Alone(check_all)
        }
    }

    fn topic(&self, _: &Question) -> Option<Topic> {
        Some(Self::contents_topic())
    }
}

fn check_what_is_open(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    let check = check_contents(&*question.open()?, &context.progress)?;
    let headline = check.coverage().join("; ");
    Ok(Diagnosed::judged(headline, check.checks.clone(), check.findings.clone(), check))
}

fn check_all(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    let is_metadata_only = question.arguments.has(&METADATA_ONLY);
    let mut judgement = Judgement::default();
    if is_metadata_only && let Some(findings) = findings_of_workflow_file(question)? {
        judgement.add_structure(findings);
        let unread = Unchecked::new("the files that the metadata names", METADATA_ONLY_REASON);
        judgement.checks.unchecked.push(unread);
        return Ok(judgement.conclude());
    }
    let mut opened = question.opener.open()?;
    judgement.add_structure(std::mem::take(&mut opened.findings));
    if is_metadata_only {
        judgement.skip_contents(&opened);
    } else if let Err(cancelled) = judgement.add_contents(&opened, question.opener.artifacts.is_some(), context) {
        judgement.add_findings(vec![cancelled.during(ABOUT.activity)]);
    }
    // The process is about to end, and freeing a large manifest piece by piece takes a while.
    std::mem::forget(opened);
    Ok(judgement.conclude())
}

/// `None` if the path has no workflow file that can be read alone.
fn findings_of_workflow_file(question: &Question) -> Result<Option<Vec<Finding>>, DiagnosisError> {
    let Target::Pipeline(recognised) = Target::of(question.path())? else {
        return Ok(None);
    };
    Ok(recognised.metadata()?.map(|metadata| metadata.findings))
}
