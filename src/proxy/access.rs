//! The access log: one JSON object a line on standard output, written by a thread of its own.

use std::{
    io::{self, BufWriter, Write},
    sync::{Arc, mpsc},
    time::{Duration, Instant, SystemTime},
};

use http::{Method, request::Parts};
use prometheus::IntCounter;
use serde_json::json;

use super::table::ActiveRoute;
use crate::{
    meter::{Meter, Share},
    metrics::Outcome,
    policy::{identity::RecordId, key::Key},
    text,
};

/// When the output is this far behind, lines are dropped so that requests never wait for it.
const MAX_QUEUED: usize = 1 << 14;

/// What is learnt about a request on its way. The path is left out: it may hold secrets.
pub struct Entry {
    started: Instant,
    method: Method,
    trace_id: Option<[u8; 16]>,
    pub key: Option<Key>,
    pub attempt: Option<u32>,
    /// Absent if the client left before there was a response.
    pub status: Option<u16>,
    pub code: Option<&'static str>,
}

impl Entry {
    pub fn new(head: &Parts) -> Self {
        // W3C Trace Context: version, trace id, parent id and flags, joined by dashes.
        let trace_id = head.headers.get("traceparent").and_then(|value| {
            hex::FromHex::from_hex(value.as_bytes().split(|byte| *byte == b'-').nth(1)?).ok()
        });
        let (started, method) = (Instant::now(), head.method.clone());
        Self { started, method, trace_id, key: None, attempt: None, status: None, code: None }
    }
}

struct Line {
    entry: Box<Entry>,
    route: Arc<ActiveRoute>,
    outcome: Outcome,
    record: Option<RecordId>,
    at: SystemTime,
    took: Duration,
    _queued: Share,
}

pub struct AccessLog {
    lines: mpsc::Sender<Line>,
    queued: Meter,
    dropped: IntCounter,
}

impl AccessLog {
    pub fn start(dropped: IntCounter) -> io::Result<Self> {
        let (lines, inbox) = mpsc::channel::<Line>();
        std::thread::Builder::new().name("access-log".into()).spawn(move || {
            let mut out = BufWriter::with_capacity(64 << 10, io::stdout());
            while let Ok(first) = inbox.recv() {
                let batch: Vec<_> = [first].into_iter().chain(inbox.try_iter().take(255)).collect();
                // With the output closed there is nowhere to complain, and the proxy must go on.
                _ = batch.iter().try_for_each(|line| writeln!(out, "{}", line.render()));
                _ = out.flush();
            }
        })?;
        Ok(Self { lines, queued: Meter::new(MAX_QUEUED), dropped })
    }

    pub fn write(
        &self,
        entry: Box<Entry>,
        route: Arc<ActiveRoute>,
        outcome: Outcome,
        record: Option<RecordId>,
    ) {
        let Some(_queued) = self.queued.take(1) else { return self.dropped.inc() };
        let (at, took) = (SystemTime::now(), entry.started.elapsed());
        _ = self.lines.send(Line { entry, route, outcome, record, at, took, _queued });
    }

    pub async fn written(&self) {
        while self.queued.used() > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Line {
    fn render(&self) -> String {
        let entry = &self.entry;
        text::inert_json(&json!({
            "time": humantime::format_rfc3339_millis(self.at).to_string(),
            "route": self.route.name,
            "method": entry.method.as_str(),
            "outcome": Outcome::NAMES[self.outcome as usize],
            "status": entry.status,
            "code": entry.code,
            "ms": self.took.as_micros() as f64 / 1000.0,
            "key": entry.key.as_ref().map(Key::to_string),
            "record": self.record.map(|id| id.to_string()),
            "attempt": entry.attempt,
            "trace_id": entry.trace_id.map(hex::encode),
        }))
    }
}
