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
    Provider::of::<ep::CUDA>("cuda"),
    Provider::of::<ep::TensorRT>("tensorrt"),
    Provider::of::<ep::CoreML>("coreml"),
    Provider::of::<ep::DirectML>("directml"),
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
    const fn of<P: ExecutionProvider + Default + Into<ExecutionProviderDispatch>>(name: &'static str) -> Self {
        Self {
            name,
            is_built_in: P::is_available,
            build: Some(|| P::default().into()),
        }
    }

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
