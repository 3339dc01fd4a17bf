//! A request's way through the proxy. Start at [`Proxy::route`].

mod access;
mod buffer;
mod call;
mod client;
mod cors;
mod exchange;
mod forward;
mod identify;
mod keyed;
mod lease;
mod observe;
mod passthrough;
mod recording;
mod refusal;
mod replay;
mod suspects;
mod table;
mod upload;
mod verify;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use http::{Request, Response, request::Parts};
use hyper::body::Incoming;
use tokio_util::task::TaskTracker;

pub use self::cors::AllowedOrigins;
use self::{
    access::AccessLog, exchange::Exchange, keyed::Keyed, lease::Running, passthrough::Through,
    suspects::Suspects, table::Table, upload::Upload,
};
use crate::{
    body::Body,
    jwks::Jwks,
    meter::{Budget, Meter},
    metrics::{Metrics, Outcome},
    policy::{
        fingerprint::Bounds,
        key::{self, Search},
        problem::Problem,
        route::{Mode, Routes},
    },
    server::{Handler, Peer},
    store::Store,
    throttle::Throttle,
    upstream::Upstream,
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub bounds: Bounds,
    pub max_calls: usize,
    /// How long a client may pause in sending a keyed body, or in taking a response.
    pub body_timeout: Duration,
    pub docs_url: Option<String>,
    pub allowed_origins: AllowedOrigins,
    pub access_log: bool,
}

/// What the proxy works with.
pub struct Services {
    pub store: Arc<Store>,
    pub upstream: Upstream,
    pub jwks: Option<Arc<Jwks>>,
    pub metrics: Arc<Metrics>,
    pub budget: Budget,
}

pub struct Proxy {
    settings: Settings,
    services: Services,
    table: ArcSwap<Table>,
    calls: Meter,
    /// Work that goes on when its client has left.
    tasks: TaskTracker,
    running: Running,
    suspects: Suspects,
    access_log: Option<AccessLog>,
    upstream_failures: Throttle,
    overloads: Throttle,
    lost_leases: Throttle,
}

/// Where a request goes once the proxy has seen enough of it.
enum Way {
    Through(Through),
    Keyed(Keyed),
}

impl Handler for Proxy {
    async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Arc<Peer>,
    ) -> Response<Body> {
        let (head, body) = request.into_parts();
        let upload = Upload::new(body, &head);
        let mut exchange = Exchange::begin(self.clone(), &head);
        match self.route(&mut exchange, head, upload, &peer).await {
            Ok(Way::Through(through)) => {
                let result = through.forward(&mut exchange, Some(peer)).await;
                exchange.end(result)
            }
            // hyper drops this future when the client hangs up, and that must cancel nothing. So
            // the claim, the call and the record belong to a task of their own.
            Ok(Way::Keyed(keyed)) => keyed.detach(exchange).await,
            Err(problem) => exchange.end(Err(problem)),
        }
    }
}

impl Proxy {
    pub fn new(settings: Settings, services: Services, routes: Routes) -> std::io::Result<Self> {
        let dropped = &services.metrics.access_log_dropped;
        Ok(Self {
            table: ArcSwap::from_pointee(Table::new(routes, &services.metrics)),
            calls: Meter::new(settings.max_calls),
            tasks: TaskTracker::new(),
            running: Running::default(),
            suspects: Suspects::new(),
            access_log: settings
                .access_log
                .then(|| AccessLog::start(dropped.clone()))
                .transpose()?,
            upstream_failures: Throttle::default(),
            overloads: Throttle::default(),
            lost_leases: Throttle::default(),
            settings,
            services,
        })
    }

    /// Everything up to the claim. Nothing here has an effect, so a refusal loses nothing.
    async fn route(
        &self,
        exchange: &mut Exchange,
        mut head: Parts,
        mut upload: Upload,
        peer: &Peer,
    ) -> Result<Way, Problem> {
        exchange.admit(peer)?;
        forward::prepare(&mut head, peer, self.services.upstream.url())?;

        let route = exchange.route.clone();
        let policy = &route.policy;
        if policy.mode == Mode::Off || !policy.methods.contains(&head.method) {
            return Ok(Way::Through(upload.through(head, Outcome::Passthrough)));
        }
        if policy.mode == Mode::Observe {
            observe::begin(exchange, &head, &mut upload);
            return Ok(Way::Through(upload.through(head, Outcome::Unprotected)));
        }

        let search = key::search(&policy.key, &head, None)?;
        if search == Search::Absent {
            return match policy.require_key {
                true => Err(key::missing(&policy.key)),
                false => Ok(Way::Through(upload.through(head, Outcome::Passthrough))),
            };
        }

        let (body, trailers) = upload.read(exchange).await?;
        let (head, identity) = self.identify(&route, head, body.clone(), search).await?;
        let request = Request::from_parts(head, Body::whole(body, trailers));
        match identity {
            Some(identity) => Ok(Way::Keyed(Keyed { request, identity })),
            None if policy.require_key => Err(key::missing(&policy.key)),
            None => Ok(Way::Through(Through::whole(request, Outcome::Passthrough))),
        }
    }

    /// Requests under way keep the policy that they began with.
    pub fn set_routes(&self, routes: Routes) {
        self.table.store(Arc::new(Table::new(routes, &self.services.metrics)));
    }

    /// Returns when no call is left, not even one whose client has gone.
    pub async fn calls_ended(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub async fn access_log_written(&self) {
        if let Some(log) = &self.access_log {
            log.written().await;
        }
    }

    fn overloaded(&self, limit: &str) -> Problem {
        if let Some(suppressed) = self.overloads.admit() {
            tracing::warn!(limit, suppressed, "a request was refused at a limit");
        }
        Problem::Overloaded
    }
}
