//! Finds the cluster as kubectl does. Unlike a controller, it never passes over a broken file for the pod's account.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

pub(super) async fn load(given: Option<&Path>, context: Option<&str>) -> anyhow::Result<kube::Config> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let mut paths: Vec<PathBuf> = match (given, &listed) {
        (Some(path), _) => vec![path.to_owned()],
        (None, Some(list)) => std::env::split_paths(list).collect(),
        (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    paths.retain(|path| given.is_some() || path.exists());
    if paths.is_empty() {
        const NOTHING: &str = "there is no kubeconfig. Give --kubeconfig, or set KUBECONFIG";
        return match (listed, context) {
            (Some(list), _) => bail!("no file of KUBECONFIG exists: {}", list.display()),
            (None, Some(_)) => bail!(NOTHING),
            (None, None) => kube::Config::incluster().map_err(|_| anyhow!(NOTHING)),
        };
    }
    let merged = paths.iter().try_fold(Kubeconfig::default(), |merged, path| anyhow::Ok(merged.merge(read(path)?)?))?;
    let known: Vec<&str> = merged.contexts.iter().map(|context| context.name.as_str()).collect();
    let choices = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    match context.or(merged.current_context.as_deref()).filter(|name| !name.is_empty()) {
        Some(name) if known.contains(&name) => {}
        Some(name) => bail!("the kubeconfig has no context {name:?}. It has: {choices}"),
        None => bail!("the kubeconfig has no current context. Give --context; it has: {choices}"),
    }
    let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
    kube::Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| anyhow!("bad kubeconfig: {error}"))
}

fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    let cause = |error| match error {
        KubeconfigError::ReadConfig(error, _) => anyhow!(error),
        // The parser's own message quotes the lines around the mistake, and a token may be among them.
        KubeconfigError::Parse(error) => match error.location() {
            Some(place) => anyhow!("it has a mistake at line {}", place.line()),
            None => anyhow!("it is not YAML"),
        },
        error => anyhow!(error),
    };
    Kubeconfig::read_from(path).map_err(cause).with_context(|| format!("cannot read the kubeconfig {}", path.display()))
}
