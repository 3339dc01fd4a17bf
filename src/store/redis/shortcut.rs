//! A claim without a script. For a new key, a replay or a conflict, bare commands cost Redis much
//! less than Lua does. Whatever they leave open goes to `claim.lua`.

use std::time::Duration;

use redis::Value;

use super::wire::{Batch, millis};
use crate::{
    policy::{
        record::{Record, Stage, State},
        transition::{self, Change, Operation, Reply},
    },
    store::{FIRST_READ, codec},
};

/// The claim is the `SET`. The rest says what was in its way.
pub fn commands(record: &Record, key: &[u8]) -> Batch {
    let mut batch = Batch::with_room(record.content.len());
    batch.push(&[b"SET", key, &codec::encode(record), b"NX", b"PX", &millis(record.ttl)]);
    batch.push(&[b"GETRANGE", key, b"0", itoa::Buffer::new().format(FIRST_READ - 1).as_bytes()]);
    batch.push(&[b"STRLEN", key]);
    batch.push(&[b"PTTL", key]);
    batch
}

/// `None` if nothing was written, and only the script can decide.
pub fn reply(claim: &Operation, replies: Vec<Value>) -> Option<Reply> {
    use Value::{BulkString, Int, Nil, Okay};
    let (value, size, ttl) = match <[Value; 4]>::try_from(replies).ok()? {
        [Okay, ..] => return Some(Reply::Won { attempt: 1 }),
        [Nil, BulkString(value), Int(size @ 0..), Int(ttl @ 0..)] => (value, size as usize, ttl),
        _ => return None,
    };
    // Another client's write can come between the three reads. Then the size may not fit the value,
    // or a call that has just finished may look as if its lease had run out.
    if value.len() != size.min(FIRST_READ) {
        return None;
    }
    let found = codec::decode(value.into(), size, Duration::from_millis(ttl as u64)).ok()?;
    if found.stage == Stage::Live && found.state() != Some(State::Running) {
        return None;
    }
    match transition::apply(claim, Some(found)) {
        (Change::Keep, reply @ Reply::Found(_)) => Some(reply),
        _ => None,
    }
}
