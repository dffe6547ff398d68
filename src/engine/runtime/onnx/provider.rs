//! The execution providers that can be named.

use ort::ep::{self, ExecutionProvider, ExecutionProviderDispatch};

pub struct Provider {
    name: &'static str,
    is_built_in: fn() -> ort::Result<bool>,
    /// `None` for the CPU, which `ort` cannot name.
    build: Option<fn() -> ExecutionProviderDispatch>,
}

static PROVIDERS: [Provider; 5] = [
    Provider { name: "cpu", is_built_in: || Ok(true), build: None },
    Provider {
        name: "cuda",
        is_built_in: ep::CUDA::is_available,
        build: Some(|| ep::CUDA::default().build()),
    },
    Provider {
        name: "tensorrt",
        is_built_in: ep::TensorRT::is_available,
        build: Some(|| ep::TensorRT::default().build()),
    },
    Provider {
        name: "coreml",
        is_built_in: ep::CoreML::is_available,
        build: Some(|| ep::CoreML::default().build()),
    },
    Provider {
        name: "directml",
        is_built_in: ep::DirectML::is_available,
        build: Some(|| ep::DirectML::default().build()),
    },
];

pub fn names() -> impl Iterator<Item = &'static str> {
    PROVIDERS.iter().map(|provider| provider.name)
}

/// The library must be loaded.
pub fn available_names() -> Vec<&'static str> {
    let available = PROVIDERS.iter().filter(|provider| provider.is_available());
    available.map(|provider| provider.name).collect()
}

impl Provider {
    /// `cuda` and `CUDAExecutionProvider` are the same.
    pub fn named(name: &str) -> Option<&'static Self> {
        let lower = name.to_lowercase();
        let short = lower.trim_end_matches("executionprovider");
        PROVIDERS.iter().find(|provider| provider.name == short)
    }

    pub fn is_available(&self) -> bool {
        (self.is_built_in)().unwrap_or(false)
    }

    /// `None` for the CPU.
    pub fn dispatch(&self) -> Option<ExecutionProviderDispatch> {
        self.build.map(|build| build().error_on_failure())
    }
}
