//! Query strings. Every route refuses a parameter that it does not know.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::response::Response;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::build_error_response;
use crate::daemon::server::ServerState;

/// Extracts `T`, which must deny unknown fields. A bad query gets 400, with a JSON error that names the parameter.
pub(crate) struct StrictQuery<T>(pub T);

/// The query of a route that takes no parameter.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EmptyQuery {}

impl<T: DeserializeOwned> FromRequestParts<Arc<ServerState>> for StrictQuery<T> {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<ServerState>) -> Result<Self, Response> {
        match Query::try_from_uri(&parts.uri) {
            Ok(Query(query)) => Ok(Self(query)),
            Err(rejection) => Err(build_error_response(server, rejection.status(), &rejection.body_text())),
        }
    }
}
