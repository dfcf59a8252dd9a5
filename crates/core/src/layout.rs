//! The names inside a workflow pod, on which the controller, the executor and the supervisor agree.

/// Names of containers.
pub mod container {
    pub const MAIN: &str = "main";
    pub const INIT: &str = "init";
    pub const WAIT: &str = "wait";
    pub const SUPERVISOR: &str = "supervisor";
    /// Followed by the name of an artifact driver plugin.
    pub const PLUGIN_INIT_PREFIX: &str = "init-artifact-";
    pub const PLUGIN_SIDECAR_PREFIX: &str = "artifact-plugin-";
}

/// Words of the programs' command lines.
pub mod command {
    /// Both programs, in their own image.
    pub const PROGRAM: &str = "argoexec";
    /// Signals the first process of a container of ours. `%d` stands for the signal's number.
    pub const KILL: [&str; 4] = [PROGRAM, "kill", "%d", "1"];
    /// Has `wait` do the work of `init` first.
    pub const STAGE_FLAG: &str = "--stage";
    /// The `postStart` hook of such a `wait`.
    pub const AWAIT_STAGING: &str = "await-staging";
}

/// The exit code of a `wait` that has given up staging. No command of its pod can then begin.
pub const NOT_STAGED: u8 = 66;

/// Files and mount points.
pub mod path {
    /// The volume that all containers share.
    pub const SHARED: &str = "/var/run/argo";
    /// Where `init`, or `wait` in its place, puts the executor.
    pub const COPIED_EXECUTOR: &str = "/var/run/argo/argoexec";
    /// Where an init-less pod mounts the supervisor's image.
    pub const IMAGE_VOLUME: &str = "/argo-bin";
    pub const MOUNTED_EXECUTOR: &str = "/argo-bin/bin/argoexec";
    pub const TEMPLATE: &str = "/var/run/argo/template";
    pub const PROGRESS: &str = "/var/run/argo/progress";
    pub const STAGING: &str = "/argo/staging";
    pub const SCRIPT: &str = "/argo/staging/script";
    /// Where the ConfigMap with a large template or large arguments is mounted.
    pub const OFFLOAD: &str = "/argo/config";
    /// Under this, the supervisor sees the volumes of the main containers.
    pub const MAIN_VOLUMES: &str = "/mainctrfs";
    /// Holds, by name, the input artifacts that are on none of the template's volumes.
    pub const INPUT_ARTIFACTS: &str = "/argo/inputs/artifacts";
    /// Holds a folder for each Secret that artifacts need.
    pub const SECRETS: &str = "/argo/secret";
    /// Holds a folder for each artifact driver plugin, with its `socket`.
    pub const PLUGINS: &str = "/tmp/artifact-plugins";
    /// Where `/etc/passwd` leads in the supervisor's image.
    pub const WRITABLE_USERS: &str = "/tmp/etc/passwd";
    pub const TERMINATION_LOG: &str = "/dev/termination-log";
    pub const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
}

/// Names of environment variables.
pub mod env {
    /// The names of the artifact driver plugins' sidecars, with commas between.
    pub const ARTIFACT_PLUGIN_NAMES: &str = "ARGO_ARTIFACT_PLUGIN_NAMES";
    pub const CONTAINER_NAME: &str = "ARGO_CONTAINER_NAME";
    pub const CONTAINER_ARGS_FILE: &str = "ARGO_CONTAINER_ARGS_FILE";
    pub const DEADLINE: &str = "ARGO_DEADLINE";
    pub const GRACE_PERIOD_SECONDS: &str = "ARGO_TERMINATION_GRACE_PERIOD_SECONDS";
    pub const INCLUDE_SCRIPT_OUTPUT: &str = "ARGO_INCLUDE_SCRIPT_OUTPUT";
    pub const INITLESS_POD: &str = "ARGO_INITLESS_POD";
    pub const INSTANCE_ID: &str = "ARGO_INSTANCE_ID";
    pub const NODE_ID: &str = "ARGO_NODE_ID";
    pub const POD_NAME: &str = "ARGO_POD_NAME";
    pub const POD_UID: &str = "ARGO_POD_UID";
    pub const PROGRESS_FILE: &str = "ARGO_PROGRESS_FILE";
    pub const PROGRESS_FILE_TICK: &str = "ARGO_PROGRESS_FILE_TICK_DURATION";
    pub const PROGRESS_PATCH_TICK: &str = "ARGO_PROGRESS_PATCH_TICK_DURATION";
    pub const TEMPLATE: &str = "ARGO_TEMPLATE";
    pub const WAIT_FOR_READY: &str = "ARGO_WAIT_FOR_READY";
    pub const WORKFLOW_NAME: &str = "ARGO_WORKFLOW_NAME";
    /// Only in a pod that is traced.
    pub const WORKFLOW_NAMESPACE: &str = "ARGOSY_WORKFLOW_NAMESPACE";
    pub const WORKFLOW_UID: &str = "ARGO_WORKFLOW_UID";
    /// `<bucket>/<pool>/<attempt>`, for the labels of the task result, and then `/<count>` if the pod replaces
    /// others. A pod that Argo's controller made has none.
    pub const STAMP: &str = "ARGOSY_STAMP";
}

/// What only an agent's pod has.
pub mod agent {
    /// A variable with a JSON list of the plugins' containers.
    pub const PLUGIN_NAMES: &str = "ARGO_PLUGIN_NAMES";
    /// A variable with a JSON list of the plugins' URLs, in the same order.
    pub const PLUGIN_ADDRESSES: &str = "ARGO_PLUGIN_ADDRESSES";
    /// A variable with the number of calls that may be under way at once.
    pub const TASK_WORKERS: &str = "ARGO_AGENT_TASK_WORKERS";
    /// Where the Secret with further certificate authorities is mounted.
    pub const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates/";
}

/// The value of [`env::TEMPLATE`] when the template is in the file of that name under [`path::OFFLOAD`].
pub const OFFLOADED: &str = "offloaded";

/// The most bytes that Linux takes for one argument, or one variable with its name, counting the closing zero.
pub const MAX_ARGUMENT_BYTES: usize = 131_072;
