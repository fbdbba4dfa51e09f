fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/warren/v1");
    let names =
        ["admin", "cluster", "definitions", "diagnostics", "links", "message", "messaging", "queue_tools", "streams"]
            .map(|name| format!("warren/v1/{name}.proto"));
    let files = protox::compile(names, ["../../proto"])?;
    std::fs::write(std::env::var("OUT_DIR")? + "/descriptors.bin", prost::Message::encode_to_vec(&files))?;
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    // Properties would be four fifths of a message, which is moved many times on its way.
    Ok(tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .boxed(".warren.v1.Message.properties")
        .codec_path("crate::codec::Codec")
        .compile_fds_with_config(files, config)?)
}
