//! Clones a repository with the `git` program. Credentials reach it through its environment and a private file.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use argosy_core::location::Location;
use reqwest::Url;
use serde::Deserialize;
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::environment::{Environment, SecretRef, settings};
use crate::error::{Error, Result};
use crate::http::{basic, take_login};
use crate::web::parse_url;

/// Holds the lines of a `known_hosts` file, so that one setting serves every pod without a volume.
const KNOWN_HOSTS: &str = "ARGOSY_SSH_KNOWN_HOSTS";

const ROOTS: &str = "GIT_SSL_CAINFO";

/// What git, curl and ssh say when the network or the server failed for the moment.
const TRANSIENT: [&str; 11] = [
    "Connection refused",
    "Connection reset",
    "Couldn't connect",
    "Could not connect",
    "timed out",
    "Temporary failure",
    "early EOF",
    "unexpected disconnect",
    "Empty reply",
    "returned error: 429",
    "returned error: 50",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    repo: String,
    revision: String,
    depth: u64,
    fetch: Vec<String>,
    username_secret: Option<SecretRef>,
    password_secret: Option<SecretRef>,
    ssh_private_key_secret: Option<SecretRef>,
    insecure_ignore_host_key: bool,
    #[serde(rename = "insecureSkipTLS")]
    insecure_skip_tls: bool,
    disable_submodules: bool,
    single_branch: bool,
    branch: String,
}

pub(crate) async fn load(location: &Location, environment: &Environment, target: &Path) -> Result<()> {
    let git = Git::new(settings(location)?, environment, target.parent().unwrap_or(target))?;
    let attempt = || async {
        if target.exists() {
            tokio::fs::remove_dir_all(target).await.map_err(Error::file("remove", target))?;
        }
        git.check_out(target).await
    };
    environment.retry(attempt).await
}

struct Git<'a> {
    environment: &'a Environment,
    settings: Settings,
    variables: Vec<(String, String)>,
    /// The private key, the hosts' keys and the trusted roots, which are removed when this is dropped.
    _keys: [Option<NamedTempFile>; 3],
}

impl<'a> Git<'a> {
    /// `staging` is a folder that can be written to, even if the container's own files cannot.
    fn new(mut settings: Settings, environment: &'a Environment, staging: &Path) -> Result<Self> {
        if settings.single_branch && settings.branch.is_empty() {
            return Err(Error::Failed("single branch mode without a branch specified".into()));
        }
        let mut config = vec![("http.lowSpeedLimit".to_owned(), "1".to_owned())];
        config.push(("http.lowSpeedTime".into(), "600".into()));
        // Maintenance would go on in the background while the folder is moved.
        config.push(("maintenance.auto".into(), "false".into()));
        // A network volume may give our files another owner.
        config.push(("safe.directory".into(), "*".into()));
        if settings.insecure_skip_tls {
            config.push(("http.sslVerify".into(), "false".into()));
        }
        let scheme = settings.repo.split_once("://").map(|(scheme, _)| scheme.trim().to_ascii_lowercase());
        if matches!(scheme.as_deref(), Some("http" | "https")) {
            // Git would quote a malformed URL, with its password.
            let mut url = parse_url("git.repo", &settings.repo)?;
            let in_url = take_login(&mut url);
            let login =
                match (environment.token(&settings.username_secret)?, environment.token(&settings.password_secret)?) {
                    (None, None) => in_url,
                    (user, password) => Some((user.unwrap_or_default(), password.unwrap_or_default())),
                };
            if let Some((user, password)) = login {
                // For this server only: a submodule may name any other.
                let name = format!("http.{}/.extraHeader", url.origin().ascii_serialization());
                config.push((name, format!("Authorization: {}", basic(&user, &password))));
            }
            // curl reads the variables in its own way. An empty value turns its proxy off.
            let proxy = environment.network().proxies.for_url(&url).map(for_curl).unwrap_or_default();
            config.push((format!("http.{}/.proxy", url.origin().ascii_serialization()), proxy));
            settings.repo = url.into();
        } else if let Ok(mut url) = Url::parse(&settings.repo)
            && url.password().is_some()
            && url.set_password(None).is_ok()
        {
            // ssh would take it for a part of the user's name, and quote it.
            settings.repo = url.into();
        }

        let mut variables = vec![("GIT_CONFIG_COUNT".to_owned(), config.len().to_string())];
        for (index, (name, value)) in config.into_iter().enumerate() {
            variables.push((format!("GIT_CONFIG_KEY_{index}"), name));
            variables.push((format!("GIT_CONFIG_VALUE_{index}"), value));
        }
        let key = environment.secret(&settings.ssh_private_key_secret)?;
        let key = key.map(|key| key_file(&key, &environment.scratch)).transpose()?;
        let hosts = environment.variable(KNOWN_HOSTS).map(|keys| key_file(keys, &environment.scratch)).transpose()?;
        variables.push(("GIT_SSH_COMMAND".into(), ssh_command(&settings, key.as_ref(), hosts.as_ref(), environment)));
        let roots = key_file(&trusted_roots(environment), staging)?;
        variables.push((ROOTS.into(), roots.path().display().to_string()));
        Ok(Self { environment, settings, variables, _keys: [key, hosts, Some(roots)] })
    }

    async fn check_out(&self, target: &Path) -> Result<()> {
        let Settings { repo, revision, depth, fetch, branch, .. } = &self.settings;
        tokio::fs::create_dir(target).await.map_err(Error::file("create", target))?;
        let depth = (*depth > 0).then(|| format!("--depth={depth}"));
        let depth = depth.as_deref();
        let only_branch = format!("--branch={branch}");

        let mut clone = vec!["clone", "--quiet"];
        clone.extend(depth);
        if self.settings.single_branch {
            clone.extend(["--single-branch", &only_branch])
        } else {
            clone.push("--no-single-branch")
        }
        clone.extend((!revision.is_empty()).then_some("--no-checkout"));
        self.run(target, &[&clone[..], &["--", repo, "."]].concat()).await?;
        if self.run(target, &["for-each-ref", "--count=1"]).await?.is_empty() {
            // An empty repository has no revision, and Argo accepts it all the same.
            return Ok(());
        }

        let fetch_command = [&["fetch", "--quiet", "--update-head-ok"], depth.as_slice(), &["--", "origin"]].concat();
        if !revision.is_empty() && !self.settings.single_branch {
            // As in Argo, a clone at a revision has each branch as a local one.
            self.run(target, &[&fetch_command[..], &["+refs/heads/*:refs/heads/*"]].concat()).await?;
        }
        if !fetch.is_empty() {
            let refspecs: Vec<&str> = fetch.iter().map(String::as_str).collect();
            self.run(target, &[&fetch_command[..], &refspecs].concat()).await?;
        }
        if revision.is_empty() && self.find(target, &["HEAD"]).await.is_none() {
            // Git only warns of that, and checks out nothing.
            return Err(Error::Failed(
                "the repository's HEAD names a branch that does not exist; give a revision".into(),
            ));
        }
        if !revision.is_empty() {
            let commit = match self.find(target, &[revision, &format!("origin/{revision}")]).await {
                Some(commit) => commit,
                // Beyond the depth, or on no branch: many servers give such a commit to whoever asks for it.
                None => {
                    self.run(target, &[&fetch_command[..], &[revision]].concat()).await.map(|_| "FETCH_HEAD".into())?
                }
            };
            self.run(target, &["checkout", "--quiet", "--force", "--detach", &commit]).await?;
        }
        if !self.settings.disable_submodules && target.join(".gitmodules").exists() {
            self.run(target, &["submodule", "--quiet", "update", "--init", "--recursive"]).await?;
        }
        Ok(())
    }

    /// The commit of the first name that has one.
    async fn find(&self, folder: &Path, names: &[&str]) -> Option<String> {
        for name in names {
            let arguments = ["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")];
            if let Ok(commit) = self.run(folder, &arguments).await {
                return Some(commit);
            }
        }
        None
    }

    async fn run(&self, folder: &Path, arguments: &[&str]) -> Result<String> {
        let inherited = self.environment.network().variables.iter();
        let output = Command::new("git")
            .args(arguments)
            .current_dir(folder)
            .env_clear()
            .envs(inherited.filter(|(name, _)| !name.eq_ignore_ascii_case("ALL_PROXY")))
            .envs(self.variables.iter().map(|(name, value)| (name, value)))
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_TEMPLATE_DIR", ""), ("LC_ALL", "C")])
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await
            .map_err(|cause| Error::Failed(format!("cannot run git, which the executor's image must have: {cause}")))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        let mut said = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        // Git quotes the repository's URL, whose query may be a credential.
        if let Some((_, query)) = self.settings.repo.split_once('?') {
            said = said.replace(&format!("?{query}"), "");
        }
        let hint = if said.contains("terminal prompts disabled") {
            " (the credentials are missing or wrong)".to_owned()
        } else if said.contains("Host key verification failed") {
            format!(" (add the server's key to {KNOWN_HOSTS} in the env of the controller's executor setting)")
        } else {
            String::new()
        };
        let kind = if TRANSIENT.iter().any(|sign| said.contains(sign)) { Error::Transient } else { Error::Failed };
        Err(kind(format!("git {} failed: {said}{hint}", arguments.first().unwrap_or(&""))))
    }
}

/// A URL leaves out its scheme's usual port, where curl would take 1080.
fn for_curl(proxy: &Url) -> String {
    let port = proxy.port_or_known_default().filter(|_| proxy.port().is_none()).map(|port| format!(":{port}"));
    format!("{}://{}{}", proxy.scheme(), proxy.authority(), port.unwrap_or_default())
}

/// Those of every other driver, as the one file that git takes.
fn trusted_roots(environment: &Environment) -> String {
    let trust = &environment.network().trust;
    environment.variable(ROOTS).map_or_else(|| trust.to_pem(), |file| trust.and(file.as_ref()).to_pem())
}

/// A copy that ssh accepts: only its owner may read it, and each line ends in a bare line feed.
fn key_file(key: &str, scratch: &Path) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(scratch).map_err(Error::file("write in", scratch))?;
    writeln!(file, "{}", key.trim().replace("\r\n", "\n")).map_err(Error::file("write in", scratch))?;
    Ok(file)
}

fn ssh_command(
    settings: &Settings,
    key: Option<&NamedTempFile>,
    hosts: Option<&NamedTempFile>,
    environment: &Environment,
) -> String {
    let mut options = vec!["BatchMode=yes".to_owned(), "ConnectTimeout=30".into(), "ServerAliveInterval=60".into()];
    if let Some(key) = key {
        options.extend(["IdentitiesOnly=yes".into(), format!("IdentityFile=\"{}\"", key.path().display())]);
    }
    if !settings.repo.contains('@') {
        options.push("User=git".into());
    }
    if settings.insecure_ignore_host_key {
        let unchecked = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "GlobalKnownHostsFile=/dev/null"];
        options.extend(unchecked.map(str::to_owned));
    } else {
        options.push("StrictHostKeyChecking=yes".into());
        let hosts = hosts.map(|hosts| hosts.path().display());
        options.extend(hosts.map(|hosts| format!("GlobalKnownHostsFile=\"{hosts}\" /etc/ssh/ssh_known_hosts")));
        let files = environment.variable("SSH_KNOWN_HOSTS");
        options.extend(files.map(|files| format!("UserKnownHostsFile=\"{}\"", files.replace(':', "\" \""))));
    }
    options.iter().fold("ssh".to_owned(), |command, option| format!("{command} -o '{}'", option.replace('\'', r"'\''")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_keeps_its_port_and_its_login() {
        for url in ["http://proxy:80", "http://user:p%40ss@proxy:3128", "https://proxy:443"] {
            assert_eq!(for_curl(&url.parse().unwrap()), url);
        }
    }
}
