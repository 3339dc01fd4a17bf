//! The demo's service. It knows nothing of retries: each POST is one more charge.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::message::{
    body::{Body, respond},
    handler::{Handler, Peer},
};

const MAX_BODY: usize = 16 << 10;
const REMEMBERED: usize = 1000;

pub struct Payments {
    delay: Duration,
    begun: watch::Sender<u64>,
    ended: watch::Sender<u64>,
    /// The latest charges with their keys, so that `on_unknown = "verify"` has something to ask.
    recent: Mutex<VecDeque<(Vec<u8>, Value)>>,
}

impl Payments {
    pub fn new(delay: Duration) -> Self {
        let (begun, ended, recent) = Default::default();
        Self { delay, begun, ended, recent }
    }

    pub fn charges(&self) -> u64 {
        *self.begun.borrow()
    }

    pub async fn charge_begun(&self) {
        _ = self.begun.subscribe().wait_for(|count| *count > 0).await;
    }

    pub async fn charge_ended(&self) {
        _ = self.ended.subscribe().wait_for(|count| *count > 0).await;
    }

    async fn charge(&self, request: Request<Body>) -> (StatusCode, Value) {
        let key = request.headers().get("idempotency-key").map(|key| key.as_bytes().to_vec());
        let body = Limited::new(request.into_body(), MAX_BODY).collect().await;
        let order =
            body.ok().and_then(|body| serde_json::from_slice::<Value>(&body.to_bytes()).ok());
        let Some(amount) = order.and_then(|order| order["amount"].as_u64()) else {
            return (
                StatusCode::BAD_REQUEST,
                json!({ "error": "send JSON like {\"amount\": 4200}" }),
            );
        };
        let mut number = 0;
        self.begun.send_modify(|count| {
            *count += 1;
            number = *count;
        });
        let charge =
            json!({ "id": format!("ch_{number}"), "amount": amount, "status": "succeeded" });
        if let Some(key) = key {
            let mut recent = self.recent.lock();
            recent.truncate(REMEMBERED - 1);
            recent.push_front((key, charge.clone()));
        }
        tokio::time::sleep(self.delay).await;
        self.ended.send_modify(|count| *count += 1);
        (StatusCode::CREATED, charge)
    }

    fn by_key(&self, key: &str) -> Option<Value> {
        let key: Vec<u8> = percent_decode_str(key).collect();
        self.recent.lock().iter().find(|(known, _)| *known == key).map(|(_, charge)| charge.clone())
    }
}

impl Handler for Payments {
    async fn handle(&self, request: Request<Body>, _: &Arc<Peer>) -> Response<Body> {
        let (status, body) = match (request.method(), request.uri().path()) {
            (&Method::POST, "/v1/charges") => self.charge(request).await,
            (&Method::GET, "/v1/charges") => (StatusCode::OK, json!({ "charges": self.charges() })),
            (_, path) => {
                match path.strip_prefix("/v1/charges/by-key/").and_then(|key| self.by_key(key)) {
                    Some(charge) => (StatusCode::OK, charge),
                    None if path.starts_with("/v1/charges/by-key/") => {
                        (StatusCode::NOT_FOUND, json!({ "code": "no-such-charge" }))
                    }
                    None => (StatusCode::NOT_FOUND, json!({ "error": "try POST /v1/charges" })),
                }
            }
        };
        respond(status, "application/json", format!("{body}\n"))
    }
}
