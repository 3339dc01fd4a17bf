//! The client's half of idempotency.
//!
//! A key that exists only in memory dies with the client, and the restarted client would send the
//! same work under a new one. So each key is stored with its work item before anything is sent.
//!
//! ```text
//! cargo run --example client -- queue.db http://127.0.0.1:8080/v1/charges '{"amount":4200}'
//! ```
//!
//! Kill it at any moment, and run it again without the JSON: it finishes what it had begun.

use std::{error::Error, time::Duration};

use http::{Request, Response, Uri, header};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use rusqlite::{Connection, OptionalExtension};
use tokio::{net::TcpStream, time};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TRIES: u32 = 30;
const HELD: [&str; 4] =
    ["outcome-unknown", "upstream-broken", "upstream-timeout", "record-unreadable"];
const TIMEOUT: Duration = Duration::from_secs(30);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [queue, url, new_work @ ..] = &arguments[..] else {
        return Err("usage: client QUEUE.db URL [JSON...]".into());
    };
    let (queue, url) = (Connection::open(queue)?, url.parse::<Uri>()?);
    queue.execute_batch(
        "CREATE TABLE IF NOT EXISTS work (
             key TEXT PRIMARY KEY DEFAULT (lower(hex(randomblob(16)))),
             body TEXT NOT NULL, status INTEGER, response TEXT)",
    )?;
    for body in new_work {
        queue.execute("INSERT INTO work (body) VALUES (?)", [body])?;
    }

    let next = "SELECT key, body FROM work WHERE status IS NULL ORDER BY rowid";
    while let Some((key, body)) =
        queue.query_row(next, [], |row| <(String, String)>::try_from(row)).optional()?
    {
        let response = deliver(&url, &key, &body).await?;
        let (status, text) = (response.status().as_u16(), response.body().trim());
        queue.execute(
            "UPDATE work SET status = ?, response = ? WHERE key = ?",
            (status, text, &key),
        )?;
        let replayed = response.headers().contains_key("idempotent-replayed");
        println!("key={key} status={status} replayed={replayed} {text}");
    }
    Ok(())
}

/// Sends the same key and body until there is a final answer.
async fn deliver(url: &Uri, key: &str, body: &str) -> Result<Response<String>> {
    for tries in 0..TRIES {
        let backoff = Duration::from_millis(250 << tries.min(5));
        let pause = match time::timeout(TIMEOUT, post(url, key, body)).await {
            Ok(Ok(response)) => {
                let advice: serde_json::Value =
                    serde_json::from_str(response.body()).unwrap_or_default();
                match (advice["retryable"].as_bool(), advice["retry_after"].as_u64()) {
                    (Some(true), Some(seconds)) => Duration::from_secs(seconds),
                    // An operator will settle it, and the same key then gets the answer.
                    (Some(false), _) if HELD.iter().any(|code| advice["code"] == *code) => break,
                    (None, _)
                        if response.status().is_server_error() || response.status() == 429 =>
                    {
                        backoff
                    }
                    _ => return Ok(response),
                }
            }
            // No answer says nothing about whether the work was done. That is what the key is for.
            Ok(Err(_)) | Err(_) => backoff,
        };
        eprintln!("key={key} has no final answer yet; trying again in {pause:?}");
        time::sleep(pause).await;
    }
    Err(format!("no final answer for {key}; it stays in the queue for the next run").into())
}

async fn post(url: &Uri, key: &str, body: &str) -> Result<Response<String>> {
    let authority = url.authority().ok_or("the URL has no host")?;
    let stream = TcpStream::connect((authority.host(), authority.port_u16().unwrap_or(80))).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::post(url.path_and_query().map_or("/", |target| target.as_str()))
        .header(header::HOST, authority.as_str())
        .header(header::CONTENT_TYPE, "application/json")
        .header("idempotency-key", key)
        .body(body.to_owned())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    Ok(Response::from_parts(head, String::from_utf8_lossy(&body).into_owned()))
}
