//! Stopping without losing a call.

use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::rig::*;

async fn port_closes(proxy: &Proxy) {
    until("the port closed", async || TcpStream::connect(proxy.address).await.is_err()).await;
}

#[tokio::test]
async fn readiness_fails_then_the_port_closes_then_every_call_finishes() {
    let (upstream, _redis, [mut a, b]) = replicas("").await;
    let (waiting, gone) = (a.keyed("waiting").gated().spawn(), a.keyed("gone").gated().spawn());
    let unkeyed = a.post("/").http2().gated().spawn();
    let _idle = Socket::open(a.address, "").await;
    upstream.reached(3).await;
    gone.abort();

    a.signal(Signal::TERM);
    until("readiness failed", async || a.operator("GET", "/readyz").send().await.status == 503)
        .await;
    let late = a.keyed("late").send().await;
    assert_eq!((late.status, late.header("connection")), (201, Some("close")));
    assert_eq!(a.operator("GET", "/healthz").send().await.status, 200);
    port_closes(&a).await;

    upstream.open_gate();
    assert_eq!(
        (waiting.await.unwrap().unwrap().status, unkeyed.await.unwrap().unwrap().status),
        (201, 201)
    );
    assert_eq!(a.exit_code().await, 0);
    assert!(b.keyed("gone").send().await.replayed());
}

#[tokio::test]
async fn pending_results_are_written_before_the_exit() {
    let (upstream, mut redis, [mut a, b]) = replicas("drain_delay = '0s'").await;
    let first = a.keyed("k").gated().spawn();
    upstream.reached(1).await;
    redis.kill();
    upstream.open_gate();
    first.await.unwrap().unwrap();
    a.signal(Signal::TERM);
    port_closes(&a).await;
    redis.restart();
    assert_eq!(a.exit_code().await, 0);
    assert_eq!(b.keyed("k").until_final().await.gist(), "201 replay of execution 1");
}

#[tokio::test]
async fn what_outlasts_the_drain_is_abandoned_and_logged() {
    let (upstream, mut proxy) = scene("drain = '1s'").await;
    let _stuck = proxy.keyed("stuck").gated().spawn();
    upstream.reached(1).await;
    let started = std::time::Instant::now();
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.exit_code().await, 4);
    assert!(started.elapsed().as_secs() < 3);
    assert!(proxy.logged("a call was abandoned").await["key"].as_str().unwrap().contains("stuck"));

    let (upstream, mut proxy) = scene("drain = '1s'").await;
    let _unkeyed = proxy.post("/").gated().spawn();
    upstream.reached(1).await;
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.exit_code().await, 4);
}

#[tokio::test]
async fn a_second_signal_exits_at_once() {
    let (upstream, mut proxy) = scene("drain = '10m'").await;
    let _stuck = proxy.keyed("k").gated().spawn();
    upstream.reached(1).await;
    proxy.signal(Signal::TERM);
    proxy.logged("draining").await;
    proxy.signal(Signal::INT);
    assert_eq!(proxy.exit_code().await, 4);
}

#[tokio::test]
async fn a_requested_drain_lets_the_app_wait_for_it_and_stays_up_for_the_signal() {
    let (upstream, mut proxy) = scene("drain_delay = '0s'").await;
    assert_eq!(Call::new(proxy.admin, "POST", "/drain").send().await.status, 403);
    let call = proxy.keyed("k").gated().spawn();
    upstream.reached(1).await;
    let app_hook = proxy.operator("GET", "/drained").spawn();
    let finish = async {
        port_closes(&proxy).await;
        assert!(!app_hook.is_finished());
        upstream.open_gate();
    };
    let (drained, ()) = tokio::join!(proxy.run(&["drain"]), finish);
    assert_eq!(
        (
            drained.code,
            app_hook.await.unwrap().unwrap().status,
            call.await.unwrap().unwrap().status
        ),
        (0, 200, 201)
    );
    assert!(proxy.run(&["health"]).await.code == 1 && proxy.is_running());
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.exit_code().await, 0);
}
