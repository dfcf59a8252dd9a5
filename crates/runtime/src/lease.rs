//! Holds a role's Lease, so that neither Argo nor another replica acts while this one does.
//!
//! The workflow-controller's is Argo's own. The other parts have theirs, and hold them only while Argo does not hold its.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{ApiError, Call, Client, FlagError, Lane, Part, Resource, env_text, parse_duration};

/// Repeats the holder's identity. Argo leaves it as it is, which tells Argo's claims from ours.
const HOLDER: &str = "argosy.io/holder";
/// How soon to look again at a Lease that another holds, or that we failed to renew.
const POLL: Duration = Duration::from_secs(1);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Terms {
    identity: String,
    /// How long others wait after a renewal.
    duration: Duration,
    /// How long we act after a renewal. The difference is the margin.
    renew_deadline: Duration,
    renew_period: Duration,
}

impl Terms {
    /// `None` if there is no election.
    pub(crate) fn from_env() -> Result<Option<Self>, FlagError> {
        if env_text("LEADER_ELECTION_DISABLE").as_deref() == Some("true") {
            return Ok(None);
        }
        let duration = |name, default| match env_text(name) {
            Some(text) => parse_duration(&text).map_err(|problem| FlagError { name, problem }),
            None => Ok(Duration::from_secs(default)),
        };
        let terms = Self {
            identity: env_text("LEADER_ELECTION_IDENTITY")
                .unwrap_or_else(|| format!("argosy-{:016x}", RandomState::new().hash_one(()))),
            duration: duration("LEADER_ELECTION_LEASE_DURATION", 15)?,
            renew_deadline: duration("LEADER_ELECTION_RENEW_DEADLINE", 10)?,
            renew_period: duration("LEADER_ELECTION_RETRY_PERIOD", 5)?,
        };
        if terms.renew_period >= terms.renew_deadline || terms.renew_deadline >= terms.duration {
            let problem = "it must be above the retry period and below the lease duration".to_owned();
            return Err(FlagError { name: "LEADER_ELECTION_RENEW_DEADLINE", problem });
        }
        Ok(Some(terms))
    }
}

pub(crate) struct Lease {
    client: Client,
    namespace: String,
    name: String,
    terms: Terms,
    /// The object as we last wrote it.
    held: Option<Value>,
    acts_until: Instant,
    rival: Rival,
    /// The name of Argo's Lease and Argo's claim to it, unless that is this Lease.
    argo: Option<(String, Rival)>,
}

/// Another's claim, and when we first saw it. Clocks differ, so only our own tells when it has run out.
#[derive(Default)]
struct Rival(Option<(Value, Instant)>);

impl Rival {
    fn holds(&mut self, lease: &str, spec: &Value, terms: &Terms, now: Instant) -> bool {
        let holder = spec["holderIdentity"].as_str().unwrap_or_default();
        if holder.is_empty() || holder == terms.identity {
            return false;
        }
        if self.0.as_ref().is_none_or(|(seen, _)| seen["holderIdentity"] != holder) {
            tracing::info!(lease, leader = holder, "standing by");
        }
        self.0.take_if(|(seen, _)| seen != spec);
        let (_, since) = self.0.get_or_insert_with(|| (spec.clone(), now));
        now - *since < spec["leaseDurationSeconds"].as_u64().map_or(terms.duration, Duration::from_secs)
    }
}

impl Lease {
    pub(crate) fn new(client: Client, namespace: &str, part: Part, instance_id: Option<&str>, terms: Terms) -> Self {
        let suffix = instance_id.map(|id| format!("-{id}")).unwrap_or_default();
        let argos = format!("workflow-controller{suffix}");
        let (name, argo) = match part {
            Part::Workflow => (argos, None),
            _ => (format!("argosy-{part}{suffix}"), Some((argos, Rival::default()))),
        };
        let (namespace, rival) = (namespace.to_owned(), Rival::default());
        Self { client, namespace, name, terms, held: None, acts_until: Instant::now(), rival, argo }
    }

    pub(crate) async fn acquire(&mut self) {
        loop {
            match self.claim().await {
                Ok(true) => return tracing::info!(lease = self.name, identity = self.terms.identity, "leading"),
                Ok(false) => {}
                Err(error) if error.code() == Some(409) => {}
                Err(error) => tracing::warn!(lease = self.name, %error, "cannot take the Lease"),
            }
            sleep(POLL).await;
        }
    }

    /// Renews the Lease, and returns when it is lost.
    pub(crate) async fn keep(&mut self) {
        let mut wait = self.terms.renew_period;
        loop {
            let deadline = self.acts_until;
            let renewal = async {
                sleep(wait).await;
                self.claim().await
            };
            wait = match timeout_at(deadline, renewal).await {
                Ok(Ok(true)) => self.terms.renew_period,
                Ok(Ok(false)) | Err(_) => return self.client.act_until(Instant::now()),
                Ok(Err(error)) => {
                    tracing::warn!(lease = self.name, %error, "cannot renew the Lease");
                    self.terms.renew_period.min(POLL) / 2
                }
            };
        }
    }

    /// Lets a successor start at once.
    pub(crate) async fn release(self) {
        self.client.act_until(Instant::now());
        let release = async {
            let Some(mut lease) = self.read(&self.name).await? else { return Ok(()) };
            if lease["spec"]["holderIdentity"] != self.terms.identity {
                return Ok(());
            }
            lease["spec"]["holderIdentity"] = json!("");
            lease["spec"]["leaseDurationSeconds"] = json!(1);
            self.send(Call::update(Resource::LEASES, &self.namespace, &self.name, &lease)).await.map(drop)
        };
        if let Err::<(), ApiError>(error) = release.await {
            tracing::warn!(lease = self.name, %error, "cannot release the Lease, which will run out instead");
        }
    }

    /// Takes or renews the Lease, unless another holds it.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let started = Instant::now();
        if self.argo_leads().await? {
            return Ok(false);
        }
        let current = match self.held.take() {
            Some(lease) => Some(lease),
            None => self.read(&self.name).await?,
        };
        let mark = json!(self.terms.identity);
        let call = match current {
            Some(lease) if self.rival.holds(&self.name, &lease["spec"], &self.terms, Instant::now()) => {
                return Ok(false);
            }
            Some(mut lease) => {
                lease["spec"] = self.spec(&lease["spec"]);
                lease["metadata"]["annotations"][HOLDER] = mark;
                Call::update(Resource::LEASES, &self.namespace, &self.name, &lease)
            }
            None => {
                let metadata = json!({"name": self.name, "annotations": {HOLDER: mark}});
                let lease = json!({"metadata": metadata, "spec": self.spec(&Value::Null)});
                Call::create(Resource::LEASES, &self.namespace, &lease)
            }
        };
        self.held = Some(self.send(call).await?);
        self.acts_until = started + self.terms.renew_deadline;
        self.client.act_until(self.acts_until);
        Ok(true)
    }

    async fn argo_leads(&mut self) -> Result<bool, ApiError> {
        let Some((name, _)) = &self.argo else { return Ok(false) };
        let (Some(lease), Some((name, argo))) = (self.read(name).await?, &mut self.argo) else { return Ok(false) };
        let is_ours = lease["metadata"]["annotations"][HOLDER] == lease["spec"]["holderIdentity"];
        Ok(!is_ours && argo.holds(name, &lease["spec"], &self.terms, Instant::now()))
    }

    fn spec(&self, before: &Value) -> Value {
        let now = json!(format!("{:.6}", Timestamp::now()));
        let renewing = before["holderIdentity"] == self.terms.identity;
        json!({
            "holderIdentity": self.terms.identity,
            "leaseDurationSeconds": self.terms.duration.as_secs_f64().ceil() as u64,
            "acquireTime": if renewing { &before["acquireTime"] } else { &now },
            "renewTime": now,
            "leaseTransitions": before["leaseTransitions"].as_u64().map_or(0, |count| count + u64::from(!renewing)),
        })
    }

    async fn read(&self, name: &str) -> Result<Option<Value>, ApiError> {
        match self.send(Call::get(Resource::LEASES, &self.namespace, name)).await {
            Err(error) if error.is_not_found() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn send(&self, call: Call) -> Result<Value, ApiError> {
        let reply = timeout(ATTEMPT_TIMEOUT, self.client.send(&call.lane(Lane::Direct))).await;
        let json = reply.map_err(|error| ApiError::unreachable(&error))??;
        let lease = serde_json::from_slice(&json).map_err(|error| ApiError::Invalid(error.to_string()))?;
        Ok(Value::Object(lease))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease() -> Lease {
        let [duration, renew_deadline, renew_period] = [15, 10, 5].map(Duration::from_secs);
        let terms = Terms { identity: "me".to_owned(), duration, renew_deadline, renew_period };
        // Nothing is sent.
        let client = Client::at("http://unused.invalid".parse().unwrap()).unwrap();
        Lease::new(client, "argo", Part::Workflow, Some("blue"), terms)
    }

    impl Lease {
        fn is_anothers(&mut self, spec: &Value, now: Instant) -> bool {
            self.rival.holds(&self.name, spec, &self.terms, now)
        }
    }

    #[tokio::test]
    async fn our_own_or_a_released_lease_is_taken_at_once() {
        let mut lease = lease();
        assert_eq!(lease.name, "workflow-controller-blue");
        assert!(!lease.is_anothers(&json!({"holderIdentity": "me"}), Instant::now()));
        assert!(!lease.is_anothers(&json!({"holderIdentity": ""}), Instant::now()));
    }

    #[tokio::test]
    async fn anothers_lease_runs_out_by_our_clock_from_its_last_change() {
        let (mut lease, start) = (lease(), Instant::now());
        let mut held = |renewed: &str, seconds| {
            let spec = json!({"holderIdentity": "argo", "leaseDurationSeconds": 20, "renewTime": renewed});
            lease.is_anothers(&spec, start + Duration::from_secs(seconds))
        };
        assert!(held("1999", 0) && held("1999", 19) && held("2000", 21) && held("2000", 40));
        assert!(!held("2000", 41));
    }

    #[tokio::test]
    async fn only_a_takeover_counts_as_a_transition() {
        let taken = lease().spec(&json!({"holderIdentity": "argo", "leaseTransitions": 2}));
        let renewed = lease().spec(&taken);
        assert_eq!((&taken["leaseTransitions"], &renewed["leaseTransitions"]), (&json!(3), &json!(3)));
        assert_eq!(renewed["acquireTime"], taken["acquireTime"]);
    }
}
