//! The rules for a CronWorkflow's own fields.

use argosy_core::CronSpec;
use jiff::tz::TimeZone;

use super::problems::Problems;
use super::spelling;

/// A workflow's name is its CronWorkflow's with a dash and ten digits.
pub(super) const MAX_NAME: usize = super::MAX_NAME - 11;

pub(super) fn check(spec: &CronSpec, problems: &mut Problems) {
    spelling::check(format_args!("spec"), spec, problems);
    if spec.schedules.is_empty() && spec.schedule.is_empty() {
        problems.add("spec.schedules", "must have at least one schedule");
    }
    // Go has a name for the machine's own zone.
    if let Some(zone) = spec.timezone.get().filter(|zone| *zone != "Local" && TimeZone::get(zone).is_err()) {
        problems.add("spec.timezone", format_args!("invalid timezone {zone:?}"));
    }
    if let Some(policy) =
        spec.concurrency_policy.get().filter(|policy| !["Allow", "Forbid", "Replace"].contains(policy))
    {
        problems.add("spec.concurrencyPolicy", format_args!("'{policy}' is not a valid concurrencyPolicy"));
    }
    if spec.starting_deadline_seconds.is_some_and(i64::is_negative) {
        problems.add("spec.startingDeadlineSeconds", "must be positive");
    }
}
