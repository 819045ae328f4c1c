"""`batonpass worker`: play a team's turns for a Temporal task queue."""

import asyncio
import signal
import sys
from typing import Annotated

import typer

from batonpass.cli.collector import tune_collector
from batonpass.cli.loading import BaseUrlOption, DbOption, ModelOption, TeamArgument, load_runner
from batonpass.cli.terminal import safe
from batonpass.core.errors import BatonpassError
from batonpass.runtime.runner import Runner

STOPS = (signal.SIGINT, signal.SIGTERM)


def command(
    team: TeamArgument,
    db: DbOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    address: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", envvar="TEMPORAL_ADDRESS", help="The Temporal server."),
    ] = "localhost:7233",
    namespace: Annotated[
        str, typer.Option(metavar="NAME", envvar="TEMPORAL_NAMESPACE", help="Its namespace.")
    ] = "default",
    task_queue: Annotated[
        str, typer.Option(metavar="NAME", help="The queue to serve. Give each team its own.")
    ] = "batonpass",
) -> None:
    """Play a team's turns as a Temporal worker. If one worker dies, another resumes its turns."""
    from batonpass.integrations.temporal.activities import require_shared_store

    if not task_queue.strip():
        raise BatonpassError("--task-queue needs a name.")
    runner = load_runner(team, model=model, base_url=base_url, db=db)
    require_shared_store(runner)
    tune_collector()
    asyncio.run(_work(runner, address, namespace, task_queue))


async def _work(runner: Runner, address: str, namespace: str, task_queue: str) -> None:
    from temporalio.client import Client

    from batonpass.integrations.temporal import make_worker

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    try:
        # A store that cannot work would otherwise fail every turn, one retry after another.
        await runner.store.conversations(1)
        try:
            client = await Client.connect(address, namespace=namespace)
            async with make_worker(client, runner, task_queue=task_queue):
                for number in STOPS:
                    signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
                _say(f"Serving the task queue {task_queue!r} at {address}. Ctrl-C stops.")
                await stop.wait()
                for number in STOPS:
                    signal.signal(number, signal.SIG_DFL)
                _say("Finishing the running turns. A second Ctrl-C leaves them to another worker.")
        except (RuntimeError, ValueError) as error:
            raise BatonpassError(
                f"Temporal at {address} cannot be used. Check --address and --namespace, or "
                f"start a server with `temporal server start-dev`. It said: {error}"
            ) from None
    finally:
        await runner.aclose()


def _say(text: str) -> None:
    print(safe(text), file=sys.stderr, flush=True)
