//! What a step does wherever it runs. The executor and the supervisor do it in pods, and `argosy run` on its own machine.

pub mod data;
pub mod http;
pub mod outputs;
pub mod variables;

use std::time::Duration;

use argosy_core::Template;

/// How often a container set's failed command is run again, and after what delay.
pub fn container_retries(template: &Template) -> Result<(i64, Duration), String> {
    let strategy = template.container_set.as_ref().and_then(|set| set.retry_strategy.as_ref());
    let Some((strategy, retries)) = strategy.and_then(|strategy| Some((strategy, strategy.retries.as_ref()?))) else {
        return Ok((0, Duration::ZERO));
    };
    let refuse = |reason: String| format!("failed to get retry strategy: {reason}");
    let count = retries.to_int().ok_or_else(|| refuse(format!("retries is not a number: {retries}")))?;
    let delay = strategy.duration.get().map(argosy_core::duration::parse).transpose();
    Ok((count, delay.map_err(|error| refuse(error.to_string()))?.unwrap_or_default()))
}
