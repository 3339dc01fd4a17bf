//! `on_unknown = "verify"`: asking the upstream what became of a lost attempt.

use http::{HeaderMap, Request, StatusCode, header, response::Parts};
use tokio::time::{Instant, timeout};

use super::{
    Proxy,
    client::Client,
    forward,
    recording::{self, Patience, Recording},
};
use crate::{
    body::Body,
    policy::{
        answer::Answer,
        key::Key,
        route::{Policy, VerifyUrl},
    },
};

/// The answer to record, or `None` if the attempt never took effect.
pub async fn ask(
    proxy: &Proxy,
    policy: &Policy,
    url: &VerifyUrl,
    key: &Key,
    mut headers: HeaderMap,
) -> Result<Option<Answer>, String> {
    // A condition or a range was meant for the lost request's resource, not for this one.
    forward::strip(&mut headers, |name| {
        let text = name.as_str();
        text.starts_with("content-")
            || text.starts_with("if-")
            || name == header::RANGE
            || name == header::TRAILER
    });
    let mut request = Request::new(Body::default());
    *request.uri_mut() = url.for_key(key).ok_or("the key fits no URL")?.into();
    *request.headers_mut() = headers;

    let ask = async {
        let response = proxy.send(request).await.map_err(|error| error.to_string())?;
        let (Parts { status, headers, .. }, reply) = response.into_parts();
        match status {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(None),
            other => return Err(format!("verify_url answered {other}")),
        }
        let (nobody, budget) = (&mut Client::Gone, &proxy.services.budget);
        let patience = Patience { each_piece: policy.timeout, until: Instant::now() };
        let read = recording::relay(reply, nobody, policy.max_response, budget, patience).await;
        let Recording { body, trailers, .. } = read.map_err(|error| error.to_string())?;
        Ok(Some(Answer { status, headers, body, trailers }))
    };
    timeout(policy.timeout, ask).await.unwrap_or_else(|_| Err("no answer in time".into()))
}
