use super::*;

fn patterns(texts: &[&str]) -> Vec<Pattern> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

#[test]
fn the_first_pattern_in_file_order_wins() {
    let patterns = patterns(&["/a/{x}/c", "/a/b/c", "/a/{x}:undo", "/a/b", "/a/{*rest}", "/"]);
    let router = Router::new(patterns.iter());
    for (path, position) in [
        ("/a/b/c", Some(0)),
        ("/a/b%2Fb/c", Some(0)),
        ("/a%2fb\\C", Some(0)),
        ("/a/b:undo", Some(2)),
        ("/a/:undo", Some(4)),
        ("//a/./x/../%62/", Some(3)),
        ("/a", Some(4)),
        ("/a/b/c/d", Some(4)),
        ("/../", Some(5)),
        ("/ab", None),
    ] {
        assert_eq!(router.find(path, |_| true).flatten().min(), position, "{path}");
    }
    assert_eq!(router.find("/a/b/c", |position| position > 0).flatten().min(), Some(1));
}

#[test]
fn a_pattern_covers_those_that_it_would_hide() {
    for (wide, narrow, covers) in [
        ("/a/{*r}", "/a", true),
        ("/a/{*r}", "/a/b/{*r}", true),
        ("/a/{x}", "/a/b", true),
        ("/a/{x}", "/a/{y}.json", true),
        ("/a/{x}.json", "/a/{y}", false),
        ("/a/b", "/a/{x}", false),
        ("/a/{x}", "/a/{*r}", false),
        ("/a", "/a/{*r}", false),
    ] {
        let [wide, narrow] = &patterns(&[wide, narrow])[..] else { unreachable!() };
        assert_eq!(wide.covers(narrow), covers, "{wide} {narrow}");
    }
}

#[test]
fn patterns_from_other_routers_are_refused() {
    for text in ["a", "/a?b", "/a/*", "/:id", "/{}", "/{a", "/}a{", "/{a}{b}", "/{*r}/a", "/a{*r}"]
    {
        assert!(text.parse::<Pattern>().is_err(), "{text}");
    }
}
