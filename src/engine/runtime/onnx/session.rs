//! One loaded graph, and passing our tensors in and out of it.

use std::{ffi::CString, ptr, sync::Arc};

use ort::{
    AsPointer, ErrorCode,
    logging::LogLevel,
    session::{
        RunOptions,
        builder::{GraphOptimizationLevel, SessionBuilder},
    },
};

use super::{
    KernelTime, OrtError, Runtime, RuntimeError, profile,
    source::Source,
    value::{Value, call},
};
use crate::{
    engine::context::{Context, Interrupt, Optimize, Settings},
    format::onnx::Model,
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

pub struct Session(ort::session::Session);

/// All but the provider.
fn configured(runtime: &Runtime, source: &Source, settings: &Settings) -> ort::Result<SessionBuilder> {
    let level = match settings.optimize {
        Optimize::None => GraphOptimizationLevel::Disable,
        Optimize::Basic => GraphOptimizationLevel::Level1,
        Optimize::Extended => GraphOptimizationLevel::Level2,
        Optimize::All => GraphOptimizationLevel::All,
    };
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
        builder = builder.with_logger(Arc::new(move |_, _, _, _, line| log.add(line)))?;
        builder = builder.with_log_level(LogLevel::Verbose)?;
    }
    if let Some(path) = &settings.optimised_path {
        builder = builder.with_optimized_model_path(path)?;
        builder = builder.with_config_entry(OPTIMISED_DATA_KEY, "optimised.data")?;
    }
    if let Source::Memory { data_folder, .. } = source {
        builder = builder.with_config_entry(DATA_FOLDER_KEY, data_folder.to_string_lossy())?;
    }
    Ok(builder)
}

impl Session {
    /// `owner` names the graph in messages.
    pub fn load(runtime: &Runtime, model: &Model, owner: &str, context: &Context) -> Result<Self, RuntimeError> {
        let settings = &context.settings;
        let refused = |why: String, lacks_kernel: bool| RuntimeError::Load {
            owner: owner.into(),
            path: model.path.clone(),
            why,
            lacks_kernel,
        };
        let refused_by_ort = |error: ort::Error| refused(error.to_string(), error.code() == ErrorCode::NotImplemented);
        let emulated = settings.emulation.map(|emulation| emulation.apply(model)).transpose()?;
        let model = emulated.as_ref().unwrap_or(model);
        let source = Source::of(model).map_err(|error| refused(error.to_string(), false))?;
        let builder = configured(runtime, &source, settings).map_err(refused_by_ort)?;
        let mut builder = runtime.with_provider(builder, settings)?;
        let canceler = builder.canceler();
        let commit = || match &source {
            Source::Memory { bytes, .. } => builder.commit_from_memory(bytes),
            Source::File => builder.commit_from_file(&model.path),
        };
        match context.interrupt().during(move || _ = canceler.cancel(), commit) {
            Ok(session) => Ok(Self(session)),
            Err(error) => {
                context.check_cancelled()?;
                Err(refused_by_ort(error))
            }
        }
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
        profile::read(self.0.end_profiling().ok()?.as_ref())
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
        let read = |(value, name): (Value<'static>, &&str)| value.into_tensor()?.ok_or_else(|| unreadable(name));
        results.into_iter().zip(outputs).map(read).collect()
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
        let options = Arc::new(RunOptions::new().map_err(|error| OrtError::Failed { message: error.to_string() })?);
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
    OrtError::UnreadableOutput { name: output.into() }
}

/// The inputs that are not absent.
fn present<'a>(inputs: impl Iterator<Item = (&'a str, &'a Tensor)>) -> (Vec<&'a str>, Vec<Tensor>) {
    let present = inputs.filter(|(_, tensor)| !tensor.is_absent());
    present.map(|(name, tensor)| (name, tensor.contiguous())).unzip()
}

fn c_strings<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Vec<CString>, OrtError> {
    let convert = |name: &str| CString::new(name).map_err(|_| OrtError::ZeroByte { name: name.into() });
    names.into_iter().map(convert).collect()
}
