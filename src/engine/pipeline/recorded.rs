//! What one of our own records was made from.

use std::path::PathBuf;

use super::{Request, gguf};
use crate::format::record::Header;

/// The path, and the flags that bear on its numbers. The files may have changed since.
pub fn source_of(header: &Header) -> (PathBuf, Request) {
    let Some(file) = header.settings.get(gguf::FILE_SETTING) else {
        return (header.path.clone().into(), Request::default());
    };
    let mut request = Request::default();
    for (key, flag) in gguf::flags::RECORDED {
        if let Some(value) = header.settings.get(key) {
            request = request.with(flag, value);
        }
    }
    (file.into(), request)
}
