"""Runs Argo's runnable examples with `argosy run`, and compares each one's phase and node tree with Argo's.

    PYTHONPATH=e2e e2e/engine docker python -m local.examples [FILE...]

An example passes, is refused with a reason, or is different. The exit status is 1 if any is different, or if too few
of the whole set pass. Under Docker artifacts go to the run's folder, and under Podman to MinIO.
"""

import argparse
import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from pathlib import Path

import yaml

from harness import files, trees

from .laptop import ENGINE, environment, program

SHARED = Path(os.environ.get("ARGOSY_SHARED") or files.E2E.parent.parent / "shared").resolve()
EXAMPLES = SHARED / "argo/examples"
LEAST_PASSED = 130
# What a person would do for the examples that wait for one.
ANSWERS = {
    "intermediate-parameters.yaml": ["--approve", "--supply", "approve=YES"],
    "suspend-template-outputs.yaml": ["--approve", "--supply", "message=hello"],
    "suspend-template.yaml": ["--approve"],
}
# The examples mostly sleep, and Argo ran them with no limit.
STEPS_AT_ONCE = 16


class Verdict(StrEnum):
    PASSED = "passed"
    REFUSED = "refused"
    DIFFERENT = "different"


def runnable() -> dict[str, str]:
    """The phases that each may end in, joined by `|`."""
    with (SHARED / "argo/examples.tsv").open() as table:
        phases = {row["file"]: row["expect"] for row in csv.DictReader(table, delimiter="\t")}
    return {name: phase for name, phase in phases.items() if phase not in ("library", "offline")}


def write_fixtures(name: str, path: Path) -> None:
    objects = files.documents(SHARED / "lab/fixtures.yaml")
    # Without the ConfigMap that it refers to, such an example would fail in Argo too.
    names_a_repository = "artifactRepositoryRef" in (EXAMPLES / name).read_text()
    if ENGINE == "docker" and not names_a_repository:
        objects = [item for item in objects if item["metadata"]["name"] != "artifact-repositories"]
    path.write_text(yaml.safe_dump_all(objects))


def run(name: str, folder: Path, timeout: float) -> int | None:
    """The exit status, or None if it took too long. The output goes to files in the folder."""
    write_fixtures(name, folder / "fixtures.yaml")
    paths = [str(EXAMPLES / name), str(EXAMPLES), "fixtures.yaml"]
    command = [str(program()), "run", *paths, "-o", "json", f"--jobs={STEPS_AT_ONCE}", *ANSWERS.get(name, [])]
    with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
        process = subprocess.Popen(
            command, cwd=folder, env=environment(folder), stdin=subprocess.DEVNULL, stdout=out, stderr=err
        )
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        # Two of Ctrl-C, so that its containers do not slow the other examples.
        for stop in signal.SIGINT, signal.SIGINT, signal.SIGKILL:
            process.send_signal(stop)
            time.sleep(3)
        process.wait()
        return None


def judge(name: str, phases: str, folder: Path, exit_code: int) -> tuple[Verdict, str]:
    said = " ".join((folder / "stderr").read_text(errors="replace").split())
    if exit_code == 2:
        return (Verdict.REFUSED, said[:300]) if said else (Verdict.DIFFERENT, "refused without a reason")
    try:
        workflow = json.loads((folder / "stdout").read_text())
    except ValueError:
        return Verdict.DIFFERENT, f"exit status {exit_code}, and no workflow: {said[-300:]}"
    phase, found = workflow["status"].get("phase"), []
    wanted = "Succeeded" if phases == "suspended" else phases
    if phase not in wanted.split("|"):
        found.append(f"it is {phase}, not {wanted}: {workflow['status'].get('message', '')}")
    if exit_code != int(phase != "Succeeded"):
        found.append(f"it is {phase}, but the exit status is {exit_code}")
    found += trees.differences(EXAMPLES / name, workflow)
    return Verdict.DIFFERENT if found else Verdict.PASSED, "; ".join(found)


def check(name: str, phases: str, root: Path, timeout: float) -> Verdict:
    folder = root / name.removesuffix(".yaml")
    folder.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    exit_code = run(name, folder, timeout)
    if exit_code is None:
        verdict, detail = Verdict.DIFFERENT, f"it did not end in {timeout:.0f} s"
    else:
        verdict, detail = judge(name, phases, folder, exit_code)
    print(f"{verdict:9} {time.monotonic() - start:4.0f} s  {name}{detail and ': '}{detail}\n", end="", flush=True)
    return verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="FILE", help="as examples.tsv names them (default: all)")
    parser.add_argument("--jobs", type=int, default=4, help="examples at a time (default: 4)")
    parser.add_argument("--timeout", type=float, default=240, help="seconds for one example (default: 240)")
    parser.add_argument("--save", type=Path, metavar="DIR", help="keep each example's output and run there")
    options = parser.parse_args()
    if not ENGINE:
        parser.error("run this under e2e/engine")
    if not EXAMPLES.is_dir():
        parser.error(f"{EXAMPLES} does not exist; set ARGOSY_SHARED")
    phases = runnable()
    if unknown := [name for name in options.names if name not in phases]:
        parser.error(f"not among the runnable examples: {', '.join(unknown)}")

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        root = (options.save or Path(scratch)).resolve()
        counts = Counter(
            pool.map(lambda name: check(name, phases[name], root, options.timeout), options.names or phases)
        )
    print(f"{ENGINE}: " + ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict))
    too_few = not options.names and counts[Verdict.PASSED] < LEAST_PASSED
    if too_few:
        print(f"at least {LEAST_PASSED} must pass")
    return int(too_few or counts[Verdict.DIFFERENT] > 0)


if __name__ == "__main__":
    sys.exit(main())
