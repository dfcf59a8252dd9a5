"""What is kept of a run that had a breach, beside the replicas' logs."""

import json
import os
import shutil
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from harness.history import Change
from harness.replicas import BUCKET, POOL

from .checks import Breach, Record


def save(folder: Path, record: Record, breaches: list[Breach], journal: list[tuple[float, str]]) -> None:
    def clock(moment: float) -> str:
        return datetime.fromtimestamp(moment + record.clock_offset, UTC).strftime("%H:%M:%S.%f")[:-3]

    (folder / "faults.txt").write_text("".join(f"{clock(moment)} {text}\n" for moment, text in journal))
    with (folder / "breaches.txt").open("w") as file:
        for breach in breaches:
            print(f"{breach.rule}: {breach.text}", file=file)
            for change in record.changes:
                if change.workflow in breach.workflows:
                    print(f"  {clock(change.time)} {described(change)}", file=file)
    with (folder / "history.jsonl").open("w") as file:
        for change in record.changes:
            entry = asdict(change) | {"time": clock(change.time), "content": json.loads(change.content)}
            print(json.dumps(entry), file=file)
    shutil.copy(Path(os.environ["LAB_STATE"], "log/apiserver.log"), folder)


def described(change: Change) -> str:
    place = f"{change.labels.get(POOL, '-')}/{change.labels.get(BUCKET, '-')}"
    notes = [change.state, "completed" * change.is_completed, "deleted" * change.is_deletion]
    words = [change.kind, change.name, change.uid[:8], place, *notes, change.status().get("message")]
    return f"revision {change.revision}: {' '.join(filter(None, words))}"
