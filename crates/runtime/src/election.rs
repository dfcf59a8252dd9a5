//! Reads Argo's variables for leader election.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use argosy_shard::LeaseConfig;

use crate::{FlagError, env_text, parse_duration};

/// `None` if there is no election.
pub(crate) fn lease_config() -> Result<Option<LeaseConfig>, FlagError> {
    if env_text("LEADER_ELECTION_DISABLE").as_deref() == Some("true") {
        return Ok(None);
    }
    let duration = |name, default| match env_text(name) {
        Some(text) => parse_duration(&text).map_err(|problem| FlagError { name, problem }),
        None => Ok(Duration::from_secs(default)),
    };
    let lease = LeaseConfig {
        identity: env_text("LEADER_ELECTION_IDENTITY")
            .unwrap_or_else(|| format!("argosy-{:016x}", RandomState::new().hash_one(()))),
        duration: duration("LEADER_ELECTION_LEASE_DURATION", 15)?,
        renew_deadline: duration("LEADER_ELECTION_RENEW_DEADLINE", 10)?,
        renew_period: duration("LEADER_ELECTION_RETRY_PERIOD", 5)?,
    };
    if lease.renew_period >= lease.renew_deadline || lease.renew_deadline >= lease.duration {
        let problem = "it must be above the retry period and below the lease duration".to_owned();
        return Err(FlagError { name: "LEADER_ELECTION_RENEW_DEADLINE", problem });
    }
    Ok(Some(lease))
}
