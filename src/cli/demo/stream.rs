//! The demo's second story: a completion that is cut off, and followed.

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::{sync::watch, time::sleep};

use crate::{
    cli::{
        remote::Remote,
        report::{Failure, say},
    },
    message::{
        body::{Body, BoxError, respond},
        handler::{Handler, Peer},
    },
};

const TEXT: &str = "A retry that comes while the model is still writing gets the text so far at once, and the rest as it is written.";
const CUT_AFTER: usize = 6;

/// Each request is one more completion, which takes twice `delay`.
pub struct Model {
    delay: Duration,
    completions: watch::Sender<u64>,
}

impl Model {
    pub fn new(delay: Duration) -> Self {
        Self { delay, completions: watch::Sender::default() }
    }
}

impl Handler for Model {
    async fn handle(&self, _: Request<Body>, _: &Arc<Peer>) -> Response<Body> {
        self.completions.send_modify(|count| *count += 1);
        let pause = 2 * self.delay / TEXT.split(' ').count() as u32;
        let words = stream::unfold(TEXT.split_inclusive(' '), move |mut words| async move {
            let word = Frame::data(Bytes::from_static(words.next()?.as_bytes()));
            sleep(pause).await;
            Some((Ok::<_, BoxError>(word), words))
        });
        respond(StatusCode::OK, "text/plain", Body::stream(StreamBody::new(words)))
    }
}

pub async fn story(client: &Remote, key: &str, model: &Model) -> Result<(), Failure> {
    say(
        "A model writes a completion word by word. onceward is in front of it, with follow = true.\n",
    );
    say(format_args!("1. A client asks for one with Idempotency-Key: {key}"));
    read(client, key, CUT_AFTER).await?;
    say("   It loses its connection. The model goes on writing.\n");
    sleep(model.delay / 2).await;
    say("2. It retries with the same key");
    read(client, key, usize::MAX).await?;
    say(format_args!("\nRequests sent: 2. Completions paid for: {}.", *model.completions.borrow()));
    Ok(())
}

/// Shows the response as it comes, and hangs up after so many words.
async fn read(client: &Remote, key: &str, most: usize) -> Result<(), Failure> {
    let mut response = client
        .open(Request::post("/v1/completions").header("idempotency-key", key), String::new())
        .await?;
    let replayed = if response.headers().contains_key("idempotent-replayed") {
        ", Idempotent-Replayed: true"
    } else {
        ""
    };
    let show = |text: &str| _ = write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush());
    show(&format!("   {}{replayed}\n   ", response.status()));
    let mut words = 0;
    while words < most
        && let Some(frame) = response.frame().await
    {
        let frame =
            frame.map_err(|error| Failure::Runtime(format!("the stream broke: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        words += data.iter().filter(|byte| **byte == b' ').count();
        show(&String::from_utf8_lossy(&data));
    }
    show("\n");
    Ok(())
}
