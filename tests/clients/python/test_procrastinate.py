import asyncio
import logging

import procrastinate

JOBS = 60


def test_several_workers_run_each_job_once_under_a_view_of_the_backlog(other, caplog):
    app, done = procrastinate.App(connector=procrastinate.PsycopgConnector()), []
    kind = "MATERIALIZED" if "Freshet" in other.execute("SELECT version()").fetchone()[0] else ""

    @app.task(name="store", retry=1, pass_context=True)
    async def store(context, number):
        if number == 7 and context.job.attempts == 0:
            raise ValueError("once")
        done.append(number)

    def backlog():
        return dict(other.execute("TABLE backlog").fetchall())

    async def defer(numbers):
        for number in numbers:
            await store.configure(lock=f"l{number % 2}" if number % 3 == 0 else None).defer_async(
                number=number
            )

    async def main():
        async with app.open_async():
            await app.schema_manager.apply_schema_async()
            other.execute(
                f"CREATE {kind} VIEW backlog AS "
                "SELECT status::text, count(*) FROM procrastinate_jobs GROUP BY 1"
            )
            await defer(range(JOBS // 2))
            assert backlog() == {"todo": JOBS // 2}
            options = {
                "concurrency": 2,
                "fetch_job_polling_interval": 0.5,
                "install_signal_handlers": False,
            }
            workers = [asyncio.create_task(app.run_worker_async(**options)) for _ in range(3)]
            await defer(range(JOBS // 2, JOBS))
            while backlog() != {"succeeded": JOBS}:
                assert not [worker.exception() for worker in workers if worker.done()]
                await asyncio.sleep(0.05)
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)

    asyncio.run(main())
    assert sorted(done) == list(range(JOBS))
    assert [
        it.message
        for it in caplog.records
        if it.levelno >= logging.ERROR and "once" not in str(it.exc_info)
    ] == []
    events = other.execute("SELECT count(*) FROM procrastinate_events WHERE type = 'started'")
    assert events.fetchone() == (JOBS + 1,)
