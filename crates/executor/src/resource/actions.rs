//! What kubectl's get, create, delete, replace and patch do, and which objects they do it to.

use futures::future::try_join_all;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::discovery::{Discovery, Kind};
use super::flags::{DryRun, Flags};
use super::manifest::section;
use super::selector::Selector;
use super::target::Target;
use super::{ResourceError, Result, apply, follow, invalid};
use argosy_inpod::api::{self, ApiRequest, Trouble, items, text};

const PAGE_SIZE: &str = "500";
/// Deletions awaited at a time, each with a watch.
const CONCURRENT_WAITS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Action {
    Get,
    Create,
    Apply,
    Delete,
    Replace,
    Patch,
}

/// Objects, and where they are.
type Objects = Vec<(Target, Value)>;

pub(super) struct Kubectl<'a> {
    pub(super) client: &'a kube::Client,
    pub(super) flags: &'a Flags,
    discovery: Discovery<'a>,
}

impl<'a> Kubectl<'a> {
    pub(super) fn new(client: &'a kube::Client, flags: &'a Flags) -> Self {
        Self { client, flags, discovery: Discovery::new(client) }
    }

    /// Returns the objects as the action left them.
    pub(super) async fn perform(&self, action: Action, documents: Vec<Value>, merge_strategy: &str) -> Result<Objects> {
        match action {
            Action::Get => self.get(self.subjects(action, documents).await?).await,
            Action::Delete => {
                let targets = self.subjects(action, documents).await?.into_iter().map(|subject| subject.0).collect();
                self.delete(targets, self.flags.ignore_not_found, self.flags.wait).await.map(|()| Vec::new())
            }
            Action::Patch => self.patch(documents, merge_strategy).await,
            Action::Create | Action::Apply | Action::Replace => self.write(action, documents).await,
        }
    }

    /// What the manifest or the arguments name. The object is null unless a list has already brought it.
    async fn subjects(&self, action: Action, documents: Vec<Value>) -> Result<Objects> {
        match (documents.is_empty(), self.flags.positional.is_empty()) {
            (true, true) => invalid("name a resource in the manifest or in the flags"),
            (false, false) => invalid("name a resource in the manifest or in the flags, not in both"),
            (true, false) => self.named_by_arguments(action).await,
            (false, true) => {
                let mut subjects = Vec::new();
                for mut document in self.selected(documents)? {
                    subjects.push((self.place(&mut document).await?, Value::Null));
                }
                Ok(subjects)
            }
        }
    }

    async fn named_by_arguments(&self, action: Action) -> Result<Objects> {
        let flags = self.flags;
        let named = pair_up(&flags.positional)?;
        let lists = named.iter().any(|(_, name)| name.is_none());
        if !lists && (flags.has_selector() || flags.all || flags.all_namespaces) {
            return invalid("a name cannot be used with a selector, --all or --all-namespaces");
        }
        if lists && !(action == Action::Get || flags.has_selector() || flags.all) {
            return invalid("resource(s) were provided, but no name was specified");
        }
        let mut subjects = Vec::new();
        for (argument, name) in named {
            for kind in self.discovery.of_argument(argument).await? {
                match name {
                    Some(name) => subjects.push((self.target(&kind, self.namespace(), name)?, Value::Null)),
                    None => subjects.extend(self.list(&kind).await?),
                }
            }
        }
        Ok(subjects)
    }

    async fn list(&self, kind: &Kind) -> Result<Objects> {
        let everywhere = self.flags.all_namespaces;
        let collection = self.target(kind, if everywhere { "" } else { self.namespace() }, "")?.collection();
        let mut objects = Vec::new();
        let mut next = String::new();
        loop {
            let request = ApiRequest::get(&collection)
                .query("labelSelector", &self.flags.selector)
                .query("fieldSelector", &self.flags.field_selector)
                .query("limit", PAGE_SIZE)
                .query("continue", &next);
            let page = request.send(self.client).await?;
            for mut object in items(&page["items"]).iter().filter(|item| item.is_object()).cloned() {
                // The items of a built-in list come without their type.
                object["apiVersion"] = page["apiVersion"].clone();
                object["kind"] = kind.kind.as_str().into();
                let target =
                    self.target(kind, text(&object, "/metadata/namespace"), text(&object, "/metadata/name"))?;
                objects.push((target, object));
            }
            next = text(&page, "/metadata/continue").to_owned();
            if next.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// The documents whose labels `--selector` matches.
    fn selected(&self, mut documents: Vec<Value>) -> Result<Vec<Value>> {
        if !self.flags.field_selector.is_empty() {
            return invalid("--field-selector cannot be used with a manifest");
        }
        let selector = Selector::parse(&self.flags.selector)
            .or_else(|cause| invalid(format!("the selector '{}' failed to parse: {cause}", self.flags.selector)))?;
        documents
            .retain(|document| selector.matches(|key| document["metadata"]["labels"][key].as_str().map(Into::into)));
        Ok(documents)
    }

    /// Finds where a manifest's object belongs, and writes the namespace into it.
    async fn place(&self, document: &mut Value) -> Result<Target> {
        section(document, "metadata")?;
        let (api_version, kind) = (text(document, "/apiVersion"), text(document, "/kind"));
        if api_version.is_empty() || kind.is_empty() {
            return invalid("each object of the manifest needs an apiVersion and a kind");
        }
        let kind = self.discovery.of_object(api_version, kind).await?;
        let (own, asked) = (text(document, "/metadata/namespace"), &self.flags.namespace);
        if kind.namespaced && !own.is_empty() && !asked.is_empty() && own != asked {
            return invalid(format!("the manifest's namespace \"{own}\" does not match --namespace \"{asked}\""));
        }
        let namespace = if own.is_empty() { self.namespace() } else { own };
        let target = self.target(&kind, namespace, text(document, "/metadata/name"))?;
        if kind.namespaced {
            document["metadata"]["namespace"] = target.namespace.as_str().into();
        } else if let Some(metadata) = document["metadata"].as_object_mut() {
            metadata.remove("namespace");
        }
        Ok(target)
    }

    fn namespace(&self) -> &str {
        if self.flags.namespace.is_empty() { self.client.default_namespace() } else { &self.flags.namespace }
    }

    fn target(&self, kind: &Kind, namespace: &str, name: &str) -> Result<Target> {
        Target::new(kind, namespace, name, &self.flags.subresource)
    }

    async fn get(&self, subjects: Objects) -> Result<Objects> {
        let mut found = Vec::new();
        for (target, listed) in subjects {
            if !listed.is_null() && target.subresource.is_empty() {
                found.push((target, listed));
                continue;
            }
            match ApiRequest::get(target.path()?).send(self.client).await {
                Err(error) if error.is_not_found() && self.flags.ignore_not_found => {}
                object => found.push((target, object?)),
            }
        }
        Ok(found)
    }

    /// Like kubectl, goes on past an object that fails, and reports every failure.
    async fn write(&self, action: Action, documents: Vec<Value>) -> Result<Objects> {
        if let Some(argument) = self.flags.positional.first() {
            return invalid(format!("the {action} action takes a manifest, not the argument '{argument}'"));
        }
        let documents = self.selected(documents)?;
        if documents.is_empty() {
            return invalid(format!("no objects passed to {action}"));
        }
        let mut written = Vec::new();
        let mut failures = Vec::new();
        for document in documents {
            match self.write_one(action, document).await {
                Ok(object) => written.push(object),
                Err(error) => failures.push(error.to_string()),
            }
        }
        if failures.is_empty() { Ok(written) } else { invalid(failures.join("; ")) }
    }

    async fn write_one(&self, action: Action, mut document: Value) -> Result<(Target, Value)> {
        let mut target = self.place(&mut document).await?;
        if self.flags.save_config || apply::is_recorded(&document) {
            apply::record(&mut document)?;
        }
        let object = match action {
            _ if self.flags.dry_run == DryRun::Client => document,
            Action::Apply => apply::apply(self, &target, document).await?,
            Action::Replace => self.replace(&target, document).await?,
            _ => self.create(&target, &document, "kubectl-create").await?,
        };
        target.name = text(&object, "/metadata/name").to_owned();
        tracing::info!(resource = %target, namespace = target.namespace, "{action}");
        Ok((target, object))
    }

    pub(super) async fn create(&self, target: &Target, object: &Value, manager: &str) -> Result<Value> {
        let request = self.writing(Method::POST, target.collection(), manager).body(api::JSON, object);
        let (began, name) = (Timestamp::now(), text(object, "/metadata/name"));
        match request.send(self.client).await {
            // The object may have been made. Without a name there is no telling, and a second try could make two.
            Err(error) if error.trouble() == Trouble::Outage && !name.is_empty() => {
                tracing::warn!(%error, "trying again");
            }
            outcome => return Ok(outcome?),
        }
        let exists = match request.send_idempotent(self.client).await {
            Err(error) if error.is_already_exists() => error,
            outcome => return Ok(outcome?),
        };
        let live = ApiRequest::get(target.path()?).send(self.client).await?;
        let created = text(&live, "/metadata/creationTimestamp").parse::<Timestamp>();
        let is_ours = created.is_ok_and(|created| created.as_second() >= began.as_second());
        if is_ours { Ok(live) } else { Err(exists.into()) }
    }

    async fn replace(&self, target: &Target, mut object: Value) -> Result<Value> {
        const MANAGER: &str = "kubectl-replace";
        if self.flags.force {
            self.delete(vec![target.clone()], true, true).await?;
            return self.create(target, &object, MANAGER).await;
        }
        if text(&object, "/metadata/resourceVersion").is_empty() {
            // Custom resources refuse an update with no version. Where the read fails, the update says why.
            if let Ok(live) = ApiRequest::get(target.path()?).send(self.client).await {
                object["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            }
        }
        Ok(self.writing(Method::PUT, target.path()?, MANAGER).body(api::JSON, &object).send(self.client).await?)
    }

    async fn patch(&self, documents: Vec<Value>, merge_strategy: &str) -> Result<Objects> {
        let flags = self.flags;
        let media_type = match if flags.patch_type.is_empty() { merge_strategy } else { &flags.patch_type } {
            "" | "strategic" => api::STRATEGIC_PATCH,
            "merge" => api::MERGE_PATCH,
            "json" => api::JSON_PATCH,
            other => return invalid(format!("the merge strategy '{other}' is not one of strategic, merge, json")),
        };
        let given = argosy_core::yaml::parse(&flags.patch)
            .or_else(|error| invalid(format!("--patch is not valid YAML or JSON: {error}")))?;
        let given = (!given.is_null()).then_some(given);
        let mut patches = Vec::new();
        if flags.positional.is_empty() {
            if documents.is_empty() || documents.iter().any(Value::is_array) {
                return invalid("name the resource to patch in the flags, as in [pod, my-pod]");
            }
            for document in documents {
                patches.push((self.place(&mut document.clone()).await?, given.clone().unwrap_or(document)));
            }
        } else {
            let Ok([patch]) = <[Value; 1]>::try_from(documents.into_iter().chain(given).collect::<Vec<_>>()) else {
                return invalid("give exactly one patch, in the manifest or with --patch");
            };
            let subjects = self.named_by_arguments(Action::Patch).await?;
            patches.extend(subjects.into_iter().map(|(target, _)| (target, patch.clone())));
        }
        let mut patched = Vec::new();
        for (target, patch) in patches {
            let request = self.writing(Method::PATCH, target.path()?, "kubectl-patch").body(media_type, &patch);
            let object = match request.send(self.client).await {
                Err(error) if error.code() == Some(415) && media_type == api::STRATEGIC_PATCH => {
                    return invalid(format!("{target} takes no strategic merge patch; set mergeStrategy to merge"));
                }
                object => object?,
            };
            tracing::info!(resource = %target, namespace = target.namespace, "patch");
            patched.push((target, object));
        }
        Ok(patched)
    }

    pub(super) async fn delete(&self, targets: Vec<Target>, missing_ok: bool, wait: bool) -> Result<()> {
        let flags = self.flags;
        // Only --force may skip the kubelet's confirmation.
        let grace_period = match flags.grace_period {
            Some(0) if !flags.force => Some(1),
            None if flags.force => Some(0),
            period => period,
        };
        let options = json!({
            "propagationPolicy": flags.propagation,
            "gracePeriodSeconds": grace_period,
            "dryRun": (flags.dry_run == DryRun::Server).then_some(["All"]),
        });
        let mut lingering = Vec::new();
        for target in targets.into_iter().filter(|_| flags.dry_run != DryRun::Client) {
            match ApiRequest::new(Method::DELETE, target.path()?).body(api::JSON, &options).send(self.client).await {
                Err(error) if error.is_not_found() && missing_ok => {}
                answer => {
                    let answer = answer?;
                    tracing::info!(resource = %target, namespace = target.namespace, "delete");
                    // An object that lives on is returned with the time of its deletion.
                    if answer["metadata"]["deletionTimestamp"].is_string() {
                        lingering.push((target, answer));
                    }
                }
            }
        }
        if !wait || flags.dry_run != DryRun::None {
            return Ok(());
        }
        let began = Instant::now();
        for batch in lingering.chunks(CONCURRENT_WAITS) {
            try_join_all(batch.iter().map(|(target, object)| self.await_deletion(target, object, began))).await?;
        }
        Ok(())
    }

    async fn await_deletion(&self, target: &Target, object: &Value, began: Instant) -> Result<()> {
        let gone = async {
            // The object may be gone already, and then no watch would tell.
            let live = ApiRequest::get(target.path()?).send(self.client).await?;
            let is_another = |state: &Value| Ok(state["metadata"]["uid"] != object["metadata"]["uid"]);
            follow::until(self.client, target, live, is_another).await
        };
        let left = self.flags.timeout.map_or(std::time::Duration::MAX, |limit| limit.saturating_sub(began.elapsed()));
        match tokio::time::timeout(left, gone).await {
            Err(_) => Err(ResourceError::DeletionTimeout(target.to_string())),
            // As kubectl, which does not wait where it may delete but not read.
            Ok(Err(ResourceError::Server(error))) if matches!(error.code(), Some(403..=405)) => Ok(()),
            Ok(outcome) => outcome.map(drop),
        }
    }

    /// A call that stores an object, with the options that all of those share.
    pub(super) fn writing(&self, method: Method, path: String, manager: &str) -> ApiRequest {
        let flags = self.flags;
        ApiRequest::new(method, path)
            .query("fieldManager", if flags.field_manager.is_empty() { manager } else { &flags.field_manager })
            .query("fieldValidation", flags.validation)
            .query("dryRun", if flags.dry_run == DryRun::Server { "All" } else { "" })
    }
}

/// Reads `kind/name...` or `kind[,kind...] [name...]` as kinds, each with a name or none.
fn pair_up(arguments: &[String]) -> Result<Vec<(&str, Option<&str>)>> {
    let Some((kinds, names)) = arguments.split_first() else { return Ok(Vec::new()) };
    if arguments.iter().any(|argument| argument.contains('/')) {
        let pairs = arguments.iter().map(|argument| match argument.split_once('/') {
            Some((kind, name)) if !name.contains('/') => Ok((kind, Some(name))),
            _ => invalid(format!("'{argument}' must have the form kind/name, since an argument has a slash")),
        });
        return pairs.collect();
    }
    let mut pairs = Vec::new();
    for kind in kinds.split(',') {
        pairs.extend(names.iter().map(|name| (kind, Some(name.as_str()))));
        pairs.extend(names.is_empty().then_some((kind, None)));
    }
    Ok(pairs)
}
