//! Compiles `proto/` in-process, so that a build needs no `protoc`.

use std::path::PathBuf;

const ROOT: &str = "../../proto";
const SERVICES: &[&str] = &[
    "belay/common/v1/errors.proto",
    "belay/authority/v1/authority.proto",
    "belay/authority/v1/principals.proto",
    "belay/authority/v1/tokens.proto",
    "belay/provider/v1/reference.proto",
    "belay/provider/v1/saver.proto",
    "belay/recovery/v1/board.proto",
    "belay/recovery/v1/check.proto",
    "belay/recovery/v1/diagnosis.proto",
    "belay/recovery/v1/effects.proto",
    "belay/recovery/v1/events.proto",
    "belay/recovery/v1/recovery.proto",
    "belay/recovery/v1/repair.proto",
    "belay/recovery/v1/trail.proto",
    "belay/verifier/v1/verifier.proto",
    "belay/workspace/v1/check.proto",
    "belay/workspace/v1/holds.proto",
    "belay/workspace/v1/workspace.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed={ROOT}");
    let mut compiler = protox::Compiler::new([ROOT])?;
    compiler.include_imports(true).include_source_info(true).open_files(SERVICES)?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names().include_file("belay.rs");
    tonic_prost_build::configure().compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}
