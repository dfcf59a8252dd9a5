//! How a step's command came to its end, as its pod saw it. An exit code cannot tell: a program that is told to stop
//! may well exit with 0.

/// The value of a complete task result's [`COMMAND`](crate::keys::annotation::COMMAND) annotation.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, serde::Serialize, serde::Deserialize,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum CommandEnd {
    /// It ended by itself, before any signal to stop.
    Ended,
    /// It was told to stop, or its pod was, while it ran.
    Interrupted,
    /// The supervisor stopped it at `ARGO_DEADLINE`.
    TimedOut,
    /// The pod was told to stop first, and the command will not run in it.
    NotBegun,
}

impl CommandEnd {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}
