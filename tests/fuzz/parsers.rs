//! One binary for all parsers, so that it is built once. `PARSER` chooses among them.

#![no_main]

use std::sync::LazyLock;

use onceward::fuzz;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("key") => fuzz::key,
    Ok("canonical") => fuzz::canonical,
    Ok("record") => fuzz::record,
    Ok("reply") => fuzz::reply,
    _ => panic!("set PARSER to key, canonical, record or reply"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
