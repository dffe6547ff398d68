//! The `:` commands, which scripts use too.

use super::{Acted, Action, App, Link, Tab, findings_tab};
use crate::{
    engine::{
        background::{jobs::Job, worker::Task},
        catalogue::{rule_named, rules},
        debugger::{Goal, Stride},
        diagnose::{DIAGNOSES, Diagnosis, Takes},
        repair::{Cure, Question, figures},
    },
    finding::did_you_mean,
    format::files::{has_extension, typed_path},
};

#[derive(Clone, Copy)]
pub struct Verb {
    pub name: &'static str,
    pub arguments: &'static str,
    pub help: &'static str,
    effect: Effect,
}

#[derive(Clone, Copy)]
enum Effect {
    Run(fn(&mut App, &str) -> Acted),
    Ask(&'static dyn Diagnosis, &'static Takes),
}

const fn verb(
    name: &'static str,
    arguments: &'static str,
    help: &'static str,
    run: fn(&mut App, &str) -> Acted,
) -> Verb {
    Verb { name, arguments, help, effect: Effect::Run(run) }
}

const MAX_REPEATS: usize = 10_000;

#[rustfmt::skip]
const VERBS: &[Verb] = &[
    verb("step", "[COUNT]", "run invocations", |app, count| repeat(app, Goal::Forward(Stride::Invocation), count)),
    verb("next", "[COUNT]", "run iterations", |app, count| repeat(app, Goal::Forward(Stride::Iteration), count)),
    verb("continue", "", "run to the end or a breakpoint", |app, _| app.tabs.run()?.go(Goal::Forward(Stride::All), &mut app.shell)),
    verb("restart", "", "go back to the start", |app, _| app.tabs.run()?.restart()),
    verb("break", "WHERE", "set or clear a breakpoint: on each step of that name, on `nonfinite`, or on a condition", |app, text| app.tabs.run()?.break_at(text, &mut app.shell)),
    verb("watch", "VALUE", "watch a value of the workflow or one inside a graph, or stop watching it", |app, text| app.tabs.run()?.watch(text, &mut app.shell)),
    verb("set", "INPUT TEXT", "set an input, or a flag such as prompt, seed or scheduler-config, and restart", set),
    verb("decode", "", "show the latent through the decoder, or stop doing so", |app, _| app.tabs.run()?.toggle_decoding(&mut app.shell)),
    verb("view", "VALUE", "open a value or output in the viewer", view),
    verb("slice", "INDICES", "pick the viewer's plane as in NumPy: 0,:,3,:", slice),
    verb("save", "FILE", "save the viewed or selected tensor as .npy or .png", save),
    verb("weights", "", "list the selected step's weights", |app, _| app.tabs.run()?.weights_of_step(&mut app.shell)),
    verb("verify", "[DIR]", "verify the manifest against the files in DIR, or the census against ONNX Runtime; read every tensor of a weight file", verify),
    verb("filter", "[WORDS]", "keep the sources or nodes that have each word, and lack each -word", filter),
    verb("node", "ID", "go to a node, edge or binding of the manifest", |app, id| app.tabs.lineage()?.go_to_id(id, &mut app.shell)),
    verb("explain", "RULE", "show a rule's explanation", explain),
    verb("reload", "", "read the files again", |app, _| app.act(Action::Reload)),
    verb("help", "", "show the keys and commands", |app, _| app.act(Action::Help)),
    verb("quit", "", "quit", |app, _| app.act(Action::Quit)),
    verb("pin", "INPUT=1,10", "fix an input's shape for the census; ? leaves an extent open", |app, pins| app.tabs.census()?.pin_shapes(pins)),
    verb("dim", "SYMBOL=N", "fix a named dimension for the census", |app, pins| app.tabs.census()?.pin_symbols(pins)),
    verb("unpin", "", "drop your pins of the graph on screen", |app, _| app.tabs.census()?.unpin()),
    verb("component", "[COMPONENT]", "go to the census, or to a component's", |app, text| app.tabs.census()?.show_component(text, &mut app.shell)),
    verb("why", "NODE", "go to a node, and say why it has its status", |app, text| app.tabs.census()?.why(text, &mut app.shell)),
    verb("write", "FILE", "save the folded model, a trace's manifest, or as .gguf its file with the keys put right; in the Results tab, the repair or the bug report", write),
    verb("back", "[COUNT]", "go back by invocations", |app, count| repeat(app, Goal::Back(Stride::Invocation), count)),
    verb("previous", "[COUNT]", "go back by iterations", |app, count| repeat(app, Goal::Back(Stride::Iteration), count)),
    verb("rewind", "", "go back to a breakpoint or the start", |app, _| app.tabs.run()?.go(Goal::Back(Stride::All), &mut app.shell)),
    verb("goto", "INVOCATION", "go to the pause before that invocation, counted from 0", go_to_invocation),
    verb("print", "VALUE", "say a value's type, digest and statistics", |app, text| app.tabs.run()?.print(text, &mut app.shell)),
    verb("into", "[STEP]", "go into the operators of a step's next or latest invocation", |app, text| app.tabs.run()?.step_into(text, &mut app.shell)),
    verb("probe", "TENSOR", "open a value inside the probed invocation in the viewer", |app, text| app.tabs.census()?.probe_named(text, &mut app.shell)),
    verb("iteration", "NUMBER", "show the probed values in another iteration of the Loop or Scan around the selected node", |app, text| app.tabs.census()?.show_iteration(text, &mut app.shell)),
    verb("times", "", "say which operators of the probed invocation took longest", |app, _| app.tabs.census()?.say_times(&mut app.shell)),
    verb("out", "", "leave the probed invocation", |app, _| app.tabs.census()?.step_out(&mut app.shell)),
    verb("fork", "CHANGE", "go on as a fork: [NAME] VALUE=TEXT, where TEXT is a literal or a .npy file", |app, change| app.tabs.run()?.fork(change)),
    verb("switch", "[FORK]", "go to a fork, or to the next one", |app, name| app.tabs.run()?.start_task(Task::Switch(name.into()))),
    verb("compare", "[FORK]", "run this fork and another to their ends, and show both", |app, name| app.tabs.run()?.start_task(Task::Compare(name.into()))),
    verb("record", "FILE", "record this fork from its start to its end; add --no-tensors for digests and statistics only", |app, text| app.tabs.run()?.record(text)),
    verb("repair", "TARGET", "make a model that works: TARGET is float16, smallest, or the float model that this one was quantised from; after it may come decibels, kl=0.002, agreement=99%, size=200MiB and time=0.8", repair),
];

#[rustfmt::skip]
const VERBS_OF_TEXT: &[Verb] = &[
    verb("cache", "", "list the tensors of the KV cache", |app, _| app.tabs.run()?.list_cache(&mut app.shell)),
    verb("choose", "TOKEN ID", "go on as a fork in which the new token with that number has another id", |app, text| app.tabs.run()?.choose_token(text)),
];

/// Every command, with one for each diagnosis. The order says what a name means when it is cut short.
pub fn verbs() -> impl Iterator<Item = Verb> {
    let of_diagnoses = DIAGNOSES.iter().filter_map(|&diagnosis| {
        let about = diagnosis.about();
        let command = about.command.as_ref()?;
        let effect = Effect::Ask(diagnosis, &command.takes);
        Some(Verb {
            name: about.name,
            arguments: command.argument,
            help: command.help,
            effect,
        })
    });
    VERBS.iter().copied().chain(of_diagnoses).chain(VERBS_OF_TEXT.iter().copied())
}

fn split(line: &str) -> (&str, &str) {
    line.trim()
        .split_once(char::is_whitespace)
        .map_or((line.trim(), ""), |(word, rest)| (word, rest.trim()))
}

/// Where the part that Tab completes starts: after the verb, or in a list of words after the last space or minus.
pub fn last_word(line: &str) -> usize {
    let after = |at: Option<usize>| at.map_or(0, |at| at + 1);
    match find(line) {
        Some(Verb { arguments: "WHERE" | "CHANGE", .. }) if line.trim_start().contains(' ') => {
            after(line.rfind([' ', '(', '"']))
        }
        Some(Verb { arguments: "[WORDS]", .. }) => {
            line.len() - line[after(line.rfind(' '))..].trim_start_matches('-').len()
        }
        _ => line.len() - line.trim_start().len() + after(line.trim_start().find(' ')),
    }
}

/// A name may be cut short, and then means the first verb that starts so.
pub fn find(line: &str) -> Option<Verb> {
    let name = split(line).0.to_lowercase();
    verbs()
        .find(|verb| verb.name == name)
        .or_else(|| verbs().find(|verb| !name.is_empty() && verb.name.starts_with(&name)))
}

impl App {
    pub(super) fn execute(&mut self, line: &str) -> Acted {
        let line = line.trim_start_matches(':');
        let (name, arguments) = split(line);
        match find(line) {
            None if name.is_empty() => Ok(()),
            None => {
                let hint = did_you_mean(name, verbs().map(|verb| verb.name));
                Err(format!("there is no command `{name}`; {}", hint.as_deref().unwrap_or("? lists them")).into())
            }
            Some(verb) if verb.arguments.is_empty() != arguments.is_empty() && !verb.arguments.starts_with('[') => {
                Err(format!("usage: {} {}", verb.name, verb.arguments).into())
            }
            Some(Verb { effect: Effect::Run(run), .. }) => run(self, arguments),
            Some(Verb { effect: Effect::Ask(diagnosis, takes), .. }) => self.ask(diagnosis, takes, arguments),
        }
    }
}

/// The words that could finish the last one of the line.
pub fn completions(app: &App, line: &str) -> Vec<String> {
    let tabs = &app.tabs;
    let mut words: Vec<String> = match find(line).map(|verb| verb.arguments) {
        _ if !line.trim_start().contains(' ') => verbs().map(|verb| verb.name.into()).collect(),
        Some("RULE") => rules().iter().map(|rule| rule.id.into()).collect(),
        Some("[WORDS]") if is_about_census(app) => tabs.census.iter().flat_map(|tab| tab.filter_words()).collect(),
        Some("[WORDS]") => tabs
            .lineage
            .iter()
            .flat_map(|tab| tab.filter_words(app.shell.findings.all()))
            .collect(),
        Some(argument) => tabs.all().flat_map(|tab| tab.names(argument)).collect(),
        None => Vec::new(),
    };
    let typed = &line[last_word(line)..];
    words.retain(|word| word.starts_with(typed));
    words.dedup();
    words
}

/// Whether a command that several tabs have is meant for the census.
fn is_about_census(app: &App) -> bool {
    app.tabs.census.is_some() && (app.shell.focus.tab() == Tab::Census || app.tabs.lineage.is_none())
}

fn repeat(app: &mut App, goal: Goal, count: &str) -> Acted {
    let count = if count.is_empty() {
        Some(1)
    } else {
        count.parse().ok().filter(|&count| count <= MAX_REPEATS)
    };
    for _ in 0..count.ok_or(format!("the count must be a number up to {MAX_REPEATS}"))? {
        app.tabs.run()?.go(goal, &mut app.shell)?;
    }
    Ok(())
}

fn go_to_invocation(app: &mut App, number: &str) -> Acted {
    let target = number
        .parse()
        .map_err(|_| format!("`{number}` is not a number of invocations"))?;
    app.go(Goal::Seek(target))
}

fn set(app: &mut App, arguments: &str) -> Acted {
    let (name, value) = arguments.split_once([' ', '=']).unwrap_or((arguments, ""));
    app.tabs.run()?.set_input(name, value.trim().trim_matches('"'))
}

fn view(app: &mut App, name: &str) -> Acted {
    let subject = app.tabs.run()?.named(name)?;
    app.follow(Link::Tensor(subject))
}

fn slice(app: &mut App, indices: &str) -> Acted {
    let shown = app.viewed();
    let (viewer, shown) = app.shell.viewer.as_mut().zip(shown).ok_or("open a value in the viewer first")?;
    Ok(viewer.slice(indices, shown.tensor.shape())?)
}

fn save(app: &mut App, file: &str) -> Acted {
    let path = typed_path(file.as_ref());
    let mut shown = app.subject().ok_or("view or select a value that has been computed")?;
    if let Some(viewer) = &app.shell.viewer
        && has_extension(&path, "png")
    {
        shown = viewer.as_seen(shown);
    }
    app.shell.start(Job::SaveTensor {
        name: shown.name,
        tensor: shown.tensor,
        range: shown.range,
        path,
    });
    Ok(())
}

fn verify(app: &mut App, folder: &str) -> Acted {
    let job = if is_about_census(app) {
        Job::VerifyFolds(app.tabs.census()?.current_report()?)
    } else if let Some(set) = app.opened.weights.clone() {
        Job::CheckFile(set)
    } else {
        app.tabs.lineage()?.verification(folder)
    };
    app.shell.start(job);
    Ok(())
}

fn filter(app: &mut App, words: &str) -> Acted {
    if is_about_census(app) {
        return app.tabs.census()?.filter(words, &mut app.shell);
    }
    app.tabs.lineage()?.filter(words, &mut app.shell)
}

fn write(app: &mut App, file: &str) -> Acted {
    let path = typed_path(file.as_ref());
    let job = match app.tabs.trace.as_ref().map(|tab| tab.trace.clone()) {
        _ if app.shell.focus.tab() == Tab::Results => {
            let results = app.tabs.results.as_ref().and_then(|results| results.0.write(path));
            results.ok_or("these results have nothing to write")?
        }
        Some(trace) if has_extension(&path, "gguf") => Job::RepairKeys { trace, path },
        Some(trace) => Job::SaveReport { report: trace, target: path },
        None => Job::WriteFolded { report: app.tabs.census()?.current_report()?, path },
    };
    app.shell.start(job);
    Ok(())
}

fn repair(app: &mut App, text: &str) -> Acted {
    if has_extension(&app.opener().path, "gguf") {
        return Err("to put a GGUF's keys right, `:trace CHECKPOINT` and then `:write OUT.gguf`".into());
    }
    let mut question = Question::new(app.opener().path, Cure::Float16, app.tabs.run()?.request.clone());
    let mut rest = text.trim();
    while let Some((before, word)) = rest.rsplit_once(' ') {
        let (target, limits) = (&mut question.target, &mut question.limits);
        match word.split_once('=').unwrap_or(("", word)) {
            ("kl", figure) => target.kl = Some(figures::nats(figure)?),
            ("agreement", figure) => target.agreement = Some(figures::share(figure)?),
            ("size", figure) => limits.bytes = Some(figures::bytes(figure)?),
            ("time", figure) => limits.time = Some(figures::multiple(figure)?),
            ("", figure) if let Ok(snr) = figures::decibels(figure) => target.snr = Some(snr),
            _ => break,
        }
        rest = before.trim_end();
    }
    question.cure = match &*rest.to_lowercase() {
        "float16" => Cure::Float16,
        "smallest" => Cure::Smallest,
        _ => Cure::Reference(typed_path(rest.as_ref())),
    };
    app.investigate(Job::Repair(question));
    Ok(())
}

fn explain(app: &mut App, id: &str) -> Acted {
    let rule = rule_named(id).ok_or_else(|| format!("there is no rule `{id}`; Tab completes"))?;
    app.shell.list(id, findings_tab::rule_rows(rule));
    Ok(())
}
