//! `POST /v1/events`: authorizes a request, and passes it to the HTTP source.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use serde::{Deserialize, Deserializer};

use super::build_error_response;
use crate::daemon::server::ServerState;
use crate::types::retraction::RetractionScope;

/// How long the body of a refused request is read and discarded.
const BODY_DISCARD_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventsQuery {
    source: Option<String>,
    #[serde(default, deserialize_with = "deserialize_scope")]
    retract: Option<RetractionScope>,
}

/// The values of `retract`. Any other one is refused, since it would add the events that it was meant to withdraw.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum RetractValue {
    False,
    True,
    All,
}

/// `None` if the request adds its events.
fn deserialize_scope<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<RetractionScope>, D::Error> {
    Ok(match RetractValue::deserialize(deserializer)? {
        RetractValue::False => None,
        RetractValue::True => Some(RetractionScope::Delivery),
        RetractValue::All => Some(RetractionScope::AllCopies),
    })
}

/// Responds with the counts of accepted and rejected records. A refused request is logged and counted.
pub(super) async fn handle_events(State(server): State<Arc<ServerState>>, request: Request) -> Response {
    let (parts, mut body) = request.into_parts();
    let (status, message) = match ingest_events(&server, &parts, &mut body).await {
        Ok(response) => return response,
        Err(error) => error,
    };
    server.refusal_log.log_refusal(status, &message, &parts.headers);
    if let Some(daemon) = server.daemon.get() {
        let now = daemon.shared.clock.read_time().wall_time;
        daemon.shared.statuses.refused_writes.record_refusal(status.as_u16(), &message, now);
    }
    // Most clients read no response until they have sent the whole body, and would see only a broken pipe.
    let discard_body = async { while let Some(Ok(_)) = body.frame().await {} };
    tokio::time::timeout(BODY_DISCARD_TIMEOUT, discard_body).await.ok();
    build_error_response(&server, status, &message)
}

/// On an error, `body` may not have been read to its end.
async fn ingest_events(server: &ServerState, parts: &Parts, body: &mut Body) -> Result<Response, (StatusCode, String)> {
    server
        .security_config()
        .access_policy
        .authorize_events(&parts.headers, parts.uri.query())
        .map_err(|(status, message)| (status, message.to_owned()))?;
    let Query(query) = Query::<EventsQuery>::try_from_uri(&parts.uri)
        .map_err(|rejection| (rejection.status(), rejection.body_text()))?;
    let ingestor = &server.daemon.wait().await.http_ingestor;
    let response = ingestor
        .handle_request(query.source, query.retract, &parts.headers, body)
        .await
        .map_err(|error| (error.to_status_code(), error.to_string()))?;
    let is_all_rejected = response.accepted_count == 0 && response.rejected_count > 0;
    let status = if is_all_rejected { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    Ok((status, Json(response)).into_response())
}
