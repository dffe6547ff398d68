//! One loaded graph, and passing our tensors in and out of it.

use std::{ffi::CString, ptr, sync::Arc, time::Duration};

use ort::{
    AsPointer,
    session::{RunOptions, builder::GraphOptimizationLevel},
};

use super::{
    OrtError, Runtime,
    source::{Source, SourceError},
    value::{Value, call},
};
use crate::{
    engine::task::{Context, Interrupt, Optimize},
    finding::Finding,
    format::onnx::Model,
    graph::operators::rules::RUN_LOAD,
    tensor::{DType, Room, Tensor},
};

const DATA_FOLDER_KEY: &str = "session.model_external_initializers_file_folder_path";

const DISABLED_KEY: &str = "optimization.disable_specified_optimizers";
/// Without it, a model past 2 GB cannot be saved.
const OPTIMISED_DATA_KEY: &str = "session.optimized_model_external_initializers_file_name";

/// A cache that the graph reads at one port and extends, in place, at another.
pub struct SharedCache<'a> {
    pub input: &'a str,
    pub output: &'a str,
    pub dtype: DType,
    pub room: &'a Room,
}

/// One run of one node, from the profiler.
pub struct KernelTime {
    pub node: String,
    pub op: String,
    pub provider: String,
    pub time: Duration,
    /// How many runs of the session had ended before it.
    pub run: usize,
}

#[derive(serde::Deserialize)]
struct ProfileEvent {
    name: String,
    dur: u64,
    #[serde(default)]
    args: KernelFacts,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct KernelFacts {
    op_name: String,
    provider: String,
}

pub struct Session(ort::session::Session);

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("{}", .0.message)]
    Setup(Finding),
    #[error(transparent)]
    Refused(#[from] ort::Error),
}

impl LoadError {
    /// Whether the graph is valid, and only the provider has no kernel for one of its nodes.
    pub fn lacks_kernel(&self) -> bool {
        matches!(self, Self::Refused(error) if error.code() == ort::ErrorCode::NotImplemented)
    }
}

impl Session {
    /// `owner` names the graph in messages.
    pub fn load(runtime: &Runtime, model: &Model, owner: &str, context: &Context) -> Result<Self, Finding> {
        Self::try_load(runtime, model, context).map_err(|error| match error {
            LoadError::Setup(finding) => finding,
            why => {
                let message = format!("{owner}: ONNX Runtime cannot load {}: {why}", model.path.display());
                Finding::error(&RUN_LOAD, message)
            }
        })
    }

    pub fn try_load(runtime: &Runtime, model: &Model, context: &Context) -> Result<Self, LoadError> {
        let settings = &context.settings;
        let level = match settings.optimize {
            Optimize::None => GraphOptimizationLevel::Disable,
            Optimize::Basic => GraphOptimizationLevel::Level1,
            Optimize::Extended => GraphOptimizationLevel::Level2,
            Optimize::All => GraphOptimizationLevel::All,
        };
        let emulated = settings
            .emulation
            .map(|emulation| emulation.apply(model))
            .transpose()
            .map_err(LoadError::Setup)?;
        let model = emulated.as_ref().unwrap_or(model);
        let source = Source::of(model)?;
        let configure = || {
            let mut builder = ort::session::Session::builder(&runtime.environment)?.with_optimization_level(level)?;
            if settings.is_frugal {
                builder = builder.with_memory_pattern(false)?.with_prepacking(false)?;
            }
            if let Some(prefix) = &settings.profile {
                builder = builder.with_profiling(prefix)?;
            }
            if !settings.disabled_optimizers.is_empty() {
                builder = builder.with_config_entry(DISABLED_KEY, settings.disabled_optimizers.join(";"))?;
            }
            for (key, value) in &settings.config_entries {
                builder = builder.with_config_entry(key, value)?;
            }
            if let Some(log) = settings.log.clone() {
                builder = builder
                    .with_logger(Arc::new(move |_, _, _, _, line| log.add(line)))?
                    .with_log_level(ort::logging::LogLevel::Verbose)?;
            }
            if let Some(path) = &settings.optimised_path {
                builder = builder
                    .with_optimized_model_path(path)?
                    .with_config_entry(OPTIMISED_DATA_KEY, "optimised.data")?;
            }
            if let Source::Memory { data_folder, .. } = &source {
                builder = builder.with_config_entry(DATA_FOLDER_KEY, data_folder.to_string_lossy())?;
            }
            ort::Result::<_>::Ok(builder)
        };
        let mut builder = runtime.with_provider(configure()?, settings).map_err(LoadError::Setup)?;
        let canceler = builder.canceler();
        let commit = || match &source {
            Source::Memory { bytes, .. } => builder.commit_from_memory(bytes),
            Source::File => builder.commit_from_file(&model.path),
        };
        Ok(Self(context.interrupt().during(move || _ = canceler.cancel(), commit)?))
    }

    pub fn run<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a str, &'a Tensor)>,
        outputs: impl Iterator<Item = &'a str> + Clone,
        interrupt: &Interrupt,
    ) -> Result<Vec<Tensor>, OrtError> {
        let results = self.run_any(inputs, outputs.clone(), interrupt)?.into_iter().zip(outputs);
        results.map(|(tensor, name)| tensor.ok_or_else(|| unreadable(name))).collect()
    }

    /// Of the runs so far, if the session was loaded with a profile.
    pub fn end_profile(&mut self) -> Option<Vec<KernelTime>> {
        let events: Vec<ProfileEvent> =
            serde_json::from_slice(&std::fs::read(self.0.end_profiling().ok()?).ok()?).ok()?;
        let mut times = Vec::new();
        let mut run = 0;
        for ProfileEvent { name, dur, args } in events {
            run += usize::from(name == "model_run");
            if let Some(node) = name.strip_suffix("_kernel_time") {
                times.push(KernelTime {
                    node: node.into(),
                    op: args.op_name,
                    provider: args.provider,
                    time: Duration::from_micros(dur),
                    run,
                });
            }
        }
        Some(times)
    }

    /// An absent input is left out. An output of a type that we do not read is `None`.
    pub fn run_any<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a str, &'a Tensor)>,
        outputs: impl Iterator<Item = &'a str>,
        interrupt: &Interrupt,
    ) -> Result<Vec<Option<Tensor>>, OrtError> {
        let (names, tensors) = present(inputs);
        let values = tensors.iter().map(Value::of).collect::<Result<Vec<_>, _>>()?;
        let outputs = c_strings(outputs)?;
        // ONNX Runtime refuses a run that asks for nothing.
        if outputs.is_empty() {
            return Ok(Vec::new());
        }
        let results = self.call(&c_strings(names)?, &values, &outputs, 0, interrupt)?;
        results.iter().map(Value::to_tensor).collect()
    }

    /// For a decoder, whose outputs are all tensors. They stay in ONNX Runtime's memory, and should soon be dropped.
    pub fn run_sharing<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a str, &'a Tensor)>,
        outputs: &[&'a str],
        caches: &[SharedCache<'a>],
        interrupt: &Interrupt,
    ) -> Result<Vec<Tensor>, OrtError> {
        let (mut names, tensors) = present(inputs);
        let mut guards: Vec<_> = caches.iter().map(|cache| cache.room.lock()).collect();
        let mut values = tensors.iter().map(Value::of).collect::<Result<Vec<_>, _>>()?;
        for (cache, guard) in caches.iter().zip(&mut guards) {
            names.push(cache.input);
            values.push(Value::over(guard.bytes(), cache.dtype, &cache.room.shape())?);
        }
        let wanted = c_strings(outputs.iter().copied().chain(caches.iter().map(|cache| cache.output)))?;
        let results = self.call(&c_strings(names)?, &values, &wanted, caches.len(), interrupt)?;
        results
            .into_iter()
            .zip(outputs)
            .map(|(value, name)| value.into_tensor()?.ok_or_else(|| unreadable(name)))
            .collect()
    }

    /// The last `shared` inputs are also the last outputs, which are not given back.
    fn call(
        &mut self,
        input_names: &[CString],
        inputs: &[Value],
        output_names: &[CString],
        shared: usize,
        interrupt: &Interrupt,
    ) -> Result<Vec<Value<'static>>, OrtError> {
        let options = Arc::new(RunOptions::new().map_err(|error| OrtError(error.to_string()))?);
        let terminable = options.clone();
        let input_names: Vec<_> = input_names.iter().map(|name| name.as_ptr()).collect();
        let output_names: Vec<_> = output_names.iter().map(|name| name.as_ptr()).collect();
        let inputs: Vec<_> = inputs.iter().map(|value| value.pointer.cast_const()).collect();
        let own = output_names.len() - shared;
        let mut outputs = vec![ptr::null_mut(); own];
        outputs.extend(inputs[inputs.len() - shared..].iter().map(|value| value.cast_mut()));
        // SAFETY: each list outlives the call and has the length that is passed. The outputs are ours afterwards.
        let run = || unsafe {
            call!(Run(
                self.0.ptr_mut(),
                options.ptr(),
                input_names.as_ptr(),
                inputs.as_ptr(),
                inputs.len(),
                output_names.as_ptr(),
                output_names.len(),
                outputs.as_mut_ptr()
            ))
        };
        interrupt.during(move || _ = terminable.terminate(), run)?;
        Ok(outputs.into_iter().take(own).map(Value::owning).collect())
    }
}

fn unreadable(output: &str) -> OrtError {
    OrtError(format!("the output `{output}` is of a type that we do not read"))
}

/// The inputs that are not absent.
fn present<'a>(inputs: impl Iterator<Item = (&'a str, &'a Tensor)>) -> (Vec<&'a str>, Vec<Tensor>) {
    inputs
        .filter(|(_, tensor)| !tensor.is_absent())
        .map(|(name, tensor)| (name, tensor.contiguous()))
        .unzip()
}

fn c_strings<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Vec<CString>, OrtError> {
    let convert = |name| CString::new(name).map_err(|_| OrtError(format!("the name `{name}` holds a zero byte")));
    names.into_iter().map(convert).collect()
}
