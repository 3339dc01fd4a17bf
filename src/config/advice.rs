//! Guesses at what was meant.

use super::routes::SETTINGS;

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase().replace('-', "_");
    let scored = candidates.map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, best)| best)
}

pub fn unknown_key(table: &str, key: &str, known: &[&str]) -> String {
    let is_policy = matches!(table, "route" | "defaults");
    let advice = match key {
        "ttl" if is_policy => "write retention for a record's life, or lease for a claim's".into(),
        "password" | "token" | "sentinel_password" | "encryption_keys" => {
            format!("secrets stay out of this file; write {key}_file, or set its variable")
        }
        _ if !is_policy && SETTINGS.contains(&key) => {
            "move it under [defaults] or a [[route]]".into()
        }
        "listen" | "drain" | "drain_delay" | "docs_url" if !table.is_empty() => {
            "move it to the top of the file, above the first [table]".into()
        }
        _ => match nearest(key, known.iter().copied()) {
            Some(near) => format!("did you mean {near}?"),
            None => format!("the settings here are {}", known.join(", ")),
        },
    };
    let place = if table.is_empty() { "at the top level".into() } else { format!("of [{table}]") };
    format!("{key} is not a setting {place}; {advice}")
}
