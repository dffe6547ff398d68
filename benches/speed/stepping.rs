//! What stepping costs above the same calls made straight to `ort`.

use std::{collections::HashMap, fmt::Debug, path::Path, thread, time::Duration};

use lineage_tui::measured::{
    ComponentId, Context, DType, Debugger, Goal, Progress, Request, Settings, Stop, Stride, Tensor, flag_named,
};
use ort::{
    session::Session,
    value::{DynTensor, PrimitiveTensorElementType},
};

use crate::{
    STEPS,
    figure::{self, Amount, Target},
    in_project, interface, medians, shared, text_of, timed,
};

fn to_ort(tensor: &Tensor) -> DynTensor {
    fn typed<T: PrimitiveTensorElementType + Debug + Clone + 'static>(
        tensor: &Tensor,
        of: impl Fn(f64) -> T,
    ) -> DynTensor {
        let elements: Vec<_> = tensor.scalars().map(|scalar| of(scalar.to_f64())).collect();
        ort::value::Tensor::from_array((tensor.shape().to_vec(), elements))
            .unwrap()
            .upcast()
    }
    match tensor.dtype() {
        DType::F32 => typed(tensor, |x| x as f32),
        DType::F16 => typed(tensor, half::f16::from_f64),
        DType::I64 => typed(tensor, |x| x as i64),
        DType::I32 => typed(tensor, |x| x as i32),
        DType::Bool => typed(tensor, |x| x != 0.0),
        other => panic!("no benchmark has an input of {other}"),
    }
}

/// The calls of one run, with their inputs made beforehand.
struct Bare {
    sessions: HashMap<ComponentId, Session>,
    calls: Vec<(ComponentId, Vec<(String, DynTensor)>)>,
}

impl Bare {
    fn record(debugger: &mut Debugger, request: &Request) -> Self {
        let package = debugger.program().clone();
        let environment = &debugger.sessions().runtime().unwrap().environment;
        let mut bare = Self { sessions: HashMap::new(), calls: Vec::new() };
        debugger.start(request).unwrap();
        while !debugger.now.run.is_finished(&package.plan) {
            let Some(done) = debugger.now.run.advance(&package.plan, &mut debugger.invoker).unwrap() else {
                continue;
            };
            let invoke = package.plan.invoke_at(done.op).unwrap();
            let Some((id, model)) = invoke.component.and_then(|id| Some((id, package.graph(id)?))) else {
                continue;
            };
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
                .map(|((port, _), tensor)| (port.to_string(), to_ort(tensor)));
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
    let pipeline = lineage_tui::measured::open(Path::new(folder), &Request::default()).unwrap();
    let mut request = Request::default();
    for slot in pipeline
        .program()
        .plan
        .inputs
        .iter()
        .filter(|slot| slot.input.required && slot.input.default.is_none())
    {
        request.inputs.push((slot.name.to_string(), "1".into()));
    }
    let debugger = Debugger::new(pipeline, Context::silent(Settings::default(), Progress::default()));
    (
        if let Some(budget) = history {
            debugger.with_history(budget)
        } else {
            debugger
        },
        request,
    )
}

pub fn whole_run(debugger: &mut Debugger, request: &Request) -> Duration {
    timed(|| {
        debugger.start(request).unwrap();
        assert!(matches!(debugger.go(Goal::Forward(Stride::All), |_| {}), Stop::Finished));
    })
}

pub fn all(_: &Path) {
    let demo = in_project("fixtures/shapes");
    // The stand-in's schedule has ten steps and no more.
    let standin = shared("conformance/workflow/packages/bk-sdm-standin").map(|folder| text_of(&folder));
    let (counter, target) = (in_project("fixtures/counter"), Target::Above(Amount::Time(Duration::from_micros(30))));
    let standin = standin.iter().map(|folder| ("bk-sdm-standin", folder, 10));
    for (name, folder, steps) in standin.chain([1000, 10_000].map(|steps| ("counter", &counter, steps))) {
        let (times, calls) = against_bare_calls(folder, steps);
        figure::times(
            &format!("an invocation of `{name}`, {steps} steps"),
            times.map(|time| time / calls),
            target,
        );
    }
    for steps in STEPS {
        figure::times(&format!("the demo, {steps} steps"), against_bare_calls(&demo, steps).0, Target::None);
        figure::times("the same under the interface", under_the_interface(&demo, steps), Target::Ratio(1.1));
    }
}

fn with_bare_calls(folder: &str, steps: usize) -> (Debugger, Request, Bare) {
    let (mut debugger, request) = open(folder, None);
    let request = request.with(flag_named("steps").unwrap(), steps.to_string());
    let bare = Bare::record(&mut debugger, &request);
    (debugger, request, bare)
}

/// Also gives the number of calls.
fn against_bare_calls(folder: &str, steps: usize) -> ([Duration; 2], u32) {
    let (mut debugger, request, mut bare) = with_bare_calls(folder, steps);
    (
        medians(rounds(steps), || whole_run(&mut debugger, &request), || bare.run()),
        bare.calls.len() as u32,
    )
}

pub fn rounds(steps: usize) -> usize {
    (2000 / steps).clamp(21, 101)
}

/// From `c` to the last frame.
fn under_the_interface(folder: &str, steps: usize) -> [Duration; 2] {
    let (_debugger, _, mut bare) = with_bare_calls(folder, steps);
    let mut terminal = interface::open(&["demo", "--steps", &steps.to_string()]);
    terminal.see("paused").press("c").see("finished");
    // Each side's thread pool spins for a while after its last call, which would slow the other.
    let rest = || thread::sleep(Duration::from_millis(300));
    let ours = || {
        terminal.press("r").see(" 0 invocations");
        rest();
        interface::answer(&mut terminal, "c", |terminal| terminal.text().contains("finished"))
    };
    let baseline = || {
        rest();
        bare.run()
    };
    medians(rounds(steps), ours, baseline)
}
