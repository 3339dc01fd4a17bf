//! A response as HTTP/1 bytes.

use std::{cell::RefCell, collections::HashSet, time::SystemTime};

use http::{Response, StatusCode, Version, header, response::Parts};
use hyper::ext::ReasonPhrase;

use crate::message::{
    body::Body,
    http1::{
        fields,
        outgoing::{Outgoing, Rest},
    },
};

/// How a request is to be answered.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    pub version: Version,
    pub is_head: bool,
    pub takes_trailers: bool,
    pub keeps_alive: bool,
}

/// A body that only a close can end takes `keeps_alive` away.
pub fn encode(response: Response<Body>, manner: &mut Manner) -> Outgoing {
    let (Parts { status, headers, extensions, .. }, body) = response.into_parts();
    let is_old = manner.version == Version::HTTP_10;
    let has_content = !matches!(status.as_u16(), 100..200 | 204 | 304);
    let has_body = has_content && !manner.is_head;
    let rest = match Rest::of(&headers, &body) {
        Rest::Chunks(_) if is_old => Rest::UntilClose,
        Rest::Chunks(_) if !manner.takes_trailers => Rest::Chunks(HashSet::new()),
        rest => rest,
    };
    manner.keeps_alive &= !(has_body && matches!(rest, Rest::UntilClose));

    let mut head = rest.room();
    let reason = extensions.get::<ReasonPhrase>().map(ReasonPhrase::as_bytes);
    let reason = reason.unwrap_or(status.canonical_reason().unwrap_or("<none>").as_bytes());
    let version = if is_old { b"HTTP/1.0 " } else { b"HTTP/1.1 " };
    for part in [version, status.as_str().as_bytes(), b" ", reason, b"\r\n"] {
        head.extend_from_slice(part);
    }
    let (mut has_date, mut has_length) = (false, false);
    for (name, value) in &headers {
        match *name {
            // It tells what a GET would have got.
            header::CONTENT_LENGTH if manner.is_head && !has_length => has_length = true,
            header::CONTENT_LENGTH | header::TRANSFER_ENCODING => continue,
            header::TRAILER if is_old || !has_body => continue,
            header::DATE => has_date = true,
            _ => {}
        }
        fields::encode(&mut head, name, value.as_bytes());
    }
    if has_body || has_content && !has_length && matches!(rest, Rest::Bytes(1..)) {
        rest.declare(&mut head);
    }
    match (manner.keeps_alive, is_old) {
        _ if status == StatusCode::SWITCHING_PROTOCOLS => {}
        (false, false) => fields::encode(&mut head, &header::CONNECTION, b"close"),
        (true, true) => fields::encode(&mut head, &header::CONNECTION, b"keep-alive"),
        _ => {}
    }
    if !has_date {
        add_date(&mut head, SystemTime::now());
    }
    let (body, rest) = if has_body { (body, rest) } else { (Body::default(), Rest::Bytes(0)) };
    Outgoing::new(head, body, rest)
}

/// Every replay needs one, so it is spelled out once a second.
fn add_date(head: &mut Vec<u8>, now: SystemTime) {
    thread_local! {
        static LAST: RefCell<(Option<u64>, String)> = const { RefCell::new((None, String::new())) };
    }
    let second = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    LAST.with_borrow_mut(|(last, text)| {
        if last.replace(second) != Some(second) {
            *text = httpdate::fmt_http_date(now);
        }
        fields::encode(head, &header::DATE, text.as_bytes());
    });
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_date_follows_the_clock_in_both_directions() {
        for (millis, time) in [(0, "00"), (999, "00"), (1000, "01"), (59_000, "59"), (2500, "02")] {
            let mut line = Vec::new();
            add_date(&mut line, SystemTime::UNIX_EPOCH + Duration::from_millis(millis));
            assert_eq!(line, format!("date: Thu, 01 Jan 1970 00:00:{time} GMT\r\n").as_bytes());
        }
    }
}
