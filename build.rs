//! Compiles our ONNX schema into Rust types, and into a descriptor for reading `.textproto` graphs.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/format/onnx/onnx.proto");
    println!("cargo::rerun-if-changed=fixtures/shapes");
    println!("cargo::rerun-if-changed=fixtures/shapes-overflow");
    let descriptors = protox::compile(["onnx.proto"], ["src/format/onnx"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("onnx.descriptor"), descriptors.encode_to_vec())?;
    // `Bytes` fields point into the mapped file, so weights are never copied.
    prost_build::Config::new()
        .bytes(["."])
        .boxed(".onnx.AttributeProto.t")
        .boxed(".onnx.AttributeProto.g")
        .boxed(".onnx.AttributeProto.tp")
        .boxed(".onnx.AttributeProto.sparse_tensor")
        .compile_fds(descriptors)?;
    Ok(())
}
