//! The `[webhook]` table and `external_url`.

use std::path::PathBuf;

use serde::Deserialize;
use ureq::http::Uri;

use super::ConfigError;

/// Holds the webhook's URL instead of the keys `url` and `url_file`.
const URL_VARIABLE: &str = "RECALLMON_WEBHOOK_URL";
const SLACK_HOSTS: [&str; 2] = ["hooks.slack.com", "hooks.slack-gov.com"];

/// The body that a webhook receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum WebhookFormat {
    /// The text alone, escaped for a Slack incoming webhook.
    Slack,
    /// The text and each metric as a key.
    Json,
}

/// The `[webhook]` table. It does not implement `Debug`, since the URL is a secret.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    url: Option<String>,
    url_file: Option<PathBuf>,
    format: Option<WebhookFormat>,
    ca_file: Option<PathBuf>,
}

/// Where and how notifications are sent. It does not implement `Debug`, since the URL is a secret.
pub(crate) struct WebhookTarget {
    pub url: Uri,
    pub format: WebhookFormat,
    /// The trusted CA certificates in PEM format. With `None`, the default roots are used.
    pub ca_file: Option<PathBuf>,
}

impl WebhookTarget {
    /// Reads the URL from `config`, its file or the environment. `None` if there is neither a table nor the variable.
    ///
    /// It is separate from parsing, so that `eval` can use the daemon's config without its secrets. No error quotes the URL.
    pub(crate) fn load(config: Option<&WebhookConfig>) -> Result<Option<Self>, ConfigError> {
        let variable = std::env::var_os(URL_VARIABLE).filter(|value| !value.is_empty());
        let url_file = config.and_then(|config| config.url_file.as_ref());
        let (key, text) = match (config.and_then(|config| config.url.clone()), url_file, variable) {
            (None, None, None) if config.is_none() => return Ok(None),
            (Some(url), None, None) => ("webhook.url", url),
            (None, Some(path), None) => {
                let text = std::fs::read_to_string(path).map_err(|error| {
                    // A URL may have been pasted instead of the path.
                    ConfigError::new("webhook.url_file", format!("the file cannot be read: {error}"))
                })?;
                ("webhook.url_file", text)
            }
            (None, None, Some(url)) => (URL_VARIABLE, url.to_string_lossy().into_owned()),
            _ => {
                let message = format!("set exactly one of `url`, `url_file` and the variable {URL_VARIABLE}");
                return Err(ConfigError::new("webhook", message));
            }
        };
        let url = parse_http_url(text.trim())
            .ok_or_else(|| ConfigError::new(key, "give one URL that starts with https:// or http://"))?;
        let is_slack = SLACK_HOSTS.iter().any(|host| url.host().is_some_and(|name| name.eq_ignore_ascii_case(host)));
        let default_format = if is_slack { WebhookFormat::Slack } else { WebhookFormat::Json };
        Ok(Some(Self {
            url,
            format: config.and_then(|config| config.format).unwrap_or(default_format),
            ca_file: config.and_then(|config| config.ca_file.clone()),
        }))
    }
}

fn parse_http_url(text: &str) -> Option<Uri> {
    let url = Uri::try_from(text).ok()?;
    (matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty()))
        .then_some(url)
}

/// Validates `external_url`, adds its host to `allowed_hosts`, and returns it without a trailing slash.
pub(super) fn resolve_external_url(text: &str, allowed_hosts: &mut Vec<String>) -> Result<String, ConfigError> {
    let url = parse_http_url(text).filter(|_| !text.contains(['@', '?', '#', '|'])).ok_or_else(|| {
        let message = "write the page's address with no credentials or query, such as \"https://recall.example.com\"";
        ConfigError::new("external_url", message)
    })?;
    allowed_hosts.extend(url.authority().map(ToString::to_string));
    Ok(text.trim_end_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_target(table: &str) -> Result<WebhookTarget, String> {
        let config = toml::from_str(table).unwrap();
        WebhookTarget::load(Some(&config)).map(Option::unwrap).map_err(|error| error.to_string())
    }

    #[test]
    fn the_default_format_follows_the_host() {
        let get_format = |table: &str| load_target(table).ok().map(|target| target.format);
        assert_eq!(get_format("url = 'https://hooks.slack.com/services/a'"), Some(WebhookFormat::Slack));
        assert_eq!(get_format("url = 'https://example.com/hooks.slack.com'"), Some(WebhookFormat::Json));
        assert_eq!(get_format("url = 'https://example.com'\nformat = 'slack'"), Some(WebhookFormat::Slack));
    }

    #[test]
    fn an_error_names_the_key_and_not_the_url() {
        for (table, key) in [
            ("", "webhook:"),
            ("url = 'ftp://example.com/hunter2'", "webhook.url:"),
            ("url = 'https://example.com/hunter2 b'", "webhook.url:"),
            ("url_file = 'https://example.com/hunter2'", "webhook.url_file:"),
            ("url = 'https://example.com/hunter2'\nurl_file = 'a'", "webhook:"),
        ] {
            let message = load_target(table).err().unwrap();
            assert!(message.starts_with(key) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn external_url_is_an_allowed_host_and_has_no_credentials() {
        let mut hosts = Vec::new();
        assert_eq!(resolve_external_url("https://a.example/b/", &mut hosts).unwrap(), "https://a.example/b");
        assert_eq!(hosts, ["a.example"]);
        for text in ["a.example", "https://user:password@a.example", "https://a.example/#model=m"] {
            assert!(resolve_external_url(text, &mut hosts).is_err(), "{text}");
        }
    }
}
