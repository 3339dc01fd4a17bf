//! A response as it is recorded and replayed.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, StatusCode, header};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// `None` if it was too large to keep.
    pub body: Option<Bytes>,
    pub trailers: HeaderMap,
}

impl Answer {
    /// Whether a field belongs in the record. Each sending of a response has its own date and
    /// length, and of one that was not kept, a retry is told only the location.
    pub fn stores(&self, name: &HeaderName, omit: &[HeaderName]) -> bool {
        let wanted = match self.body {
            Some(_) => name != header::DATE && name != header::CONTENT_LENGTH,
            None => name == header::LOCATION,
        };
        wanted && !omit.contains(name)
    }
}
