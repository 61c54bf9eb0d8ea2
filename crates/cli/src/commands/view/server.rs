//! The HTTP side: loopback only, behind a secret path, and deaf to other hosts' names.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header, uri::Authority};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;

use super::api::{Question, Topic, Viewer};
use super::{page, secret};

pub struct Server {
    listener: TcpListener,
    port: u16,
    token: String,
}

impl Server {
    pub fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| {
            format!("cannot listen on port {port}; give another with --port, or leave that out")
        })?;
        listener.set_nonblocking(true)?;
        Ok(Self { port: listener.local_addr()?.port(), listener, token: secret()? })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    /// Runs until the process is stopped.
    pub fn serve(self, viewer: &'static Viewer) -> Result<()> {
        let (page, home) = (Html(page::served()?), Redirect::to(&format!("/{}/", self.token)));
        let routes = Router::new()
            .route("/{token}", get(home))
            .route("/{token}/", get(page))
            .route("/{token}/api/{topic}", get(answer))
            .layer(middleware::from_fn_with_state(Arc::from(self.token), guard))
            .with_state(viewer);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener)?;
            // Otherwise the end of an answer may wait for the browser's delayed acknowledgement.
            let listener = axum::serve::ListenerExt::tap_io(listener, |stream| {
                _ = stream.set_nodelay(true);
            });
            Ok(axum::serve(listener, routes).await?)
        })
    }
}

/// Any port will do, since a tunnel may end on another. A foreign name that resolves to this machine
/// is how a web page would get at us.
fn is_loopback_name(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let is_named = |name: &&str| authority.host().eq_ignore_ascii_case(name);
        ["localhost", "127.0.0.1", "[::1]"].iter().any(is_named)
    })
}

/// Takes as long wherever the first wrong character is.
fn is_token(given: &str, token: &str) -> bool {
    let differences = given.bytes().zip(token.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
    given.len() == token.len() && differences == 0
}

async fn guard(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let given = request.uri().path().split('/').nth(1).unwrap_or_default();
    let mut response = if !request.headers().get(header::HOST).is_some_and(is_loopback_name) {
        (StatusCode::FORBIDDEN, "Use localhost or 127.0.0.1 as the host.").into_response()
    } else if !is_token(given, &token) {
        (StatusCode::FORBIDDEN, "Use the whole URL that `emberline view` printed.").into_response()
    } else {
        next.run(request).await
    };
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn answer(
    State(viewer): State<&'static Viewer>,
    Path((_, topic)): Path<(String, Topic)>,
    Query(question): Query<Question>,
) -> Response {
    match tokio::task::spawn_blocking(move || viewer.answer(topic, &question)).await {
        Ok(Ok(json)) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Ok(Err(error)) => (StatusCode::BAD_REQUEST, format!("{error:#}")).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
