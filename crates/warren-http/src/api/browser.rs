//! What only browsers need: logins by cookie, and a guard against requests that another site has them send.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use serde::Deserialize;
use tracing::Instrument;
use warren_broker::Credentials;
use warren_net::Client;

use super::answer::{Answer, Failure, done, shown};
use super::call::admit;
use super::input::parse_within;
use super::{Api, Routes, users};

const COOKIE: &str = "warren_session";
/// It is read before anyone has logged in.
const LOGIN_BYTES: usize = 16 << 10;

pub fn routes() -> Routes {
    Routes::new().route("/login", post(log_in)).route("/logout", post(log_out))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// No form can send this header, and no script of another site without CORS.
fn is_console(headers: &HeaderMap) -> bool {
    text(headers, "x-requested-with") == Some("warren-console")
}

pub fn token(headers: &HeaderMap) -> Option<&str> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    let mut cookies = lines.flat_map(|line| line.split(';')).filter_map(|cookie| cookie.trim().split_once('='));
    cookies.find(|(name, _)| *name == COOKIE).map(|(_, token)| token).filter(|_| is_console(headers))
}

/// A client that is no browser sends neither header.
fn is_cross_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text(headers, "host")),
        (None, None) => false,
    }
}

pub async fn guard(ConnectInfo(Client { peer, .. }): ConnectInfo<Client>, request: Request, next: Next) -> Response {
    if !request.method().is_safe() && is_cross_site(request.headers()) {
        return Failure::new(StatusCode::FORBIDDEN, "another site may change nothing").into_response();
    }
    // A challenge would have the browser ask for a password by itself.
    let challenge = !is_console(request.headers());
    let mut response =
        next.run(request).instrument(tracing::info_span!("http", %peer, user = tracing::field::Empty)).await;
    if challenge && response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Warren\""));
    }
    response
}

fn with_cookie(api: &Api, token: &str, answer: Answer) -> Answer {
    let (ending, secure) = (if token.is_empty() { "; Max-Age=0" } else { "" }, if api.tls { "; Secure" } else { "" });
    let cookie = format!("{COOKIE}={token}; Path=/; HttpOnly; SameSite=Strict{secure}{ending}");
    Ok(([(header::SET_COOKIE, cookie)], answer?).into_response())
}

async fn log_in(
    State(api): State<Arc<Api>>,
    ConnectInfo(Client { peer, .. }): ConnectInfo<Client>,
    body: Body,
) -> Answer {
    #[derive(Deserialize)]
    struct Form {
        username: String,
        password: String,
    }
    let Form { username, password } = parse_within(api.broker.memory(), body, LOGIN_BYTES).await?;
    let login = api.broker.log_in(&Credentials { user: username, password: password.into(), from: peer.ip() }).await?;
    let admin = admit(&api.broker, login)?;
    let token = api.broker.begin_console_login(admin.login()).await?;
    with_cookie(&api, &token, shown(users::identity(&admin)))
}

async fn log_out(State(api): State<Arc<Api>>, headers: HeaderMap) -> Answer {
    if let Some(token) = token(&headers) {
        api.broker.catch_up().await?;
        api.broker.end_console_login(token).await?;
    }
    with_cookie(&api, "", done())
}
