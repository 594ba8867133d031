//! An application whose client retries as the official SDKs do.

use anyhow::Result;
use reqwest::Url;

use super::provider::{Order, PATH};
use crate::client::http_client;

pub const RETRIES: u32 = 2;

/// What a call came to, once its retries were spent.
pub enum Ending {
    Answered(String),
    /// atmost does not know what happened to the call with this id, and says so.
    Ambiguous(String),
    Failed,
}

/// Its base URL and API key are all that change when it goes through atmost.
pub struct App {
    http: reqwest::Client,
    endpoint: String,
    api_key: String,
}

impl App {
    pub fn new(base_url: &Url, api_key: String) -> Result<Self> {
        let endpoint = format!("{}{PATH}", base_url.as_str().trim_end_matches('/'));
        Ok(Self { http: http_client(base_url)?, endpoint, api_key })
    }

    /// Orders the image with this number. With `lose_first_reply`, the first reply is thrown away unread.
    pub async fn order(&self, number: usize, lose_first_reply: bool) -> Ending {
        for retry in 0..=RETRIES {
            let reply = self.send(number).await;
            if lose_first_reply && retry == 0 {
                continue;
            }
            let Ok(reply) = reply else { continue };

            let header = |name| reply.headers().get(name).and_then(|value| value.to_str().ok());
            if header("x-should-retry") == Some("false") {
                return match (header("atmost-state"), header("atmost-call")) {
                    (Some("ambiguous"), Some(call)) => Ending::Ambiguous(call.to_owned()),
                    _ => Ending::Failed,
                };
            }
            if reply.status().is_success()
                && let Ok(answer) = reply.text().await
            {
                return Ending::Answered(answer);
            }
        }
        Ending::Failed
    }

    async fn send(&self, number: usize) -> reqwest::Result<reqwest::Response> {
        let order = Order { model: "painter-1".to_owned(), prompt: format!("a lighthouse, study {number}") };
        let request = self.http.post(&self.endpoint).bearer_auth(&self.api_key);
        request.header("idempotency-key", format!("order-{number}")).json(&order).send().await
    }
}
