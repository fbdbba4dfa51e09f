//! The code that is generated from `proto/warren/v1`. It must not know the server.

// What is generated is not ours to tidy.
#![allow(clippy::all)]

#[warn(clippy::all)]
mod codec;

pub use codec::check_field_count;

tonic::include_proto!("warren.v1");

/// The encoded `FileDescriptorSet` of the API, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
