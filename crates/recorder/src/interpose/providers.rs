//! The hooks that note which execution providers a session is given.

use std::ffi::{c_char, c_void};

use ort_sys::*;

use super::{
    list_of,
    loader::libraries_loaded,
    options::{Options, noting, option_hooks},
    table::runtime,
    text_of,
};

const CPU: &str = "CPUExecutionProvider";
const SUFFIX: &str = "ExecutionProvider";

type Texts = *const *const c_char;

pub fn add_hooks<const R: usize>(api: &mut OrtApi) {
    option_hooks! {
        api,
        SessionOptionsAppendExecutionProvider(name: *const c_char, keys: Texts, values: Texts, count: usize) => |notes| {
            notes.append_with(&text_of(name), keys, values, count)
        };
        SessionOptionsAppendExecutionProvider_V2(
            environment: *mut OrtEnv,
            devices: *const *const OrtEpDevice,
            device_count: usize,
            keys: Texts,
            values: Texts,
            count: usize
        ) => |notes| {
            // All the devices are of one provider.
            if let Some(&device) = list_of(devices, device_count).first() {
                notes.append_with(&text_of((runtime::<R>().api.EpDevice_EpName)(device)), keys, values, count);
            }
        };
        SessionOptionsAppendExecutionProvider_OpenVINO_V2(keys: Texts, values: Texts, count: usize) => |notes| {
            notes.append_with("OpenVINO", keys, values, count)
        };
        SessionOptionsAppendExecutionProvider_VitisAI(keys: Texts, values: Texts, count: usize) => |notes| {
            notes.append_with("VitisAI", keys, values, count)
        };
        SessionOptionsAppendExecutionProvider_CUDA(own: *const OrtCUDAProviderOptions) => |notes| notes.append("CUDA");
        SessionOptionsAppendExecutionProvider_CUDA_V2(own: *const OrtCUDAProviderOptionsV2) => |notes| {
            notes.append("CUDA")
        };
        SessionOptionsAppendExecutionProvider_TensorRT(own: *const OrtTensorRTProviderOptions) => |notes| {
            notes.append("Tensorrt")
        };
        SessionOptionsAppendExecutionProvider_TensorRT_V2(own: *const OrtTensorRTProviderOptionsV2) => |notes| {
            notes.append("Tensorrt")
        };
        SessionOptionsAppendExecutionProvider_ROCM(own: *const OrtROCMProviderOptions) => |notes| notes.append("ROCM");
        SessionOptionsAppendExecutionProvider_MIGraphX(own: *const OrtMIGraphXProviderOptions) => |notes| {
            notes.append("MIGraphX")
        };
        SessionOptionsAppendExecutionProvider_OpenVINO(own: *const OrtOpenVINOProviderOptions) => |notes| {
            notes.append("OpenVINO")
        };
        SessionOptionsAppendExecutionProvider_CANN(own: *const OrtCANNProviderOptions) => |notes| notes.append("CANN");
        SessionOptionsAppendExecutionProvider_Dnnl(own: *const OrtDnnlProviderOptions) => |notes| notes.append("Dnnl");
        SessionOptionsSetEpSelectionPolicy(policy: OrtExecutionProviderDevicePolicy) => |notes| {
            notes.has_provider_policy = true
        };
        SessionOptionsSetEpSelectionPolicyDelegate(delegate: EpSelectionDelegate, state: *mut c_void) => |notes| {
            notes.has_provider_policy = true
        };
    }
}

impl Options {
    /// Under the name that Python gives it.
    fn append(&mut self, name: &str) -> String {
        let provider = format!("{}{SUFFIX}", name.trim_end_matches(SUFFIX));
        self.providers.push(provider.clone());
        provider
    }

    unsafe fn append_with(&mut self, name: &str, keys: Texts, values: Texts, count: usize) {
        let provider = self.append(name);
        unsafe {
            for (&key, &value) in list_of(keys, count).iter().zip(list_of(values, count)) {
                self.show(&format!("{provider}.{}", text_of(key)), text_of(value));
            }
        }
    }

    /// Those of a session that has been made. Empty if they are not known.
    pub fn providers_in_use(&self) -> Vec<String> {
        let mut providers = self.providers.clone();
        // C# and Java append CUDA by a function that is not in the table.
        if providers.is_empty() && (self.has_provider_policy || has_provider_libraries()) {
            return providers;
        }
        if !providers.iter().any(|provider| provider == CPU) {
            providers.push(CPU.into());
        }
        providers
    }
}

pub fn has_provider_libraries() -> bool {
    let is_provider = |name: &[u8]| {
        name.starts_with(b"libonnxruntime_providers_") && !name.starts_with(b"libonnxruntime_providers_shared")
    };
    !libraries_loaded(is_provider).is_empty()
}
