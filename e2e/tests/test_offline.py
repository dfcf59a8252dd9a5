"""`argosy lint` against the stock CLI's and with a cluster's templates, and `argosy simulate` against a real run."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from support import call, inputs, shell, steps, workflow

from harness import controller, files, trees
from harness.kube import Object

ROOT = files.E2E.parent
EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
ARGOS_EXAMPLES = Path(os.environ.get("ARGOSY_SHARED") or ROOT.parent / "shared", "argo/examples")
# The fields of a later Argo than the CLI's.
NEWER_FIELDS = re.compile(r'unknown field "[^"]*\.(podResources|resourceClaims|executorPlugins)"')


def run(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, capture_output=True, text=True, timeout=60)


def argosy(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return run(controller.our_controller().with_name("argosy"), *words)


def test_lint_refuses_the_files_that_argo_refuses_unless_one_says_otherwise():
    broken = sorted((ROOT / "crates/cli/tests/offline/broken").glob("*.yaml"))
    stated = {"# argo accepts this": (False, True), "# argo refuses this": (True, False)}
    surprises = {}
    for path in broken + EXAMPLES:
        theirs, ours = run("argo", "lint", "--offline", path), argosy("lint", path)
        refused = (theirs.returncode != 0, ours.returncode != 0)
        if refused != stated.get(path.read_text().splitlines()[0], (refused[1], refused[1])):
            surprises[path.name] = theirs.stdout + theirs.stderr + ours.stdout
    assert broken and surprises == {}


@pytest.mark.skipif(not ARGOS_EXAMPLES.is_dir(), reason="there is no copy of Argo's examples")
def test_lint_agrees_with_argo_on_its_examples():
    lines = run("argo", "lint", "--offline", "--output=simple", ARGOS_EXAMPLES).stdout.splitlines()
    theirs = {line.split(":")[0] for line in lines if ".yaml: " in line and not NEWER_FIELDS.search(line)}
    report = json.loads(argosy("lint", "-o", "json", ARGOS_EXAMPLES).stdout)
    assert report["objects"] > 200
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    assert {error["file"] for error in errors if "asks for Windows" not in error["message"]} == theirs


def test_lint_checks_a_call_against_the_templates_in_the_cluster(argo, tmp_path):
    def reference(library: str, template: str, **arguments: str) -> Object:
        step = call("first", arguments=arguments, templateRef={"name": library, "template": template})
        return steps({key: value for key, value in step.items() if key != "template"})

    def lint(main: Object, *flags: str) -> subprocess.CompletedProcess[str]:
        (tmp_path / "user.json").write_text(json.dumps(workflow("user", main)))
        return argosy("lint", tmp_path / "user.json", *flags)

    load = shell("load", "true", inputs=inputs("day"))
    for name, template in [("inner", load), ("outer", reference("inner", "load", day="today"))]:
        argo.namespace.apply(workflow(name, template) | {"kind": "WorkflowTemplate"})
    flags = ("--from-cluster", "-n", argo.namespace.name)
    assert lint(reference("outer", "main")).returncode == 1
    assert lint(reference("outer", "main"), *flags).stdout == "1 object in 1 file: no problems\n"
    assert "did you mean `day` for `dya`?" in lint(reference("inner", "load", dya="today"), *flags).stdout
    absent = lint(reference("nowhere", "main"), *flags)
    assert absent.returncode == 1 and "neither the files nor the cluster" in absent.stdout


def comparable(finished: Object) -> trees.Tree:
    """Without pods' addresses, and without results: a mock's is spaced otherwise, and each shows in what reads it."""
    tree = json.loads(re.sub(r"\d+\.\d+\.\d+\.\d+", "ADDRESS", json.dumps(trees.shape(finished))))
    return {name: {key: value for key, value in facts.items() if key != "result"} for name, facts in tree.items()}


def rows(printed: str) -> list[tuple[str, list[str]]]:
    """The lines that lead to each row of a tree, and its words but for durations, which `argo get` rounds."""
    found = re.findall(r"^([ │├└┬─]*)([✔✖⚠○].*)$", printed, re.MULTILINE)
    return [(lead, [word for word in row.split() if not re.fullmatch(r"(\d+[hms])+", word)]) for lead, row in found]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_simulate_makes_the_nodes_of_a_real_run_and_prints_them_as_argo_get_does(argo, path, tmp_path):
    objects, mocks = files.documents(path), path.parent / "mocks" / path.name
    # The first case is what the example really does.
    first_case = next(yaml.safe_load_all(mocks.read_text())) if mocks.exists() else {}
    (tmp_path / "mocks").write_text(json.dumps(first_case))
    command = ("simulate", path, "--mocks", tmp_path / "mocks")
    simulated = json.loads(argosy(*command, "-o", "json").stdout)

    for item in files.library(objects):
        argo.namespace.apply(item)
    [example] = files.workflows(objects)
    assert comparable(simulated) == comparable(argo.run(example).object)

    simulated["metadata"] = {key: simulated["metadata"][key] for key in ("name", "labels", "annotations")}
    shown = rows(argo.cli("get", "--no-color", argo.submit(simulated)))
    assert shown and rows(argosy(*command).stdout) == shown
