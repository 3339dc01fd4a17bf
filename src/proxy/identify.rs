//! From a request that has been read whole to the record that it belongs to.

use std::sync::{Arc, Once};

use bytes::Bytes;
use http::request::Parts;
use tracing::warn;

use super::{Proxy, table::ActiveRoute};
use crate::{
    offload,
    policy::{
        caller::Caller,
        coding,
        fingerprint::Fingerprint,
        identity::{self, RecordId},
        key::{Key, Search},
        problem::Problem,
        route::{Mode, OnUnknown},
    },
};

pub struct Identity {
    pub id: RecordId,
    pub key: Key,
    pub caller: Caller,
    pub fingerprint: Fingerprint,
}

impl Proxy {
    /// Hands `head` back, with `None` if the body did not hold a key after all.
    pub(super) async fn identify(
        &self,
        route: &Arc<ActiveRoute>,
        head: Parts,
        body: Bytes,
        search: Search,
    ) -> Result<(Parts, Option<Identity>), Problem> {
        let heavy = body.len() > offload::WORTHWHILE || coding::is_encoded(&head.headers);
        let (bounds, shared) = (self.settings.bounds, route.clone());
        let (examined, head) = offload::run(heavy, move || {
            (identity::examine(&shared.policy, bounds, &head, &body, search), head)
        })
        .await;
        let Some((key, fingerprint)) = examined? else { return Ok((head, None)) };

        let policy = &route.policy;
        if matches!(&policy.on_unknown, OnUnknown::Verify(url) if url.for_key(&key).is_none()) {
            return Err(Problem::KeyInvalid("On this route, the key cannot be \".\" or \"..\"."));
        }
        let claims = match &self.services.jwks {
            Some(jwks) if policy.scope.needs_token() => {
                Some(Box::pin(jwks.verify(&head.headers)).await?)
            }
            _ => None,
        };
        let caller = policy.scope.caller(&head, claims.as_ref())?;
        if caller.by_cookies {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                warn!(
                    route = route.name,
                    "a caller is known only by its Cookie header, so a retry with any cookie \
                     changed runs again; name the session cookie: scope = [\"cookie:NAME\"]"
                );
            });
        }
        let mut id = RecordId::new(self.services.store.namespace(), &key, &caller);
        id.observed = policy.mode == Mode::Observe;
        Ok((head, Some(Identity { id, key, caller, fingerprint })))
    }
}
