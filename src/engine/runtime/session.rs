//! One loaded graph, and passing our tensors in and out of it.

use std::{slice, sync::Arc, time::Duration};

use half::{bf16, f16};
use ort::{
    memory::Allocator,
    session::{RunOptions, SessionInputValue, builder::GraphOptimizationLevel},
    value::{DynTensor, DynTensorValueType, DynValue, TensorElementType as Element, TensorRef},
};

use super::{Optimize, Runtime, Settings, source::Source};
use crate::{
    engine::Interrupt,
    finding::Finding,
    format::onnx::Model,
    tensor::{DType, Tensor, byte_count},
};

const ELEMENTS: [(DType, Element); 15] = [
    (DType::F32, Element::Float32),
    (DType::I64, Element::Int64),
    (DType::Bool, Element::Bool),
    (DType::F16, Element::Float16),
    (DType::BF16, Element::Bfloat16),
    (DType::F64, Element::Float64),
    (DType::I8, Element::Int8),
    (DType::I16, Element::Int16),
    (DType::I32, Element::Int32),
    (DType::U8, Element::Uint8),
    (DType::U16, Element::Uint16),
    (DType::U32, Element::Uint32),
    (DType::U64, Element::Uint64),
    (DType::F8E4M3, Element::Float8E4M3FN),
    (DType::F8E5M2, Element::Float8E5M2),
];

const DATA_FOLDER_KEY: &str = "session.model_external_initializers_file_folder_path";

pub struct Session(ort::session::Session);

impl Session {
    /// `owner` names the graph in messages.
    pub fn load(
        runtime: &Runtime,
        model: &Model,
        settings: &Settings,
        interrupt: &Interrupt,
        owner: &str,
    ) -> Result<Self, Finding> {
        let refused = |why: String| {
            Finding::error("run/load", format!("{owner}: ONNX Runtime cannot load {}: {why}", model.path.display()))
        };
        let level = match settings.optimize {
            Optimize::None => GraphOptimizationLevel::Disable,
            Optimize::Basic => GraphOptimizationLevel::Level1,
            Optimize::Extended => GraphOptimizationLevel::Level2,
            Optimize::All => GraphOptimizationLevel::All,
        };
        let source = Source::of(model).map_err(|error| refused(error.to_string()))?;
        let configure = || {
            let mut builder = ort::session::Session::builder(&runtime.environment)?.with_optimization_level(level)?;
            if settings.is_frugal {
                builder = builder.with_memory_pattern(false)?.with_prepacking(false)?;
            }
            if let Some(prefix) = &settings.profile {
                builder = builder.with_profiling(prefix)?;
            }
            if let Source::Memory { data_folder, .. } = &source {
                builder = builder.with_config_entry(DATA_FOLDER_KEY, data_folder.to_string_lossy())?;
            }
            ort::Result::<_>::Ok(builder)
        };
        let builder = configure().map_err(|error| refused(error.to_string()))?;
        let mut builder = runtime.with_provider(builder, settings)?;
        let canceler = builder.canceler();
        let commit = || match &source {
            Source::Memory { bytes, .. } => builder.commit_from_memory(bytes),
            Source::File => builder.commit_from_file(&model.path),
        };
        interrupt.during(move || _ = canceler.cancel(), commit).map(Self).map_err(|error| refused(error.to_string()))
    }

    pub fn run<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a str, &'a Tensor)>,
        outputs: impl Iterator<Item = &'a str> + Clone,
        interrupt: &Interrupt,
    ) -> Result<Vec<Tensor>, String> {
        let results = self.run_any(inputs, outputs.clone(), interrupt)?.into_iter().zip(outputs);
        results
            .map(|(tensor, name)| tensor.ok_or_else(|| format!("the output `{name}` is not a tensor of numbers")))
            .collect()
    }

    /// Each node's time in the runs so far, by its name, if the session was loaded with a profile.
    pub fn end_profile(&mut self) -> Option<Vec<(String, Duration)>> {
        let events: Vec<serde_json::Value> =
            serde_json::from_slice(&std::fs::read(self.0.end_profiling().ok()?).ok()?).ok()?;
        let time = |event: &serde_json::Value| {
            Some((
                event["name"].as_str()?.strip_suffix("_kernel_time")?.into(),
                Duration::from_micros(event["dur"].as_u64()?),
            ))
        };
        Some(events.iter().filter_map(time).collect())
    }

    /// An output that is no tensor of numbers is `None`.
    pub fn run_any<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a str, &'a Tensor)>,
        outputs: impl Iterator<Item = &'a str>,
        interrupt: &Interrupt,
    ) -> Result<Vec<Option<Tensor>>, String> {
        let text = |error: ort::Error| error.to_string();
        let inputs =
            inputs.map(|(name, tensor)| Ok((name, to_ort(tensor)?))).collect::<ort::Result<Vec<_>>>().map_err(text)?;
        let options = Arc::new(RunOptions::new().map_err(text)?);
        let shared = options.clone();
        let results = interrupt
            .during(move || _ = shared.terminate(), || self.0.run_with_options(inputs, &*options))
            .map_err(text)?;
        Ok(outputs.map(|name| results.get(name).and_then(from_ort)).collect())
    }
}

fn to_ort(tensor: &Tensor) -> ort::Result<SessionInputValue<'_>> {
    let (shape, bytes) = (tensor.shape(), &tensor.bytes()[..]);
    macro_rules! lend {
        ($($dtype:ident: $element:ty),*) => {
            match tensor.dtype() {
                // SAFETY: every bit pattern is a value of these types.
                $(DType::$dtype => if let ([], elements @ [_, ..], []) = unsafe { bytes.align_to::<$element>() } {
                    return Ok(TensorRef::from_array_view((shape, elements))?.into());
                })*
                _ => {}
            }
        };
    }
    lend!(F32: f32, F16: f16, BF16: bf16, I64: i64, I32: i32, I8: i8, U8: u8);
    copy_to_ort(tensor).map(Into::into)
}

pub fn copy_to_ort(tensor: &Tensor) -> ort::Result<DynTensor> {
    let (shape, bytes) = (tensor.shape(), &tensor.bytes()[..]);
    let (_, element) = ELEMENTS.iter().find(|(dtype, _)| *dtype == tensor.dtype()).expect("every dtype is listed");
    let mut copy = DynTensor::new(&Allocator::default(), *element, shape)?;
    if !bytes.is_empty() {
        // SAFETY: the new tensor is in CPU memory and has our dtype and shape, and so our size.
        unsafe { slice::from_raw_parts_mut(copy.data_ptr_mut().cast::<u8>(), bytes.len()) }.copy_from_slice(bytes);
    }
    Ok(copy)
}

/// Copies, since a tensor that we keep would otherwise pin the session's whole arena.
fn from_ort(value: &DynValue) -> Option<Tensor> {
    let value = value.view().downcast::<DynTensorValueType>().ok()?;
    let &(dtype, _) = ELEMENTS.iter().find(|(_, element)| element == value.data_type())?;
    let shape: Vec<_> = value.shape().iter().map(|&extent| extent as usize).collect();
    let data = match byte_count(dtype, &shape)? {
        0 => Vec::new(),
        // SAFETY: outputs that are not bound to a device come back in CPU memory, of the size that their type says.
        size => unsafe { slice::from_raw_parts(value.data_ptr().cast::<u8>(), size) }.to_vec(),
    };
    Tensor::new(dtype, shape, data).ok()
}
