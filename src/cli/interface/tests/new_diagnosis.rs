//! A diagnosis that nothing else knows of gets its text, its JSON, its results and its place in Findings.

use std::path::Path;

use serde_json::json;

use super::{settle, stories};
use crate::{
    app::Pane,
    cli::{answer::answer, args::Interface},
    engine::{
        context::{Context, Settings},
        diagnose::{About, Diagnosed, Diagnosis, DiagnosisError, Inquiry, Method, Need, Question, Report},
    },
    finding::{Checks, Finding, Printout, Rule, Verdict},
};

static TOO_FEW: Rule = Rule {
    id: "count/too-few",
    fires_when: "There is only one graph.",
    protects: "",
    usual_cause: "",
    mend: "",
};

static ABOUT: About = About {
    name: "count",
    activity: "counting graphs",
    needs: Need::GRAPH,
    command_line: None,
    command: None,
    rules: &[&TOO_FEW],
};

struct CountGraphs;

struct Count(usize);

impl Diagnosis for CountGraphs {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Alone(count)
    }
}

fn count(question: &Question, _: &Context) -> Result<Diagnosed, DiagnosisError> {
    let count = Count(question.open()?.subjects.len());
    let mut checks = Checks::default();
    checks.add("the graphs", Verdict::Failed);
    checks.add("the weights", Verdict::Unchecked("they were not counted".into()));
    Ok(Diagnosed::judged(
        "too few".into(),
        checks,
        vec![Finding::error(&TOO_FEW, "one is not enough")],
        count,
    ))
}

impl Report for Count {
    fn printout(&self, _: &Path) -> Printout {
        Printout {
            lines: vec![format!("graphs: {}", self.0)],
            ..Printout::json_of(&json!({"graphs": self.0}))
        }
    }
}

fn inquiry() -> Inquiry {
    Inquiry {
        diagnosis: &CountGraphs,
        question: Question { opener: stories(), ..Question::default() },
    }
}

#[test]
fn it_is_printed() {
    let outcome = answer(&inquiry(), &stories().path, Settings::default()).ok().unwrap();
    assert_eq!(outcome.lines, ["graphs: 1"]);
    assert_eq!(outcome.fields["graphs"], 1);
    assert_eq!((outcome.findings.len(), outcome.unchecked.len()), (1, 1));
    assert!(outcome.failed);
}

#[test]
fn it_is_browsed_and_a_second_answer_replaces_the_first() {
    let mut driver = super::driver(&Interface::plain(true), &[]);
    for _ in 0..2 {
        driver.begin(inquiry());
        settle(&mut driver);
    }
    let app = &driver.app;
    let texts = |pane| app.rows(pane).iter().map(|row| row.text()).collect::<Vec<_>>();
    assert_eq!(texts(Pane::Summary), ["too few", "unchecked: the weights: they were not counted"]);
    assert!(texts(Pane::Items)[0].ends_with("one is not enough"));
    assert_eq!(texts(Pane::Items)[1], "graphs: 1");
    assert_eq!(
        texts(Pane::Findings)
            .iter()
            .filter(|text| text.contains("count/too-few"))
            .count(),
        1
    );
    assert_eq!(app.shell.conclusion.as_ref().unwrap().0, "too few");
}
