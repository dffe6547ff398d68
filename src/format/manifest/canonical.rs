//! The canonical text of a manifest and its parts, and the digests over it.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use super::model::*;
use crate::tensor::Digest;

struct Hashing(Sha256);

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Of the canonical text, which is never held whole.
pub fn digest_of(value: &impl Serialize) -> Digest {
    let mut hashing = Hashing(Sha256::new());
    serde_json::to_writer(BufWriter::new(&mut hashing), value).expect("hashing cannot fail");
    Digest(hashing.0.finalize().into())
}

#[derive(Serialize)]
struct Sealed<'a> {
    #[serde(flatten)]
    manifest: &'a Manifest<'a>,
    manifest_sha256: String,
}

impl Manifest<'_> {
    pub fn seal(&self) -> Digest {
        digest_of(&Sealed { manifest: self, manifest_sha256: String::new() })
    }

    pub fn write_sealed(&self, seal: Digest, out: impl Write) -> io::Result<()> {
        Ok(serde_json::to_writer(out, &Sealed { manifest: self, manifest_sha256: seal.to_string() })?)
    }
}
