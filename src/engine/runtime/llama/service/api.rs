//! The functions that we call in `libllama` and ggml, as `llama.h`, `ggml.h` and `ggml-backend.h` declare them.

use std::{
    env::consts,
    ffi::{CStr, CString, c_char, c_int, c_void},
    io::{self, Write},
    mem::MaybeUninit,
    path::Path,
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use libloading::Library;

use crate::engine::runtime::llama::protocol::Refusal;

/// A model, a vocabulary, a context or a cache.
pub type Handle = *mut c_void;
pub type Callback = unsafe extern "C" fn(tensor: *mut GgmlTensor, is_asking: bool, data: *mut c_void) -> bool;
type Logger = unsafe extern "C" fn(level: c_int, text: *const c_char, data: *mut c_void);

pub const PARAMS_BYTES: usize = 1024;
const LOG_ERROR: c_int = 4;
/// The text goes on with the line before.
const LOG_CONTINUED: c_int = 5;

/// Room for a struct of parameters, whose size differs from build to build.
///
/// Every ABI passes and returns a struct of more than 16 bytes in memory. So one that is too long does no harm, as
/// long as it is the last argument.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Params(pub MaybeUninit<[u8; PARAMS_BYTES]>);

#[repr(C)]
pub struct Batch {
    pub token_count: i32,
    pub tokens: *const i32,
    /// Embeddings, positions and sequences, which llama.cpp fills in if they are null.
    pub defaulted: [*const c_void; 4],
    /// By token: whether its logits are wanted. Null asks for the last token's.
    pub outputs: *const i8,
}

/// The start of `ggml_tensor`.
#[repr(C)]
pub struct GgmlTensor {
    pub type_id: c_int,
    buffer: Handle,
    /// Innermost first.
    pub extents: [i64; 4],
    pub strides: [usize; 4],
    op: c_int,
    op_params: [i32; 16],
    flags: i32,
    pub sources: [*mut GgmlTensor; 10],
    pub viewed: *mut GgmlTensor,
    view_offset: usize,
    data: Handle,
    pub name: [c_char; 64],
}

#[repr(C)]
pub struct GgmlInit {
    pub size: usize,
    pub buffer: Handle,
    pub allocates_nothing: bool,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            libraries: Libraries,
        }

        impl Api {
            fn bind(libraries: Libraries) -> Result<Self, Refusal> {
                $(let $name = libraries.function(stringify!($name))?;)*
                Ok(Self { $($name,)* libraries })
            }
        }
    };
}

functions! {
    llama_backend_init();
    llama_log_set(Logger, Handle);
    llama_model_default_params() -> Params;
    llama_model_load_from_file(*const c_char, Params) -> Handle;
    llama_model_free(Handle);
    llama_model_get_vocab(Handle) -> Handle;
    llama_model_n_layer(Handle) -> i32;
    llama_model_has_encoder(Handle) -> bool;
    llama_model_chat_template(Handle, *const c_char) -> *const c_char;
    llama_vocab_n_tokens(Handle) -> i32;
    llama_vocab_bos(Handle) -> i32;
    llama_vocab_eos(Handle) -> i32;
    llama_vocab_is_eog(Handle, i32) -> bool;
    llama_vocab_is_control(Handle, i32) -> bool;
    llama_tokenize(Handle, *const u8, i32, *mut i32, i32, bool, bool) -> i32;
    llama_token_to_piece(Handle, i32, *mut u8, i32, i32, bool) -> i32;
    llama_context_default_params() -> Params;
    llama_init_from_model(Handle, Params) -> Handle;
    llama_free(Handle);
    llama_n_ctx(Handle) -> u32;
    llama_set_n_threads(Handle, i32, i32);
    llama_get_memory(Handle) -> Handle;
    llama_memory_clear(Handle, bool);
    llama_memory_seq_rm(Handle, i32, i32, i32) -> bool;
    llama_decode(Handle, Batch) -> i32;
    llama_get_logits_ith(Handle, i32) -> *const f32;
    ggml_init(GgmlInit) -> Handle;
    ggml_free(Handle);
    ggml_new_tensor_2d(Handle, c_int, i64, i64) -> *mut GgmlTensor;
    ggml_transpose(Handle, *mut GgmlTensor) -> *mut GgmlTensor;
    ggml_get_name(*const GgmlTensor) -> *const c_char;
    ggml_op_desc(*const GgmlTensor) -> *const c_char;
    ggml_nbytes(*const GgmlTensor) -> usize;
    ggml_backend_tensor_get(*const GgmlTensor, *mut u8, usize, usize);
    ggml_backend_tensor_set(*mut GgmlTensor, *const u8, usize, usize);
    ggml_backend_dev_count() -> usize;
    ggml_backend_load_all_from_path(*const c_char);
}

/// `libllama`, and on Windows ggml's too, since a function is not looked for in what a library depends on there.
struct Libraries(Vec<Library>);

impl Libraries {
    fn open(path: &Path) -> Result<Self, Refusal> {
        let unloadable = |error: libloading::Error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            Refusal::Unloadable(cause.unwrap_or_else(|| error.to_string()))
        };
        // SAFETY: the user has chosen the library, and whatever it does befalls only this child.
        let open = |path: &Path| unsafe { Library::new(path) };
        let mut libraries = vec![open(path).map_err(unloadable)?];
        if cfg!(windows) {
            let beside = ["ggml", "ggml-base"].map(|name| path.with_file_name(format!("{name}{}", consts::DLL_SUFFIX)));
            libraries.extend(beside.iter().filter_map(|path| open(path).ok()));
        }
        Ok(Self(libraries))
    }

    fn function<F: Copy>(&self, name: &str) -> Result<F, Refusal> {
        // SAFETY: each caller gives the type that the headers declare, and the libraries are never unloaded.
        let found = self
            .0
            .iter()
            .find_map(|library| unsafe { library.get::<F>(name.as_bytes()) }.ok());
        found
            .map(|function| *function)
            .ok_or_else(|| Refusal::LacksFunction(name.into()))
    }
}

impl Api {
    /// It stays loaded for as long as the child lives.
    pub fn load(path: &Path) -> Result<&'static Self, Refusal> {
        let api = Box::leak(Box::new(Self::bind(Libraries::open(path)?)?));
        // SAFETY: the logger reads no data.
        unsafe { (api.llama_log_set)(print_errors, ptr::null_mut()) };
        api.load_backends(path);
        // SAFETY: it takes nothing.
        unsafe { (api.llama_backend_init)() };
        Ok(api)
    }

    /// Some builds have each backend in a file of its own, beside the library or the tools.
    fn load_backends(&self, library: &Path) {
        let folders = [library.with_file_name(""), library.with_file_name("../bin")];
        let folders = folders.map(|folder| CString::new(folder.into_os_string().into_encoded_bytes()).ok());
        // Null stands for the folder that the build was configured with.
        let pointers = folders.iter().flatten().map(|folder| folder.as_ptr()).chain([ptr::null()]);
        for folder in pointers {
            // SAFETY: the text outlives the call.
            unsafe {
                if (self.ggml_backend_dev_count)() == 0 {
                    (self.ggml_backend_load_all_from_path)(folder);
                }
            }
        }
    }

    pub fn has(&self, function: &str) -> bool {
        self.libraries.function::<unsafe extern "C" fn()>(function).is_ok()
    }

    /// The library does not know its build's number. Later ones know ggml's version and the commit.
    pub fn version(&self) -> Option<String> {
        let text = |name| {
            let function: unsafe extern "C" fn() -> *const c_char = self.libraries.function(name).ok()?;
            // SAFETY: both functions give a static text.
            unsafe { text_at(function()) }
        };
        Some(format!("ggml {}, commit {}", text("ggml_version")?, text("ggml_commit")?))
    }
}

/// # Safety
/// The pointer must be null, or point to a text that ends with a zero byte.
pub unsafe fn text_at(pointer: *const c_char) -> Option<String> {
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// The parent quotes the last lines of our standard error, so all but errors are dropped.
unsafe extern "C" fn print_errors(level: c_int, text: *const c_char, _: *mut c_void) {
    static IS_IN_ERROR: AtomicBool = AtomicBool::new(false);
    if level != LOG_CONTINUED {
        IS_IN_ERROR.store(level == LOG_ERROR, Relaxed);
    }
    // SAFETY: ggml hands its logger a text.
    if IS_IN_ERROR.load(Relaxed)
        && let Some(text) = unsafe { text_at(text) }
    {
        _ = io::stderr().write_all(text.as_bytes());
    }
}
