//! Header and trailer fields as lines, and what they say of the connection.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Version, header};
use httparse::Header;

use crate::policy::coding::list;

/// For those that the proxy adds.
const SPARE: usize = 4;

/// The values share the bytes of `source`, from which they were parsed.
pub fn collect(parsed: &[Header<'_>], source: &Bytes) -> Result<HeaderMap, http::Error> {
    let mut fields = HeaderMap::with_capacity(parsed.len() + SPARE);
    for Header { name, value } in parsed {
        let value = HeaderValue::from_maybe_shared(source.slice_ref(value))
            .or_else(|_| HeaderValue::from_bytes(&unfolded(value)))?;
        fields.append(HeaderName::from_bytes(name.as_bytes())?, value);
    }
    Ok(fields)
}

pub fn encode(bytes: &mut Vec<u8>, name: &HeaderName, value: &[u8]) {
    let name = name.as_str().as_bytes();
    bytes.reserve(name.len() + value.len() + 4);
    bytes.extend_from_slice(name);
    bytes.extend_from_slice(b": ");
    bytes.extend_from_slice(value);
    bytes.extend_from_slice(b"\r\n");
}

/// A `Content-Length`. Rust's own parser would take a `+` too.
pub fn length(text: &[u8]) -> Option<u64> {
    let digits = Some(text.trim_ascii()).filter(|text| text.iter().all(u8::is_ascii_digit))?;
    str::from_utf8(digits).ok()?.parse::<i64>().ok()?.try_into().ok()
}

pub fn has_word(headers: &HeaderMap, name: &HeaderName, word: &[u8]) -> bool {
    list(headers, name).any(|said| said.eq_ignore_ascii_case(word))
}

/// Section 9.3.
pub fn keep_alive(version: Version, headers: &HeaderMap) -> bool {
    let says = |word| has_word(headers, &header::CONNECTION, word);
    !says(b"close") && (version == Version::HTTP_11 || says(b"keep-alive"))
}

/// Section 5.2.
fn unfolded(value: &[u8]) -> Vec<u8> {
    let lines: Vec<_> = value.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).collect();
    lines.join(&b' ')
}
