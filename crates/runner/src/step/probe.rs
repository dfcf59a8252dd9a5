//! A daemon's readiness probe. Later steps start once it has passed.

use std::time::Duration;

use anyhow::{Context, Result};
use argosy_net::{Check, Network, Tls};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::variables::text;
use crate::container::Container;

/// Much shorter than a kubelet's period, since a person is waiting.
const PERIOD: Duration = Duration::from_millis(100);
/// An engine's proxy accepts every connection, and closes it within this time if the container does not.
const PROXY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Probe {
    given: Value,
    port: Option<u16>,
}

impl Probe {
    /// `fields` are the container's.
    pub(super) fn of(fields: &Value) -> Result<Option<Self>> {
        let Some(given) = fields.get("readinessProbe").filter(|probe| probe.is_object()) else { return Ok(None) };
        let port = ["httpGet", "tcpSocket", "grpc"].into_iter().find_map(|kind| given[kind].get("port"));
        let number = |port: &Value| {
            let named = fields["ports"].as_array().into_iter().flatten().find(|each| each["name"] == *port);
            let number = named.map_or(port, |named| &named["containerPort"]).to_string();
            number.trim_matches('"').parse().with_context(|| format!("its readinessProbe has the unknown port {port}"))
        };
        Ok(Some(Self { given: given.clone(), port: port.map(number).transpose()? }))
    }

    pub(super) fn port(&self) -> Option<u16> {
        self.port
    }

    /// `port` is where this machine reaches the probed one.
    pub(super) async fn until_ready(&self, container: &Container<'_>, port: Option<u16>) {
        let seconds = |field| self.given[field].as_u64().map(Duration::from_secs);
        sleep(seconds("initialDelaySeconds").unwrap_or_default()).await;
        let patience = seconds("timeoutSeconds").unwrap_or_default().max(Duration::from_secs(1));
        while !timeout(patience, self.passes(container, port)).await.is_ok_and(|passes| passes == Some(true)) {
            sleep(PERIOD).await;
        }
    }

    async fn passes(&self, container: &Container<'_>, port: Option<u16>) -> Option<bool> {
        let Some(port) = port else {
            let words = self.given["exec"]["command"].as_array()?;
            return Some(container.passes(words.iter().map(|word| text(word).to_owned()).collect()).await);
        };
        let Some(get) = self.given.get("httpGet") else {
            let mut connection = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
            return Some(timeout(PROXY_DELAY, connection.read_u8()).await.map_or(true, |first| first.is_ok()));
        };
        let scheme = if get["scheme"] == "HTTPS" { "https" } else { "http" };
        let client = Network::of_process().client(Tls::new(Check::Nothing)).no_proxy();
        let client = client.redirect(reqwest::redirect::Policy::none()).build().ok()?;
        let mut request =
            client.get(format!("{scheme}://127.0.0.1:{port}/{}", text(&get["path"]).trim_start_matches('/')));
        for header in get["httpHeaders"].as_array().into_iter().flatten() {
            request = request.header(text(&header["name"]), text(&header["value"]));
        }
        Some((200..400).contains(&request.send().await.ok()?.status().as_u16()))
    }
}
