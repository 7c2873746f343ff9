//! The gRPC interface of a node, generated from `longhaul.proto`.

tonic::include_proto!("longhaul.v1");

pub use prost_types::Timestamp;

/// An encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));
