//! Compiles our ONNX schema, and builds the recorder, a shared library that the program carries inside it.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=fixtures/shapes");
    println!("cargo::rerun-if-changed=fixtures/shapes-overflow");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    compile_schema(&out)?;
    build_recorder(&out)
}

/// Into Rust types, and into a descriptor for reading `.textproto` graphs.
fn compile_schema(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/format/onnx/onnx.proto");
    let descriptors = protox::compile(["onnx.proto"], ["src/format/onnx"])?;
    fs::write(out.join("onnx.descriptor"), descriptors.encode_to_vec())?;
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

/// Stable Cargo cannot depend on a shared library, so a second Cargo builds it.
fn build_recorder(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=crates");
    println!("cargo::rerun-if-changed=Cargo.lock");
    let target = env::var("TARGET")?;
    // Rust makes no shared library for musl. `record` says so when it finds this empty.
    if env::var("CARGO_CFG_TARGET_ENV")? == "musl" {
        return Ok(fs::write(out.join("recorder"), "")?);
    }
    // Beside the profiles' folders, so that they share one build.
    let folder = out.ancestors().nth(4).unwrap_or(out).join("embedded");
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--locked",
            "--package=lineage-recorder",
            "--profile=recorder",
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&folder)
        // Under clippy or a coverage tool, these would go into the user's program too.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .status()?;
    if !status.success() {
        return Err("the recorder did not build".into());
    }
    let file = match &*env::var("CARGO_CFG_TARGET_OS")? {
        "windows" => "lineage_recorder.dll",
        "macos" => "liblineage_recorder.dylib",
        _ => "liblineage_recorder.so",
    };
    fs::copy(folder.join(target).join("recorder").join(file), out.join("recorder"))?;
    Ok(())
}
