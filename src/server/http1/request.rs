//! A request's head, and what it says of its body (RFC 9112 section 6.3).

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::{HeaderMap, Method, Request, StatusCode, Uri, Version, header};
use httparse::Status;

use super::response::Manner;
use crate::message::{
    handler::HadFragment,
    http1::{fields, framing::Framing},
};

const MAX_FIELDS: usize = 100;
/// A `Uri` holds no more.
const MAX_TARGET: usize = u16::MAX as usize - 1;

const MALFORMED: StatusCode = StatusCode::BAD_REQUEST;
const TOO_LARGE: StatusCode = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;

pub struct Head {
    pub request: Request<()>,
    pub framing: Framing,
    pub manner: Manner,
    pub awaits_continue: bool,
}

impl Head {
    /// Takes one from the front of `unread`. `None` if it is not all there yet.
    pub fn take(unread: &mut Bytes, max_header: usize) -> Result<Option<Self>, StatusCode> {
        let Some((mut request, length)) = parse(unread, max_header)? else { return Ok(None) };
        unread.advance(length);
        let (version, is_head) = (request.version(), request.method() == Method::HEAD);
        let headers = request.headers_mut();
        let mut keeps_alive = fields::keep_alive(version, headers);
        let length = declared_length(headers)?;
        let framing = if is_chunked(version, headers)? {
            // Whoever is in front may have gone by the length, so no further request is trusted.
            keeps_alive &= headers.remove(header::CONTENT_LENGTH).is_none();
            Framing::CHUNKED
        } else {
            Framing::Length(length)
        };
        let takes_trailers = fields::has_word(headers, &header::TE, b"trailers");
        let awaits_continue = framing != Framing::Length(0)
            && version == Version::HTTP_11
            && fields::has_word(headers, &header::EXPECT, b"100-continue");
        let manner = Manner { version, is_head, takes_trailers, keeps_alive };
        Ok(Some(Self { request, framing, manner, awaits_continue }))
    }
}

/// Some clients send one behind a body (section 2.2).
pub fn skip_empty_lines(unread: &mut Bytes) {
    while let [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] = &unread[..] {
        unread.advance(unread.len() - rest.len());
    }
}

/// With its length.
fn parse(bytes: &Bytes, max_header: usize) -> Result<Option<(Request<()>, usize)>, StatusCode> {
    let mut room = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut parsed = httparse::Request::new(&mut []);
    let length = match parsed.parse_with_uninit_headers(bytes, &mut room) {
        Ok(Status::Partial) if bytes.len() < max_header => return Ok(None),
        Ok(Status::Complete(length)) if length <= max_header => length,
        Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(TOO_LARGE),
        Err(_) => return Err(MALFORMED),
    };
    let [method, target] = [parsed.method, parsed.path].map(|part| part.unwrap_or("").as_bytes());
    if target.len() > MAX_TARGET {
        return Err(StatusCode::URI_TOO_LONG);
    }
    let mut request = Request::new(());
    *request.method_mut() = Method::from_bytes(method).or(Err(MALFORMED))?;
    *request.uri_mut() = Uri::from_maybe_shared(bytes.slice_ref(target)).or(Err(MALFORMED))?;
    *request.headers_mut() = fields::collect(parsed.headers, bytes).or(Err(MALFORMED))?;
    if parsed.version == Some(0) {
        *request.version_mut() = Version::HTTP_10;
    }
    if target.contains(&b'#') {
        request.extensions_mut().insert(HadFragment);
    }
    Ok(Some((request, length)))
}

/// If it is said more than once, one line is left.
fn declared_length(headers: &mut HeaderMap) -> Result<u64, StatusCode> {
    let mut lines = headers.get_all(header::CONTENT_LENGTH).into_iter();
    let Some(first) = lines.next() else { return Ok(0) };
    let (length, mut is_repeated) = (fields::length(first.as_bytes()).ok_or(MALFORMED)?, false);
    for line in lines {
        is_repeated = true;
        if fields::length(line.as_bytes()) != Some(length) {
            return Err(MALFORMED);
        }
    }
    if is_repeated {
        headers.insert(header::CONTENT_LENGTH, length.into());
    }
    Ok(length)
}

fn is_chunked(version: Version, headers: &HeaderMap) -> Result<bool, StatusCode> {
    let Some(line) = headers.get_all(header::TRANSFER_ENCODING).into_iter().next_back() else {
        return Ok(false);
    };
    let last = line.as_bytes().rsplit(|byte| *byte == b',').next().unwrap_or_default();
    let is_clear =
        version == Version::HTTP_11 && last.trim_ascii().eq_ignore_ascii_case(b"chunked");
    if is_clear { Ok(true) } else { Err(MALFORMED) }
}
