//! Finds an install, Argosy's or Argo's: its namespace, its Deployments and what their flags say, and its Leases.

use std::collections::{BTreeMap, BTreeSet};

use argosy_core::config::{Config, OwnConfig};
use argosy_core::keys::label;
use argosy_core::names::DEFAULT_POOL;
use argosy_core::{Dict, Workflow};
use argosy_runtime::{ApiError, ApiRequest, Component, GROUP_LABEL, Group, GroupLease, Member, Membership, Resource};
use argosy_runtime::{Fault, Reader, Reading, is_false};
use clap::ValueEnum;
use jiff::Timestamp;
use serde_json::Value;

use super::Cluster;
use super::pod::Pod;

const DEPLOYMENTS: Resource = Resource { prefix: "/apis/apps/v1", plural: "deployments" };
pub(crate) const USUAL_CONFIG_MAP: &str = "workflow-controller-configmap";
pub(crate) const USUAL_OWN_CONFIG_MAP: &str = "argosy-config";
const USUAL_NAMESPACE: &str = "argo";
/// How far this machine's clock may be ahead of a replica's, in seconds.
const CLOCK_SKEW: i64 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    Argosy,
    Argo,
}

/// A Deployment that runs controllers.
#[derive(Clone, Debug)]
pub(crate) struct Deployment {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) product: Product,
    pub(crate) components: Vec<Component>,
    pub(crate) image: String,
    pub(crate) account: String,
    pub(crate) wanted: u64,
    pub(crate) ready: u64,
    /// Those that a rollout has yet to replace with one that is ready.
    pub(crate) unavailable: u64,
    pub(crate) is_from_helm: bool,
    /// The label selector of its pods.
    pub(crate) selector: String,
    pub(crate) arguments: Vec<String>,
    /// A variable that comes from a Secret or a ConfigMap is empty.
    pub(crate) environment: BTreeMap<String, String>,
}

/// What the Leases of one namespace say of one `instanceID`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Leases {
    /// The spec of Argo's own Lease.
    pub(crate) argos: Option<Value>,
    pub(crate) groups: BTreeMap<Group, Membership>,
}

/// The namespaces among which the user has to choose.
#[derive(Debug, thiserror::Error)]
#[error("controllers are installed in {}. Choose one with -n", .0.join(" and "))]
pub(crate) struct SeveralInstalls(pub(crate) Vec<String>);

impl Cluster {
    /// The namespace given with `-n`, or else the only one with controllers in it. Of several, it is the context's.
    /// If there is none, it is the one where they usually go.
    pub(crate) async fn install_namespace(&self) -> Result<String, SeveralInstalls> {
        if let Some(given) = &self.given_namespace {
            return Ok(given.clone());
        }
        let (mut found, _) = self.install_namespaces().await;
        if found.contains(&self.default_namespace) {
            return Ok(self.default_namespace.clone());
        }
        if found.len() > 1 {
            return Err(SeveralInstalls(Vec::from_iter(found)));
        }
        Ok(found.pop_first().unwrap_or_else(|| USUAL_NAMESPACE.to_owned()))
    }

    /// The namespaces with controllers in them, and what kept the search from covering the whole cluster.
    pub(crate) async fn install_namespaces(&self) -> (BTreeSet<String>, Option<ApiError>) {
        let mut found = BTreeSet::new();
        let refusal = self.search("", &mut found).await.err();
        if refusal.is_some() {
            for namespace in BTreeSet::from([self.namespace(), &self.default_namespace, USUAL_NAMESPACE]) {
                // These namespaces are guesses, so only the error of the cluster-wide search is reported.
                let _ = self.search(namespace, &mut found).await;
            }
        }
        (found, refusal)
    }

    /// Argo's own manifests put no label on the Deployment, and its Helm chart gives it another name.
    async fn search(&self, namespace: &str, found: &mut BTreeSet<String>) -> Result<(), ApiError> {
        let deployments = ApiRequest::list(DEPLOYMENTS, namespace);
        let named = deployments.clone().query("fieldSelector", "metadata.name=workflow-controller");
        let labelled = deployments.query("labelSelector", "app.kubernetes.io/part-of in (argosy,argo-workflows)");
        let members = ApiRequest::list(Resource::LEASES, namespace).query("labelSelector", GROUP_LABEL);
        let (named, labelled, members) =
            tokio::join!(self.items::<Value>(&named), self.items::<Value>(&labelled), self.items::<Value>(&members));
        let deployments = named.iter().chain(&labelled).flatten().filter_map(Deployment::of);
        found.extend(deployments.map(|deployment| deployment.namespace));
        let renewed = members.iter().flatten().filter(|lease| is_held(&lease["spec"], Timestamp::now()));
        found.extend(renewed.filter_map(|lease| lease["metadata"]["namespace"].as_str().map(String::from)));
        named.and(labelled).map(drop)
    }

    pub(crate) async fn deployments(&self, namespace: &str) -> Result<Vec<Deployment>, ApiError> {
        let all = self.items::<Value>(&ApiRequest::list(DEPLOYMENTS, namespace)).await?;
        Ok(all.iter().filter_map(Deployment::of).collect())
    }

    pub(crate) async fn leases(&self, namespace: &str, instance: Option<&str>) -> Result<Leases, ApiError> {
        let name = instance.map_or_else(|| "workflow-controller".to_owned(), |id| format!("workflow-controller-{id}"));
        let argos = self.get::<Value>(&ApiRequest::get(Resource::LEASES, namespace, &name)).await?;
        let selector = format!("{GROUP_LABEL},{}", instance_selector(instance));
        let request = ApiRequest::list(Resource::LEASES, namespace).query("labelSelector", &selector);
        let mut leases = Vec::new();
        self.each(&request, |object| leases.extend(GroupLease::parse(&object))).await?;
        Ok(Leases { argos: argos.map(|mut lease| lease["spec"].take()), groups: Membership::gather(&leases) })
    }

    /// By pool, the namespaces whose label names it. A pool that is not `served` also has those of its unfinished
    /// workflows, if they may be listed, since a workflow that has begun stays when the label changes.
    pub(crate) async fn tenants(
        &self,
        instance: Option<&str>,
        served: &BTreeSet<&str>,
    ) -> Result<BTreeMap<String, BTreeSet<String>>, ApiError> {
        let (pool, served) = (label::POOL, Vec::from_iter(served.iter().copied()).join(","));
        let stranded =
            format!("{}!=true,{pool},{pool} notin ({served}),{}", label::COMPLETED, instance_selector(instance));
        let [namespaces, workflows] =
            [(Resource::NAMESPACES, pool), (Resource::of::<Workflow>(), &stranded)].map(|(resource, selector)| {
                ApiRequest::list(resource, "").query("labelSelector", selector).metadata_only()
            });
        let (namespaces, workflows) = tokio::join!(self.items::<Value>(&namespaces), self.items::<Value>(&workflows));
        let mut tenants = BTreeMap::<_, BTreeSet<_>>::new();
        for metadata in namespaces?.iter().chain(workflows.iter().flatten()).map(|object| &object["metadata"]) {
            let namespace = metadata["namespace"].as_str().or(metadata["name"].as_str());
            let pool = metadata["labels"][pool].as_str().filter(|it| !it.is_empty());
            if let Some((pool, namespace)) = pool.zip(namespace) {
                tenants.entry(pool.to_owned()).or_default().insert(namespace.to_owned());
            }
        }
        Ok(tenants)
    }

    /// `None` if there is no such ConfigMap.
    pub(crate) async fn config_map(&self, namespace: &str, name: &str) -> Result<Option<Dict<String>>, ApiError> {
        let found = self.get::<Value>(&ApiRequest::get(Resource::CONFIG_MAPS, namespace, name)).await?;
        Ok(found.map(|mut object| serde_json::from_value(object["data"].take()).unwrap_or_default()))
    }

    /// What a controller makes of its ConfigMap. A key that is not valid is left out. `None` if no key can be read.
    pub(crate) async fn config(&self, namespace: &str, name: &str) -> Result<Option<Config>, ApiError> {
        let data = self.config_map(namespace, name).await?.unwrap_or_default();
        let reading = Reading::of(&data);
        Ok(reading.faults.iter().all(|fault| fault.key.is_some()).then_some(reading.settings))
    }

    /// The settings with which this component of the Deployment does not start, each after the name of its ConfigMap.
    pub(crate) async fn bad_settings(&self, deployment: &Deployment, component: Component) -> Vec<String> {
        let names = [deployment.config_map(), deployment.own_config_map()];
        let data = async |name| self.config_map(&deployment.namespace, name).await.ok().flatten().unwrap_or_default();
        let argos = Reading::<Config>::of(&data(names[0]).await);
        let own = Reading::<OwnConfig>::of(&data(names[1]).await);
        let line =
            |name: &str, fault: &Fault| format!("ConfigMap {}/{name}: {}", deployment.namespace, fault.message());
        let argos = argos.obstacles(Reader::Component(component)).map(|fault| line(names[0], fault));
        argos.chain(own.obstacles(Reader::Component(component)).map(|fault| line(names[1], fault))).collect()
    }

    /// Why some of a Deployment's replicas are not ready, as far as its pods show.
    pub(crate) async fn troubles(&self, deployment: &Deployment) -> Vec<String> {
        let request =
            ApiRequest::list(Resource::PODS, &deployment.namespace).query("labelSelector", &deployment.selector);
        let pods: Vec<Pod> = self.items(&request).await.unwrap_or_default();
        let stuck = pods.iter().filter_map(|pod| Some((&pod.metadata.name, pod.obstacle()?)));
        stuck.take(3).map(|(name, obstacle)| format!("Pod {name}: {obstacle}. {}", obstacle.message())).collect()
    }
}

/// Selects the objects of one `instanceID`, or those with none.
pub(crate) fn instance_selector(instance: Option<&str>) -> String {
    instance.map_or_else(|| format!("!{}", label::INSTANCE_ID), |id| format!("{}={id}", label::INSTANCE_ID))
}

impl Deployment {
    /// `None` for a Deployment of something else.
    pub(crate) fn of(deployment: &Value) -> Option<Self> {
        let (metadata, pod) = (&deployment["metadata"], &deployment["spec"]["template"]["spec"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let selector = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector: Vec<_> = selector.map(|(key, value)| format!("{key}={}", text(value))).collect();
        list(&pod["containers"]).iter().find_map(|container| {
            let (image, command) = (text(&container["image"]), list(&container["command"]));
            let program = command.first().and_then(|path| path.as_str()?.rsplit('/').next());
            let program = program.unwrap_or_else(|| image_name(&image));
            let is_ours = image.contains("argosy")
                || program == "argosy"
                || metadata["labels"]["app.kubernetes.io/part-of"] == "argosy";
            let variables = list(&container["env"]);
            let mut deployment = Self {
                namespace: text(&metadata["namespace"]),
                name: text(&metadata["name"]),
                product: if is_ours { Product::Argosy } else { Product::Argo },
                components: Vec::new(),
                image: image.clone(),
                account: pod["serviceAccountName"].as_str().unwrap_or("default").to_owned(),
                wanted: deployment["spec"]["replicas"].as_u64().unwrap_or(1),
                ready: deployment["status"]["readyReplicas"].as_u64().unwrap_or(0),
                unavailable: deployment["status"]["unavailableReplicas"].as_u64().unwrap_or(0),
                is_from_helm: metadata["labels"]["app.kubernetes.io/managed-by"] == "Helm",
                selector: selector.join(","),
                arguments: command.iter().skip(1).chain(&list(&container["args"])).map(text).collect(),
                environment: variables.iter().map(|entry| (text(&entry["name"]), text(&entry["value"]))).collect(),
            };
            deployment.components = deployment.components_of(program);
            (!deployment.components.is_empty()).then_some(deployment)
        })
    }

    fn components_of(&self, program: &str) -> Vec<Component> {
        let roles = self.setting("roles", "ARGOSY_ROLES").unwrap_or("workflow,cron,gc,webhook");
        let names = match (self.product, program) {
            (Product::Argo, "workflow-controller") => "workflow,cron,gc",
            (Product::Argo, _) => "",
            (Product::Argosy, "argosy") => roles,
            (Product::Argosy, "workflow-controller") if image_name(&self.image) == "argosy" => roles,
            (Product::Argosy, program) => program,
        };
        names.split(',').filter_map(|name| Component::from_str(name, true).ok()).collect()
    }

    /// A flag's value, or else that of its variable.
    pub(crate) fn setting(&self, flag: &str, variable: &str) -> Option<&str> {
        let given = self.arguments.iter().enumerate().rev().find_map(|(index, argument)| {
            match argument.strip_prefix("--")?.strip_prefix(flag)? {
                "" => self.arguments.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        });
        given.or_else(|| self.environment.get(variable).map(String::as_str)).filter(|value| !value.is_empty())
    }

    pub(crate) fn plays(&self, component: Component) -> bool {
        self.components.contains(&component)
    }

    pub(crate) fn config_map(&self) -> &str {
        self.setting("configmap", "ARGO_CONFIGMAP").unwrap_or(USUAL_CONFIG_MAP)
    }

    pub(crate) fn own_config_map(&self) -> &str {
        self.setting("argosy-configmap", "ARGOSY_CONFIGMAP").unwrap_or(USUAL_OWN_CONFIG_MAP)
    }

    /// What to do about a Deployment that exists, and has no replica at work.
    pub(crate) fn remedy(&self) -> String {
        let Self { namespace, name, .. } = self;
        match self.wanted {
            0 => format!("Scale it up: kubectl -n {namespace} scale deployment/{name} --replicas=1"),
            _ => format!("See why it does not run: kubectl -n {namespace} logs deployment/{name}"),
        }
    }

    pub(crate) fn pool(&self) -> &str {
        self.setting("pool", "ARGOSY_POOL").unwrap_or(DEFAULT_POOL)
    }

    pub(crate) fn elects(&self) -> bool {
        self.environment.get("LEADER_ELECTION_DISABLE").is_none_or(|value| value != "true")
    }

    /// The one namespace that it serves. `None` means all.
    pub(crate) fn managed_namespace<'a>(&'a self, config: &'a Config) -> Option<&'a str> {
        let is_namespaced = self.arguments.iter().any(|argument| argument == "--namespaced")
            || self.setting("namespaced", "ARGO_NAMESPACED").is_some_and(|value| !is_false(value));
        if is_namespaced {
            self.setting("managed-namespace", "ARGO_MANAGED_NAMESPACE").or(Some(&self.namespace))
        } else {
            config.namespace.get()
        }
    }
}

/// `argoexec`, of `example.com:5000/argoproj/argoexec:v4`.
pub(crate) fn image_name(image: &str) -> &str {
    image.rsplit('/').next().and_then(|last| last.split([':', '@']).next()).unwrap_or_default()
}

impl Leases {
    /// Who has Argo's Lease, unless it has run out.
    pub(crate) fn holder(&self, now: Timestamp) -> Option<&str> {
        self.argos.as_ref().filter(|spec| is_held(spec, now))?["holderIdentity"].as_str()
    }

    /// The replicas that are renewing their Leases.
    pub(crate) fn alive(&self, now: Timestamp) -> impl Iterator<Item = (&Group, &Member)> {
        let members =
            self.groups.iter().flat_map(|(group, membership)| membership.members.iter().map(move |one| (group, one)));
        members.filter(move |(_, member)| is_current(member.renewed, member.duration.as_secs(), now))
    }

    /// The workflow-controller's pools that have such a replica.
    pub(crate) fn pools(&self, now: Timestamp) -> BTreeSet<&str> {
        let groups = self.alive(now).map(|(group, _)| group).filter(|group| group.component == Component::Workflow);
        groups.map(|group| group.pool.as_deref().unwrap_or(DEFAULT_POOL)).collect()
    }
}

fn is_held(spec: &Value, now: Timestamp) -> bool {
    let renewed = spec["renewTime"].as_str().and_then(|text| text.parse().ok());
    spec["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty())
        && is_current(renewed, spec["leaseDurationSeconds"].as_u64().unwrap_or_default(), now)
}

fn is_current(renewed: Option<Timestamp>, seconds: u64, now: Timestamp) -> bool {
    let lifetime = CLOCK_SKEW.saturating_add_unsigned(seconds);
    renewed.is_some_and(|renewed| now.as_second() - renewed.as_second() <= lifetime)
}

#[cfg(test)]
pub(crate) mod tests {
    use argosy_core::yaml;
    use serde_json::json;

    use super::*;

    /// A Deployment in `argo` with one ready replica of this container.
    pub(crate) fn deployment(container: &str) -> Option<Deployment> {
        let pod = json!({"containers": [{"image": "envoy"}, yaml::parse(container).unwrap()]});
        let metadata = json!({"name": "controller", "namespace": "argo"});
        Deployment::of(
            &json!({"metadata": metadata, "spec": {"template": {"spec": pod}}, "status": {"readyReplicas": 1}}),
        )
    }

    #[test]
    fn each_kind_of_install_is_told_by_its_image_and_command() {
        use Component::{Cron, Gc, Webhook, Workflow};
        for (container, product, components) in [
            ("image: 'r:5000/argosy/gc-controller:dev'", Product::Argosy, &[Gc][..]),
            ("{image: r/mine, command: [argosy, controllers, --roles, 'cron,gc']}", Product::Argosy, &[Cron, Gc]),
            ("{image: 'r/argosy:1', command: [workflow-controller]}", Product::Argosy, &[Workflow, Cron, Gc, Webhook]),
            ("image: 'r/argoproj/workflow-controller@sha256:ab'", Product::Argo, &[Workflow, Cron, Gc]),
        ] {
            let found = deployment(container).unwrap();
            assert_eq!((found.product, &found.components[..]), (product, components), "{container}");
        }
        assert!(
            deployment("image: r/cert-manager/webhook").is_none() && deployment("image: r/argosy/executor").is_none()
        );
    }

    #[test]
    fn flags_are_read_in_each_spelling() {
        for (fields, managed) in [
            ("args: [--namespaced, --loglevel, info]", Some("argo")),
            ("args: [--namespaced=true, --managed-namespace=team]", Some("team")),
            ("args: [--managed-namespace, team], env: [{name: ARGO_NAMESPACED, value: '1'}]", Some("team")),
            ("args: [--namespaced=false, --managed-namespace, team]", None),
        ] {
            let found = deployment(&format!("{{image: workflow-controller, {fields}}}")).unwrap();
            assert_eq!(found.managed_namespace(&Config::default()), managed, "{fields}");
        }
    }
}
