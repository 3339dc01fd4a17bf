//! The Redis protocol (RESP2): commands out, values in.

use std::time::Duration;

use redis::{ServerError, Value};

/// `CLUSTER SLOTS` nests four deep, and no other reply that we ask for nests as far.
const MAX_DEPTH: usize = 8;

/// Commands that travel in one write. Each gets one reply, in order.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    commands: usize,
}

impl Batch {
    /// With room for a few short commands and `payload` more bytes.
    pub fn with_room(payload: usize) -> Self {
        Self { bytes: Vec::with_capacity(512 + payload), commands: 0 }
    }

    pub fn of(words: &[&str]) -> Self {
        let mut batch = Self::default();
        batch.push(&words.iter().map(|word| word.as_bytes()).collect::<Vec<_>>());
        batch
    }

    pub fn push(&mut self, words: &[&[u8]]) {
        self.commands += 1;
        self.header(b'*', words.len());
        for word in words {
            self.header(b'$', word.len());
            self.bytes.extend_from_slice(word);
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub fn commands(&self) -> usize {
        self.commands
    }

    fn header(&mut self, kind: u8, length: usize) {
        self.bytes.push(kind);
        self.bytes.extend(itoa::Buffer::new().format(length).bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }
}

/// How the node that a command goes to stands to the key's slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Owned,
    Importing,
}

impl Slot {
    /// Adds what must come before each command.
    pub fn announce(self, batch: &mut Batch) {
        if self == Self::Importing {
            batch.push(&[b"ASKING"]);
        }
    }
}

/// A duration as a word of a command.
pub fn millis(duration: Duration) -> Vec<u8> {
    itoa::Buffer::new().format(duration.as_millis() as u64).into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// More bytes may make it a value.
    Incomplete,
    Malformed,
}

/// The value that `bytes` begin with, and what follows it.
pub fn value(bytes: &[u8]) -> Result<(Value, &[u8]), Error> {
    nested(bytes, MAX_DEPTH)
}

fn nested(bytes: &[u8], depth: usize) -> Result<(Value, &[u8]), Error> {
    let end = bytes.iter().position(|byte| *byte == b'\n').ok_or(Error::Incomplete)?;
    let (line, mut rest) = bytes.split_at(end + 1);
    let [kind, text @ .., b'\r', b'\n'] = line else { return Err(Error::Malformed) };
    let value = match (kind, text) {
        (b'+', b"OK") => Value::Okay,
        (b'+' | b'-', _) => redis::parse_redis_value(line).map_err(|_| Error::Malformed)?,
        (b':', _) => Value::Int(number(text)?),
        (b'$' | b'*', b"-1") => Value::Nil,
        (b'$', _) => {
            let content;
            (content, rest) = rest.split_at_checked(number(text)?).ok_or(Error::Incomplete)?;
            rest = match rest {
                [b'\r', b'\n', rest @ ..] => rest,
                [] | [b'\r'] => return Err(Error::Incomplete),
                _ => return Err(Error::Malformed),
            };
            Value::BulkString(content.to_vec())
        }
        (b'*', _) if depth > 0 => {
            let mut items = Vec::new();
            for _ in 0..number::<usize>(text)? {
                let item;
                (item, rest) = nested(rest, depth - 1)?;
                items.push(item);
            }
            Value::Array(items)
        }
        _ => return Err(Error::Malformed),
    };
    Ok((value, rest))
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Result<T, Error> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Error::Malformed)
}

/// An unknown command is echoed with its arguments, which may hold a response or a password.
pub fn explain(refusal: &ServerError) -> String {
    let details = refusal.details().unwrap_or_default().split(", with args").next();
    format!("{} {}", refusal.code(), details.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_of_any_length_is_announced_with_it() {
        for word in (0..1100).map(|length| "w".repeat(length)) {
            let expected = format!("*1\r\n${}\r\n{word}\r\n", word.len());
            assert_eq!(Batch::of(&[&word]).into_bytes(), expected.as_bytes());
        }
    }
}
