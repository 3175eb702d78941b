//! Generates the SDK's messages, clients and JSON forms, with no `protoc`.

use prost::Message;

/// The messages that travel whole as JSON. Other REST requests are read field by field.
const JSON_MESSAGES: &[&str] = &[
    ".agones.dev.sdk.Empty",
    ".agones.dev.sdk.GameServer",
    ".agones.dev.sdk.alpha.Bool",
    ".agones.dev.sdk.alpha.Count",
    ".agones.dev.sdk.alpha.PlayerIDList",
    ".agones.dev.sdk.beta.Counter",
    ".agones.dev.sdk.beta.List",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["sdk.proto", "alpha.proto", "beta.proto"], ["proto"])?;
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors.encode_to_vec())?
        .btree_map(["."])
        .preserve_proto_field_names()
        .emit_fields()
        .ignore_unknown_fields()
        .build(JSON_MESSAGES)?;
    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .btree_map(".")
        .compile_fds(descriptors)?;
    Ok(())
}
