//! What a connection needs to know of the port that accepted it.

use std::sync::atomic::AtomicBool;

use tokio_util::sync::CancellationToken;

use super::settings::Settings;
use crate::workers::Workers;

pub struct Port {
    pub settings: Settings,
    pub workers: Workers,
    /// Each response asks its client to take the next request elsewhere.
    pub leaving: AtomicBool,
    pub closing: CancellationToken,
}
