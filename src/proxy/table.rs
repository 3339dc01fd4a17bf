//! The routes in force, each with its metrics at hand.

use std::sync::Arc;

use http::request::Parts;

use crate::{
    metrics::{Metrics, RouteMetrics},
    policy::route::{Mode, Policy, Routes},
};

pub struct ActiveRoute {
    pub name: String,
    pub policy: Policy,
    pub metrics: RouteMetrics,
}

pub struct Table {
    routes: Routes,
    active: Vec<Arc<ActiveRoute>>,
}

impl Table {
    pub fn new(routes: Routes, metrics: &Metrics) -> Self {
        let activate = |(name, policy): (&str, &Policy)| {
            let metrics = metrics.route(name, policy.mode == Mode::Observe);
            Arc::new(ActiveRoute { name: name.into(), policy: policy.clone(), metrics })
        };
        Self { active: routes.policies().map(activate).collect(), routes }
    }

    pub fn find(&self, head: &Parts) -> Arc<ActiveRoute> {
        self.active[self.routes.position(&head.method, head.uri.path())].clone()
    }
}
