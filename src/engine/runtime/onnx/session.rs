//! One loaded graph, and passing our tensors in and out of it.

use std::{
    ffi::CString,
    path::{Path, PathBuf},
    ptr,
    sync::Arc,
};

use bytes::Bytes;
use ort::{
    AsPointer, ErrorCode,
    logging::LogLevel,
    session::{RunOptions, builder::SessionBuilder},
};

use super::{
    KernelTime, OrtError, Runtime, RuntimeError, effective_setup, profile,
    recorded::{self, Supplied},
    source::Source,
    subnormals::with_flushing,
    value::{Value, call},
};
use crate::{
    engine::context::{Context, Interrupt, Settings},
    format::{
        onnx::Model,
        record::{Loading, Setup},
    },
    tensor::{DType, Room, Tensor},
};

const DATA_FOLDER_KEY: &str = "session.model_external_initializers_file_folder_path";
/// Without it, a model past 2 GB cannot be saved.
const OPTIMISED_DATA_KEY: &str = "session.optimized_model_external_initializers_file_name";

/// A cache that the graph reads at one port and extends, in place, at another.
pub struct SharedCache<'a> {
    pub input: &'a str,
    pub output: &'a str,
    pub dtype: DType,
    pub room: &'a Room,
}

pub struct Session {
    inner: ort::session::Session,
    /// For the runs from now on.
    pub flushes_subnormals: bool,
    /// It comes last, so that it is dropped after the session that reads it.
    _supplied: Supplied,
}

/// All but the provider and the supplied weights.
fn configured(
    runtime: &Runtime,
    source: &Source,
    settings: &Settings,
    recorded: &Setup,
) -> ort::Result<SessionBuilder> {
    let builder = ort::session::Session::builder(&runtime.environment)?;
    let mut builder = recorded::with_setup(builder, &effective_setup(recorded, settings))?;
    for library in &settings.custom_ops {
        builder = builder.with_operator_library(library)?;
    }
    if settings.is_frugal {
        builder = builder.with_memory_pattern(false)?.with_prepacking(false)?;
    }
    if let Some(prefix) = &settings.profile {
        builder = builder.with_profiling(prefix)?;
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
        Self::load_as(runtime, model, &Arc::default(), owner, context)
    }

    /// As a recorded program loaded it, but for what the settings choose.
    pub fn load_as(
        runtime: &Runtime,
        model: &Model,
        loading: &Arc<Loading>,
        owner: &str,
        context: &Context,
    ) -> Result<Self, RuntimeError> {
        let emulated = context.settings.emulation.map(|emulation| emulation.apply(model)).transpose()?;
        let model = emulated.as_ref().unwrap_or(model);
        let source = Source::of(model).map_err(|error| refusal(owner, &model.path, error, false))?;
        Self::commit(runtime, &model.path, &source, loading, owner, context)
    }

    /// For a model in the `.ort` format, which we cannot read ourselves.
    pub fn load_ort_format(
        runtime: &Runtime,
        (path, bytes): &(PathBuf, Bytes),
        loading: &Arc<Loading>,
        owner: &str,
        context: &Context,
    ) -> Result<Self, RuntimeError> {
        if context.settings.emulation.is_some() {
            return Err(refusal(owner, path, "--emulate cannot rewrite a model in the .ort format", false));
        }
        let source = Source::Memory {
            bytes: bytes.clone(),
            data_folder: path.with_file_name(""),
        };
        Self::commit(runtime, path, &source, loading, owner, context)
    }

    fn commit(
        runtime: &Runtime,
        path: &Path,
        source: &Source,
        loading: &Arc<Loading>,
        owner: &str,
        context: &Context,
    ) -> Result<Self, RuntimeError> {
        let settings = &context.settings;
        let refused = |error: ort::Error| refusal(owner, path, &error, error.code() == ErrorCode::NotImplemented);
        let builder = configured(runtime, source, settings, &loading.setup).map_err(refused)?;
        let mut builder = runtime.with_provider(builder, settings)?;
        let supplied = recorded::supply(&mut builder, loading).map_err(|error| refusal(owner, path, error, false))?;
        let canceler = builder.canceler();
        let commit = || match source {
            Source::Memory { bytes, .. } => builder.commit_from_memory(bytes),
            Source::File => builder.commit_from_file(path),
        };
        // The first session that asks for it would leave this thread flushing subnormal numbers.
        let commit = || with_flushing(false, commit);
        match context.interrupt().during(move || _ = canceler.cancel(), commit) {
            Ok(inner) => Ok(Self {
                inner,
                flushes_subnormals: false,
                _supplied: supplied,
            }),
            Err(error) => {
                context.check_cancelled()?;
                Err(refused(error))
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

    /// `in_place` has outputs that are written over a copy of an input, each with that input. An operator may then
    /// leave alone what it would otherwise clear.
    pub fn run_in_place<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a str, &'a Tensor)>,
        outputs: impl Iterator<Item = &'a str> + Clone,
        in_place: &[(String, String)],
        interrupt: &Interrupt,
    ) -> Result<Vec<Tensor>, OrtError> {
        let (names, tensors) = present(inputs);
        let input_under = |output: &str| {
            let (_, input) = in_place.iter().find(|(written, _)| written == output)?;
            names.iter().position(|name| name == input)
        };
        let targets: Vec<_> = outputs.clone().map(input_under).collect();
        let value = |(index, tensor)| match targets.contains(&Some(index)) {
            true => Value::writable(tensor),
            false => Value::of(tensor),
        };
        let values = tensors.iter().enumerate().map(value).collect::<Result<Vec<_>, _>>()?;
        let fresh = self.call(&c_strings(names)?, &values, &c_strings(outputs.clone())?, &targets, interrupt)?;
        let mut fresh = fresh.iter();
        let results = targets
            .iter()
            .filter_map(|target| target.map_or_else(|| fresh.next(), |input| values.get(input)));
        let read = |(value, name): (&Value, &str)| value.to_tensor()?.ok_or_else(|| unreadable(name));
        results.zip(outputs).map(read).collect()
    }

    /// Of the runs so far, if the session was loaded with a profile.
    pub fn end_profile(&mut self) -> Option<Vec<KernelTime>> {
        profile::read(self.inner.end_profiling().ok()?.as_ref())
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
        let results = self.call(&c_strings(names)?, &values, &outputs, &vec![None; outputs.len()], interrupt)?;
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
        let of_caches = (values.len() - caches.len()..values.len()).map(Some);
        let targets: Vec<_> = outputs.iter().map(|_| None).chain(of_caches).collect();
        let results = self.call(&c_strings(names)?, &values, &wanted, &targets, interrupt)?;
        let read = |(value, name): (Value<'static>, &&str)| value.into_tensor()?.ok_or_else(|| unreadable(name));
        results.into_iter().zip(outputs).map(read).collect()
    }

    /// `targets` has, for each output, the input that it is written over. Only the other outputs are given back.
    fn call(
        &mut self,
        input_names: &[CString],
        inputs: &[Value],
        output_names: &[CString],
        targets: &[Option<usize>],
        interrupt: &Interrupt,
    ) -> Result<Vec<Value<'static>>, OrtError> {
        let options = Arc::new(RunOptions::new().map_err(|error| OrtError::Failed { message: error.to_string() })?);
        let terminable = options.clone();
        let flushes = self.flushes_subnormals;
        let input_names: Vec<_> = input_names.iter().map(|name| name.as_ptr()).collect();
        let output_names: Vec<_> = output_names.iter().map(|name| name.as_ptr()).collect();
        let inputs: Vec<_> = inputs.iter().map(|value| value.pointer.cast_const()).collect();
        let output = |target: &Option<usize>| target.map_or(ptr::null_mut(), |input| inputs[input].cast_mut());
        let mut outputs: Vec<_> = targets.iter().map(output).collect();
        // SAFETY: each list outlives the call and has the length that is passed. The outputs are ours afterwards.
        let run = || unsafe {
            call!(Run(
                self.inner.ptr_mut(),
                options.ptr(),
                input_names.as_ptr(),
                inputs.as_ptr(),
                inputs.len(),
                output_names.as_ptr(),
                output_names.len(),
                outputs.as_mut_ptr()
            ))
        };
        interrupt.during(move || _ = terminable.terminate(), || with_flushing(flushes, run))?;
        let fresh = outputs.into_iter().zip(targets).filter(|(_, target)| target.is_none());
        Ok(fresh.map(|(output, _)| Value::owning(output)).collect())
    }
}

fn refusal(owner: &str, path: &Path, why: impl ToString, lacks_kernel: bool) -> RuntimeError {
    RuntimeError::Load {
        owner: owner.into(),
        path: path.into(),
        why: why.to_string(),
        lacks_kernel,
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
