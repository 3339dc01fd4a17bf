//! Reading a response to its end, at the upstream's pace, and keeping it if it fits.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::Instant;

use super::{
    buffer::{Buffer, Purpose},
    client::Client,
};
use crate::{
    meter::{Budget, Share},
    net,
    upstream::{self, Reply},
};

/// What queueing one more piece costs beyond its bytes.
const PIECE_OVERHEAD: usize = 192;

pub struct Recording {
    /// `None` if it was over the route's limit, or over the budget.
    pub body: Option<Bytes>,
    pub trailers: HeaderMap,
    /// The piece that completes a declared length. With it the client would have the whole
    /// response, so it waits for the store.
    pub withheld: Option<Bytes>,
    pub length: usize,
}

/// How long a client may slow down a response that is too large to keep.
#[derive(Clone, Copy)]
pub struct Patience {
    pub each_piece: Duration,
    pub until: Instant,
}

/// Room for all of a body, if its length is declared and it can be kept.
pub fn room_for(reply: &Reply, limit: usize, budget: &Budget) -> Option<Share> {
    let length = usize::try_from(reply.size_hint().exact()?).ok()?;
    (length <= limit).then(|| budget.for_result(length))?
}

/// Reads a body that there is `room` for.
pub async fn read_whole(
    mut reply: Reply,
    room: Share,
) -> Result<(Bytes, HeaderMap), upstream::Error> {
    let mut body = Vec::with_capacity(reply.size_hint().lower() as usize);
    let mut trailers = HeaderMap::new();
    while !reply.is_end_stream()
        && let Some(frame) = reply.frame().await
    {
        match frame.map_err(cut_off)?.into_data() {
            Ok(data) => body.extend_from_slice(&data),
            Err(frame) => trailers = frame.into_trailers().unwrap_or_default(),
        }
    }
    Ok((room.attach(body), trailers))
}

/// Passes a body to the client as it comes, all but its end.
pub async fn relay(
    mut reply: Reply,
    client: &mut Client,
    limit: usize,
    budget: &Budget,
    patience: Patience,
) -> Result<Recording, upstream::Error> {
    let mut recording =
        Recording { body: None, trailers: HeaderMap::new(), withheld: None, length: 0 };
    let mut kept = Buffer::new(budget, Purpose::Result, reply.size_hint().lower(), limit).ok();

    while let Some(frame) = reply.frame().await {
        let data = match frame.map_err(cut_off)?.into_data() {
            Ok(data) if data.is_empty() => continue,
            Ok(data) => data,
            Err(frame) => {
                recording.trailers = frame.into_trailers().unwrap_or_default();
                continue;
            }
        };
        recording.length = recording.length.saturating_add(data.len());
        kept.take_if(|kept| kept.push(budget, &data).is_err());
        if reply.size_hint().exact() == Some(0) {
            recording.withheld = Some(data);
            continue;
        }
        // While the response can be kept, the client may fall behind, as far as the budget allows.
        match kept
            .as_ref()
            .and_then(|_| budget.for_request(data.len() + PIECE_OVERHEAD, usize::MAX))
        {
            // A copy, because a slice would pin the connection's whole read buffer.
            Some(share) => client.push(share.attach(data.to_vec())),
            None => {
                client
                    .push_paced(data, patience.until.min(Instant::now() + patience.each_piece))
                    .await
            }
        }
    }
    recording.body = kept.map(Buffer::finish);
    Ok(recording)
}

fn cut_off(error: hyper::Error) -> upstream::Error {
    upstream::Error::Broken(net::explain(&error))
}
