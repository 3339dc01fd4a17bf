//! An HTTP/1 upstream that answers before the request's end, or goes away before its own.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::rig::*;

#[tokio::test]
async fn a_response_that_breaks_off_at_once_still_gives_its_head() {
    for rest in
        ["content-length: 9\r\n\r\nhalf", "transfer-encoding: chunked\r\n\r\n4\r\nhalf\r\nx"]
    {
        let upstream = Upstream::raw(format!("HTTP/1.1 201 Created\r\n{rest}")).await;
        let proxy = Launch::new(&upstream).start().await;
        for key in ["", "idempotency-key: k\r\n"] {
            let request = format!("POST / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{key}\r\n");
            let got = Socket::open(proxy.address, &request).await.read_all().await;
            assert!(got.starts_with("HTTP/1.1 "), "{rest} {key} {got}");
        }
        let head = Call::new(proxy.address, "POST", "/").http2().open().await;
        assert_eq!(head.unwrap().status(), 201);
    }
}

#[tokio::test]
async fn a_client_that_stops_sending_halfway_is_told_why_it_was_refused() {
    let (_proxy, mut client, _server) = half_sent().await;
    client.0.shutdown().await.unwrap();
    let got = client.read_all().await;
    assert!(got.starts_with("HTTP/1.1 400") && got.contains("The body ended early"), "{got}");
}

/// The client's and the upstream's end of an upload that is not over.
async fn half_sent() -> (Proxy, Socket, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut upstream = Upstream::start().await;
    upstream.url = format!("http://{}", listener.local_addr().unwrap());
    let proxy = Launch::new(&upstream).start().await;
    let head = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\nhalf";
    let client = Socket::open(proxy.address, head).await;
    let ((mut server, _), mut seen) = (listener.accept().await.unwrap(), Vec::new());
    while !seen.ends_with(b"half") {
        seen.push(server.read_u8().await.unwrap());
    }
    (proxy, client, server)
}

async fn answered_early(fields: &str) -> (Proxy, Socket, TcpStream) {
    let (proxy, mut client, mut server) = half_sent().await;
    let answer = format!("HTTP/1.1 202 Accepted\r\n{fields}content-length: 0\r\n\r\n");
    server.write_all(answer.as_bytes()).await.unwrap();
    assert!(client.read_until("\r\n\r\n").await.starts_with("HTTP/1.1 202"));
    (proxy, client, server)
}

#[tokio::test]
async fn an_upstream_that_has_answered_gets_the_rest_of_the_request() {
    for fields in ["", "connection: close\r\n"] {
        let (_proxy, mut client, mut server) = answered_early(fields).await;
        client.write(" more").await;
        let mut rest = String::new();
        server.read_to_string(&mut rest).await.unwrap();
        assert_eq!(rest, " more");
    }
}

#[tokio::test]
async fn an_upload_ends_when_the_upstream_that_has_answered_hangs_up() {
    let (_proxy, _client, mut server) = answered_early("").await;
    server.shutdown().await.unwrap();
    let closed = tokio::time::timeout(PATIENCE, server.read(&mut [0])).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
}
