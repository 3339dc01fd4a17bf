use proptest::prelude::*;

use super::*;
use crate::cases::{head, seeded};

fn find(values: &[&str]) -> Result<Search, Problem> {
    let headers: Vec<_> = values.iter().map(|value| ("k", *value)).collect();
    search(&["header:K".parse().unwrap()], &head("POST", "/", &headers), None)
}

#[test]
fn repeats_must_agree() {
    let found = Ok(Search::Found(Key::new(b"abc").unwrap()));
    assert_eq!(find(&["abc", "\"abc\"", "\"abc\";v=1"]), found);
    assert_eq!(find(&[]), Ok(Search::Absent));
    for values in [
        &["abc", "ABC"][..],
        &["abc", ""],
        &["", "abc"],
        &["\"\""],
        &["\"a\", \"b\""],
        &["\"a\\n\""],
    ] {
        assert!(matches!(find(values), Err(Problem::KeyInvalid(_))), "{values:?}");
    }
}

#[test]
fn the_body_is_needed_only_if_no_earlier_source_has_the_key() {
    let sources = ["query:k", "json:/k"].map(|source| source.parse().unwrap());
    assert_eq!(search(&sources, &head("POST", "/?j=1", &[]), None), Ok(Search::NeedsBody));
    assert_eq!(
        search(&sources, &head("POST", "/?k=%FF", &[]), None),
        Ok(Search::Found(Key::new(b"\xFF").unwrap()))
    );
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_bare_key_is_its_bytes_if_there_are_1_to_255(bytes in prop::collection::vec(b'#'..=255, 0..300)) {
        let key = Key::from_header(&bytes).ok();
        prop_assert_eq!(key.as_ref().map(Key::as_bytes), (1..=255).contains(&bytes.len()).then_some(&bytes[..]));
    }

    #[test]
    fn a_quoted_key_is_what_is_between_the_quotes(text in "[ -~]{1,255}") {
        let quoted = format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        prop_assert_eq!(Key::from_header(quoted.as_bytes()), Key::new(text.as_bytes()));
    }
}
