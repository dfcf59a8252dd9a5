"""How soon `argosy ui` can be used, in Chromium, beside the page of the stock `argo server`.

`argosy simulate` makes failed workflows, as a loop and as a DAG in layers of 100. They are stored on a real API server,
with compressed nodes or, if those do not fit, in PostgreSQL. Each measurement has a new browser context with an empty
cache, and ours also has a new process, which has read no run.

- A run is usable when its graph and its root cause are painted. For Argo's page, the graph alone counts.
- A loop is open when a click on its box has painted the list, with the failed item first.
- A change is timed from the start of a write to the workflow until the page has painted a step's new message.
- The list is timed from the start of the process until the page has painted its rows and the whole count. Its workflows
  have ten steps each. Memory is the process's peak resident size.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, Page
from playwright.sync_api import TimeoutError as PageTimeout

from harness import argo_server, browser, databases, kube
from harness.controller import peak_bytes
from harness.kube import Object
from harness.simulated import create_all

from .controllers import configure, ours, running
from .lab import HOME, WORK
from .options import positive
from .report import Report, Verdict, table
from .stored import compressed, failed_layers, failed_loop

CLUSTER = "api"
BUILD = "argosy"
TOOLS = ["browser", "databases"]

SMALL, MIDDLE = 1_000, 5_000
LARGEST_OBJECT = 1 << 20
ARGO_PATIENCE = 60
CHANGED = "another message"


def painted(page: Page, condition: str, timeout: float = kube.TIMEOUT) -> None:
    """Waits until the condition holds, in which `$` finds an element, and a frame has been drawn since."""
    page.wait_for_function(
        f"() => {{ const $ = (it) => document.querySelector(it); return {condition} }}", timeout=1000 * timeout
    )
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")


def with_another_failure(workflow: Object) -> Object:
    """The same run, in which the failed step has another message."""
    nodes = workflow["status"]["nodes"]
    failed = next(key for key, node in nodes.items() if (node["type"], node["phase"]) == ("Pod", "Failed"))
    return workflow | {"status": workflow["status"] | {"nodes": nodes | {failed: nodes[failed] | {"message": CHANGED}}}}


def store(workflow: Object, database: databases.Server) -> list[Object]:
    """Returns the patch that changes a step, and the one that changes it back."""
    versions = [with_another_failure(workflow), workflow]
    small = compressed(workflow)
    if len(json.dumps(small)) < LARGEST_OBJECT:
        WORK.create(small)
        return [{"status": {"compressedNodes": compressed(it)["status"]["compressedNodes"]}} for it in versions]
    status = {key: value for key, value in workflow["status"].items() if key != "nodes"}
    uid = WORK.create(workflow | {"status": status | {"offloadNodeStatusVersion": "fnv:1"}})["metadata"]["uid"]
    for number, version in enumerate(versions):
        nodes = json.dumps(version["status"]["nodes"], separators=(",", ":"))
        values = f"'default', '{WORK.name}', '{uid}', 'fnv:{number}', $nodes${nodes}$nodes$"
        database.query(f"insert into argo_workflows (clustername, namespace, uid, version, nodes) values ({values})")
    return [{"status": {"offloadNodeStatusVersion": f"fnv:{number}"}} for number in range(len(versions))]


def create_tables(database: databases.Server) -> None:
    HOME.apply(database.secret())
    configure({"persistence": {**database.settings(), "nodeStatusOffLoad": True}})
    with running(ours("argosy"), ["controllers", "--roles=workflow", "--namespace=argo"]):
        HOME.create(failed_loop("probe", 5) | {"metadata": {"name": "probe"}, "status": {}})
        kube.until("the controller", lambda: HOME.get("Workflow", "probe")["status"].get("phase"))
    HOME.delete("Workflow", "probe")


@dataclass
class Bench:
    chromium: Browser
    folder: Path
    flags: list[str]
    runs: int

    def medians(self, measure: Callable[[Page], list[float]]) -> list[float]:
        figures = []
        for _ in range(self.runs):
            with self.chromium.new_context(viewport={"width": 1440, "height": 900}) as context:
                figures.append(measure(context.new_page()))
        return [statistics.median(column) for column in zip(*figures, strict=True)]

    def our_run(self, name: str, patches: list[Object], page: Page) -> list[float]:
        """Until it is usable, until its loop or its failed step is open, and until a change shows."""
        with browser.ui(self.folder, *self.flags) as ui:
            page.goto(ui.address)
            painted(page, "$('.runs')")
            page.goto("about:blank")
            start = time.perf_counter()
            page.goto(f"{ui.address}runs/{WORK.name}/{name}", wait_until="commit")
            painted(page, "$('.scene[transform] .box') && $('.why .lead')")
            usable = time.perf_counter()
            page.evaluate("document.querySelector('.box.bad').dispatchEvent(new MouseEvent('click', {bubbles: true}))")
            painted(page, "$('.panel .bad')")
            opened = time.perf_counter()
            WORK.patch("Workflow", name, patches[0])
            painted(page, f"$('.panel').textContent.includes('{CHANGED}')")
            changed = time.perf_counter()
            WORK.patch("Workflow", name, patches[1])
            return [usable - start, opened - usable, changed - opened]

    def our_list(self, count: int, page: Page) -> list[float]:
        start = time.perf_counter()
        with browser.ui(self.folder, *self.flags) as ui:
            page.goto(ui.address, wait_until="commit")
            painted(page, f"$('.runs') && $('.chips b').textContent == '{count:,}'")
            shown = time.perf_counter() - start
            painted(page, "[...document.querySelectorAll('.runs .reason')].every((it) => it.textContent)")
            explained = time.perf_counter() - start
            return [shown, explained, peak_bytes(ui.pid) / (1 << 20)]


def argos_run(port: int, name: str, page: Page) -> list[float]:
    start = time.perf_counter()
    page.goto(f"http://127.0.0.1:{port}/workflows/{WORK.name}/{name}", wait_until="commit")
    try:
        painted(page, "$('.graph svg .node')", ARGO_PATIENCE)
    except PageTimeout:
        return [float("inf")]
    return [time.perf_counter() - start]


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value < ARGO_PATIENCE else f"over {ARGO_PATIENCE} s"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nodes", type=positive, default=100_000, help="nodes in the largest run (default: 100000)")
    parser.add_argument("--workflows", type=positive, default=10_000, help="workflows in the list (default: 10000)")
    parser.add_argument("--runs", type=positive, default=3, help="runs of each measurement (default: 3)")


def measure(options: argparse.Namespace) -> Report:
    loads = [(shape, size) for size in (SMALL, MIDDLE) for shape in (failed_loop, failed_layers)]
    loads.append((failed_loop, max(options.nodes, MIDDLE + 1)))
    lines, verdicts = [], []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(databases.started("postgresql"))
        create_tables(database)
        flags = ["--controller-namespace=argo", f"--database={database.host}:{database.port}"]
        bench = Bench(stack.enter_context(browser.chromium()), folder, flags, options.runs)
        with argo_server.started("workflow-controller-configmap", folder / "argo.log") as argo:
            for shape, size in loads:
                kind = "a loop" if shape is failed_loop else "layers"
                name, title = f"{kind.split()[-1]}-{size}", f"{kind}, {size:,} nodes"
                patches = store(shape(name, size), database)
                usable, opened, changed = bench.medians(partial(bench.our_run, name, patches))
                theirs = seconds(*bench.medians(partial(argos_run, argo.port, name))) if size <= MIDDLE else ""
                lines.append([title, seconds(usable), theirs, seconds(opened), seconds(changed)])
                if size != MIDDLE:
                    verdicts.append(Verdict(f"{title}: usable", usable, 0.5 if size == SMALL else 3, "s"))
                verdicts.append(Verdict(f"{title}: a change", changed, 1, "s"))
                WORK.delete("Workflow", name)
        one = failed_loop("listed", 12)
        named = [one | {"metadata": one["metadata"] | {"name": f"run-{at}"}} for at in range(options.workflows)]
        create_all([(WORK.name, workflow) for workflow in named])
        shown, explained, peak = bench.medians(partial(bench.our_list, options.workflows))
    verdicts += [Verdict("the list: time", shown, 2, "s"), Verdict("the list: memory", peak, 200, "MiB")]
    listed = [f"{options.workflows:,}", seconds(shown), seconds(explained), f"{peak:.0f} MiB"]
    runs = table(["Run", "Usable", "Argo's page", "A box opens", "A change shows"], lines)
    return Report([runs, table(["Workflows", "Listed", "With reasons", "Memory"], [listed])], verdicts)
