//! A standing look at Redis: who is primary, whether it takes writes, and whether it evicts.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{Settings, node::Node, topology::Topology};
use crate::store::{Error, health::Health};

const WHILE_WELL: Duration = Duration::from_secs(1);
const AT_LEAST: Duration = Duration::from_millis(100);

/// A shebang declares that the script may write, so a replica or a full server refuses it.
const PROBE: &str = "#!lua\nreturn 1";

pub async fn start(topology: Arc<Topology>, health: Arc<Health>) -> AbortOnDropHandle<()> {
    let mut well = report(&topology, &health).await;
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            sleep(AT_LEAST).await;
            if well {
                _ = timeout(WHILE_WELL, topology.suspected()).await;
            }
            well = report(&topology, &health).await;
        }
    }))
}

/// One look, for `onceward check`. Returns a warning if there is one.
pub async fn inspect(settings: &Settings, timeout: Duration) -> Result<Option<String>, String> {
    let policy = look(&Topology::new(settings, timeout)).await;
    policy.map(|policy| policy.map(|policy| warning(&policy))).map_err(|error| error.to_string())
}

async fn report(topology: &Topology, health: &Health) -> bool {
    match look(topology).await {
        Ok(policy) => {
            let evicting = &health.metrics.evicting;
            if let (Some(policy), 0) = (&policy, evicting.get()) {
                warn!("{}", warning(policy));
            }
            evicting.set(policy.is_some().into());
            health.worked();
            true
        }
        Err(error) => {
            health.failed(&error.to_string());
            false
        }
    }
}

/// The eviction policy, if any primary has one.
async fn look(topology: &Topology) -> Result<Option<String>, Error> {
    // With every sentinel away, the primary that they last named still serves.
    let discovery = topology.discover().await;
    let primaries = topology.primaries().map_err(|error| discovery.err().unwrap_or(error))?;
    let policies = try_join_all(primaries.into_iter().map(probe)).await?;
    Ok(policies.into_iter().flatten().next())
}

async fn probe(node: Arc<Node>) -> Result<Option<String>, Error> {
    node.query::<u8>(redis::cmd("EVAL").arg(PROBE).arg(0).take()).await?;
    // Managed services block CONFIG, but not INFO. An ACL may block both, which is no outage.
    let info: String =
        node.query(redis::cmd("INFO").arg("memory").take()).await.unwrap_or_default();
    let policy = info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:"));
    Ok(policy.filter(|policy| *policy != "noeviction").map(Into::into))
}

fn warning(policy: &str) -> String {
    format!(
        "Redis evicts keys (maxmemory-policy {policy}): when it fills up it will forget records, \
         and their requests WILL RUN TWICE. Set maxmemory-policy to noeviction"
    )
}
