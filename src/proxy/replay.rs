//! A stored answer as the response to a retry.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, header};

use super::{cors, exchange::Exchange, forward::REPLAYED};
use crate::{
    body::Body,
    metrics::Outcome,
    offload,
    policy::{answer::Answer, coding, identity::RecordId, problem::Problem, record::Record},
};

/// Fields that describe the encoded bytes, and would be false of the decoded ones.
const OF_THE_ENCODING: [&str; 6] = [
    "content-encoding",
    "content-length",
    "content-digest",
    "repr-digest",
    "content-md5",
    "digest",
];

pub async fn record(
    exchange: &mut Exchange,
    id: &RecordId,
    record: Record,
    request: &HeaderMap,
) -> Result<Response<Body>, Problem> {
    let age = record.age();
    let stored = exchange.proxy.services.store.answer(id, record).await;
    let stored = stored.map_err(|error| exchange.proxy.store_failed(&error))?;
    exchange.route.metrics.replay_age_seconds.observe(age.as_secs_f64());
    answer(exchange, stored, request).await
}

pub async fn answer(
    exchange: &mut Exchange,
    answer: Answer,
    request: &HeaderMap,
) -> Result<Response<Body>, Problem> {
    let Answer { status, mut headers, body, trailers } = answer;
    let Some(mut body) = body else {
        return Err(Problem::ResponseNotRetained {
            status,
            location: headers.remove(header::LOCATION),
        });
    };
    if !coding::accepts(request, &headers) {
        body = Box::pin(decode(exchange, &mut headers, body)).await?;
    }
    headers.insert(REPLAYED, HeaderValue::from_static("true"));
    cors::expose(&mut headers, exchange.origin.as_ref());
    exchange.outcome = Outcome::Replayed;

    let mut response = Response::new(Body::whole(body, trailers));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

async fn decode(
    exchange: &Exchange,
    headers: &mut HeaderMap,
    body: Bytes,
) -> Result<Bytes, Problem> {
    let (proxy, declared) = (exchange.proxy.clone(), headers.clone());
    // The result is counted before the worker is given back, so no more than a few are uncounted.
    let decoded = offload::run(true, move || {
        let decoded = coding::decode(&declared, &body, proxy.settings.bounds.decoded);
        let mut decoded = decoded.map_err(|_| Problem::EncodingNotAcceptable)?.into_owned();
        decoded.shrink_to_fit();
        let share = proxy.services.budget.for_request(decoded.len(), decoded.len());
        Ok(share.ok_or_else(|| proxy.overloaded("max_buffered"))?.attach(decoded))
    });
    for name in OF_THE_ENCODING {
        headers.remove(name);
    }
    decoded.await
}
