//! `[defaults]` and `[[route]]`, and the warnings about what is valid but probably not meant.

use std::{fmt::Display, time::Duration};

use bytesize::ByteSize;
use http::{HeaderName, StatusCode};

use super::{
    MILLISECOND,
    table::Table,
    values::{self, boolean, choice, duration, size, text},
};
use crate::policy::{
    caller::Scope,
    decide::{self, Ending},
    fingerprint::BodyRule,
    key::header_name,
    route::{Mode, OnStoreError, OnUnknown, Policy, Route, Routes, VerifyUrl},
    router::Pattern,
    status::StatusSet,
};

#[rustfmt::skip]
pub const SETTINGS: [&str; 22] = [
    "methods", "mode", "require_key", "key", "scope", "body", "ignore_fields", "match_headers",
    "omit_headers", "lease", "retention", "retry_after", "wait", "timeout", "deadline", "release_on",
    "unknown_on", "on_unknown", "verify_url", "on_store_error", "max_request", "max_response",
];

const MODES: [(&str, Mode); 3] =
    [("enforce", Mode::Enforce), ("observe", Mode::Observe), ("off", Mode::Off)];
const BODIES: [(&str, BodyRule); 3] =
    [("canonical", BodyRule::Canonical), ("bytes", BodyRule::Bytes), ("ignore", BodyRule::Ignore)];
const STORE_ERRORS: [(&str, OnStoreError); 2] =
    [("reject", OnStoreError::Reject), ("forward", OnStoreError::Forward)];
const UNKNOWNS: [(&str, Unknown); 3] =
    [("retry", Unknown::Retry), ("hold", Unknown::Hold), ("verify", Unknown::Verify)];

/// Below the 512 MiB that Redis takes for one value.
const MAX_BODY: usize = 500 << 20;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Context {
    pub has_jwt: bool,
    pub max_buffered: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Unknown {
    #[default]
    Retry,
    Hold,
    Verify,
}

/// A policy, and the parts of it that a route inherits one by one.
#[derive(Clone, Default)]
struct Draft {
    policy: Policy,
    on_unknown: Unknown,
    verify_url: Option<VerifyUrl>,
    unknown_on: Option<StatusSet>,
}

pub fn read(root: &mut Table<'_>, context: Context) -> Routes {
    let defaults = root.section("defaults", |table| policy(table, Draft::default(), context));
    let mut listed: Vec<Route> = Vec::new();
    root.sections("route", |table| {
        let name = table.get("name", text(name));
        let path: Option<Pattern> = table.require("path", text(str::parse), "\"/v1/charges\"");
        let policy = policy(table, defaults.clone(), context).policy;
        let Some(path) = path else { return };

        let earlier = |method| {
            listed
                .iter()
                .find(|route| route.path.covers(&path) && route.policy.methods.contains(method))
        };
        match policy.methods.iter().map(earlier).collect::<Option<Vec<_>>>().as_deref() {
            Some([first, ..]) => {
                let message = format!(
                    "the earlier route {:?} hides this one; move this one above it",
                    first.name
                );
                table.warn("path", message);
            }
            Some([]) => table.warn(
                "methods",
                "with none, this route matches nothing; write mode = \"off\" to exempt a path",
            ),
            None => {}
        }
        listed.push(Route { name: name.unwrap_or_else(|| path.to_string()), path, policy });
    });
    Routes::new(listed, defaults.policy)
}

fn name(text: &str) -> Result<String, String> {
    match text {
        Routes::DEFAULT => {
            Err("\"default\" stands for requests that match no route; choose another".into())
        }
        _ if text.is_empty() || text.contains(char::is_control) => {
            Err("write a short name such as \"charges\"".into())
        }
        _ => Ok(text.into()),
    }
}

fn policy(table: &mut Table<'_>, mut draft: Draft, context: Context) -> Draft {
    fn replace<T>(target: &mut T, value: Option<T>) {
        value.into_iter().for_each(|value| *target = value);
    }
    let policy = &mut draft.policy;
    replace(&mut policy.methods, table.list("methods", text(values::method)));
    table.set("mode", text(choice(&MODES)), &mut policy.mode);
    table.set("require_key", boolean, &mut policy.require_key);
    replace(&mut policy.key, table.list("key", text(str::parse)));
    replace(&mut policy.scope, table.list("scope", text(str::parse)).map(Scope::new));

    let rules = &mut policy.fingerprint;
    table.set("body", text(choice(&BODIES)), &mut rules.body);
    replace(&mut rules.ignore_fields, table.list("ignore_fields", text(str::parse)));
    replace(&mut rules.match_headers, table.list("match_headers", text(header_name)));
    rules.match_headers.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    rules.match_headers.dedup();
    replace(&mut policy.omit_headers, table.list("omit_headers", text(header_name)));

    table.set("lease", duration(SECOND), &mut policy.lease);
    table.set("retention", duration(MILLISECOND), &mut policy.retention);
    table.set("retry_after", duration(Duration::ZERO), &mut policy.retry_after);
    table.set("wait", duration(Duration::ZERO), &mut policy.wait);
    table.set("timeout", duration(MILLISECOND), &mut policy.timeout);
    table.set("deadline", duration(MILLISECOND), &mut policy.deadline);
    replace(&mut policy.release_on, table.list("release_on", values::statuses).map(StatusSet));
    draft.unknown_on =
        table.list("unknown_on", values::statuses).map(StatusSet).or(draft.unknown_on);
    let on_unknown = table.get("on_unknown", text(choice(&UNKNOWNS)));
    let chosen = if table.has("on_unknown") { on_unknown } else { Some(draft.on_unknown) };
    // Under [defaults], it may be there for the routes.
    if table.has("path")
        && table.has("verify_url")
        && matches!(chosen, Some(Unknown::Retry | Unknown::Hold))
    {
        table.warn("verify_url", "it is unused unless on_unknown = \"verify\"");
    }
    replace(&mut draft.on_unknown, on_unknown);
    draft.verify_url = table.get("verify_url", text(str::parse)).or(draft.verify_url);
    table.set("on_store_error", text(choice(&STORE_ERRORS)), &mut policy.on_store_error);
    table.set("max_request", size(0..=MAX_BODY), &mut policy.max_request);
    table.set("max_response", size(0..=MAX_BODY), &mut policy.max_response);

    policy.on_unknown = match (draft.on_unknown, &draft.verify_url) {
        (Unknown::Retry, _) => OnUnknown::Retry,
        (Unknown::Verify, Some(url)) => OnUnknown::Verify(url.clone()),
        (Unknown::Verify, None) if table.has("on_unknown") && !table.has("verify_url") => {
            table.error(
                "on_unknown",
                "\"verify\" needs a line like verify_url = \"/charges/by-key/{key}\"",
            );
            OnUnknown::Hold
        }
        _ => OnUnknown::Hold,
    };
    policy.unknown_on =
        draft.unknown_on.clone().unwrap_or_else(|| policy.on_unknown.default_statuses());
    review(table, policy, context);
    draft
}

/// Each finding is made once, in the table that sets what it is about.
fn review(table: &Table<'_>, policy: &Policy, context: Context) {
    let setting = |keys: &[&'static str], wrong: bool| {
        keys.iter().copied().find(|key| wrong && table.has(key))
    };
    let error = |keys, wrong, message: &str| {
        setting(keys, wrong).into_iter().for_each(|key| table.error(key, message))
    };
    let warn = |keys, wrong, message: &str| {
        setting(keys, wrong && policy.mode != Mode::Off)
            .into_iter()
            .for_each(|key| table.warn(key, message));
    };

    let recorded = |status| {
        StatusCode::from_u16(status).is_ok_and(|s| decide::on_status(policy, s) == Ending::Record)
    };
    let tells_callers_apart =
        policy.scope.names_a_caller() || !policy.fingerprint.match_headers.is_empty();

    error(
        &["key"],
        policy.key.is_empty(),
        "name at least one source, such as \"header:Idempotency-Key\"",
    );
    error(
        &["scope"],
        policy.scope.needs_token() && !context.has_jwt,
        "a jwt: source needs a [jwt] table with jwks, issuer and audience",
    );
    error(
        &["omit_headers"],
        policy.omit_headers.contains(&http::header::CONTENT_ENCODING),
        "without Content-Encoding a replay could not be read; remove it from the list",
    );
    warn(
        &["retention"],
        policy.retention < Duration::from_hours(1),
        "it is under an hour, and a retry that comes later runs again; \"24h\" is usual",
    );
    warn(
        &["scope", "release_on"],
        !tells_callers_apart && (400..500).any(recorded),
        "with no caller in the scope and 4xx recorded, anyone's bad request can take the key of a \
         real one; write release_on = [\"3xx\", \"4xx\", \"5xx\"]",
    );
    warn(
        &["deadline", "timeout"],
        policy.deadline < policy.timeout,
        "deadline is shorter than timeout, so calls are dropped before they time out; make deadline the longer",
    );
    warn(
        &["on_store_error", "on_unknown"],
        policy.on_store_error == OnStoreError::Forward && policy.on_unknown != OnUnknown::Retry,
        "\"forward\" runs retries while the store is away, which undoes on_unknown; write on_store_error = \"reject\"",
    );

    warn(
        &["ignore_fields"],
        policy.fingerprint.body != BodyRule::Canonical
            && !policy.fingerprint.ignore_fields.is_empty(),
        "it is unused unless body = \"canonical\"",
    );
    warn(
        &["max_request"],
        policy.max_request > context.max_buffered / 2,
        "it is over half of limits.max_buffered, so such a request never fits; raise that too",
    );
    warn(
        &["max_response"],
        policy.max_response > context.max_buffered / 2,
        "it is over half of limits.max_buffered, so such a response cannot be replayed; raise that too",
    );
}

/// Each setting of a policy with its value, as it could be written in the file.
pub fn describe(policy: &Policy) -> Vec<(&'static str, String)> {
    fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
        format!("{:?}", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>())
    }
    fn named<T: PartialEq>(options: &[(&str, T)], value: T) -> String {
        options.iter().filter(|option| option.1 == value).map(|option| quoted(option.0)).collect()
    }
    fn quoted(value: impl Display) -> String {
        format!("{:?}", value.to_string())
    }
    let time = |duration| quoted(humantime::format_duration(duration));
    let bytes = |size: usize| quoted(ByteSize::b(size as u64));
    let headers = |names: &[HeaderName]| list(names);
    let (on_unknown, verify_url) = match &policy.on_unknown {
        OnUnknown::Retry => (Unknown::Retry, String::new()),
        OnUnknown::Hold => (Unknown::Hold, String::new()),
        OnUnknown::Verify(url) => (Unknown::Verify, quoted(url)),
    };
    let values: [String; SETTINGS.len()] = [
        list(&policy.methods),
        named(&MODES, policy.mode),
        policy.require_key.to_string(),
        list(&policy.key),
        list(policy.scope.sources()),
        named(&BODIES, policy.fingerprint.body),
        list(&policy.fingerprint.ignore_fields),
        headers(&policy.fingerprint.match_headers),
        headers(&policy.omit_headers),
        time(policy.lease),
        time(policy.retention),
        time(policy.retry_after),
        time(policy.wait),
        time(policy.timeout),
        time(policy.deadline),
        list(&policy.release_on.0),
        list(&policy.unknown_on.0),
        named(&UNKNOWNS, on_unknown),
        verify_url,
        named(&STORE_ERRORS, policy.on_store_error),
        bytes(policy.max_request),
        bytes(policy.max_response),
    ];
    SETTINGS.into_iter().zip(values).filter(|(_, value)| !value.is_empty()).collect()
}
