//! Where a body ends, and which of the bytes up to there are its own.

use std::io;

use bytes::{Buf, Bytes};
use httparse::{EMPTY_HEADER, Status};
use hyper::body::Frame;

use super::{fields, has_new_line};

const MAX_TRAILERS: usize = 100;

/// What comes next. A bare number counts the bytes that are left, and `seen` those that have been
/// searched for the text's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    UntilClose,
    ChunkSize { seen: usize },
    Chunk(u64),
    Trailers { seen: usize },
}

impl Framing {
    pub const CHUNKED: Self = Self::ChunkSize { seen: 0 };

    pub fn left(self) -> Option<u64> {
        if let Self::Length(left) = self { Some(left) } else { None }
    }

    /// Takes a frame from the front of `unread`. `None` at the end, or if that takes more bytes.
    /// `max_text` is the most that a chunk's size line, or all the trailers, may take.
    pub fn take(
        &mut self,
        unread: &mut Bytes,
        max_text: usize,
    ) -> io::Result<Option<Frame<Bytes>>> {
        while !unread.is_empty() {
            let text = &unread[..unread.len().min(max_text)];
            let (used, next) = match self {
                Self::Length(0) => break,
                Self::Chunk(0) => match text {
                    [b'\r', b'\n', ..] => (2, Self::CHUNKED),
                    [b'\r'] => break,
                    _ => return Err(malformed("a chunk is longer than declared")),
                },
                Self::Length(left) | Self::Chunk(left) => {
                    let data = unread.split_to((*left).min(unread.len() as u64) as usize);
                    *left -= data.len() as u64;
                    return Ok(Some(Frame::data(data)));
                }
                Self::UntilClose => return Ok(Some(Frame::data(std::mem::take(unread)))),
                // httparse takes only 16 digits.
                Self::ChunkSize { .. } if text.starts_with(b"00") => (1, Self::CHUNKED),
                Self::ChunkSize { seen } | Self::Trailers { seen }
                    if text.len() < max_text && !has_new_line(text, *seen) =>
                {
                    *seen = text.len();
                    break;
                }
                Self::ChunkSize { seen } => match httparse::parse_chunk_size(text) {
                    Ok(Status::Partial) if text.len() < max_text && !text.contains(&b'\n') => {
                        *seen = text.len();
                        break;
                    }
                    Ok(Status::Complete((used, size))) if is_one_size(&text[..used]) => (
                        used,
                        if size == 0 { Self::Trailers { seen: 0 } } else { Self::Chunk(size) },
                    ),
                    _ => return Err(malformed("a chunk has no valid size")),
                },
                Self::Trailers { .. } => return self.take_trailers(unread, max_text),
            };
            unread.advance(used);
            *self = next;
        }
        Ok(None)
    }

    /// The connection has ended.
    pub fn close(&mut self) -> io::Result<()> {
        if *self != Self::UntilClose {
            let why = "it closed the connection before the body's end";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, why));
        }
        *self = Self::Length(0);
        Ok(())
    }

    fn take_trailers(
        &mut self,
        unread: &mut Bytes,
        max_text: usize,
    ) -> io::Result<Option<Frame<Bytes>>> {
        let text = unread.slice(..unread.len().min(max_text));
        match httparse::parse_headers(&text, &mut [EMPTY_HEADER; MAX_TRAILERS]) {
            Ok(Status::Partial) if text.len() < max_text => {
                *self = Self::Trailers { seen: text.len() };
                Ok(None)
            }
            Ok(Status::Complete((used, parsed))) if !has_bare_line_feed(&text[..used]) => {
                let trailers = fields::collect(parsed, &text).map_err(io::Error::other)?;
                unread.advance(used);
                *self = Self::Length(0);
                Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)))
            }
            _ => Err(malformed("the trailers are malformed or too large")),
        }
    }
}

/// httparse would read an empty line as the last chunk, and read on over a bare line feed.
fn is_one_size(line: &[u8]) -> bool {
    matches!(line, [first, rest @ .., b'\n'] if first.is_ascii_hexdigit() && !rest.contains(&b'\n'))
}

/// Parsers disagree on whether that ends a line, and so on where the next message begins.
fn has_bare_line_feed(text: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', text).any(|at| !text[..at].ends_with(b"\r"))
}

fn malformed(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
