//! Bounds the memory of the responses that clients have not read yet.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::http::StatusCode;
use axum::middleware::map_response;
use axum::response::Response;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ServerState;
use super::routes::build_error_response;

const BUDGET_BYTES: u64 = 128 << 20;
/// The limit on connections bounds smaller responses, which include every response to a POST.
const MIN_LIMITED_RESPONSE_BYTES: u64 = 256 << 10;

/// A response body that holds its share of the budget until it is dropped.
struct BudgetedBody {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for BudgetedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Adds a layer to `routes` that responds with 503 when unread large responses would exceed `BUDGET_BYTES`.
pub(super) fn limit_response_memory(routes: Router, server: Arc<ServerState>) -> Router {
    let budget = Arc::new(Semaphore::new(BUDGET_BYTES as usize));
    routes.layer(map_response(move |response| reserve_response_memory(response, budget.clone(), server.clone())))
}

async fn reserve_response_memory(response: Response, budget: Arc<Semaphore>, server: Arc<ServerState>) -> Response {
    let Some(length) = response.body().size_hint().exact().filter(|&length| length >= MIN_LIMITED_RESPONSE_BYTES)
    else {
        return response;
    };
    let (parts, body) = response.into_parts();
    // A response reserves at most half of the budget, so that a single slow reader cannot block a scrape.
    let permit = budget.try_acquire_many_owned(length.min(BUDGET_BYTES / 2) as u32);
    match (permit, to_bytes(body, usize::MAX).await) {
        (Ok(_permit), Ok(bytes)) => {
            Response::from_parts(parts, Body::from(Bytes::from_owner(BudgetedBody { bytes, _permit })))
        }
        _ => build_error_response(
            &server,
            StatusCode::SERVICE_UNAVAILABLE,
            "too many reports are waiting for slow clients; try again",
        ),
    }
}
