//! The ways a server may read a path, so that no spelling slips past its route.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

pub type Segments<'a> = SmallVec<[Cow<'a, [u8]>; 8]>;

/// The segments as RFC 3986 has them, decoded, without empty ones and with dots resolved.
pub fn strict(path: &str) -> Segments<'_> {
    resolve(split(path)).0
}

/// Every reading, the strict one first. A lenient server also splits at `%2F` and `\` and drops
/// `;name=value`, and a literal one takes dots for names.
pub fn readings(path: &str) -> impl Iterator<Item = Segments<'_>> {
    let mut others: Vec<Segments<'_>> = Vec::new();
    if path.bytes().any(|byte| matches!(byte, b'%' | b'\\' | b';' | b'.')) {
        others.extend(read_leniently(path).map(|(segments, _)| segments));
        others.push(split(path).filter(|segment| !segment.is_empty()).collect());
    }
    std::iter::once(strict(path)).chain(others)
}

/// Whether `..` climbs above the root in either reading.
pub fn escapes_root(path: &str) -> bool {
    resolve(split(path)).1 || read_leniently(path).is_some_and(|(_, escaped)| escaped)
}

fn split(path: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
    path.as_bytes().split(|byte| *byte == b'/').map(|segment| percent_decode(segment).into())
}

fn read_leniently(path: &str) -> Option<(Segments<'_>, bool)> {
    if !path.bytes().any(|byte| matches!(byte, b'%' | b'\\' | b';')) {
        return None;
    }
    let decoded: Vec<u8> = percent_decode(path.as_bytes()).collect();
    let segments = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    Some(resolve(segments.map(|segment| {
        segment.iter().copied().take_while(|byte| *byte != b';').collect::<Cow<'_, [u8]>>()
    })))
}

fn resolve<'a>(segments: impl Iterator<Item = Cow<'a, [u8]>>) -> (Segments<'a>, bool) {
    let (mut resolved, mut escaped) = (Segments::new(), false);
    for segment in segments {
        match &*segment {
            b"" | b"." => {}
            b".." => escaped |= resolved.pop().is_none(),
            _ => resolved.push(segment),
        }
    }
    (resolved, escaped)
}
