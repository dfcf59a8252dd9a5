"""The same work on Temporal, for the benchmark of workers.

`worker` serves the task queue. `chain N`, `loop N` and `dags N` run that load, and print its seconds.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "bench"
SLOTS = 16
# Temporal allows a workflow 2,000 pending activities and 51,200 events, so a loop is cut into workflows of this size.
PART = 250


@activity.defn
def work(item: str) -> str:
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(["sh", "-c", 'echo "$0" > "$1"', item, file.name], check=True)
        return Path(file.name).read_text().strip()


async def step(item: str) -> str:
    done: str = await workflow.execute_activity(work, item, start_to_close_timeout=timedelta(minutes=10))
    return done


@workflow.defn
class Layers:
    @workflow.run
    async def run(self, widths: list[int]) -> str:
        """Each step reads an output of the layer before."""
        value = "first"
        for width in widths:
            value, *_ = await asyncio.gather(*(step(value) for _ in range(width)))
        return value


async def main(address: str, load: str, size: int) -> None:
    client = await Client.connect(address)
    if load == "worker":
        threads, runner = ThreadPoolExecutor(SLOTS), UnsandboxedWorkflowRunner()
        await Worker(
            client,
            task_queue=QUEUE,
            workflows=[Layers],
            activities=[work],
            activity_executor=threads,
            max_concurrent_activities=SLOTS,
            workflow_runner=runner,
        ).run()
    parts = [[min(PART, size - start)] for start in range(0, size, PART)]
    shapes = {"chain": [[1] * size], "loop": parts, "dags": [[1, 4, 4, 1]] * size}[load]
    began = time.perf_counter()
    runs = (client.execute_workflow(Layers.run, widths, id=uuid.uuid4().hex, task_queue=QUEUE) for widths in shapes)
    if set(await asyncio.gather(*runs)) != {"first"}:
        sys.exit("a workflow gave a wrong result")
    print(time.perf_counter() - began)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
