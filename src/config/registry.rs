//! Validates the `[kafka.schema_registry]` table.

use std::path::PathBuf;

use super::ConfigError;
use super::file::{RegistryTable, ScalarOr};

/// The connection settings of the Schema Registry. It does not implement `Debug`, since it contains a password.
#[derive(Clone, PartialEq)]
pub struct RegistryConfig {
    /// The base URL, without a trailing slash or credentials.
    pub url: String,
    /// `user:password` for basic authentication. `None` disables authentication.
    pub credentials: Option<String>,
    /// The trusted CA certificates in PEM format. With `None`, the default roots are used.
    pub ca_file: Option<PathBuf>,
}

impl RegistryConfig {
    /// Validates `table`, and reads the password if it is in a file or an environment variable.
    pub(super) fn from_table(table: RegistryTable) -> Result<Self, ConfigError> {
        let create_error = |key: &str, message: &str| ConfigError::new(format!("kafka.schema_registry.{key}"), message);
        if !table.url.starts_with("http://") && !table.url.starts_with("https://") {
            return Err(create_error("url", "write a URL, such as \"http://registry:8081\""));
        }
        if table.url.contains('@') {
            return Err(create_error("url", "a URL is logged; move its credentials to `username` and `password_file`"));
        }
        let password = match (table.password, table.password_file) {
            (Some(_), Some(_)) => return Err(create_error("password", "`password_file` is set too; keep one")),
            (None, Some(path)) => match std::fs::read_to_string(&path) {
                Ok(text) => Some(text.trim().to_owned()),
                Err(error) => return Err(create_error("password_file", &format!("{}: {error}", path.display()))),
            },
            (Some(ScalarOr::Scalar(password)), None) => Some(password),
            (Some(ScalarOr::Table(source)), None) => Some(source.read_secret("kafka.schema_registry.password")?),
            (None, None) => None,
        };
        if table.username.is_some() != password.is_some() {
            return Err(create_error("username", "basic auth needs both `username` and `password` or `password_file`"));
        }
        Ok(Self {
            url: table.url.trim_end_matches('/').to_owned(),
            credentials: table.username.zip(password).map(|(user, password)| format!("{user}:{password}")),
            ca_file: table.ca_file,
        })
    }
}
