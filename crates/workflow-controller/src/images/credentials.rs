//! Picks the logins for an image out of a pull secret.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::reference::{Reference, canonical_host};

/// It has no `Debug`, so that it cannot be logged.
pub(super) struct Login {
    pub(super) user: String,
    pub(super) password: String,
}

/// The logins that match, the most specific first. A malformed secret has none, as for the kubelet.
pub(super) fn logins(secret: &Value, image: &Reference) -> Vec<Login> {
    let file = |key: &str| serde_json::from_slice::<Value>(&decode(&secret["data"][key])?).ok();
    let entries =
        file(".dockerconfigjson").and_then(|config| config.get("auths").cloned()).or_else(|| file(".dockercfg"));
    let Some(Value::Object(entries)) = entries else { return Vec::new() };
    let mut matching: Vec<_> = entries.iter().filter(|(pattern, _)| matches(pattern, image)).collect();
    matching.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.len()));
    matching.into_iter().filter_map(|(_, entry)| login(entry)).collect()
}

fn login(entry: &Value) -> Option<Login> {
    let joined = decode(&entry["auth"]).and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
    let (user, password) = joined.split_once(':').or(entry["username"].as_str().zip(entry["password"].as_str()))?;
    Some(Login { user: user.to_owned(), password: password.to_owned() })
}

/// A pattern is a host, where `*` stands for part of one label, and may go on with the start of a repository.
fn matches(pattern: &str, image: &Reference) -> bool {
    let pattern = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
    let (host, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let path = path.trim_end_matches('/');
    let (wanted, given) = (canonical_host(host).split(['.', ':']), image.registry.split(['.', ':']));
    wanted.clone().count() == given.clone().count()
        && wanted.zip(given).all(|(wanted, given)| match wanted.split_once('*') {
            Some((start, end)) => given.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => wanted == given,
        })
        && (matches!(path, "v1" | "v2") || image.repository.starts_with(path))
}

fn decode(text: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.as_str()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_goes_only_to_its_registry() {
        let config = json!({"auths": {
            "https://index.docker.io/v1/": {"auth": BASE64_STANDARD.encode("hub:a:b")},
            "*.corp.test": {"username": "any", "password": "p"},
            "eu.corp.test/team": {"username": "team", "password": "p"},
        }});
        let secret = json!({"data": {".dockerconfigjson": BASE64_STANDARD.encode(config.to_string())}});
        let users = |image| -> Vec<_> {
            logins(&secret, &Reference::parse(image).unwrap())
                .into_iter()
                .map(|it| it.user + "/" + &it.password)
                .collect()
        };
        assert_eq!(users("alpine"), ["hub/a:b"]);
        assert_eq!(users("eu.corp.test/team/app"), ["team/p", "any/p"]);
        assert_eq!(users("eu.corp.test/other"), ["any/p"]);
        assert!(users("eu.corp.test.other.test/app").is_empty() && users("eu.corp.test:5000/app").is_empty());
    }
}
