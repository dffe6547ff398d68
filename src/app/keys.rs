//! The one table of keys. It drives dispatch, the footer, the help and `docs/keys.md`.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::engine::debugger::{Goal, Stride};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Go(Goal),
    Escape,
    Into,
    Out,
    NextNode(isize),
    /// Offers a `:` command for editing.
    Offer(&'static str),
    /// Carries out a `:` command.
    Execute(&'static str),
    Fork,
    Restart,
    Breakpoint,
    Watch,
    WatchNode,
    Decode,
    Edit,
    Producer,
    Weights,
    Readers,
    Check,
    Toggle,
    WriteResult,
    Save,
    Move(Motion),
    NextPane,
    PreviousPane,
    Tab(usize),
    Zoom,
    Follow,
    Back,
    NextMode,
    NextAxis,
    Slide(isize),
    FirstNonfinite,
    Reload,
    Info,
    Search,
    Copy,
    Help,
    Suspend,
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Motion {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    First,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Viewer,
    Run,
    Record,
    Lineage,
    Weights,
    Census,
    Findings,
    Results,
    Everywhere,
}

pub struct Key {
    pub scope: Scope,
    /// Split by spaces.
    pub keys: &'static str,
    pub action: Action,
    /// For the footer. Keys without one are only in the help.
    pub label: &'static str,
    pub help: &'static str,
}

const fn key(scope: Scope, keys: &'static str, action: Action, label: &'static str, help: &'static str) -> Key {
    Key { scope, keys, action, label, help }
}

use Action as A;
use Motion as M;
use Scope::*;

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    key(Run, "s", A::Go(Goal::Forward(Stride::Invocation)), "step", "run one invocation"),
    key(Run, "n", A::Go(Goal::Forward(Stride::Iteration)), "iteration", "run to the next iteration"),
    key(Run, "c", A::Go(Goal::Forward(Stride::All)), "continue", "run to the end or a breakpoint; Esc pauses"),
    key(Run, "S", A::Go(Goal::Back(Stride::Invocation)), "back", "go back one invocation"),
    key(Run, "N", A::Go(Goal::Back(Stride::Iteration)), "", "go back to the start of an iteration"),
    key(Run, "C", A::Go(Goal::Back(Stride::All)), "", "go back to a breakpoint or the start"),
    key(Run, "t", A::Offer("goto "), "", "go to any invocation; a click on the timeline does too"),
    key(Run, "i", A::Into, "into", "go into the operators of the selected step's next or latest invocation"),
    key(Run, "b", A::Breakpoint, "break", "set or clear a breakpoint on the selected step"),
    key(Run, "B", A::Offer("break "), "", "set or clear a breakpoint on a condition"),
    key(Run, "w", A::Watch, "watch", "watch the selected value, or stop watching it"),
    key(Run, "p", A::Decode, "decode", "show the current latent through the package's decoder"),
    key(Run, "r", A::Restart, "restart", "go back to the start"),
    key(Run, "!", A::Go(Goal::FirstNonfinite), "first NaN", "go to the run's first NaN or infinity, and on to the operator that made it"),
    key(Run, "F", A::Fork, "fork", "replace the selected value, and go on as a fork"),
    key(Run, "f", A::Execute("switch"), "", "switch to the next fork"),
    key(Run, "=", A::Execute("compare"), "", "compare two forks: pictures, and distance by iteration"),
    key(Run, "H", A::Execute("headroom"), "headroom", "rank the operators by how close they come to float16's limit"),
    key(Run, "D", A::Offer("diff "), "", "compare with another model, on the same inputs"),
    key(Run, "K", A::Execute("check-cache"), "check cache", "compare cached decoding with a fresh pass for each token"),
    key(Run, "O", A::Execute("bisect"), "", "find the optimiser that makes the selected step's invocation wrong"),
    key(Run, "P", A::Execute("profile"), "", "rank the operators by their time over the whole run"),
    key(Run, "X", A::Offer("repair "), "", "make the float16 or quantised model that works"),
    key(Run, "e", A::Edit, "edit", "give the selected input a value, and restart"),
    key(Run, "u", A::Producer, "producer", "go to the step that made the selected value"),
    key(Run, "U", A::Readers, "", "list the steps that write and read the selected value"),
    key(Run, "L", A::Weights, "weights", "list the selected step's weights, each leading to its lineage"),
    key(Record, "Enter", A::Follow, "open", "see an invocation's ports, or a port's tensor"),
    key(Record, "!", A::FirstNonfinite, "first NaN", "go to the first invocation with NaN or an infinity in an output"),
    key(Record, "u", A::Producer, "source", "go to the call whose output the selected input equals"),
    key(Record, "=", A::Offer("diff "), "diff", "compare with another record, or with reference tensors"),
    key(Census, "s", A::NextNode(1), "next node", "go to the node that runs next"),
    key(Census, "S", A::NextNode(-1), "", "go to the node that runs before"),
    key(Census, "]", A::Execute("iteration +1"), "", "show the next iteration of the Loop or Scan around the selected node"),
    key(Census, "[", A::Execute("iteration -1"), "", "show the iteration before"),
    key(Census, "w", A::WatchNode, "", "watch the selected value, or the selected node's output, in the Run tab"),
    key(Census, "F", A::Fork, "", "replace the selected value inside the probed invocation, and go on as a fork"),
    key(Results, "Enter", A::Follow, "open", "see the selected row's details, or follow its link"),
    key(Results, "Space", A::Toggle, "move", "move the selected layer up a rung, or to the rung selected on the right; in float16, keep or release it"),
    key(Results, "W", A::WriteResult, "write", "save the repair or the bug report; elsewhere, the selected tensor"),
    key(Census, "O", A::Execute("optimised"), "optimised", "show the graph before and after ONNX Runtime's optimisers"),
    key(Census, "o", A::Out, "out", "leave the probed invocation, back to the run"),
    key(Lineage, "Enter", A::Follow, "open", "unfold; see a node's values; measure the error that a lossy edge adds"),
    key(Lineage, "v", A::Execute("verify"), "verify", "verify the manifest against its files"),
    key(Lineage, "f", A::Offer("filter "), "filter", "filter the sources by stage, codec, disposition, regime, verdict or finding"),
    key(Lineage, "I", A::Info, "totals", "show the bytes by stage and codec, and the header"),
    key(Weights, "Enter", A::Follow, "values", "unfold; see a tensor's values; read a metadata value in full"),
    key(Weights, "v", A::Execute("verify"), "verify", "read every tensor, and look for values that are not finite"),
    key(Census, "Enter", A::Follow, "open", "unfold; edit a pin; list a row's nodes; see a value, or go to its other end"),
    key(Census, "f", A::Offer("filter "), "filter", "filter the nodes by status or op"),
    key(Census, "u", A::Producer, "producer", "go to the node that makes the selected value, or where a cause arises"),
    key(Census, "v", A::Execute("verify"), "verify", "compare every folded value and shape with ONNX Runtime"),
    key(Viewer, "m Tab", A::NextMode, "mode", "switch between its meaning, heat map, numbers and histogram"),
    key(Viewer, "]", A::Slide(1), "next slice", "go to the next slice along the marked axis"),
    key(Viewer, "[", A::Slide(-1), "", "go to the slice before"),
    key(Viewer, "a", A::NextAxis, "axis", "mark another axis to slice along; :slice picks the plane"),
    key(Viewer, "W", A::Save, "save", "save the tensor as .npy or .png"),
    key(Viewer, "!", A::FirstNonfinite, "first NaN", "go to the first NaN or infinity"),
    key(Viewer, "Backspace", A::Back, "back", "close the viewer"),
    key(Findings, "Enter", A::Follow, "go there", "go to what the finding is about"),
    key(Findings, "d", A::Execute("diagnose"), "diagnose", "find the cause of bad answers, as `diagnose` does"),
    key(Findings, "v", A::Check, "check", "load every graph and read every weight, as `check` does"),
    key(Findings, "R", A::Reload, "reload", "read the files again after an edit"),
    key(Everywhere, "Enter", A::Follow, "open", "follow a link, or open a value in the viewer"),
    key(Everywhere, "Tab", A::NextPane, "pane", "go to the next pane"),
    key(Everywhere, "d", A::Execute("diagnose"), "diagnose", "find the cause of bad answers, and list it in Findings"),
    key(Everywhere, "/", A::Search, "search", "search this tab"),
    key(Everywhere, ":", A::Offer(""), "command", "type a command; Tab completes"),
    key(Everywhere, "Shift-Tab", A::PreviousPane, "", "go to the pane before"),
    key(Everywhere, "Backspace", A::Back, "", "go back"),
    key(Everywhere, "Esc", A::Escape, "", "pause or cancel what is running, else close what is open or clear the filter"),
    key(Everywhere, "1", A::Tab(1), "", "the Run tab"),
    key(Everywhere, "2", A::Tab(2), "", "the Record, Lineage or Weights tab"),
    key(Everywhere, "3", A::Tab(3), "", "the Graph tab"),
    key(Everywhere, "4", A::Tab(4), "", "the Findings tab"),
    key(Everywhere, "5", A::Tab(5), "", "the Results tab"),
    key(Everywhere, "Up k", A::Move(M::Up), "", "up"),
    key(Everywhere, "Down j", A::Move(M::Down), "", "down"),
    key(Everywhere, "Left h", A::Move(M::Left), "", "left; in a tree, fold; in a slice, to the parent"),
    key(Everywhere, "Right l", A::Move(M::Right), "", "right; in a tree, unfold; in a slice, to the child"),
    key(Everywhere, "PageUp Ctrl-u", A::Move(M::PageUp), "", "a page up"),
    key(Everywhere, "PageDown Ctrl-d", A::Move(M::PageDown), "", "a page down"),
    key(Everywhere, "g Home", A::Move(M::First), "", "to the first row"),
    key(Everywhere, "G End", A::Move(M::Last), "", "to the last row"),
    key(Everywhere, "z", A::Zoom, "zoom", "give the pane the whole screen, or give it back"),
    key(Everywhere, "W", A::Save, "", "save the selected tensor as .npy or .png"),
    key(Everywhere, "y", A::Copy, "copy", "copy the selected row, through the terminal (OSC 52)"),
    key(Everywhere, "I", A::Info, "", "show facts about what is open"),
    key(Everywhere, "R", A::Reload, "", "read the files again"),
    key(Everywhere, "Ctrl-z", A::Suspend, "", "go to the shell until `fg`"),
    key(Everywhere, "?", A::Help, "help", "show the keys and commands"),
    key(Everywhere, "q Ctrl-c", A::Quit, "quit", "quit"),
];

impl Action {
    /// Whether the footer offers it while the viewer covers the panes.
    pub fn works_in_viewer(self) -> bool {
        matches!(
            self,
            A::Go(_)
                | A::Decode
                | A::Restart
                | A::NextMode
                | A::NextAxis
                | A::Slide(_)
                | A::Save
                | A::FirstNonfinite
                | A::Back
                | A::Reload
                | A::Search
                | A::Offer("")
                | A::Copy
                | A::Help
                | A::Quit
        )
    }
}

impl Scope {
    pub const ALL: [Self; 9] = [
        Run, Record, Lineage, Weights, Census, Results, Viewer, Findings, Everywhere,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Viewer => "Tensor viewer",
            Run => "Run tab",
            Record => "Record tab",
            Lineage => "Lineage tab",
            Weights => "Weights tab",
            Census => "Graph tab",
            Results => "Results tab",
            Findings => "Findings tab",
            Everywhere => "Everywhere",
        }
    }

    pub fn keys(self) -> impl Iterator<Item = &'static Key> {
        KEYS.iter().filter(move |key| key.scope == self)
    }
}

/// The action of the first scope that has the key.
pub fn action(event: KeyEvent, scopes: &[Scope]) -> Option<Action> {
    let name = match event.code {
        _ if event.modifiers.contains(KeyModifiers::ALT) => return None,
        KeyCode::Char(c) if event.modifiers.contains(KeyModifiers::CONTROL) => format!("Ctrl-{c}"),
        KeyCode::Char(' ') => "Space".into(),
        KeyCode::Char(c) => c.to_string(),
        KeyCode::BackTab => "Shift-Tab".into(),
        code => format!("{code:?}"),
    };
    let mut keys = scopes.iter().flat_map(|scope| scope.keys());
    Some(keys.find(|key| key.keys.split(' ').any(|bound| bound == name))?.action)
}
