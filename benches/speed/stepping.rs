//! What stepping costs above the same calls made straight to `ort`.

use std::{collections::HashMap, path::Path, sync::Arc, thread, time::Duration};

use ort::{session::Session, value::DynTensor};

use crate::{
    engine::{
        Interrupt,
        debugger::{Debugger, Goal, Stop, Stride},
        run::{Invoker, Request},
        runtime::{Settings, session::copy_to_ort},
    },
    format::workflow::find_metadata,
    graph::workflow::Package,
    in_turns,
    terminal::Terminal,
    timed,
};

/// The calls of one run, with their inputs made beforehand.
struct Bare {
    sessions: HashMap<usize, Session>,
    calls: Vec<(usize, Vec<(String, DynTensor)>)>,
}

impl Bare {
    fn record(debugger: &mut Debugger, request: &Request) -> Self {
        let (package, environment) = (debugger.package().clone(), &debugger.invoker.runtime().unwrap().environment);
        let mut bare = Self { sessions: HashMap::new(), calls: Vec::new() };
        debugger.start(request).unwrap();
        while !debugger.now.run.is_finished(&package.plan) {
            let Some(done) = debugger.now.run.advance(&package.plan, &mut debugger.invoker).unwrap() else { continue };
            let invoke = package.plan.invoke_at(done.op).unwrap();
            let Some((id, model)) = invoke.component.and_then(|id| Some((id, package.graph(id)?))) else { continue };
            bare.sessions.entry(id).or_insert_with(|| {
                let mut builder = Session::builder(environment).unwrap();
                match &model.encoded {
                    Some(bytes) => builder.commit_from_memory(bytes).unwrap(),
                    None => builder.commit_from_file(&model.path).unwrap(),
                }
            });
            let inputs = invoke
                .inputs
                .iter()
                .zip(&done.inputs)
                .map(|((port, _), tensor)| (port.to_string(), copy_to_ort(tensor).unwrap()));
            bare.calls.push((id, inputs.collect()));
        }
        bare
    }

    fn run(&mut self) -> Duration {
        timed(|| {
            for (id, inputs) in &self.calls {
                let inputs: Vec<_> = inputs.iter().map(|(name, value)| (&**name, value)).collect();
                self.sessions.get_mut(id).unwrap().run(inputs).unwrap();
            }
        })
    }
}

/// Required inputs with no default are filled with ones.
pub fn open(folder: &str, history: Option<usize>) -> (Debugger, Request) {
    let package = Package::open_metadata(&find_metadata(Path::new(folder)).unwrap()).unwrap().with_files();
    let needed = package.workflow().inputs.iter().filter(|(_, input)| input.required && input.default.is_none());
    let request =
        Request { inputs: needed.map(|(name, _)| (name.to_string(), "1".into())).collect(), ..Request::default() };
    let settings = Settings::default();
    (Debugger::new(Invoker::new(Arc::new(package), settings, Interrupt::default(), Arc::new(|_| {})), history), request)
}

pub fn whole_run(debugger: &mut Debugger, request: &Request) -> Duration {
    timed(|| {
        debugger.start(request).unwrap();
        assert!(matches!(debugger.go(Goal::Forward(Stride::All), |_| {}), Stop::Finished));
    })
}

pub fn cost_per_invocation(folder: &str, steps: usize) {
    let (mut debugger, request) = open(folder, None);
    let request = Request { steps: Some(steps.to_string()), ..request };
    let mut bare = Bare::record(&mut debugger, &request);
    let run = || whole_run(&mut debugger, &request);
    let (ours, baseline) = in_turns((1220 / steps).clamp(9, 61), run, || bare.run());
    let (name, count) = (Path::new(folder).file_name().unwrap().display(), bare.calls.len());
    let above = (ours - baseline) / count as f64 * 1e6;
    println!(
        "{name}: {count} invocations, {:.3}x bare ort ({:.1} ms), {above:.1} µs above it each",
        ours / baseline,
        baseline * 1e3
    );
}

pub fn demo_under_the_interface(folder: &str, steps: usize) {
    let (mut debugger, request) = open(folder, None);
    let request = Request { steps: Some(steps.to_string()), ..request };
    let mut bare = Bare::record(&mut debugger, &request);
    let mut terminal = Terminal::open_with(&["demo", "--steps", &steps.to_string()], (160, 48), &[]);
    terminal.see("paused").press("c").see("finished");
    // Each side's thread pool spins for a while after its last call, which would slow the other.
    let rest = || thread::sleep(Duration::from_millis(300));
    let run = || {
        terminal.press("r").see(" 0 invocations");
        rest();
        timed(|| _ = terminal.press("c").see("finished"))
    };
    let (ours, baseline) = in_turns((620 / steps).max(9), run, || (rest(), bare.run()).1);
    println!(
        "{steps} steps of the demo under the interface, from `c` to the last frame: {:.3}x bare ort ({:.1} ms)",
        ours / baseline,
        baseline * 1e3
    );
}
