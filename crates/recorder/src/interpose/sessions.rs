//! The hooks that record the making of a session.

use std::{
    ffi::{c_char, c_void},
    sync::Arc,
};

use lineage_journal::{Error, frames::Loaded};
use ort_sys::{
    GraphOptimizationLevel, OrtApi, OrtEnv, OrtPrepackedWeightsContainer, OrtSession, OrtSessionOptions, OrtStatusPtr,
};

use super::{
    handles::Handles,
    list_of, note,
    options::OPTIONS,
    path_of, record, site,
    table::{Runtime, runtime},
};
use crate::{
    recording::Recording,
    session::{Request, Session, Source},
};

/// `None` for one that `--only` leaves out.
static SESSIONS: Handles<Option<Arc<Session>>> = Handles::new();

pub fn add_hooks<const R: usize>(api: &mut OrtApi) {
    api.CreateSession = from_path::<R>;
    api.CreateSessionFromArray = from_bytes::<R>;
    api.CreateSessionWithPrepackedWeightsContainer = from_path_prepacked::<R>;
    api.CreateSessionFromArrayWithPrepackedWeightsContainer = from_bytes_prepacked::<R>;
    api.ReleaseSession = release::<R>;
}

/// One that was made in another way, as from a graph built in memory, is recorded without its model.
pub fn session_of(recording: &Recording, handle: *const OrtSession) -> Result<Option<Arc<Session>>, Error> {
    if let Some(known) = SESSIONS.get(handle) {
        return Ok(known);
    }
    let session = recording.begin_session(Request {
        source: Source::Unknown,
        site: site::of_caller().to_string(),
        setup: Default::default(),
        initializers: Vec::new(),
        files: Vec::new(),
    })?;
    if let Some(session) = &session {
        recording.end_session(session, Loaded::default())?;
    }
    let session = session.map(Arc::new);
    SESSIONS.insert(handle, session.clone());
    Ok(session)
}

unsafe fn create(
    runtime: &Runtime,
    source: Source,
    options: *const OrtSessionOptions,
    made: *mut *mut OrtSession,
    make: impl FnOnce() -> OrtStatusPtr,
) -> OrtStatusPtr {
    let begun = record(|recording| {
        let mut notes = OPTIONS.get(options).unwrap_or_default();
        let default_level = GraphOptimizationLevel::ORT_ENABLE_ALL as u32;
        notes.setup.optimization_level.get_or_insert(default_level);
        let request = Request {
            source,
            site: site::of_caller().to_string(),
            setup: notes.setup.clone(),
            initializers: notes.initializers.clone(),
            files: notes.files.clone(),
        };
        Ok((recording.begin_session(request)?, notes))
    });
    let status = make();
    let Some((session, mut notes)) = begun else {
        return status;
    };
    record(|recording| {
        let error = unsafe { runtime.error_of(status) };
        let is_made = error.is_none();
        if let Some(session) = &session {
            notes.show("runtime", &runtime.version);
            let loaded = Loaded {
                error,
                providers: notes.providers_in_use(),
                options: notes.shown,
                ..Loaded::default()
            };
            recording.end_session(session, loaded)?;
        }
        if is_made {
            SESSIONS.insert(unsafe { *made }, session.map(Arc::new));
        }
        Ok(())
    });
    status
}

unsafe extern "system" fn from_path<const R: usize>(
    environment: *const OrtEnv,
    path: *const c_char,
    options: *const OrtSessionOptions,
    made: *mut *mut OrtSession,
) -> OrtStatusPtr {
    let runtime = runtime::<R>();
    unsafe {
        let make = || (runtime.api.CreateSession)(environment, path, options, made);
        create(runtime, Source::Path(path_of(path).into()), options, made, make)
    }
}

unsafe extern "system" fn from_bytes<const R: usize>(
    environment: *const OrtEnv,
    start: *const c_void,
    len: usize,
    options: *const OrtSessionOptions,
    made: *mut *mut OrtSession,
) -> OrtStatusPtr {
    let runtime = runtime::<R>();
    unsafe {
        let make = || (runtime.api.CreateSessionFromArray)(environment, start, len, options, made);
        create(runtime, Source::Bytes(list_of(start.cast(), len)), options, made, make)
    }
}

unsafe extern "system" fn from_path_prepacked<const R: usize>(
    environment: *const OrtEnv,
    path: *const c_char,
    options: *const OrtSessionOptions,
    weights: *mut OrtPrepackedWeightsContainer,
    made: *mut *mut OrtSession,
) -> OrtStatusPtr {
    let runtime = runtime::<R>();
    let own = runtime.api.CreateSessionWithPrepackedWeightsContainer;
    unsafe {
        let make = || own(environment, path, options, weights, made);
        create(runtime, Source::Path(path_of(path).into()), options, made, make)
    }
}

unsafe extern "system" fn from_bytes_prepacked<const R: usize>(
    environment: *const OrtEnv,
    start: *const c_void,
    len: usize,
    options: *const OrtSessionOptions,
    weights: *mut OrtPrepackedWeightsContainer,
    made: *mut *mut OrtSession,
) -> OrtStatusPtr {
    let runtime = runtime::<R>();
    let own = runtime.api.CreateSessionFromArrayWithPrepackedWeightsContainer;
    unsafe {
        let make = || own(environment, start, len, options, weights, made);
        create(runtime, Source::Bytes(list_of(start.cast(), len)), options, made, make)
    }
}

unsafe extern "system" fn release<const R: usize>(session: *mut OrtSession) {
    note(|| SESSIONS.remove(session));
    unsafe { (runtime::<R>().api.ReleaseSession)(session) }
}
