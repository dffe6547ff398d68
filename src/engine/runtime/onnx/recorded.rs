//! Loading a session with the options and the weights that a recorded program gave it.

use std::{ffi::CString, sync::Arc};

use ort::{AsPointer, session::builder::SessionBuilder};

use super::{
    OrtError,
    value::{Value, call},
};
use crate::{
    engine::context::{Optimize, Settings},
    format::record::{Loading, Setup},
};

const DISABLED_KEY: &str = "optimization.disable_specified_optimizers";
const LEVEL_KEY: &str = "session.graph_optimization_level";
const DENORMALS_KEY: &str = "session.set_denormal_as_zero";

/// The entries of a session's configuration that decide what the CPU computes, as of ONNX Runtime 1.32. A record may
/// come from a stranger, and some of the others make the runtime write files.
pub const REPLAYED_CONFIG_KEYS: &[&str] = &[
    DISABLED_KEY,
    LEVEL_KEY,
    DENORMALS_KEY,
    "ep.cpu.qmoe_deferred_scale",
    "mlas.disable_kleidiai",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "mlas.kleidiai.conv_igemm_max_work",
    "mlas.nchwc_pointwise_conv_max_input_channel_batch",
    "mlas.qnbit.force_fp32",
    "mlas.use_lut_gemm",
    "optimization.constant_folding_max_output_size_in_bytes",
    "optimization.enable_cast_chain_elimination",
    "optimization.enable_gelu_approximation",
    "optimization.minimal_build_optimizations",
    "session.allow_released_opsets_only",
    "session.disable_aot_function_inlining",
    "session.disable_double_qdq_remover",
    "session.disable_prepacking",
    "session.disable_qdq_constant_folding",
    "session.disable_quant_qdq",
    "session.enable_dq_matmulnbits_fusion",
    "session.enable_quant_qdq_cleanup",
    "session.enable_saved_runtime_optimizations",
    "session.gqa_value_layout",
    "session.graph_optimizations_loop_level",
    "session.kernel_dispatch_policy",
    "session.qdq_matmulnbits_accuracy_level",
    "session.qdq_matmulnbits_block_size",
    "session.qdqisint8allowed",
    "session.strict_shape_type_inference",
    "session.use_deterministic_compute",
    "session.x64quantprecision",
];

pub fn is_replayed(config_key: &str) -> bool {
    REPLAYED_CONFIG_KEYS.contains(&config_key)
}

/// What a session is loaded with: the recorded options, but for those that the settings choose.
pub fn effective_setup(recorded: &Setup, settings: &Settings) -> Setup {
    let mut setup = recorded.clone();
    setup.config.retain(|key, _| is_replayed(key));
    if let Some(level) = settings.optimize {
        setup.config.remove(LEVEL_KEY);
        setup.optimization_level = Some(match level {
            Optimize::None => 0,
            Optimize::Basic => 1,
            Optimize::Extended => 2,
            Optimize::All => 99,
        });
    }
    setup.disabled_optimizers.extend(setup.config.remove(DISABLED_KEY));
    if !settings.disabled_optimizers.is_empty() {
        setup.disabled_optimizers.clone_from(&settings.disabled_optimizers);
    }
    setup
}

pub(super) fn with_setup(mut builder: SessionBuilder, setup: &Setup) -> ort::Result<SessionBuilder> {
    use ort::session::builder::GraphOptimizationLevel as Level;

    builder = builder.with_optimization_level(match setup.optimization_level {
        Some(0) => Level::Disable,
        Some(1) => Level::Level1,
        Some(2) => Level::Level2,
        Some(3) => Level::Level3,
        _ => Level::All,
    })?;
    if !setup.disabled_optimizers.is_empty() {
        builder = builder.with_config_entry(DISABLED_KEY, setup.disabled_optimizers.join(";"))?;
    }
    for (key, value) in &setup.config {
        builder = builder.with_config_entry(key, value)?;
    }
    // It is a state of each thread, and the shared pool has been started without it.
    if setup.config.get(DENORMALS_KEY).is_some_and(|value| value == "1") {
        builder = builder.with_independent_thread_pool()?;
    }
    for (name, &extent) in &setup.dimensions_by_name {
        builder = builder.with_dimension_override(name, extent)?;
    }
    for (denotation, &extent) in &setup.dimensions_by_denotation {
        builder = builder.with_dimension_override_by_denotation(denotation, extent)?;
    }
    Ok(builder)
}

/// The weights that a session was supplied with. They must outlive it.
#[derive(Default)]
pub(super) struct Supplied {
    _values: Vec<Value<'static>>,
    _bytes: Option<Arc<Loading>>,
}

// SAFETY: nothing reads or writes the values but the session, and they may be released on any thread.
unsafe impl Send for Supplied {}

/// Gives them to ONNX Runtime as the program did, since its optimisers treat each way differently.
pub(super) fn supply(builder: &mut SessionBuilder, loading: &Arc<Loading>) -> Result<Supplied, OrtError> {
    let c_string = |name: &String| CString::new(&**name).map_err(|_| OrtError::ZeroByte { name: name.clone() });
    let mut values = Vec::new();
    for (name, is_external, tensor) in &loading.initializers {
        let name = c_string(name)?;
        // SAFETY: a journal aligns its tensors, and the loading is kept with the value.
        let value = unsafe { Value::lent_for_good(tensor)? };
        // SAFETY: the lists have one element each.
        unsafe {
            if *is_external {
                call!(AddExternalInitializers(builder.ptr_mut(), &name.as_ptr(), &value.pointer.cast_const(), 1))?;
            } else {
                call!(AddInitializer(builder.ptr_mut(), name.as_ptr(), value.pointer))?;
            }
        }
        values.push(value);
    }
    for (location, bytes) in &loading.files {
        let added = builder
            .clone()
            .with_external_initializer_file_in_memory(location, Arc::from(&bytes[..]));
        *builder = added.map_err(|error| OrtError::Failed { message: error.to_string() })?;
    }
    Ok(Supplied { _values: values, _bytes: Some(loading.clone()) })
}
