//! The canonical form of a multipart body (RFC 2046 section 5.1), which has no boundary in it.

use memchr::memmem;
use mime::Mime;

use super::form::{MAX_FIELDS, list_name};
use crate::policy::digest::Digest;

const MAX_HEADERS: usize = 16;

struct Part<'a> {
    /// Names in lower case, sorted.
    headers: Vec<(String, &'a [u8])>,
    /// The form field that this part holds, or nothing.
    name: &'a [u8],
    content: &'a [u8],
}

/// Adds the parts. False, with nothing added, if `body` is not well-formed.
pub fn add(digest: &mut Digest, media: &Mime, body: &[u8]) -> bool {
    let Some(mut parts) = parse(media, body) else { return false };
    if media.subtype() == mime::FORM_DATA {
        parts.sort_by_key(|part| list_name(part.name));
    }
    digest.field("multipart").field(media.subtype().as_str()).count(parts.len());
    for part in parts {
        digest.count(part.headers.len());
        for (name, value) in part.headers {
            digest.field(name).field(value);
        }
        digest.field(part.content);
    }
    true
}

pub fn each_field(media: &Mime, body: &[u8], name: &str, visit: impl FnMut(&[u8])) {
    let parts = parse(media, body).unwrap_or_default().into_iter();
    parts.filter(|part| part.name == name.as_bytes()).map(|part| part.content).for_each(visit);
}

fn parse<'a>(media: &Mime, body: &'a [u8]) -> Option<Vec<Part<'a>>> {
    let delimiter = format!("\r\n--{}", media.get_param(mime::BOUNDARY)?);
    let finder = memmem::Finder::new(&delimiter);
    // A preamble or an epilogue with text in it might mean something to the upstream.
    let mut rest = body.trim_ascii_start().strip_prefix(delimiter.trim_start().as_bytes())?;
    let mut parts = Vec::new();
    while parts.len() <= MAX_FIELDS {
        if let Some(epilogue) = rest.strip_prefix(b"--") {
            return epilogue.trim_ascii().is_empty().then_some(parts);
        }
        rest = rest.strip_prefix(b"\r\n")?;
        let end = finder.find(rest)?;
        parts.push(part(&rest[..end])?);
        rest = &rest[end + delimiter.len()..];
    }
    None
}

fn part(bytes: &[u8]) -> Option<Part<'_>> {
    let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let httparse::Status::Complete((length, parsed)) =
        httparse::parse_headers(bytes, &mut slots).ok()?
    else {
        return None;
    };
    let mut headers: Vec<_> =
        parsed.iter().map(|header| (header.name.to_ascii_lowercase(), header.value)).collect();
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    let disposition = headers.iter().find(|(name, _)| name == "content-disposition");
    let name = disposition.and_then(|(_, value)| field_name(value)).unwrap_or_default();
    Some(Part { headers, name, content: &bytes[length..] })
}

fn field_name(disposition: &[u8]) -> Option<&[u8]> {
    let mut parameters = disposition.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
    let name = parameters.find_map(|parameter| parameter.strip_prefix(b"name="))?;
    let unquoted = name.strip_prefix(b"\"").map(|name| name.strip_suffix(b"\"").unwrap_or(name));
    Some(unquoted.unwrap_or(name))
}
