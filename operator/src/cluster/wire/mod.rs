//! Objects as the API server sends them. This only turns bytes into fields: what the fields mean is the engine's.

mod bodies;
mod objects;
mod protobuf;

pub use bodies::{Encoded, ErrorStatus, Frame, Frames, Page};
pub use objects::{has_label, object, pod};
