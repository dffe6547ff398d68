//! The process that makes the trials.

use std::{
    env,
    error::Error,
    fs,
    io::{self, Write},
    path::Path,
    sync::mpsc,
    thread,
};

use signal_hook::low_level::exit;

use super::{CHILD_VARIABLE, INPUTS, MODEL, OPTIMISED, OUTPUTS, Order, Reply, Setup, read_tensors, write_tensors};
use crate::{
    engine::{
        runtime::onnx::{Runtime, Session, tidy},
        task::{Context, Interrupt, Log, Progress, Settings},
    },
    format::onnx::Model,
};

/// In a child that `Trials` started, serves its orders and ends the process. Otherwise does nothing.
pub fn serve_if_child() {
    let Some(folder) = env::var_os(CHILD_VARIABLE) else {
        return;
    };
    #[cfg(unix)]
    // SAFETY: the limit outlives the call. A search may crash a hundred times, and should leave no cores.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 })
    };
    let (sender, orders) = mpsc::channel::<Order>();
    // Our input closes when the parent ends, and then even a trial that hangs must stop.
    thread::spawn(move || {
        _ = io::stdin()
            .lines()
            .map_while(|line| serde_json::from_str(&line.ok()?).ok())
            .try_for_each(|order| sender.send(order).ok());
        exit(0);
    });
    let mut kept = Vec::new();
    for order in orders {
        let reply = carry_out(order, folder.as_ref(), &mut kept).unwrap_or_else(|why| Reply::Unable(why.to_string()));
        _ = writeln!(io::stdout(), "\n{}", serde_json::to_string(&reply).expect("a reply is plain data"));
    }
    exit(0);
}

/// A session, with the names of its outputs.
struct Loaded {
    setup: Setup,
    session: Session,
    outputs: Vec<String>,
}

/// `kept` has the sessions that stay loaded. They are all of one model.
fn carry_out(order: Order, folder: &Path, kept: &mut Vec<Loaded>) -> Result<Reply, Box<dyn Error>> {
    if let Some(loaded) = kept.iter_mut().find(|loaded| order.stays_loaded && loaded.setup == order.setup) {
        return run(loaded, folder);
    }
    let setup = order.setup.clone();
    let settings = Settings {
        optimize: setup.optimize,
        disabled_optimizers: setup.disabled,
        config_entries: setup.config_entries,
        provider: setup.provider,
        threads: setup.threads,
        offline: true,
        log: order.only_optimises.then(Log::default),
        optimised_path: order.only_optimises.then(|| folder.join(OPTIMISED)),
        ..Settings::default()
    };
    let context = Context::silent(settings, Progress::default());
    let runtime = Runtime::get(&context)?;
    runtime.check_provider(&context.settings.provider)?;
    let model = if order.is_in_folder {
        Model::from_bytes(&order.path, fs::read(folder.join(MODEL))?.into())?
    } else {
        Model::open(&order.path)?
    };
    let session = match Session::try_load(runtime, &model, &context) {
        Ok(session) => session,
        Err(why) => return Ok(Reply::Unloadable(tidy(&why.to_string()))),
    };
    if let Some(log) = &context.settings.log {
        return Ok(Reply::Optimised(log.placements()));
    }
    let outputs = model.graph.output.iter().map(|output| output.name().into()).collect();
    let mut loaded = Loaded { setup: order.setup, session, outputs };
    let reply = run(&mut loaded, folder);
    if order.stays_loaded {
        kept.push(loaded);
    }
    reply
}

fn run(loaded: &mut Loaded, folder: &Path) -> Result<Reply, Box<dyn Error>> {
    let inputs = read_tensors(&folder.join(INPUTS))?;
    let inputs = inputs.iter().map(|(name, tensor)| (&**name, tensor));
    let names = loaded.outputs.iter().map(String::as_str);
    let outputs = match loaded.session.run(inputs, names.clone(), &Interrupt::default()) {
        Ok(outputs) => outputs,
        Err(why) => return Ok(Reply::Failed(tidy(&why.0))),
    };
    let leaves = names.zip(outputs).flat_map(|(name, tensor)| tensor.leaves(name));
    write_tensors(&folder.join(OUTPUTS), &leaves.filter(|(_, leaf)| leaf.dtype().is_dense()).collect())?;
    Ok(Reply::Ran)
}
