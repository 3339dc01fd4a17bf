//! What HTTP/1 requests and responses have in common on the wire (RFC 9112).

pub mod fields;
pub mod framing;
pub mod outgoing;

use std::{
    cell::RefCell,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};

thread_local! {
    /// All reads go through it, so a connection that waits holds no buffer.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 << 10]);
}

/// Adds what has arrived to `unread`. False at the connection's end.
pub fn poll_more(
    io: &mut (impl AsyncRead + Unpin),
    unread: &mut Bytes,
    cx: &mut Context<'_>,
) -> Poll<io::Result<bool>> {
    SCRATCH.with_borrow_mut(|scratch| {
        let mut read = ReadBuf::new(scratch);
        ready!(Pin::new(io).poll_read(cx, &mut read))?;
        *unread = appended(std::mem::take(unread), read.filled());
        Poll::Ready(Ok(!read.filled().is_empty()))
    })
}

/// Whether text is worth parsing again, now that it has grown from `seen` bytes. What trickles in is
/// parsed once for each line, and not for each byte.
pub fn has_new_line(unread: &[u8], seen: usize) -> bool {
    seen == 0 || unread[seen..].contains(&b'\n')
}

fn appended(bytes: Bytes, more: &[u8]) -> Bytes {
    if bytes.is_empty() {
        return Bytes::copy_from_slice(more);
    }
    let mut joined = BytesMut::from(bytes);
    joined.extend_from_slice(more);
    joined.freeze()
}
