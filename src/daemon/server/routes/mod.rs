//! The HTTP API.

mod accept;
mod events;
mod explain;
mod history;
mod query;
mod read;
mod report;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;

use self::query::{EmptyQuery, StrictQuery};
use self::report::route_report;
use super::ServerState;
use crate::report::ReportFormat;
use crate::report::runbook::render_runbook;

/// Builds the router of all endpoints.
pub(super) fn build_router(server: Arc<ServerState>) -> Router {
    Router::new()
        .route("/v1/events", post(events::handle_events))
        .route("/v1/accept", post(accept::handle_accept))
        .route("/v1/query", get(history::handle_query))
        .route("/v1/explain", get(explain::handle_explain))
        .route("/metrics", route_report(ReportFormat::Prometheus))
        .route("/v1/status", route_report(ReportFormat::Json))
        .route("/page/overview", route_report(ReportFormat::Overview))
        .route("/page/detail", route_report(ReportFormat::Detail))
        .route("/page/period", get(history::handle_page_period))
        .route("/", get(report::handle_home))
        .route(
            "/runbook",
            get(async |_: StrictQuery<EmptyQuery>| {
                (build_report_headers(ReportFormat::Html.media_type()), render_runbook())
            }),
        )
        .route("/-/healthy", get(async |_: StrictQuery<EmptyQuery>| "healthy\n"))
        .route("/-/ready", get(handle_ready))
        .with_state(server)
}

/// Builds a JSON error response, and counts it in the status.
pub(super) fn build_error_response(server: &ServerState, status: StatusCode, message: &str) -> Response {
    if let Some(daemon) = server.daemon.get() {
        daemon.shared.statuses.error_responses.count_response(status.as_u16());
    }
    let mut response = (status, Json(json!({ "error": message }))).into_response();
    let extra_header = match status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        _ => None,
    };
    response.headers_mut().extend(extra_header.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn handle_ready(State(server): State<Arc<ServerState>>, _: StrictQuery<EmptyQuery>) -> Response {
    match server.daemon.get() {
        Some(_) => "ready\n".into_response(),
        None => build_error_response(&server, StatusCode::SERVICE_UNAVAILABLE, "the stored state is being loaded"),
    }
}

fn build_report_headers(media_type: &'static str) -> [(HeaderName, &'static str); 3] {
    [
        (header::CONTENT_TYPE, media_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ]
}
