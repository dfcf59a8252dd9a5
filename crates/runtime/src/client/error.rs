//! Why a request failed, and whether to send it again.

use std::sync::LazyLock;

use bytes::Bytes;
use regex::Regex;
use serde::Deserialize;

use crate::{env_text, protobuf};

/// A proxy's error page can be long, and messages end up in statuses.
const MAX_FOREIGN_MESSAGE: usize = 500;

/// As Argo's `isTransientErr`: troubles behind the API server that it reports as its own.
const TRANSIENT_MESSAGES: &[&str] = &[
    "resource quota evaluation timed out",
    "etcdserver: leader changed",
    "etcdserver: request timed out",
    "etcdserver: too many requests",
    "Connection closed by foreign host",
    "TLS handshake timeout",
    "i/o timeout",
    "connection timed out",
    "connection reset by peer",
    "connection refused",
    "http2: client connection lost",
    "http2: server sent GOAWAY",
    "request did not complete within requested timeout",
    "invalid connection",
];

/// The process checks the pattern when it starts.
static TRANSIENT_PATTERN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&env_text("TRANSIENT_ERROR_PATTERN")?).ok());

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The server's own refusal, in its own words.
    #[error("{message}")]
    Status { code: u16, reason: String, message: String },
    /// No reply came, so a change may or may not have been made.
    #[error("no reply from the API server: {0}")]
    Unreachable(String),
    /// The request cannot be made, or its reply cannot be read.
    #[error("{0}")]
    Invalid(String),
}

impl ApiError {
    /// Reads a `Status`, or takes the text of whatever answered in the server's place.
    pub(crate) fn from_reply(code: u16, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Status {
            code: u16,
            #[serde(default)]
            reason: String,
            message: String,
        }
        if protobuf::is_protobuf(body)
            && let Some(refusal) = protobuf::refusal(&Bytes::copy_from_slice(body))
        {
            return refusal;
        }
        match serde_json::from_slice(body) {
            Ok(Status { code, reason, message }) => Self::Status { code, reason, message },
            Err(_) => {
                let text = String::from_utf8_lossy(&body[..body.len().min(MAX_FOREIGN_MESSAGE)]);
                Self::Status { code, reason: String::new(), message: format!("HTTP {code}: {}", text.trim()) }
            }
        }
    }

    pub(crate) fn unreachable(error: &dyn std::error::Error) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        Self::Unreachable(causes.last().unwrap_or(error).to_string())
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::Unreachable(_) | Self::Invalid(_) => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Whether it was the authorizer that refused, and not an admission check.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Status { code: 403, message, .. } if message.contains("is forbidden: User \""))
    }

    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Status { reason, .. } if reason == "AlreadyExists")
    }

    /// Whether a `resourceVersion` or UID precondition failed.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    /// Whether the same request may succeed later. Beyond Argo's list, a bad gateway and an expired token count.
    pub fn is_transient(&self) -> bool {
        let (code, reason, message) = match self {
            Self::Status { code, reason, message } => (*code, reason, message),
            Self::Unreachable(_) => return true,
            Self::Invalid(_) => return false,
        };
        match code {
            401 | 429 | 502..=504 => true,
            403 if message.contains("exceeded quota") || message.ends_with("not yet ready to handle request") => true,
            409 => message.contains("Operation cannot be fulfilled on resourcequota"),
            404 => false,
            500 if reason == "ServerTimeout" || TRANSIENT_MESSAGES.iter().any(|text| message.contains(text)) => true,
            _ => TRANSIENT_PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(message)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(code: u16, message: &str) -> ApiError {
        ApiError::from_reply(code, serde_json::json!({"code": code, "message": message}).to_string().as_bytes())
    }

    #[test]
    fn quotas_and_outages_are_transient() {
        assert!(status(403, "pods \"a\" is forbidden: exceeded quota: q").is_transient());
        assert!(status(409, "Operation cannot be fulfilled on resourcequotas \"q\"").is_transient());
        assert!(status(403, "pods \"a\" is forbidden: not yet ready to handle request").is_transient());
        assert!(status(500, "etcdserver: leader changed").is_transient());
        assert!(ApiError::from_reply(502, b"<html>bad gateway</html>").is_transient());
    }

    #[test]
    fn refusals_are_permanent_whatever_they_quote() {
        assert!(!status(403, "pods is forbidden: User cannot create").is_transient());
        assert!(!status(422, "Invalid value: \"connection refused\"").is_transient());
        assert!(!status(500, "etcdserver: request is too large").is_transient());
        assert!(!status(409, "the object has been modified").is_transient());
    }
}
