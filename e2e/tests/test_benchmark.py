"""How the benchmarks measure memory, and judge their runs."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest

from benchmarks import memory
from benchmarks.side_by_side import backlog, command, saved, summary
from benchmarks.side_by_side.model import ARGO, BASELINE, OURS, Plan, Run


def judged(*runs):
    return {each.claim: (each.value, each.is_missed()) for each in summary.verdicts(summary.rows(list(runs)))}


def test_a_share_is_of_medians_and_is_not_judged_without_argo():
    ours = [Run("chain", OURS, 1, {"handoff": value}, {}) for value in (10, 40, 900)]
    claim = "`chain`: hand-off, median, as a share of Argo's"
    assert judged(*ours, Run("chain", ARGO, 1, {"handoff": 1000}, {})) == {claim: (0.04, True)}
    assert judged(*ours) == {claim: (None, False)}


def test_hand_off_and_memory_are_judged_against_the_baseline():
    ours = Run("dags-takeover", OURS, 1, {"handoff": 110, "memory": 24, "cpu": 9}, {})
    baseline = Run("dags-takeover", BASELINE, 1, {"handoff": 100, "memory": 20, "cpu": 1}, {})
    assert judged(ours, baseline) == {
        "`dags-takeover`: hand-off, median, against the baseline": (1.1, False),
        "`dags-takeover`: anonymous memory, against the baseline": (1.2, True),
    }


def test_each_side_goes_first_in_turn(tmp_path):
    for program in "argosy", "workflow-controller":
        (tmp_path / program).touch()
    plans = command.plans(command.parse(["dags", f"--argo={tmp_path}", f"--baseline={tmp_path}"], []))
    assert [plan.side for plan in plans] == [OURS, ARGO, BASELINE, ARGO, BASELINE, OURS, BASELINE, OURS, ARGO]


# Maps 100 MiB of a file. After its first line of input it takes 60 MiB more for a moment.
SPIKE = """
import mmap, tempfile
file = tempfile.TemporaryFile()
file.truncate(100 << 20)
mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
mapped.find(b"x")
print(flush=True)
input()
spike = b"x" * (60 << 20)
del spike
print(flush=True)
input()
"""


def test_peak_memory_counts_a_spike_between_two_samples_and_no_mapped_file(monkeypatch):
    monkeypatch.setattr(memory, "INTERVAL", 3600)
    with subprocess.Popen([sys.executable, "-c", SPIKE], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        peak = memory.PeakMemory(process.pid)
        before = peak.mib()
        process.stdin.write(b"\n")
        process.stdin.flush()
        process.stdout.readline()
        peak.update()
        process.communicate(b"\n")
    assert before < 30
    assert peak.mib() - before == pytest.approx(60, abs=10)


@pytest.mark.parametrize(
    ("scenario", "wanted"), [("fanout", (5, True)), ("history", (5, True)), ("dags", (0.5, False))]
)
def test_memory_may_grow_only_with_the_work_in_flight(scenario, wanted):
    runs = [Run(scenario, OURS, scale, {"memory": memory}, {}) for scale, memory in [(1, 40), (10, 200)]]
    assert [verdict for claim, verdict in judged(*runs).items() if "× 10" in claim] == [wanted]


@pytest.mark.parametrize(("scenario", "count"), [("backlog", 20_000), ("history", 2_000)])
def test_a_larger_history_has_no_more_queued_workflows(scenario, count):
    assert len(backlog.queued(Plan(scenario, OURS, 10, ""))) == count


def test_runs_of_two_builds_are_not_summed_up():
    with pytest.raises(SystemExit, match="do not belong together: one; other"):
        summary.origins([Run("dags", OURS, 1, {}, {}, origin) for origin in ("one", "other")])


RUN = Run("dags", OURS, 1, {"cpu": 2.0}, {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_runs_are_read_as_a_shell_may_have_written_them_but_only_once(tmp_path, encoding):
    path = tmp_path / "runs.json"
    path.write_text(json.dumps({"runs": [asdict(RUN)]}), encoding)
    assert saved.runs([path]) == [RUN]
    with pytest.raises(SystemExit, match="repeats a run of dags"):
        saved.runs([path, path])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"figures": {"cpu": float("nan")}}, "has nan for cpu"),
        ({"side": "Other"}, "no scenario 'dags' for 'Other'"),
        ({"figures": []}, "is not what --json prints"),
    ],
)
def test_a_saved_run_that_cannot_be_judged_is_refused(tmp_path, change, message):
    path = tmp_path / "runs.json"
    path.write_text(json.dumps({"runs": [asdict(RUN) | change]}))
    with pytest.raises(SystemExit, match=message):
        saved.runs([path])
