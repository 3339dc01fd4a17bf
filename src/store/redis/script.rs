//! Operations as script calls, and what their replies mean.

use std::{sync::LazyLock, time::Duration};

use redis::{Cmd, Value};

use crate::{
    policy::transition::{Operation, Reply},
    store::{Error, codec},
};

struct Script {
    source: &'static str,
    digest: String,
}

macro_rules! script {
    ($shebang:literal $(, $file:literal)+) => {
        LazyLock::new(|| {
            let source = concat!($shebang $(, include_str!(concat!("scripts/", $file, ".lua")))+);
            Script { source, digest: redis::Script::new(source).get_hash().into() }
        })
    };
}

static CLAIM: LazyLock<Script> = script!("", "fetch", "claim_usual", "record", "claim");
static READ: LazyLock<Script> = script!("", "fetch", "record", "read");
// A full Redis must still let a call that is under way finish.
static COMPLETE: LazyLock<Script> =
    script!("#!lua flags=allow-oom\n", "fetch", "complete_usual", "record", "complete");
static CHANGE: LazyLock<Script> = script!("#!lua flags=allow-oom\n", "fetch", "record", "change");

#[derive(Clone, Copy)]
pub enum Call {
    ByDigest,
    /// For a server that does not have the script yet, or any more.
    WithSource,
}

pub fn command(operation: &Operation, key: &[u8], call: Call) -> Cmd {
    let start = |script: &Script, content: usize| {
        let mut command = Cmd::with_capacity(8, 256 + content);
        match call {
            Call::ByDigest => command.arg("EVALSHA").arg(&script.digest),
            Call::WithSource => command.arg("EVAL").arg(script.source),
        };
        command.arg("1").arg(key);
        command
    };
    let change = |name: &str, token: &[u8]| {
        let mut command = start(&CHANGE, 0);
        command.arg(name).arg(token);
        command
    };
    let mut command;
    match operation {
        Operation::Claim { record, takeover } => {
            command = start(&CLAIM, record.content.len());
            command.arg(codec::encode(record)).arg(millis(record.ttl)).arg(takeover.map(millis));
        }
        Operation::Complete(result) => {
            command = start(&COMPLETE, result.content.len());
            command.arg(codec::encode(result)).arg(millis(result.ttl));
        }
        Operation::Read(limit) => {
            command = start(&READ, 0);
            command.arg(limit);
        }
        Operation::Renew { token, lease } => {
            command = change("renew", &token.0);
            command.arg(millis(*lease));
        }
        Operation::Release(token) => command = change("release", &token.0),
        Operation::Withdraw(token) => command = change("withdraw", &token.0),
        Operation::Abandon(token) => command = change("abandon", &token.0),
        Operation::Discard => command = change("discard", b""),
        Operation::Overrule { token, state, result } => {
            command = change("overrule", &token.0);
            command.arg(state.name());
            command.arg(result.as_ref().map(|result| (codec::encode(result), millis(result.ttl))));
        }
    }
    command
}

pub fn reply(value: Value) -> Result<Reply, Error> {
    let unexpected =
        || Error::InDoubt("Redis gave a reply that the script cannot have made".into());
    match value {
        Value::Int(0) => Ok(Reply::Applied),
        Value::Int(-1) => Ok(Reply::Refused),
        Value::Int(-2) => Err(Error::Unreadable("it is damaged, or a newer onceward wrote it")),
        Value::Int(won) => Ok(Reply::Won { attempt: won.try_into().map_err(|_| unexpected())? }),
        Value::Array(parts) => match <[Value; 3]>::try_from(parts) {
            Ok([Value::Int(ttl @ 0..), Value::Int(size @ 0..), Value::BulkString(value)]) => {
                let ttl = Duration::from_millis(ttl as u64);
                codec::decode(value.into(), size as usize, ttl).map(Reply::Found)
            }
            _ => Err(unexpected()),
        },
        _ => Err(unexpected()),
    }
}

/// How the value begins, if this was a write that a failover must not forget.
pub fn signature(operation: &Operation, reply: &Reply) -> Option<[u8; 37]> {
    match (operation, reply) {
        (Operation::Claim { record, .. }, Reply::Won { .. })
        | (Operation::Complete(record), Reply::Applied)
        | (Operation::Overrule { result: Some(record), .. }, Reply::Applied) => {
            Some(codec::signature(record))
        }
        _ => None,
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
