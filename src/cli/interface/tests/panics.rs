//! No input is known to cause a panic, so these tests hand the real driver work that does.

use std::{env, process::Command, sync::Arc};

use rayon::prelude::*;

use super::{Driver, driver, settle};
use crate::{
    cli::{args::Interface, crash},
    engine::{
        context::{Context, Progress, Settings},
        debugger::{Debugger, Goal, Stride},
        diagnose::{About, Diagnosis, Inquiry, Method, Need, Question},
        pipeline::{PROMPT, Pipeline, Request},
    },
};

struct Panicking;

impl Diagnosis for Panicking {
    fn about(&self) -> &'static About {
        &About {
            name: "panic",
            activity: "panicking",
            needs: Need::FILES,
            command_line: None,
            command: None,
            rules: &[],
        }
    }

    fn method(&self, _: &Question) -> Method {
        Method::Alone(|_, _| panic!("on a job's thread"))
    }
}

fn facts(driver: &Driver) -> Vec<String> {
    driver.app.status().unwrap().facts
}

/// The program's own hook ends the process on a panic that is not contained, so the test runs in a child.
#[test]
fn a_panic_in_background_work_leaves_the_run_open() {
    let child = Command::new(env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "panics::under_the_program_s_own_hook"])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&child.stdout) + String::from_utf8_lossy(&child.stderr);
    assert!(child.status.success() && said.contains("1 passed"), "{said}");
}

#[test]
#[ignore = "the test above runs it"]
fn under_the_program_s_own_hook() {
    crash::end_on_panic();
    let mut options = Interface::plain(true);
    options.run.inputs.default_to(&PROMPT, "One day");
    let mut driver = driver(&options, &["step", "step"]);
    let pipeline = driver.app.opened.pipeline.clone().unwrap();
    settle(&mut driver);
    let before = facts(&driver);

    driver.begin(Inquiry {
        diagnosis: &Panicking,
        question: Question::default(),
    });
    settle(&mut driver);
    let rules: Vec<_> = driver.app.shell.findings.all().iter().map(|finding| finding.rule.id).collect();
    assert_eq!(rules, ["run/panic"]);
    assert_eq!(facts(&driver), before);

    a_survey_that_panics_comes_back(pipeline, &options.run.request());
}

fn a_survey_that_panics_comes_back(pipeline: Arc<dyn Pipeline>, request: &Request) {
    let mut debugger =
        Debugger::new(pipeline, Context::silent(Settings::default(), Progress::default())).with_history(1 << 24);
    debugger.start(request).unwrap();
    let step = |debugger: &mut Debugger| debugger.go(Goal::Forward(Stride::Invocation), |_| {});
    step(&mut debugger);

    let surveyed = debugger.contained(|debugger| {
        debugger.survey(|debugger| {
            let invocations = debugger.now.run.invocations;
            (0..8)
                .into_par_iter()
                .for_each(|_| assert!(invocations < 3, "on one of rayon's threads"));
        })
    });
    assert!(surveyed.is_err_and(|finding| finding.message.ends_with("on one of rayon's threads")));
    assert_eq!(debugger.now.run.invocations, 1);
    step(&mut debugger);
    assert_eq!(debugger.now.run.invocations, 2);
}
