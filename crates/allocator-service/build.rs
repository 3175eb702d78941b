//! Generates the allocator's messages, service and JSON forms, with no `protoc`.

use prost::Message;

/// Unlike prost's own, these wrappers have the JSON form that the format asks for.
const WELL_KNOWN: (&str, &str) = (".google.protobuf", "::pbjson_types");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["allocation.proto"], ["proto"])?;
    let mut json = pbjson_build::Builder::new();
    json.register_descriptors(&descriptors.encode_to_vec())?.btree_map(["."]);
    json.emit_fields().ignore_unknown_fields().build(&[".allocation"])?;

    let grpc = tonic_prost_build::configure().build_transport(false).btree_map(".");
    Ok(grpc.compile_well_known_types(true).extern_path(WELL_KNOWN.0, WELL_KNOWN.1).compile_fds(descriptors)?)
}
