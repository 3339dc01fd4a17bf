//! onceward is an idempotency reverse proxy: a retried request runs once, and gets the first answer.
//!
//! The stable interface is the wire, the flags, the configuration, the metrics and the stored
//! format. This library exists for the binary, and `docs/architecture.md` is its map.

mod admin;
mod app;
mod body;
#[cfg(test)]
mod cases;
mod cli;
mod config;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod jwks;
mod meter;
mod metrics;
mod net;
mod offload;
mod policy;
mod proxy;
mod secret;
mod server;
mod store;
mod text;
mod throttle;
mod tls;
mod upstream;

pub use cli::main;
