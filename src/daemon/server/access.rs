//! Authorization of requests: tokens, and checks of the `Host` and `Origin` headers.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::config::{AccessConfig, ConfigError};
use crate::decode::envelope::cloudevents::is_serving_type;
use crate::source::backfill::BACKFILL_HEADER;

/// What a route requires. Each permission has its own token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Permission {
    Read,
    Write,
}

/// The tokens and host names of the `[access]` table. A token of `None` is not configured.
pub(crate) struct AccessPolicy {
    read_token: Option<String>,
    write_token: Option<String>,
    /// Permits only a model server's events. A logger can send it only in its URL, which its platform does not keep secret.
    logger_token: Option<String>,
    allow_anonymous_writes: bool,
    allowed_hosts: Vec<String>,
    is_loopback: bool,
}

/// The status code and message of a denied request.
pub(crate) type AccessError = (StatusCode, &'static str);

const WRITES_DISABLED_MESSAGE: &str = "writing from beyond loopback needs a token: set RECALLMON_WRITE_TOKEN or \
    `access.write_token_file`, or opt out with `access.allow_anonymous_writes = true`";

const LOGGER_TOKEN_MESSAGE: &str = "a model server's logger needs the logger token in its URL, as in \
    http://logger:TOKEN@HOST/v1/events; set it with RECALLMON_LOGGER_TOKEN or `access.logger_token_file`";

impl AccessPolicy {
    /// Loads the tokens from their files or environment variables. `address` is the listen address.
    pub(crate) fn new(config: &AccessConfig, address: SocketAddr) -> Result<Self, ConfigError> {
        let policy = Self {
            read_token: load_token(
                "access.read_token_file",
                config.read_token_file.as_deref(),
                "RECALLMON_READ_TOKEN",
            )?,
            write_token: load_token(
                "access.write_token_file",
                config.write_token_file.as_deref(),
                "RECALLMON_WRITE_TOKEN",
            )?,
            logger_token: load_token(
                "access.logger_token_file",
                config.logger_token_file.as_deref(),
                "RECALLMON_LOGGER_TOKEN",
            )?,
            allow_anonymous_writes: config.allow_anonymous_writes,
            allowed_hosts: config.allowed_hosts.clone(),
            is_loopback: address.ip().to_canonical().is_loopback(),
        };
        if policy.logger_token.is_some() && [&policy.read_token, &policy.write_token].contains(&&policy.logger_token) {
            let message = "the logger token appears in URLs and logs, so it must differ from the read and write tokens";
            return Err(ConfigError::new("access.logger_token_file", message));
        }
        Ok(policy)
    }

    /// Returns why all writes are denied, or `None` if writes are possible.
    pub(crate) fn get_writes_disabled_reason(&self) -> Option<&'static str> {
        (self.write_token.is_none() && !self.is_loopback && !self.allow_anonymous_writes)
            .then_some(WRITES_DISABLED_MESSAGE)
    }

    /// Checks that a request with `headers` has `permission`.
    pub(crate) fn authorize_request(&self, permission: Permission, headers: &HeaderMap) -> Result<(), AccessError> {
        self.check_host_and_origin(headers)?;
        let (token, denial_message) = match permission {
            Permission::Read => (&self.read_token, "this needs the read token, as `Authorization: Bearer TOKEN`"),
            Permission::Write => (&self.write_token, "this needs the write token, as `Authorization: Bearer TOKEN`"),
        };
        let Some(token) = token else {
            return match (permission, self.get_writes_disabled_reason()) {
                (Permission::Write, Some(reason)) => Err((StatusCode::FORBIDDEN, reason)),
                _ => Ok(()),
            };
        };
        if has_bearer_token(headers, token) { Ok(()) } else { Err((StatusCode::UNAUTHORIZED, denial_message)) }
    }

    /// Checks that a request with `headers` and the URL's `query` may post events, with the write or the logger token.
    pub(crate) fn authorize_events(&self, headers: &HeaderMap, query: Option<&str>) -> Result<(), AccessError> {
        self.check_host_and_origin(headers)?;
        let Err(error) = self.authorize_request(Permission::Write, headers) else { return Ok(()) };
        let has_logger_token = self
            .logger_token
            .as_ref()
            .is_some_and(|token| has_basic_password(headers, token) || has_bearer_token(headers, token));
        match (has_logger_token, is_logger_request(headers, query)) {
            (true, true) => Ok(()),
            (true, false) => Err((
                StatusCode::FORBIDDEN,
                "the logger token permits only the CloudEvents of KServe's and Seldon's loggers; use the write token",
            )),
            (false, true) => Err((error.0, LOGGER_TOKEN_MESSAGE)),
            (false, false) => Err(error),
        }
    }

    /// Denies cross-origin requests, and DNS rebinding to a loopback listener.
    fn check_host_and_origin(&self, headers: &HeaderMap) -> Result<(), AccessError> {
        let host_header = headers.get(header::HOST);
        let host = host_header.and_then(|value| Authority::try_from(value.as_bytes()).ok());
        let is_listed = |authority: &Authority| {
            self.allowed_hosts
                .iter()
                .any(|name| name.eq_ignore_ascii_case(authority.host()) || authority == name.as_str())
        };
        let is_allowed_host = host.as_ref().is_some_and(|host| is_loopback_host(host.host()) || is_listed(host));
        if self.is_loopback && host_header.is_some() && !is_allowed_host {
            return Err((
                StatusCode::FORBIDDEN,
                "the Host header is not a name of this machine; behind a proxy, list it in `access.allowed_hosts`",
            ));
        }
        let Some(origin) = headers.get(header::ORIGIN) else { return Ok(()) };
        let origin = Uri::try_from(origin.as_bytes())
            .ok()
            .filter(|uri| uri.scheme().is_some())
            .and_then(|uri| uri.into_parts().authority);
        match origin {
            Some(origin) if Some(&origin) == host.as_ref() || is_listed(&origin) => Ok(()),
            _ => Err((StatusCode::FORBIDDEN, "requests from web pages of another origin are refused")),
        }
    }
}

/// Whether the request is one binary-mode CloudEvent of a model server, with no option other than its source.
fn is_logger_request(headers: &HeaderMap, query: Option<&str>) -> bool {
    // With this media type, the body is read instead of the `ce-` headers.
    let is_structured = headers
        .get_all(header::CONTENT_TYPE)
        .iter()
        .any(|value| value.as_bytes().starts_with(b"application/cloudevents"));
    headers.get("ce-type").and_then(|value| value.to_str().ok()).is_some_and(is_serving_type)
        && !is_structured
        && !headers.contains_key(BACKFILL_HEADER)
        && query.is_none_or(|query| query.split_terminator('&').all(|parameter| parameter.starts_with("source=")))
}

/// Returns the credentials in the `Authorization` header. `None` unless its scheme is `expected_scheme`.
fn get_credentials<'h>(headers: &'h HeaderMap, expected_scheme: &str) -> Option<&'h str> {
    let (scheme, credentials) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case(expected_scheme).then(|| credentials.trim())
}

/// Compares the token in constant time.
fn has_bearer_token(headers: &HeaderMap, expected_token: &str) -> bool {
    get_credentials(headers, "bearer").is_some_and(|token| token.as_bytes().ct_eq(expected_token.as_bytes()).into())
}

/// Compares the password of basic authentication in constant time. The user name is ignored.
fn has_basic_password(headers: &HeaderMap, expected_password: &str) -> bool {
    let pair = get_credentials(headers, "basic").and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default();
    memchr::memchr(b':', &pair).is_some_and(|index| pair[index + 1..].ct_eq(expected_password.as_bytes()).into())
}

fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

/// Reads a token from `file` or from the environment `variable`. `None` if neither is set. Errors name the config `key`.
fn load_token(key: &str, file: Option<&Path>, variable: &str) -> Result<Option<String>, ConfigError> {
    let (key, text) = match (file, std::env::var_os(variable)) {
        (Some(_), Some(_)) => return Err(ConfigError::new(key, format!("{variable} is set too; keep one"))),
        (Some(path), None) => (
            key,
            std::fs::read_to_string(path)
                .map_err(|error| ConfigError::new(key, format!("{}: {error}", path.display())))?,
        ),
        (None, Some(text)) => (variable, text.to_string_lossy().into_owned()),
        (None, None) => return Ok(None),
    };
    match text.trim() {
        token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(token.to_owned())),
        _ => Err(ConfigError::new(
            key,
            "the token must be one word of ASCII, such as the output of `openssl rand -hex 32`",
        )),
    }
}
