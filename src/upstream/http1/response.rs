//! A response's head, and what it says of its body (RFC 9112 section 6.3).

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::{Response, StatusCode, Version, header};
use httparse::{ParserConfig, Status};
use hyper::ext::ReasonPhrase;

use crate::{
    message::http1::{fields, framing::Framing},
    policy::coding::list,
    upstream::{origin::Error, settings::MAX_HEAD},
};

const MAX_FIELDS: usize = 1024;

pub struct Head {
    pub response: Response<()>,
    pub framing: Framing,
    pub keeps_alive: bool,
}

impl Head {
    /// Takes one from the front of `unread`. `None` if it is not all there yet.
    pub fn take(unread: &mut Bytes, wants_body: bool) -> Result<Option<Self>, Error> {
        let Some((response, length)) = parse(unread)? else { return Ok(None) };
        unread.advance(length);
        let framing = match response.status().as_u16() {
            101 => Framing::UntilClose,
            100..200 | 204 | 304 => Framing::Length(0),
            _ if !wants_body => Framing::Length(0),
            _ => framing(&response)?,
        };
        let keeps_alive = framing != Framing::UntilClose
            && fields::keep_alive(response.version(), response.headers());
        Ok(Some(Self { response, framing, keeps_alive }))
    }

    pub fn is_interim(&self) -> bool {
        let status = self.response.status();
        status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS
    }
}

pub fn too_large() -> Error {
    unreadable("its head is too large")
}

/// With its length.
fn parse(bytes: &Bytes) -> Result<Option<(Response<()>, usize)>, Error> {
    let mut room = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut parsed = httparse::Response::new(&mut []);
    // The effect has happened, so whatever can be made of a head is passed on, cleanly framed.
    let status = ParserConfig::default()
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut parsed, bytes, &mut room);
    let length = match status {
        Ok(Status::Partial) => return Ok(None),
        Ok(Status::Complete(length @ ..=MAX_HEAD)) => length,
        Ok(Status::Complete(_)) | Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
        // What does not even begin as a head, such as a TLS alert, is not the service's answer.
        Err(httparse::Error::Version) => {
            return Err(Error::Broken("it does not speak HTTP".into()));
        }
        Err(error) => return Err(unreadable(error)),
    };
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(unreadable)?;
    let mut response = Response::new(());
    *response.status_mut() = status;
    *response.headers_mut() = fields::collect(parsed.headers, bytes).map_err(unreadable)?;
    if parsed.version == Some(0) {
        *response.version_mut() = Version::HTTP_10;
    }
    if parsed.reason != status.canonical_reason()
        && let Ok(reason) = ReasonPhrase::try_from(parsed.reason.unwrap_or_default().as_bytes())
    {
        response.extensions_mut().insert(reason);
    }
    Ok(Some((response, length)))
}

fn framing(response: &Response<()>) -> Result<Framing, Error> {
    let headers = response.headers();
    if headers.contains_key(header::TRANSFER_ENCODING) {
        return match list(headers, &header::TRANSFER_ENCODING).last() {
            _ if response.version() == Version::HTTP_10 => {
                Err(unreadable("HTTP/1.0 has no transfer codings"))
            }
            Some(last) if last.eq_ignore_ascii_case(b"chunked") => Ok(Framing::CHUNKED),
            _ => Ok(Framing::UntilClose),
        };
    }
    let lines = headers.get_all(header::CONTENT_LENGTH).into_iter();
    let mut lengths =
        lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(fields::length);
    match lengths.next() {
        None => Ok(Framing::UntilClose),
        Some(Some(length)) if lengths.all(|other| other == Some(length)) => {
            Ok(Framing::Length(length))
        }
        Some(_) => Err(unreadable("its Content-Length is not one number")),
    }
}

fn unreadable(why: impl ToString) -> Error {
    Error::Unreadable(why.to_string())
}
