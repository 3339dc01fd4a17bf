//! Who is asking. A replay never meets the upstream's authentication, so the caller is all that
//! keeps one client's response from another.

use std::{fmt, str::FromStr};

use http::{HeaderMap, HeaderName, header, request::Parts};
use serde_json::Value;

use super::{digest::Digest, key::header_name, path, problem::Problem};

/// The claims of a token whose signature, expiry, issuer and audience have been checked.
pub type Claims = serde_json::Map<String, Value>;

static CREDENTIALS: [HeaderName; 4] = [
    header::AUTHORIZATION,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("api-key"),
    HeaderName::from_static("x-auth-token"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Credentials,
    Header(HeaderName),
    Cookie(String),
    Jwt(String),
    Path,
}

/// A set of sources. The order in which they were written does not enter a record's id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope(Vec<Source>);

/// A digest of what the scope found. The credentials themselves go no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub digest: [u8; 32],
    /// The whole `Cookie` header stood in for credentials.
    pub by_cookies: bool,
}

impl Scope {
    pub fn new(mut sources: Vec<Source>) -> Self {
        sources.sort_by_cached_key(Source::to_string);
        sources.dedup();
        Self(sources)
    }

    pub fn sources(&self) -> &[Source] {
        &self.0
    }

    pub fn needs_token(&self) -> bool {
        self.0.iter().any(|source| matches!(source, Source::Jwt(_)))
    }

    pub fn names_a_caller(&self) -> bool {
        self.0.iter().any(|source| *source != Source::Path)
    }

    pub fn caller(&self, head: &Parts, claims: Option<&Claims>) -> Result<Caller, Problem> {
        let headers = &head.headers;
        let mut digest = Digest::new("onceward/caller/1");
        let mut by_cookies = false;
        for source in &self.0 {
            let present = match source {
                Source::Credentials => {
                    digest.field("credentials");
                    let mut any = false;
                    for name in &CREDENTIALS {
                        any |= add_all(&mut digest, values(headers, name));
                    }
                    // Clients split and order cookies as they like.
                    let mut jar: Vec<_> = if any { Vec::new() } else { cookies(headers).collect() };
                    jar.sort_by_key(|cookie| cookie.split(|byte| *byte == b'=').next());
                    by_cookies = add_all(&mut digest, jar.into_iter());
                    true
                }
                Source::Header(name) => {
                    add_all(digest.field("header").field(name), values(headers, name))
                }
                Source::Cookie(name) => {
                    let named = cookies(headers).filter_map(|cookie| {
                        cookie.strip_prefix(name.as_bytes())?.trim_ascii_start().strip_prefix(b"=")
                    });
                    add_all(digest.field("cookie").field(name), named)
                }
                Source::Jwt(name) => {
                    let claim = claims.and_then(|claims| claims.get(name));
                    let claim = claim.filter(|claim| !claim.is_null() && *claim != "");
                    let text = claim.map(Value::to_string);
                    add_all(digest.field("jwt").field(name), text.iter().map(String::as_bytes))
                }
                Source::Path => {
                    let segments = path::strict(head.uri.path());
                    add_all(digest.field("path"), segments.iter().map(AsRef::as_ref));
                    true
                }
            };
            if !present {
                return Err(Problem::CallerMissing(source.to_string()));
            }
        }
        Ok(Caller { digest: digest.prefix(), by_cookies })
    }
}

/// Adds the values that are not empty, then an empty field to end the list. True if there were any.
fn add_all<'a>(digest: &mut Digest, values: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut any = false;
    for value in values.filter(|value| !value.is_empty()) {
        digest.field(value);
        any = true;
    }
    digest.field("");
    any
}

fn values<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().map(|value| value.as_bytes())
}

fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(header::COOKIE).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';')).map(<[u8]>::trim_ascii)
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').map(|(kind, name)| (kind, name.trim())) {
            None if text == "credentials" => Ok(Self::Credentials),
            None if text == "path" => Ok(Self::Path),
            Some(("header", name)) => header_name(name).map(Self::Header),
            Some(("cookie", name)) if !name.is_empty() => Ok(Self::Cookie(name.into())),
            Some(("jwt", claim)) if !claim.is_empty() => Ok(Self::Jwt(claim.into())),
            _ => Err(format!(
                "{text:?} is not a scope source; write \"credentials\", \"header:NAME\", \
                 \"cookie:NAME\", \"jwt:CLAIM\" or \"path\""
            )),
        }
    }
}

/// A scope's sources are hashed in the order of this text, so it is part of the stored format.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Credentials => f.write_str("credentials"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Jwt(claim) => write!(f, "jwt:{claim}"),
            Self::Path => f.write_str("path"),
        }
    }
}
