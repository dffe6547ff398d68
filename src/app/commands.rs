//! The `:` commands, which scripts use too.

use super::{Action, App, Command, Link, Subject, findings_tab};
use crate::{
    engine::{
        debugger::{Goal, Stride},
        jobs::Job,
        worker::Errand,
    },
    finding::{did_you_mean, rule, rules},
    format::files::typed_path,
};

pub struct Verb {
    pub name: &'static str,
    pub arguments: &'static str,
    pub help: &'static str,
    run: fn(&mut App, &str) -> Result<(), String>,
}

const fn verb(
    name: &'static str,
    arguments: &'static str,
    help: &'static str,
    run: fn(&mut App, &str) -> Result<(), String>,
) -> Verb {
    Verb { name, arguments, help, run }
}

const MAX_REPEATS: usize = 10_000;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb("step", "[COUNT]", "run invocations", |app, count| app.repeat(Action::Go(Goal::Forward(Stride::Invocation)), count)),
    verb("next", "[COUNT]", "run iterations", |app, count| app.repeat(Action::Go(Goal::Forward(Stride::Iteration)), count)),
    verb("continue", "", "run to the end or a breakpoint", |app, _| app.try_act(Action::Go(Goal::Forward(Stride::All)))),
    verb("restart", "", "go back to the start", |app, _| app.try_act(Action::Restart)),
    verb("break", "WHERE", "set or clear a breakpoint: on each step of that name, on `nonfinite`, or on a condition", App::break_at),
    verb("watch", "VALUE", "watch a value of the workflow or one inside a graph, or stop watching it", App::watch_named),
    verb("set", "INPUT TEXT", "set an input, or a flag such as prompt, seed or scheduler-config, and restart", App::set),
    verb("decode", "", "show the latent through the decoder, or stop doing so", |app, _| app.try_act(Action::Decode)),
    verb("view", "VALUE", "open a value or output in the viewer", |app, name| app.follow(Link::Tensor(app.named(name)?))),
    verb("slice", "INDICES", "pick the viewer's plane as in NumPy: 0,:,3,:", App::slice),
    verb("save", "FILE", "save the viewed or selected tensor as .npy or .png", App::save),
    verb("weights", "", "list the selected step's weights", |app, _| app.try_act(Action::Weights)),
    verb("verify", "[DIR]", "hold the manifest against the files in DIR, or the census against ONNX Runtime; read every tensor of a weight file", App::verify),
    verb("filter", "[WORDS]", "keep the sources or nodes that have each word, and lack each -word", App::filter),
    verb("node", "ID", "go to a node, edge or binding of the manifest", App::go_to_id),
    verb("explain", "RULE", "show a rule's explanation", App::explain),
    verb("reload", "", "read the files again", |app, _| app.try_act(Action::Reload)),
    verb("help", "", "show the keys and commands", |app, _| app.try_act(Action::Help)),
    verb("quit", "", "quit", |app, _| app.try_act(Action::Quit)),
    verb("pin", "INPUT=1,10", "fix an input's shape for the census; ? leaves an extent open", |app, pins| app.pin(pins, false)),
    verb("dim", "SYMBOL=N", "fix a named dimension for the census", |app, pins| app.pin(pins, true)),
    verb("unpin", "", "drop your pins of the graph on screen", App::unpin),
    verb("component", "[COMPONENT]", "go to the census, or to a component's", App::show_component),
    verb("why", "NODE", "go to a node, and say why it has its status", App::why),
    verb("write", "FILE", "save the folded model, or a trace's manifest", App::write),
    verb("back", "[COUNT]", "go back by invocations", |app, count| app.repeat(Action::Go(Goal::Back(Stride::Invocation)), count)),
    verb("previous", "[COUNT]", "go back by iterations", |app, count| app.repeat(Action::Go(Goal::Back(Stride::Iteration)), count)),
    verb("rewind", "", "go back to a breakpoint or the start", |app, _| app.try_act(Action::Go(Goal::Back(Stride::All)))),
    verb("goto", "INVOCATION", "go to the pause before that invocation, counted from 0", App::go_to_invocation),
    verb("nonfinite", "", "go to the first NaN or infinity, and on to the operator that made it", App::first_nonfinite),
    verb("print", "VALUE", "say a value's type, digest and statistics", App::print),
    verb("into", "[STEP]", "go into the operators of a step's next or latest invocation", App::step_into),
    verb("probe", "TENSOR", "open a value inside the probed invocation in the viewer", App::probe_named),
    verb("iteration", "NUMBER", "show the probed values in another iteration of the Loop or Scan around the selected node", App::show_iteration),
    verb("times", "", "say which operators of the probed invocation took longest", App::say_times),
    verb("out", "", "leave the probed invocation", |app, _| app.try_act(Action::Out)),
    verb("headroom", "[FILE]", "rank the operators by how close they come to float16's limit; FILE gets those to keep in float32", App::headroom),
    verb("fork", "CHANGE", "go on as a fork: [NAME] VALUE=TEXT, where TEXT is a literal or a .npy file", App::fork),
    verb("switch", "[FORK]", "go to a fork, or to the next one", |app, name| app.errand(Errand::Switch(name.into()))),
    verb("compare", "[FORK]", "run this fork and another to their ends, and show both", |app, name| app.errand(Errand::Compare(name.into()))),
    verb("record", "FILE", "record this fork from its start to its end; add --no-tensors for digests and statistics only", App::record),
    verb("diff", "FILE", "compare the open record with another, or with reference tensors", App::diff),
];

fn split(line: &str) -> (&str, &str) {
    line.trim().split_once(char::is_whitespace).map_or((line.trim(), ""), |(word, rest)| (word, rest.trim()))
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
pub fn find(line: &str) -> Option<&'static Verb> {
    let name = split(line).0.to_lowercase();
    VERBS
        .iter()
        .find(|verb| verb.name == name)
        .or_else(|| VERBS.iter().find(|verb| !name.is_empty() && verb.name.starts_with(&name)))
}

impl App {
    pub(super) fn execute(&mut self, line: &str) -> Result<(), String> {
        let line = line.trim_start_matches(':');
        let (name, arguments) = split(line);
        match find(line) {
            None if name.is_empty() => Ok(()),
            None => {
                let hint = did_you_mean(name, VERBS.iter().map(|verb| verb.name));
                Err(format!("there is no command `{name}`; {}", hint.as_deref().unwrap_or("? lists them")))
            }
            Some(verb) if verb.arguments.is_empty() != arguments.is_empty() && !verb.arguments.starts_with('[') => {
                Err(format!("usage: {} {}", verb.name, verb.arguments))
            }
            Some(verb) => (verb.run)(self, arguments),
        }
    }

    /// The words that could finish the last one of the line.
    pub fn completions(&self, line: &str) -> Vec<String> {
        let (typed, mut words): (_, Vec<String>) = match (line.trim_start().split_once(' '), find(line), &self.run) {
            (None, ..) => (line.trim_start(), VERBS.iter().map(|verb| verb.name.into()).collect()),
            (Some((_, typed)), Some(Verb { arguments: "RULE", .. }), _) => {
                (typed, rules().map(|rule| rule.id.into()).collect())
            }
            (_, Some(Verb { arguments: "[WORDS]", .. }), _) if self.is_about_census() => {
                (&line[last_word(line)..], self.census.iter().flat_map(|tab| tab.filter_words()).collect())
            }
            (_, Some(Verb { arguments: "[WORDS]", .. }), _) => (
                &line[last_word(line)..],
                self.lineage.iter().flat_map(|tab| tab.filter_words(&self.findings)).collect(),
            ),
            (Some(_), Some(verb), run) => {
                let typed = &line[last_word(line)..];
                let of_census = self.census.iter().flat_map(|tab| tab.names(verb.arguments));
                (typed, run.iter().flat_map(|run| run.names(verb.arguments)).chain(of_census).collect())
            }
            _ => return Vec::new(),
        };
        words.retain(|word| word.starts_with(typed));
        words.dedup();
        words
    }

    /// Whether a command that several tabs have is meant for the census.
    pub(super) fn is_about_census(&self) -> bool {
        self.census.is_some() && (self.focus().tab() == super::Tab::Census || self.lineage.is_none())
    }

    fn repeat(&mut self, action: Action, count: &str) -> Result<(), String> {
        let count = if count.is_empty() { Some(1) } else { count.parse().ok().filter(|&count| count <= MAX_REPEATS) };
        (0..count.ok_or(format!("the count must be a number up to {MAX_REPEATS}"))?)
            .try_for_each(|_| self.try_act(action))
    }

    pub(super) fn named(&self, name: &str) -> Result<Subject, String> {
        self.run.as_ref().ok_or("there is no run here")?.named(name)
    }

    /// A value of the workflow comes before one inside a graph.
    pub(super) fn watch_named(&mut self, name: &str) -> Result<(), String> {
        let message = match self.named(name) {
            Ok(subject) => self.run_tab()?.toggle_watch(&subject)?,
            Err(unknown) => self.run_tab()?.toggle_inner_watch(name).ok_or(unknown)?,
        };
        self.say(message, super::Tone::Plain);
        Ok(())
    }

    fn set(&mut self, arguments: &str) -> Result<(), String> {
        let (name, value) = arguments.split_once([' ', '=']).unwrap_or((arguments, ""));
        self.set_input(name, value.trim().trim_matches('"'))
    }

    fn slice(&mut self, indices: &str) -> Result<(), String> {
        let shown = self.viewer.as_ref().and_then(|viewer| self.shown(&viewer.subject));
        let (viewer, shown) = self.viewer.as_mut().zip(shown).ok_or("open a value in the viewer first")?;
        viewer.slice(indices, shown.tensor.shape())
    }

    fn save(&mut self, path: &str) -> Result<(), String> {
        let shown = self
            .subject()
            .and_then(|subject| self.shown(&subject))
            .ok_or("view or select a value that has been computed")?;
        let is_png = path.to_lowercase().ends_with(".png");
        let shown = match &self.viewer {
            Some(viewer) if is_png => viewer.as_seen(shown),
            _ => shown,
        };
        self.errands += 1;
        self.commands.push(Command::Save(path.into(), shown));
        Ok(())
    }

    fn write(&mut self, file: &str) -> Result<(), String> {
        let path = typed_path(file.as_ref());
        let job = match self.opened.trace.clone() {
            Some(trace) => Job::WriteManifest(trace, path),
            None => Job::WriteFolded(self.current_reading()?, path),
        };
        self.start(job);
        Ok(())
    }

    fn explain(&mut self, id: &str) -> Result<(), String> {
        let rule = rule(id).ok_or_else(|| format!("there is no rule `{id}`; Tab completes"))?;
        self.list(id, findings_tab::rule_rows(rule));
        Ok(())
    }
}
