//! A request as HTTP/1.1 bytes.

use http::{Method, Request, header, request::Parts};

use crate::message::{
    body::Body,
    http1::{
        fields,
        outgoing::{Outgoing, Rest},
    },
};

pub fn encode(request: Request<Body>) -> Outgoing {
    let (Parts { method, uri, headers, .. }, body) = request.into_parts();
    let rest = Rest::of(&headers, &body);
    let mut head = rest.room();
    let (mark, query) = uri.query().map_or(("", ""), |query| ("?", query));
    for part in [method.as_str(), " ", uri.path(), mark, query, " HTTP/1.1\r\n"] {
        head.extend_from_slice(part.as_bytes());
    }
    // Some servers insist on a length for these methods, even if it is 0.
    let mut says_length = matches!(method, Method::POST | Method::PUT | Method::PATCH);
    for (name, value) in &headers {
        says_length |= name == header::CONTENT_LENGTH;
        if name != header::CONTENT_LENGTH && name != header::TRANSFER_ENCODING {
            fields::encode(&mut head, name, value.as_bytes());
        }
    }
    if says_length || !matches!(rest, Rest::Bytes(0)) {
        rest.declare(&mut head);
    }
    Outgoing::new(head, body, rest)
}
