//! The HTTP client for a running daemon, a webhook, a Schema Registry or an OIDC provider.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_rustls::rustls::crypto::ring;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

/// The reason why a file of CA certificates cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CaFileError {
    #[error("{}: {error}", path.display())]
    Read { path: PathBuf, error: std::io::Error },
    #[error("{} holds no PEM certificate", path.display())]
    NoCertificate { path: PathBuf },
}

/// Returns the URL of `path` on the daemon at `url`, whose scheme defaults to `http` and which may already end in `path`.
pub(crate) fn build_endpoint_url(url: &str, path: &str) -> String {
    let scheme = if url.contains("://") { "" } else { "http://" };
    format!("{scheme}{}{path}", url.trim_end_matches('/').trim_end_matches(path))
}

/// Returns the message in the `body` of a daemon's error response.
pub(crate) fn parse_error_response(body: &[u8], status: ureq::http::StatusCode) -> String {
    let json = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
    json["error"].as_str().map_or_else(|| format!("status {status}; is --url a recallmon daemon?"), String::from)
}

/// Builds a client that trusts the certificates in `ca_file`, or the public authorities if it is `None`.
///
/// `timeout` applies to a whole request. A 4xx or 5xx status is returned as a response, not as an error.
pub(crate) fn build_http_agent(ca_file: Option<&Path>, timeout: Duration) -> Result<Agent, CaFileError> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but the server has it compiled already")]
    let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ring::default_provider().into());
    if let Some(path) = ca_file {
        let pem = std::fs::read(path).map_err(|error| CaFileError::Read { path: path.to_owned(), error })?;
        let mut certificates = Vec::new();
        for item in parse_pem(&pem) {
            if let Ok(PemItem::Certificate(certificate)) = item {
                certificates.push(certificate);
            }
        }
        if certificates.is_empty() {
            return Err(CaFileError::NoCertificate { path: path.to_owned() });
        }
        tls = tls.root_certs(RootCerts::new_with_certs(&certificates));
    }
    // Proxies and redirects are disabled, so that only the configured server receives the credentials.
    let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
    Ok(config.timeout_global(Some(timeout)).tls_config(tls.build()).build().into())
}
