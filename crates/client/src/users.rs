//! Creates a pod, with the default users that its annotations name wherever admission assigns none.
//!
//! A policy such as OpenShift's gives each pod a user, and refuses or keeps one that the pod brings. No field of a pod
//! says "this user, unless a policy has another", so a dry run shows what the policies do.

use argosy_core::keys::annotation;
use bytes::Bytes;
use serde_json::Value;

use crate::{ApiError, ApiRequest, Client, Priority, Resource};

const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

/// How Kubernetes begins to say that a pod's `priority` is not that of its class.
const WRONG_PRIORITY: &str = "the integer value of priority";

impl Client {
    /// `shape` sets the queue and the form of the reply. Only a pod that has default users or a `priority` may take more
    /// than one request.
    pub async fn create_pod(
        &self,
        namespace: &str,
        mut pod: Value,
        shape: impl Fn(ApiRequest) -> ApiRequest,
    ) -> Result<Bytes, ApiError> {
        // Argo 3.6 sets a priority that later versions ignore, so a workflow that ran there may have any number.
        if !pod["spec"]["priority"].is_null() {
            match self.create_with_users(namespace, pod.clone(), &shape).await {
                Err(error) if is_refusal(&error) && error.to_string().contains(WRONG_PRIORITY) => {
                    tracing::debug!(%error, "the pod's priority is refused");
                    pod["spec"]["priority"] = Value::Null;
                }
                outcome => return outcome,
            }
        }
        self.create_with_users(namespace, pod, shape).await
    }

    async fn create_with_users(
        &self,
        namespace: &str,
        pod: Value,
        shape: impl Fn(ApiRequest) -> ApiRequest,
    ) -> Result<Bytes, ApiError> {
        let create = |pod: &Value| ApiRequest::create(Resource::PODS, namespace, pod);
        let plain = create(&pod);
        let annotations = &pod["metadata"]["annotations"];
        if annotations[annotation::DEFAULT_USER].is_null() && annotations[annotation::CONTAINER_DEFAULT_USERS].is_null()
        {
            drop(pod);
            return self.send(&shape(plain)).await;
        }
        let dry_run = plain.clone().query("dryRun", "All").without_warnings().priority(Priority::PodCreation);
        match self.send(&dry_run).await {
            Ok(reply) => {
                let admitted = serde_json::from_slice(&reply).map_err(ApiError::unreadable)?;
                if let Some(defaulted) = with_default_users(&pod, &admitted) {
                    match self.send(&shape(create(&defaulted))).await {
                        // A policy may forbid a user without assigning another. The images' own then have to do.
                        Err(error) if is_refusal(&error) => tracing::debug!(%error, "the default users are refused"),
                        outcome => return outcome,
                    }
                }
                self.send(&shape(plain)).await
            }
            // A policy may demand a user without assigning one.
            Err(refusal) if is_refusal(&refusal) => {
                let Some(defaulted) = with_default_users(&pod, &pod) else { return Err(refusal) };
                let outcome = self.send(&shape(create(&defaulted))).await;
                outcome.map_err(|error| if is_refusal(&error) { refusal } else { error })
            }
            Err(error) => Err(error),
        }
    }
}

/// Whether admission will not take the pod as it is.
fn is_refusal(error: &ApiError) -> bool {
    matches!(error.code(), Some(400 | 403 | 422)) && !error.is_transient()
}

/// The pod with each default that `admitted` leaves room for. `None` if there is no such default.
fn with_default_users(pod: &Value, admitted: &Value) -> Option<Value> {
    let lacks_user = |name: &Value, user: u32| {
        let own = containers(admitted).find(|each| each["name"] == *name).unwrap_or(&Value::Null);
        let effective = |field: &str| match &own["securityContext"][field] {
            Value::Null => &admitted["spec"]["securityContext"][field],
            value => value,
        };
        effective("runAsUser").is_null() && (user != 0 || effective("runAsNonRoot") != true)
    };
    let annotated = |key: &str| pod["metadata"]["annotations"][key].as_str().unwrap_or_default();
    let mut defaulted = pod.clone();
    if let Ok(user) = annotated(annotation::DEFAULT_USER).parse()
        && containers(pod).any(|each| lacks_user(&each["name"], user))
    {
        set_user(&mut defaulted["spec"], user);
    }
    for (name, user) in annotated(annotation::CONTAINER_DEFAULT_USERS).split(',').filter_map(|it| it.split_once('=')) {
        let Some(user) = user.parse().ok().filter(|user| lacks_user(&name.into(), *user)) else { continue };
        for list in CONTAINER_LISTS {
            let Some(Value::Array(listed)) = defaulted["spec"].get_mut(list) else { continue };
            if let Some(container) = listed.iter_mut().find(|each| each["name"] == name) {
                set_user(container, user);
            }
        }
    }
    (defaulted != *pod).then_some(defaulted)
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().filter_map(|list| pod["spec"][list].as_array()).flatten()
}

/// A context of the wrong type is left for the API server to refuse.
fn set_user(holder: &mut Value, user: u32) {
    let context = &mut holder["securityContext"];
    if context.is_null() || context.is_object() {
        context["runAsUser"] = user.into();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use argosy_core::sync::lock;
    use http::StatusCode;
    use serde_json::json;

    use super::*;
    use crate::fake::serve;

    /// Changes the pod's spec, or refuses it with a message.
    type Policy = fn(&mut Value) -> Result<(), &'static str>;

    /// The users of the stored pod, of its `init` and of its `main`, or the refusal. Then the number of requests.
    async fn create(annotations: Value, policy: Policy) -> (Result<Value, String>, usize) {
        let requests = Arc::new(Mutex::new(0));
        let counted = requests.clone();
        let client = serve(move |_, mut pod| {
            *lock(&counted) += 1;
            match policy(&mut pod["spec"]) {
                Ok(()) => (StatusCode::CREATED, pod),
                Err(message) => (StatusCode::FORBIDDEN, json!({"code": 403, "message": message})),
            }
        });
        let spec = json!({"initContainers": [{"name": "init"}], "containers": [{"name": "main"}]});
        let pod = json!({"metadata": {"annotations": annotations}, "spec": spec});
        let reply = client.await.create_pod("team", pod, |request| request).await.map_err(|error| error.to_string());
        let users = reply.map(|reply| {
            let spec = &serde_json::from_slice::<Value>(&reply).unwrap()["spec"];
            let holders = [spec, &spec["initContainers"][0], &spec["containers"][0]];
            holders.iter().map(|holder| holder["securityContext"]["runAsUser"].clone()).collect()
        });
        (users, *lock(&requests))
    }

    fn root_for_init() -> Value {
        json!({annotation::CONTAINER_DEFAULT_USERS: "init=0"})
    }

    fn user_for_pod() -> Value {
        json!({annotation::DEFAULT_USER: "8737"})
    }

    fn has_user(spec: &Value) -> bool {
        spec.to_string().contains("runAsUser")
    }

    #[tokio::test]
    async fn without_a_policy_the_defaults_apply() {
        assert_eq!(create(json!({}), |_| Ok(())).await, (Ok(json!([null, null, null])), 1));
        assert_eq!(create(root_for_init(), |_| Ok(())).await, (Ok(json!([null, 0, null])), 2));
        assert_eq!(create(user_for_pod(), |_| Ok(())).await, (Ok(json!([8737, null, null])), 2));
    }

    #[tokio::test]
    async fn a_user_that_a_policy_gives_the_pod_or_each_container_is_kept() {
        let for_pod: Policy = |spec| {
            assert!(!has_user(spec));
            set_user(spec, 5);
            Ok(())
        };
        let for_each: Policy = |spec| {
            assert!(!has_user(spec));
            CONTAINER_LISTS.iter().for_each(|list| set_user(&mut spec[list][0], 5));
            Ok(())
        };
        for annotations in [root_for_init(), user_for_pod()] {
            assert_eq!(create(annotations.clone(), for_pod).await.0, Ok(json!([5, null, null])));
            assert_eq!(create(annotations, for_each).await.0, Ok(json!([null, 5, 5])));
        }
    }

    #[tokio::test]
    async fn a_policy_against_root_rules_out_only_root() {
        let non_root: Policy = |spec| {
            spec["securityContext"]["runAsNonRoot"] = true.into();
            Ok(())
        };
        assert_eq!(create(root_for_init(), non_root).await.0, Ok(json!([null, null, null])));
        assert_eq!(create(user_for_pod(), non_root).await.0, Ok(json!([8737, null, null])));
    }

    #[tokio::test]
    async fn a_policy_that_only_refuses_gets_the_pod_that_it_takes() {
        let forbids: Policy = |spec| if has_user(spec) { Err("no user") } else { Ok(()) };
        let demands: Policy = |spec| if has_user(spec) { Ok(()) } else { Err("a user") };
        assert_eq!(create(root_for_init(), forbids).await.0, Ok(json!([null, null, null])));
        assert_eq!(create(user_for_pod(), demands).await.0, Ok(json!([8737, null, null])));
    }

    #[tokio::test]
    async fn a_priority_is_left_out_only_where_admission_has_another() {
        let client = serve(|_, pod| match pod["spec"]["priority"].as_i64() {
            None | Some(7) => (StatusCode::CREATED, pod),
            Some(_) => (StatusCode::FORBIDDEN, json!({"code": 403, "message": format!("{WRONG_PRIORITY} (8)")})),
        });
        let client = client.await;
        for (given, stored) in [(7, Some(7)), (8, None)] {
            let reply = client.create_pod("team", json!({"spec": {"priority": given}}), |request| request).await;
            assert_eq!(serde_json::from_slice::<Value>(&reply.unwrap()).unwrap()["spec"]["priority"].as_i64(), stored);
        }
    }

    #[tokio::test]
    async fn a_refusal_for_another_reason_is_not_blamed_on_the_user() {
        let both: Policy = |spec| Err(if has_user(spec) { "no user" } else { "no hostPath" });
        assert_eq!(create(user_for_pod(), both).await.0, Err("no hostPath".to_owned()));
        assert_eq!(create(user_for_pod(), |_| Err("exceeded quota")).await, (Err("exceeded quota".to_owned()), 1));
    }
}
