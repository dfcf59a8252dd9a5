"""Locks in a database, beside the rows that Argo's controller in another cluster would write."""

from support import workflow
from test_limits import reasons

from harness.kube import until

HOLD = {"name": "hold", "suspend": {}}
MUTEX = {"synchronization": {"mutexes": [{"name": "printer", "database": True}]}}
SEMAPHORE = {"synchronization": {"semaphores": [{"database": {"key": "seats"}}]}}


def test_locks_are_shared_with_another_cluster_and_outlive_crashes(argo, database, own_controller):
    controller = own_controller(
        {"synchronization": {**database.settings(), "controllerName": "east", "pollSeconds": 1}}
    )
    namespace = argo.namespace.name

    def waits(name, reason):
        argo.until(name, f"a wait with {reason!r}", lambda run: reason in reasons(run))

    def rows_become(*expected):
        sql = (
            "select workflowkey, case when held then 'holds' else 'waits' end from sync_state where controller = 'east'"
        )
        until(
            f"the rows {expected}",
            lambda: (
                sorted(f"{key.split('/')[1]} {state}" for key, state in database.query(sql)) == list(expected) or None
            ),
        )

    # A semaphore needs a limit. The first claim also shows that the tables are there.
    assert "failed to initialize semaphore" in argo.run(workflow("unlimited", HOLD, **SEMAPHORE), "Failed").message
    database.query(f"""
        insert into sync_limit values ('{namespace}/seats', 2);
        insert into sync_controller values ('west', '2037-01-01'), ('dead', '2020-01-01');
        insert into sync_state values
            ('mtx/{namespace}/printer', '{namespace}/first', 'west', true, 0, '2020-01-01'),
            ('mtx/{namespace}/printer', 'far/urgent', 'west', false, 5, '2037-01-01'),
            ('mtx/{namespace}/printer', 'far/forgotten', 'dead', false, 9, '2020-01-01'),
            ('sem/{namespace}/seats', 'far/seated', 'west', true, 0, '2020-01-01');
    """)

    # Their holder and their better waiter come first, and a dead controller's waiter does not.
    argo.submit(workflow("first", HOLD, priority=1, **MUTEX))
    waits("first", f"Held by {namespace}/first of controller west. Place in queue: 2")
    argo.submit(workflow("second", {**HOLD, **MUTEX}))
    database.query("delete from sync_state where controller = 'west' and name like 'mtx/%' and held")
    waits("first", "Held by nobody")
    database.query("delete from sync_state where workflowkey = 'far/urgent'")
    held = argo.running("first").status["synchronization"]["mutex"]["holding"]
    assert held == [{"mutex": f"{namespace}/Database/printer", "holder": f"{namespace}/first"}]

    argo.running(argo.submit(workflow("seated", HOLD, **SEMAPHORE)))
    waits(argo.submit(workflow("standing", HOLD, **SEMAPHORE)), "Lock status: 2/2")
    rows_become("first holds", "seated holds", "second waits", "standing waits")

    # A holder is deleted while no controller is there to see it.
    controller.kill()
    argo.namespace.delete("Workflow", "first")
    controller.start()
    rows_become("seated holds", "second holds", "standing waits")

    # A holder ends while the database is down.
    database.kill()
    argo.namespace.patch("Workflow", "seated", {"spec": {"shutdown": "Terminate"}})
    argo.finished("seated", "Failed")
    waits("standing", "Waiting to acquire the synchronization lock. cannot read")
    database.start()
    argo.running("standing")

    for name in ("second", "standing"):
        argo.cli("resume", name)
        argo.finished(name)
    rows_become()
    assert database.query("select count(*) from sync_state") == [["2"]]
    assert database.password not in controller.log.read_text()


def test_a_database_lock_without_a_database_fails_its_workflow(argo, own_controller):
    own_controller()
    assert "database session is not available" in argo.run(workflow("alone", HOLD, **MUTEX), "Failed").message
