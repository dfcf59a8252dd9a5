//! Which request gets which page.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use futures::stream;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

use super::address::{self, Address};
use super::index::Key;
use super::pages::{self, ICON, SCRIPT, STYLE};
use super::{Site, actions, artifacts, guard};

/// A page hears of changes at most this often.
const EVENT_INTERVAL: Duration = Duration::from_millis(150);

type Shared = State<Arc<Site>>;

pub(super) fn router(site: Arc<Site>) -> Router {
    let root = format!("/{}/", site.token);
    let at = |path: &str| format!("{root}{path}");
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "private, max-age=86400")], text))
    };
    let home = Redirect::to(&root);
    Router::new()
        .route(root.trim_end_matches('/'), get(async || home))
        .route(&root, get(async |site: Shared, query: RawQuery| top(site, "", query).await))
        .route(
            &at("{page}"),
            get(async |site: Shared, Path(page): Path<String>, query: RawQuery| top(site, &page, query).await),
        )
        .route(&at("app.css"), asset("text/css; charset=utf-8", STYLE))
        .route(&at("app.js"), asset("text/javascript; charset=utf-8", SCRIPT))
        .route(&at("icon.svg"), asset("image/svg+xml", ICON))
        .route(&at("events"), get(events))
        .route(&at("crons/{namespace}/{name}"), get(cron))
        .route(&at("runs/{place}/{name}"), get(run).merge(post(act)))
        .route(&at("runs/{place}/{name}/{part}"), get(part_of_run))
        .fallback(async |site: Shared| top(site, "unknown", RawQuery(None)).await)
        .layer(axum::middleware::from_fn_with_state(site.clone(), guard::guard))
        .with_state(site)
}

/// Each page is made on a thread of its own, since a large run takes a while and the commands' code stays on one thread.
async fn respond<R: IntoResponse>(
    State(site): Shared,
    page: impl AsyncFnOnce(&Site) -> R + Send + 'static,
) -> Response {
    let runtime = tokio::runtime::Handle::current();
    let made = tokio::task::spawn_blocking(move || runtime.block_on(page(&site)).into_response()).await;
    made.unwrap_or_else(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response())
}

async fn top(site: Shared, page: &str, RawQuery(query): RawQuery) -> Response {
    let (page, here) = (page.to_owned(), Address::new(&site.token, page.to_owned(), &query.unwrap_or_default()));
    respond(site, async move |site| match page.as_str() {
        "" => pages::list::page(site, &here),
        "reasons" => {
            site.refresh_reasons(pages::list::rows(site, &here).shown).await;
            StatusCode::OK.into_response()
        }
        "crons" => pages::cron::list(site, &here).await,
        "install" => pages::install::page(site, &here),
        "doctor" => pages::install::findings(site, &here).await.into_response(),
        "shards" => pages::install::replicas_and_workers(site, &here).await.into_response(),
        _ => pages::frame::not_found(site, &here),
    })
    .await
}

async fn cron(site: Shared, Path(key): Path<Key>, RawQuery(query): RawQuery) -> Response {
    let here = Address::new(&site.token, address::of_object("crons", &key.0, &key.1), &query.unwrap_or_default());
    respond(site, async move |site| pages::cron::page(site, &here, &key).await).await
}

fn address_of(site: &Site, key: &Key, query: &str) -> Address {
    Address::new(&site.token, address::of_run(&key.0, &key.1), query)
}

async fn run(site: Shared, Path(key): Path<Key>, RawQuery(query): RawQuery) -> Response {
    let here = address_of(&site, &key, &query.unwrap_or_default());
    respond(site, async move |site| pages::run::page(site, &here, &key, None).await).await
}

async fn act(site: Shared, Path(key): Path<Key>, form: String) -> Response {
    if site.is_read_only {
        return (StatusCode::FORBIDDEN, "This page is read-only.\n").into_response();
    }
    let here = address_of(&site, &key, &form);
    respond(site, async move |site| match actions::carry_out(site, &key, &here).await {
        Ok(()) => Redirect::to(&here.only(&["view", "at"]).to_string()).into_response(),
        Err(error) => pages::run::page(site, &here, &key, Some(error)).await,
    })
    .await
}

async fn part_of_run(
    site: Shared,
    Path((place, name, part)): Path<(String, String, String)>,
    RawQuery(query): RawQuery,
) -> Response {
    let key = (place, name);
    let here = address_of(&site, &key, &query.unwrap_or_default());
    respond(site, async move |site| {
        let run = match site.run(&key).await {
            Ok(run) => run,
            Err(error) => return (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")).into_response(),
        };
        let failure = |title: &str, error| pages::frame::failure(site, &here, title, &error);
        match part.as_str() {
            "why" => pages::why::part(site, &here, &run).await.into_response(),
            "log" => pages::log::part(site, &here, &run).await.into_response(),
            "events" => pages::step::events(&here, &run).await.into_response(),
            "artifact" => artifacts::download(site, &here, &run)
                .await
                .unwrap_or_else(|error| failure("The artifact cannot be downloaded", error)),
            "whole-log" => pages::log::whole(site, &here, &run)
                .await
                .unwrap_or_else(|error| failure("The log cannot be saved", error)),
            _ => pages::frame::not_found(site, &here),
        }
    })
    .await
}

/// Sends the stamp of a topic, at once and whenever it changes.
async fn events(State(site): Shared, RawQuery(query): RawQuery) -> Response {
    let topic = Address::new("", String::new(), &query.unwrap_or_default()).get("topic").to_owned();
    let stamps = stream::unfold((site.index.subscribe(), String::new()), move |(mut changes, last)| {
        let (site, topic) = (site.clone(), topic.clone());
        async move {
            if !last.is_empty() {
                tokio::time::sleep(EVENT_INTERVAL).await;
            }
            loop {
                changes.mark_unchanged();
                let stamp = site.index.stamp(&topic);
                if stamp != last {
                    return Some((
                        Ok::<_, Infallible>(Event::default().retry(Duration::from_secs(1)).data(&stamp)),
                        (changes, stamp),
                    ));
                }
                changes.changed().await.ok()?;
            }
        }
    });
    Sse::new(stamps).keep_alive(KeepAlive::default()).into_response()
}
