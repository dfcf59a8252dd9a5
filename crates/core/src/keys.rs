//! Label and annotation keys.

/// Keys of labels.
pub mod label {
    pub const PHASE: &str = "workflows.argoproj.io/phase";
    pub const COMPLETED: &str = "workflows.argoproj.io/completed";
    /// `Pending` from the completing write, and `Archived` once the archive has the workflow.
    pub const ARCHIVING_STATUS: &str = "workflows.argoproj.io/workflow-archiving-status";
    pub const WORKFLOW: &str = "workflows.argoproj.io/workflow";
    pub const WORKFLOW_TEMPLATE: &str = "workflows.argoproj.io/workflow-template";
    pub const CLUSTER_WORKFLOW_TEMPLATE: &str = "workflows.argoproj.io/cluster-workflow-template";
    pub const CRON_WORKFLOW: &str = "workflows.argoproj.io/cron-workflow";
    pub const INSTANCE_ID: &str = "workflows.argoproj.io/controller-instanceid";
    pub const ON_EXIT: &str = "workflows.argoproj.io/on-exit";
    pub const COMPONENT: &str = "workflows.argoproj.io/component";
    pub const REPORT_OUTPUTS_COMPLETED: &str = "workflows.argoproj.io/report-outputs-completed";
    pub const CONFIG_MAP_TYPE: &str = "workflows.argoproj.io/configmap-type";
    /// What a client last did to the workflow, such as `Retry`.
    pub const ACTION: &str = "workflows.argoproj.io/action";
    pub const PARALLELISM_LIMIT: &str = "workflows.argoproj.io/parallelism-limit";

    /// Selects the objects of one `instanceID`, or those that have none.
    pub fn instance_selector(instance_id: Option<&str>) -> String {
        instance_id.map_or_else(|| format!("!{INSTANCE_ID}"), |id| format!("{INSTANCE_ID}={id}"))
    }

    /// One of 64 shares of the work. Pods and task results copy it from their workflow, like the next two.
    pub const BUCKET: &str = "argosy.io/bucket";
    /// The Deployment that serves the workflow's namespace.
    pub const POOL: &str = "argosy.io/pool";
    /// On a CronWorkflow's workflow: the bucket of the CronWorkflow.
    pub const CRON_BUCKET: &str = "argosy.io/cron-bucket";
    /// On a pod, under `availability` settings: its template's name.
    pub const TEMPLATE: &str = "argosy.io/template";
    /// Likewise: `true` or `false`.
    pub const DAEMON: &str = "argosy.io/daemon";
    /// On a retired pod that is to be deleted: the strategy that says when.
    pub const POD_GC: &str = "argosy.io/pod-gc";
    /// Counts the runs of one workflow object: `argo retry` keeps the UID and reuses pod names.
    pub const ATTEMPT: &str = "argosy.io/attempt";
    /// Offers a task set or an artifact GC task to the standing workers that run as this service account.
    pub const STANDING: &str = "argosy.io/standing";
    /// On a worker's pod: the name of its worker pool, which ends in a hash of the pod.
    pub const WORKER_POOL: &str = "argosy.io/worker-pool";
}

/// Keys of annotations.
pub mod annotation {
    pub const NODE_ID: &str = "workflows.argoproj.io/node-id";
    pub const NODE_NAME: &str = "workflows.argoproj.io/node-name";
    pub const NODE_TYPE: &str = "workflows.argoproj.io/node-type";
    pub const NODE_START_TIME: &str = "workflows.argoproj.io/node-start-time";
    pub const POD_NAME_FORMAT: &str = "workflows.argoproj.io/pod-name-format";
    /// `<strategy>/<delay>`.
    pub const POD_GC_STRATEGY: &str = "workflows.argoproj.io/pod-gc-strategy";
    pub const PROGRESS: &str = "workflows.argoproj.io/progress";
    pub const DISPLAY_NAME: &str = "workflows.argoproj.io/display-name";
    pub const SCHEDULED_TIME: &str = "workflows.argoproj.io/scheduled-time";
    /// Followed by a container's name.
    pub const KILL_COMMAND_PREFIX: &str = "workflows.argoproj.io/kill-cmd-";
    pub const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

    /// On a CronWorkflow: the last tick that was settled without showing in `status.lastScheduledTime`, in RFC 3339.
    pub const SKIPPED_UNTIL: &str = "argosy.io/skipped-until";
    /// On a workflow, under `templateReferencing: Secure`: a hash of the template that it began with.
    pub const TEMPLATE_HASH: &str = "argosy.io/template-hash";
    /// On a workflow: its latest repairs, as a JSON list.
    pub const REPAIRS: &str = "argosy.io/repairs";
    /// On a workflow: it takes no memoized result from before this time, in RFC 3339.
    pub const CACHE_CUTOFF: &str = "argosy.io/cache-cutoff";
    /// In a template's `metadata`: `true`, `false`, the name of a worker pool, or the fields of `pool`.
    pub const WORKER_POOL: &str = "argosy.io/worker-pool";
    /// On a pod: its workflow's `podGC.labelSelector`, as JSON.
    pub const POD_GC_SELECTOR: &str = "argosy.io/pod-gc-selector";
    /// On a pod: the locks that it runs under, in the form of `status.synchronization`. They outlast a deleted workflow.
    pub const LOCKS: &str = "argosy.io/locks";
    /// On a pod: its `runAsUser`, unless its spec or an admission policy has one.
    pub const DEFAULT_USER: &str = "argosy.io/default-user";
    /// The same for single containers, as in `init=0,wait=0`. Root is no default for one that must not be root.
    pub const CONTAINER_DEFAULT_USERS: &str = "argosy.io/container-default-users";
    /// On a pod that is to be deleted: when the status had recorded its end, in RFC 3339.
    pub const RETIRED_AT: &str = "argosy.io/retired-at";
    /// On a complete task result: the main container's exit code. With the next two, it outlives the pod.
    pub const EXIT_CODE: &str = "argosy.io/exit-code";
    /// On a complete task result: when the work began, in RFC 3339.
    pub const STARTED_AT: &str = "argosy.io/started-at";
    /// On a complete task result: when the work ended, in RFC 3339.
    pub const FINISHED_AT: &str = "argosy.io/finished-at";
    /// On a complete task result: a [`CommandEnd`](crate::CommandEnd).
    pub const COMMAND: &str = "argosy.io/command";
    /// On a task result: how many pods of its node were replaced before the one that wrote it, if any were.
    pub const REPLACED_PODS: &str = "argosy.io/replaced-pods";
}
