//! The client of atmost's HTTP API, and the flags that say where it is.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::commands::DataFolder;
use crate::model::Page;
use crate::output::{self, Format};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds silence, not the whole reply: a stored answer can be gigabytes.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PAGE: u16 = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Where the server is
    #[arg(long, env = "ATMOST_URL", default_value = "http://127.0.0.1:7400", value_parser = parse_url, global = true)]
    url: Url,
    /// The token to act with [default: operator.key in the data folder, for a server on this machine]
    #[arg(long, env = "ATMOST_KEY", value_name = "TOKEN", hide_env_values = true, global = true)]
    key: Option<String>,
    #[command(flatten)]
    pub data: DataFolder,
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        if let Some(token) = self.key.as_deref().filter(|token| !token.is_empty()) {
            return Client::new(self.url.clone(), token);
        }
        ensure!(
            is_loopback(&self.url),
            "no key was given for {}, and the local operator.key is never sent to another machine; \
             set ATMOST_KEY or pass --key",
            self.url
        );
        let token = read_token(&self.data.path.join("operator.key")).map_err(|error| {
            anyhow!("{error:#}; run `atmost serve` here first, name its folder with --data, or set ATMOST_KEY")
        })?;
        Client::new(self.url.clone(), &token)
    }
}

/// Which part of a list to fetch.
#[derive(clap::Args, Default, PartialEq)]
pub struct Paging {
    /// Show at most this many
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_PAGE.into()))]
    limit: Option<u16>,
    /// Continue from the cursor that the last page ended with
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Fetch every page
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl Paging {
    pub fn everything() -> Self {
        Self { all: true, ..Self::default() }
    }
}

/// A document from the API, both understood and as it was written.
pub struct Reply<T> {
    pub value: T,
    pub json: String,
}

impl<T: DeserializeOwned> Reply<T> {
    fn parse(json: String) -> Result<Self> {
        let value = serde_json::from_str(&json)
            .context("cannot understand the reply; check that --url names an atmost server of this version")?;
        Ok(Self { value, json })
    }

    /// Prints the API's JSON, or what `describe` makes of it for a person.
    pub fn print<D: Display>(&self, format: Format, describe: impl FnOnce(&T) -> D) -> Result<()> {
        match format {
            Format::Json => output::print_json(&self.json),
            Format::Text => output::print(describe(&self.value)),
        }
    }
}

/// An error that the API gave.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{message} ({code}){}", remedy(code))]
pub struct Refusal {
    pub code: String,
    message: String,
    #[serde(skip)]
    pub json: String,
}

/// The next step, where it is one that only a user of the CLI can take.
fn remedy(code: &str) -> &'static str {
    match code {
        "unauthorized" => {
            "\nCheck ATMOST_KEY or --key, or that --data is this server's folder. \
             `atmost keys recover` replaces a lost operator key."
        }
        _ => "",
    }
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    authorization: HeaderValue,
}

impl Client {
    pub fn new(url: Url, token: &str) -> Result<Self> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| anyhow!("the key holds characters that no token has; copy it again"))?;
        authorization.set_sensitive(true);
        Ok(Self { http: http_client(&url)?, url, authorization })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Reply<T>> {
        self.fetch(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<Reply<T>> {
        self.fetch(self.request(Method::POST, path).json(body)).await
    }

    pub async fn delete<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Reply<T>> {
        self.fetch(self.request(Method::DELETE, path)).await
    }

    /// Fetches a page of a list, or all of its pages joined into one.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        paging: &Paging,
    ) -> Result<Reply<Page<T>>> {
        let limit = if paging.all { Some(MAX_PAGE) } else { paging.limit };
        let mut list = Page::<Box<RawValue>> { data: Vec::new(), next: paging.after.clone() };
        loop {
            let request = self.request(Method::GET, path).query(filter);
            let request = request.query(&[("limit", limit)]).query(&[("after", &list.next)]);
            let page: Page<_> = self.fetch(request).await?.value;
            list.data.extend(page.data);
            list.next = page.next;
            if !paging.all || list.next.is_none() {
                return Reply::parse(serde_json::to_string(&list)?);
            }
        }
    }

    /// Starts to fetch a stored body, which may be too large to hold.
    pub async fn download(&self, path: &[&str]) -> Result<Response> {
        self.send(self.request(Method::GET, path)).await
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
        self.http.request(method, url).header(AUTHORIZATION, &self.authorization)
    }

    async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Reply<T>> {
        let response = self.send(request).await?;
        Reply::parse(response.text().await.map_err(|error| self.explain(error))?)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        #[derive(Deserialize)]
        struct Problem {
            error: Refusal,
        }

        let response = request.send().await.map_err(|error| self.explain(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let json = response.text().await.map_err(|error| self.explain(error))?;
        Err(match serde_json::from_str(&json) {
            Ok(Problem { error }) => Refusal { json, ..error }.into(),
            Err(_) => anyhow!("{} answered {status}, but not as atmost does; check --url or ATMOST_URL", self.url),
        })
    }

    fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        let never_connected = error.is_connect();
        let error = anyhow::Error::new(error);
        let (url, cause) = (&self.url, error.root_cause());
        if never_connected {
            anyhow!("cannot reach atmost at {url}: {cause}; start `atmost serve`, or set --url or ATMOST_URL")
        } else {
            anyhow!("lost contact with {url}: {cause}; a change may have been made, so look before you repeat it")
        }
    }
}

/// An HTTP client that sends each request once, to `url`'s server and no other.
pub fn http_client(url: &Url) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("atmost/", env!("CARGO_PKG_VERSION")))
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT);
    if is_loopback(url) {
        // A proxy from the environment would see the local key.
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        // Loading the system's trust store is slow, and fails in a container that has none.
        builder = builder.tls_certs_only([]);
    }
    builder.build().context("cannot set up the HTTP client")
}

pub fn read_token(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read the key in {}", file.display()))?;
    Ok(text.trim().to_owned())
}

fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected a URL such as http://127.0.0.1:7400")
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_counts_as_loopback() {
        let cases = [
            ("http://127.0.0.1:7400", true),
            ("http://[::1]:7400", true),
            ("https://LOCALHOST/atmost", true),
            ("http://localhost.example", false),
            ("http://127.0.0.1.example", false),
            ("http://127.0.0.1@atmost.example", false),
        ];
        for (url, loopback) in cases {
            assert_eq!(is_loopback(&parse_url(url).unwrap()), loopback, "{url}");
        }
    }
}
