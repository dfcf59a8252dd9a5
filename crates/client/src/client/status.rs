//! Reads the error in a reply.

use serde::Deserialize;

use crate::ApiError;

/// A proxy's error page can be long, and messages end up in statuses.
const MAX_FOREIGN_MESSAGE: usize = 500;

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
        match serde_json::from_slice(body) {
            Ok(Status { code, reason, message }) => Self::Status { code, reason, message },
            Err(_) => {
                let text = String::from_utf8_lossy(&body[..body.len().min(MAX_FOREIGN_MESSAGE)]);
                Self::Status { code, reason: String::new(), message: format!("HTTP {code}: {}", text.trim()) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_judged_by_its_status_or_else_by_its_code() {
        let status = serde_json::json!({"code": 403, "message": "pods \"a\" is forbidden: exceeded quota: q"});
        assert!(ApiError::from_reply(403, status.to_string().as_bytes()).is_over_quota());
        assert!(ApiError::from_reply(502, b"<html>bad gateway</html>").is_transient());
        assert!(!ApiError::from_reply(400, b"<html>connection refused</html>").is_transient());
    }
}
