//! hyper's server is the judge: for the same bytes, a handler must see the same requests, and the client
//! the same responses.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, ext::ReasonPhrase, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use proptest::prelude::*;
use tokio::{
    io::{AsyncReadExt, DuplexStream, duplex},
    time::timeout,
};

use super::*;
use crate::{limits::meter::Meter, server::settings::Settings, workers::Workers};

const MAX_HEADER: usize = 8 << 10;

/// Notes each request, and answers as its path says.
#[derive(Default)]
struct Witness(Mutex<Vec<String>>);

impl Witness {
    async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        if head.uri == "/unread" {
            return Response::new(Body::default());
        }
        let body =
            body.collect().await.ok().map(|body| (body.trailers().cloned(), body.to_bytes()));
        let mut fields: Vec<_> = head.headers.iter().map(|field| format!("{field:?}")).collect();
        fields.sort();
        let (method, uri, version) = (head.method, head.uri, head.version);
        self.0.lock().push(format!("{method} {uri} {version:?} {fields:?} {body:?}"));

        let stream = |last: Result<Frame<Bytes>, io::Error>| {
            let data = ["ab", "", "c"].map(|text| Ok(Frame::data(text.into())));
            Body::stream(StreamBody::new(futures_util::stream::iter(
                data.into_iter().chain([last]),
            )))
        };
        let names = ["sum", "host", "unannounced"].map(|name| (name.parse().unwrap(), 1.into()));
        let trailers = Ok(Frame::trailers(HeaderMap::from_iter(names)));
        let (response, whole) = (Response::builder(), || Body::from("abc".to_owned()));
        let response = match uri.path() {
            "/stream" => response.header("trailer", "sum, host").body(stream(trailers)),
            "/declared" => response.header("content-length", 3).body(stream(trailers)),
            "/broken" => response.body(stream(Err(io::ErrorKind::Other.into()))),
            "/large" => response.body("a".repeat(20_000).into()),
            "/never" => return std::future::pending().await,
            "/none" => response.status(204).body(Body::default()),
            "/same" => response.status(304).header("content-length", 3).body(Body::default()),
            "/empty" => response.header("date", "then").body(Body::default()),
            "/odd" => {
                response.status(299).extension(ReasonPhrase::from_static(b"Odd")).body(whole())
            }
            _ => response.header("a", "1").header("a", "2").body(whole()),
        };
        response.unwrap()
    }
}

impl Handler for Witness {
    async fn handle(&self, request: Request<Body>, _: &Arc<Peer>) -> Response<Body> {
        self.answer(request).await
    }
}

async fn ours(witness: Arc<Witness>, io: DuplexStream) {
    let address = ([127, 0, 0, 1], 1).into();
    let settings = Settings { max_header: MAX_HEADER, ..Settings::new(address) };
    let (leaving, closing) = Default::default();
    let port = Port { settings, workers: Workers::here(), leaving, closing };
    let _shares = (Meter::unlimited().nothing(), None);
    let peer = Arc::new(Peer { address, ip: 1.into(), tls: false, surplus: false, _shares });
    _ = Connection::new(&port, Watched::new(Box::new(io)), &peer).serve(&*witness).await;
}

async fn hypers(witness: Arc<Witness>, io: DuplexStream) {
    let service = service_fn(async |request: Request<hyper::body::Incoming>| {
        Ok::<_, Infallible>(witness.answer(request.map(Body::stream)).await)
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    _ = builder.max_header_size(MAX_HEADER).serve_connection(TokioIo::new(io), service).await;
}

#[derive(Debug, PartialEq)]
struct Talk {
    requests: Vec<String>,
    heard: String,
    is_closed: bool,
}

/// Sends `text` in pieces of `size`, and listens until nothing more happens.
fn talk<F: Future<Output = ()>>(
    server: fn(Arc<Witness>, DuplexStream) -> F,
    text: &str,
    size: usize,
) -> Talk {
    let (witness, (near, far), mut heard) = (Arc::<Witness>::default(), duplex(size), Vec::new());
    let (mut reader, mut writer) = tokio::io::split(near);
    let all = async {
        tokio::join!(
            server(witness.clone(), far),
            writer.write_all(text.as_bytes()),
            reader.read_to_end(&mut heard)
        )
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let is_closed = runtime.block_on(async { timeout(Duration::from_secs(1), all).await.is_ok() });
    let requests = std::mem::take(&mut *witness.0.lock());
    Talk { requests, heard: plain(&String::from_utf8(heard).unwrap()), is_closed }
}

/// Without the time, and with the lines of each head in one order. hyper promises to keep a connection
/// alive even if only a close can end the body, and refuses in the version of the request before.
fn plain(heard: &str) -> String {
    let heard = heard.replace("1.0 400 Bad Request", "1.1 400 Bad Request\r\nconnection: close");
    let part = |part: &str| {
        let date = |line| if str::ends_with(line, " GMT") { "date: now" } else { line };
        let mut lines: Vec<_> = part.split("\r\n").map(date).collect();
        if !part.contains("content-length") {
            lines.retain(|line| *line != "connection: keep-alive");
        }
        let status = lines.iter().rposition(|line| line.contains("HTTP/1."));
        status.into_iter().for_each(|status| lines[status + 1..].sort());
        lines.join("|")
    };
    heard.split("\r\n\r\n").map(part).collect::<Vec<_>>().join("||")
}

const LINE: &str = concat!(
    r"(\r\n|\n|||||)(GET|GET|POST|POST|POST|HEAD|HEAD|PURGE) ",
    r"(/|/a\?b|http://a/|\*|/stream|/stream|/declared|/large|/none|/same|/empty|/odd) ",
    r"HTTP/1\.[11110]\r?\n",
);
const FIELDS: &str = concat!(
    r"((a: b|A:c |a:|cookie: é|te: trailers|te: trailers|connection: keep-alive",
    r"|connection: Keep-Alive, a|connection: a, Close)\r?\n){0,3}",
);
const BODIES: [&str; 3] = [
    r"\r?\n",
    r"content-length: 3\r\n(Content-Length: 3\r\n)?\r\n[a\r\n]{3}",
    concat!(
        r"(content-length: 3\r\n|||)transfer-encoding: (chunked|Chunked|gzip, chunked)\r\n\r\n",
        r"((1|01|000000000000000001|1;a=b|1 )\r\n[a\n]\r\n|A\r\n0123456789\r\n){0,3}",
        r"(0|00|0;a)\r\n((a: b|c:d)\r\n){0,2}\r\n",
    ),
];
/// What parsers have been known to disagree on.
const DOUBTFUL: [&str; 3] = [
    r"(GET|G\(T|) {1,2}(/|/a b|/\x7f|a:b:c|) {1,2}(HTTP/1\.1|HTTP/1\.2|http/1\.1|)\r\n((a : b|a: b\r\n c| a: b|a|: b|a: \x00|a: b\rc)\r\n)?\r\n",
    concat!(
        r"POST / HTTP/1\.[110]\r\n(content-length: (0|3|03|3, 3|\+3|-1|0x3|a||18446744073709551616)\r\n){0,2}",
        r"(transfer-encoding: (chunked|chunked,|chunked, gzip|xchunked|identity|)\r\n){0,2}\r\n0\r\n\r\n",
    ),
    concat!(
        r"POST / HTTP/1\.1\r\ntransfer-encoding: chunked\r\n\r\n",
        r"((1|1|1|1;a\nb|1;a\rb| 1|1 1|\+1|0x1|2|g||10000000000000001)(\r\n|\r\n|\r\n|\n)a(\r\n|\r\n|\r\n|\n|))?",
        r"0(\r\n|\r\n|\n)((a: b|a : b|no colon)(\r\n|\r\n|\n))?(\r\n|\r\n|\n)",
    ),
];
const NEXT: &str = "GET /next HTTP/1.1\r\n\r\n";

fn request() -> impl Strategy<Value = String> {
    (LINE, FIELDS, prop_oneof![BODIES[0], BODIES[1], BODIES[2]])
        .prop_map(|(line, fields, body)| [line, fields, body].concat())
}

fn size() -> impl Strategy<Value = usize> {
    prop_oneof![1..8_usize, Just(1 << 16)]
}

proptest! {
    #![proptest_config(crate::cases::seeded(1500))]

    #[test]
    fn requests_are_served_as_hyper_serves_them_however_they_are_split(
        requests in prop::collection::vec(request(), 1..4),
        size in size(),
    ) {
        let text = requests.concat();
        prop_assert_eq!(talk(ours, &text, size), talk(hypers, &text, 1 << 16), "{:?}", text);
    }

    #[test]
    fn what_is_doubtful_is_taken_or_refused_as_by_hyper(
        request in prop_oneof![DOUBTFUL[0], DOUBTFUL[1], DOUBTFUL[2]],
        size in size(),
    ) {
        let text = request + NEXT;
        let [ours, hypers] = [talk(ours, &text, size), talk(hypers, &text, 1 << 16)];
        prop_assert_eq!((ours.requests, ours.is_closed), (hypers.requests, hypers.is_closed), "{:?}", text);
        prop_assert_eq!(ours.heard.get(..12), hypers.heard.get(..12), "{:?}", text);
    }
}

#[test]
fn what_is_over_a_limit_is_refused_without_waiting_for_its_end() {
    let (long, many) = ("a".repeat(MAX_HEADER), "a: b\r\n".repeat(101));
    for head in [format!("GET /{long}"), format!("GET / HTTP/1.1\r\n{many}")] {
        for size in [1, 1 << 16] {
            let Talk { requests, heard, is_closed } = talk(ours, &head, size);
            assert_eq!((requests.len(), &heard[..12], is_closed), (0, "HTTP/1.1 431", true));
        }
    }
    for body in [format!("1;{long}"), format!("0\r\na: {long}"), format!("0\r\n{many}")] {
        let text = format!("POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{body}");
        let Talk { requests, is_closed, .. } = talk(ours, &text, 512);
        assert!(requests[0].ends_with(" None") && is_closed, "{requests:?}");
    }
}

#[test]
fn a_client_that_holds_its_body_back_is_asked_for_it_only_if_it_is_read() {
    let head =
        |path| format!("POST {path} HTTP/1.1\r\nexpect: 100-Continue\r\ncontent-length: 1\r\n\r\n");
    let asked = talk(ours, &head("/"), 64);
    assert_eq!((asked.heard.as_str(), asked.is_closed), ("HTTP/1.1 100 Continue||", false));
    let refused = talk(ours, &head("/unread"), 64);
    assert!(refused.heard.starts_with("HTTP/1.1 200 OK|connection: close|") && refused.is_closed);
}

#[test]
fn a_body_that_is_left_unread_is_never_taken_for_a_request() {
    let text = format!("POST /unread HTTP/1.1\r\ncontent-length: {}\r\n\r\n{NEXT}", NEXT.len());
    for size in 1..=text.len() {
        let Talk { requests, heard, .. } = talk(ours, &text, size);
        assert_eq!((requests.len(), heard.matches("HTTP/1.1 200").count()), (0, 1), "{size}");
    }
}

#[test]
fn a_response_that_breaks_off_arrives_as_far_as_it_came() {
    let Talk { heard, is_closed, .. } =
        talk(ours, &format!("GET /broken HTTP/1.1\r\n\r\n{NEXT}"), 8);
    assert!(heard.ends_with("chunked||2|ab|1|c|") && is_closed, "{heard}");
}

/// Sends `parts` with a pause between them, and hangs up right behind the last.
async fn hang_up_after(parts: &[&str]) -> Vec<String> {
    let (witness, (mut near, far)) = (Arc::<Witness>::default(), duplex(1 << 16));
    let serving = tokio::spawn(ours(witness.clone(), far));
    for part in parts {
        tokio::time::sleep(Duration::from_secs(1)).await;
        near.write_all(part.as_bytes()).await.unwrap();
    }
    drop(near);
    timeout(Duration::from_secs(1), serving).await.expect("the hang-up is noticed").unwrap();
    std::mem::take(&mut *witness.0.lock())
}

#[tokio::test(start_paused = true)]
async fn a_complete_request_is_read_although_its_client_has_hung_up() {
    for parts in [
        ["POST / HTTP/1.1\r\ncontent-length: 3\r\n\r\n", "abc"],
        ["POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n", "3\r\nabc\r\n0\r\n\r\n"],
    ] {
        assert!(hang_up_after(&parts).await.concat().ends_with(r#"b"abc"))"#), "{parts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hang_up_is_noticed_behind_further_bytes() {
    for rest in ["", "\r\n", NEXT] {
        assert_eq!(hang_up_after(&["GET /never HTTP/1.1\r\n\r\n", rest]).await.len(), 1);
    }
}

/// If each byte had the whole line parsed again, this would take hours.
#[test]
fn a_line_that_trickles_in_is_searched_once() {
    for start in ["1;", "0\r\na: "] {
        let text = Bytes::from(format!("{start}{}", "a".repeat(2 << 20)));
        let (mut framing, mut taken) = (http1::framing::Framing::CHUNKED, 0);
        for end in 1..=text.len() {
            let mut unread = text.slice(taken..end);
            assert!(framing.take(&mut unread, usize::MAX).unwrap().is_none());
            taken = end - unread.len();
        }
    }
}

#[test]
fn a_target_that_no_uri_can_hold_is_too_long() {
    let mut head = Bytes::from(format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(65_534)));
    assert_eq!(Head::take(&mut head, 1 << 20).err(), Some(StatusCode::URI_TOO_LONG));
}
