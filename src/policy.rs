//! The rules, as pure functions: no I/O, no async and no clock.

pub mod answer;
pub mod caller;
pub mod coding;
pub mod decide;
pub mod fingerprint;
pub mod grpc;
pub mod identity;
pub mod key;
pub mod path;
pub mod problem;
pub mod record;
pub mod route;
pub mod router;
pub mod status;
pub mod transition;

mod digest;
