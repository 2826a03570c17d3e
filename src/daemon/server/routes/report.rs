//! `GET /` and the routes that render a report of all models or of one.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde::Deserialize;

use super::query::StrictQuery;
use super::read::{answer_read_request, build_query_error_response};
use super::{build_error_response, build_report_headers};
use crate::daemon::history_query::QueryError;
use crate::daemon::server::ServerState;
use crate::daemon::server::access::Permission;
use crate::engine::ViewScope;
use crate::report::{LivePage, ReportFormat};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReportQuery {
    model: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HomeQuery {
    model: Option<String>,
    format: Option<String>,
}

/// Returns the `GET` route of the report in `format`.
pub(super) fn route_report(format: ReportFormat) -> MethodRouter<Arc<ServerState>> {
    get(
        move |State(server): State<Arc<ServerState>>,
              StrictQuery(query): StrictQuery<ReportQuery>,
              headers: HeaderMap| { handle_report(server, headers, format, query.model) },
    )
}

/// Responds with the page, or with the table for `format=table`.
pub(super) async fn handle_home(
    State(server): State<Arc<ServerState>>,
    StrictQuery(query): StrictQuery<HomeQuery>,
    headers: HeaderMap,
) -> Response {
    // The page needs no token, and must not tell a client without one which models exist.
    if let Some(model) = &query.model
        && server.security_config().access_policy.authorize_request(Permission::Read, &headers).is_ok()
        && !server.daemon.wait().await.shared.has_model(model)
    {
        return build_query_error_response(&server, &QueryError::UnknownModel(model.clone()));
    }
    match query.format.as_deref() {
        None | Some("html") => match LivePage::with_new_nonce() {
            Ok(page) => {
                let policy = [(header::CONTENT_SECURITY_POLICY, page.content_security_policy)];
                (build_report_headers(ReportFormat::Html.media_type()), policy, page.html).into_response()
            }
            Err(_) => build_error_response(
                &server,
                StatusCode::INTERNAL_SERVER_ERROR,
                "the system's random number generator failed",
            ),
        },
        Some("table") => handle_report(server, headers, ReportFormat::Table, query.model).await,
        Some(_) => build_error_response(
            &server,
            StatusCode::BAD_REQUEST,
            "`format` is `html` or `table`; /v1/status has the JSON",
        ),
    }
}

async fn handle_report(
    server: Arc<ServerState>,
    headers: HeaderMap,
    format: ReportFormat,
    model: Option<String>,
) -> Response {
    answer_read_request(server, headers, move |shared| {
        let report = shared.build_scoped_report(model.as_deref().map_or(ViewScope::All, ViewScope::Model));
        match model {
            Some(model) if report.models.is_empty() => Err(QueryError::UnknownModel(model)),
            _ => Ok((format.media_type(), report.render(format))),
        }
    })
    .await
}
