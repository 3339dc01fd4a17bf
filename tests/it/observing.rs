//! `mode = "observe"` forwards everything, and counts what it would have done.

use rustix::process::Signal;

use crate::rig::*;

const OBSERVE: &str =
    "[defaults]\nmode = 'observe'\ntimeout = '1ms'\nrequire_key = true\nmax_request = '1KiB'";

#[tokio::test]
async fn everything_is_forwarded_and_what_would_have_happened_is_counted() {
    let (upstream, redis, [proxy]) = replicas(OBSERVE).await;
    let would = async |outcome, count| {
        proxy.metric_reaches("onceward_observed_total", outcome, count).await
    };
    let call = proxy.keyed("k").json("[1]");
    let first = call.gated().spawn();
    would("executed", 1).await;
    call.send().await;
    would("conflict", 1).await;
    upstream.open_gate();
    first.await.unwrap().unwrap();
    proxy.metric_reaches("onceward_calls_in_flight", "", 0).await;

    let large = proxy.keyed("l").body("text/plain", vec![0; 5000]);
    for call in
        [call.clone(), proxy.keyed("k").json("[2]"), proxy.keyed(""), proxy.post("/"), large]
    {
        assert_eq!(call.send().await.gist(), format!("201 execution {}", upstream.executions()));
    }
    assert_eq!(upstream.last().length, 5000);
    for (outcome, count) in [("replayed", 1), ("mismatch", 1), ("rejected", 3), ("", 7)] {
        would(outcome, count).await;
    }
    proxy.assert_outcomes(&[("unprotected", 7)]).await;

    let enforcing = Launch::new(&upstream).store(&redis.url()).start().await;
    assert!(enforcing.run(&["keys", "list"]).await.out.contains("No records"));
    assert_eq!(enforcing.keyed("k").json("[1]").send().await.gist(), "201 execution 8");
}

#[tokio::test]
async fn a_silent_store_holds_nothing_up() {
    let (_upstream, redis, [proxy]) =
        replicas(&format!("[store]\ntimeout = '10m'\n{OBSERVE}")).await;
    redis.signal(Signal::STOP);
    assert_eq!(proxy.keyed("k").json("[]").send().await.gist(), "201 execution 1");
    redis.signal(Signal::KILL);
    proxy.metric_reaches("onceward_observed_total", "unavailable", 1).await;
}

#[tokio::test]
async fn a_route_that_is_off_only_forwards() {
    let (_upstream, proxy) =
        scene("[defaults]\nrequire_key = true\n[[route]]\npath = '/charges'\nmode = 'off'").await;
    for call in [proxy.keyed("k"), proxy.keyed("k"), proxy.post("/charges")] {
        call.send().await;
    }
    proxy.assert_outcomes(&[("passthrough", 3)]).await;
}
