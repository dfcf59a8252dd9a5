"""The scenarios, their targets, and what one run of one gives."""

from dataclasses import dataclass, field

# ARGO is tuned. The baseline is another build of Argosy, such as the one before a change.
OURS, ARGO, UNTUNED, BASELINE = "Argosy", "Argo", "Argo at its defaults", "Baseline"
SIDES = (OURS, ARGO, UNTUNED, BASELINE)


@dataclass(frozen=True)
class Measure:
    label: str
    unit: str


MEASURES = {
    "cpu": Measure("CPU", "s"),
    "cpu_per_pod": Measure("CPU per pod", "ms"),
    "memory": Measure("anonymous memory", "MiB"),
    "wall": Measure("wall time", "s"),
    "api_cpu": Measure("API server's CPU", "s"),
    "etcd_cpu": Measure("etcd's CPU", "s"),
    "harness_cpu": Measure("harness's CPU", "s"),
    "handoff": Measure("hand-off, median", "ms"),
    "handoff_p99": Measure("hand-off, p99", "ms"),
    "idle_handoff": Measure("hand-off when idle", "ms"),
    "loaded_handoff": Measure("hand-off under load", "ms"),
    "idle_bare": Measure("bare hand-off when idle", "ms"),
    "loaded_bare": Measure("bare hand-off under load", "ms"),
    "step": Measure("a step", "s"),
    "bare_step": Measure("a bare pod", "s"),
    "artifact_step": Measure("a step with an artifact", "s"),
    "events": Measure("events stored", ""),
}


@dataclass(frozen=True)
class Scenario:
    summary: str
    # The most that Argosy may take, as a share of what Argo takes.
    shares: dict[str, float] = field(default_factory=dict)
    # Whether a larger size has more work in flight. If not, it only finishes more.
    widens: bool = True
    has_real_pods: bool = False


SCENARIOS = {
    "steps": Scenario("ten real pods in a row, plain and with an artifact", {"artifact_step": 0.5}, has_real_pods=True),
    "wide": Scenario("100 real pods, 20 at a time", {"wall": 0.6}, has_real_pods=True),
    "dags": Scenario("200 ten-task DAGs at once", {"cpu": 1 / 8, "wall": 0.6}),
    "fanout": Scenario("3,000 items, 200 at a time", {"cpu": 1 / 8, "wall": 0.7}, widens=False),
    "chain": Scenario("20 tasks in a row", {"handoff": 1 / 30}, widens=False),
    "backlog": Scenario("a start with 10,000 finished workflows and 2,000 queued", {"cpu": 1 / 8}),
    "dags-takeover": Scenario("`dags`, with task results as Argo's executor writes them"),
    "history": Scenario("`backlog`, where a larger scale adds only finished workflows", widens=False),
    "pressure": Scenario("a small workflow's hand-off while `fanout` runs"),
}
MAIN = ["steps", "wide", "dags", "fanout", "chain", "backlog"]

# The most that Argosy may take in any scenario, as a multiple of what the baseline takes.
BASELINE_LIMITS = {"handoff": 1.15, "memory": 1.15}
# A step against a bare pod; the loaded hand-off against the idle one; CPU per pod at a larger scale against the least.
STEP_LIMIT, PRESSURE_LIMIT, GROWTH_LIMIT = 0.4, 3, 1.5
# Memory for each unit of work in flight, at a larger scale against the least.
MEMORY_GROWTH_LIMIT = 2


@dataclass(frozen=True)
class Plan:
    scenario: str
    side: str
    scale: float
    # The controller's program.
    program: str

    def sized(self, full: int, least: int = 1) -> int:
        return max(round(full * self.scale), least)


@dataclass
class Run:
    scenario: str
    side: str
    scale: float
    # By the keys of MEASURES.
    figures: dict[str, float]
    # By resource: `writes`, and the bytes `written` and `read`. The harness's are included.
    traffic: dict[str, dict[str, float]]
    # The program's checksum and the processor. Only runs that agree in it are summed up together.
    origin: str = ""
