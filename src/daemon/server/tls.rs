//! TLS for the listener.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::{AccessConfig, ConfigError};

/// Loads the certificate chain and the private key. `None` if TLS is not configured.
pub(super) fn build_tls_acceptor(config: &AccessConfig) -> Result<Option<TlsAcceptor>, ConfigError> {
    let (Some(certificate), Some(key)) = (&config.tls_certificate, &config.tls_key) else { return Ok(None) };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(map_pem_error("access.tls_certificate", certificate))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(map_pem_error("access.tls_key", key))?;
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but the alternative is a further large C build"
    )]
    let builder =
        ServerConfig::builder_with_provider(ring::default_provider().into()).with_safe_default_protocol_versions();
    let server = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let server = server.map_err(|error| {
        ConfigError::new("access.tls_key", format!("it does not go with `tls_certificate`: {error}"))
    })?;
    Ok(Some(Arc::new(server).into()))
}

fn map_pem_error(key: &str, path: &Path) -> impl FnOnce(pem::Error) -> ConfigError {
    move |error| match error {
        pem::Error::Io(error) => ConfigError::new(key, format!("{}: {error}", path.display())),
        // The other errors quote the file's content, which may be a private key.
        _ => ConfigError::new(key, format!("{} has no valid PEM section of the expected type", path.display())),
    }
}
