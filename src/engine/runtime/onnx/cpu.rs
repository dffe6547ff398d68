//! Naming the CPU as a session's provider.
//!
//! `ort` gives each session a policy that prefers an NPU, and ONNX Runtime follows it unless a provider is named. That
//! may pick CoreML on a Mac, and aborts version 1.22 where it finds no device. `ort::ep::CPU` only sets the arena.

use std::{ffi::c_int, path::Path};

use libloading::Library;
use ort::{
    AsPointer,
    session::builder::SessionBuilder,
    sys::{OrtSessionOptions, OrtStatusPtr},
};

use crate::engine::context::Settings;

type Append = unsafe extern "system" fn(options: *mut OrtSessionOptions, use_arena: c_int) -> OrtStatusPtr;

pub struct CpuProvider {
    append: Append,
    /// Keeps `append` loaded.
    _library: Library,
}

impl CpuProvider {
    /// `path` is the library that `ort` has loaded.
    pub fn find(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the library is loaded already, so no code of it runs. The signature is that of `cpu_provider_factory.h`.
        unsafe {
            let library = Library::new(path)?;
            let append = *library.get::<Append>(b"OrtSessionOptionsAppendExecutionProvider_CPU")?;
            Ok(Self { append, _library: library })
        }
    }

    pub fn register(&self, mut builder: SessionBuilder, settings: &Settings) -> ort::Result<SessionBuilder> {
        let use_arena = !settings.is_frugal;
        // SAFETY: the options are alive and ours alone, and the status is fresh from the library.
        unsafe { ort::Error::result_from_status((self.append)(builder.ptr_mut(), use_arena.into())) }?;
        if !use_arena {
            // Newer versions ignore the argument above, and an arena would keep each probed batch's memory.
            // SAFETY: as above.
            unsafe { ort::Error::result_from_status((ort::api().DisableCpuMemArena)(builder.ptr_mut())) }?;
        }
        Ok(builder)
    }
}
