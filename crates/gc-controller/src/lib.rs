//! Archives and cleans up what has finished.

pub mod artifacts;

use argosy_runtime::{CommonFlags, FlagError, Part, Role};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Flags {}

/// The controller, for a process to run. Reads the environment too.
pub fn role(_flags: Flags, _common: &CommonFlags) -> Result<Role, FlagError> {
    Ok(Role::new(Part::Gc, |environment| environment.shutdown.cancelled_owned()))
}
