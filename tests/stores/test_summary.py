import anyio

from batonpass import MemoryStore
from batonpass.stores.summary import summarise
from tests.fixtures import version_1


def test_the_summary_agrees_with_the_state_after_every_event():
    async def main():
        played = MemoryStore()
        await version_1.write(played)
        log = await played.read(version_1.ID)
        runner = version_1.runner(MemoryStore(), {}, [])
        for event in log:
            async with runner.store.hold("c", wait=1, on_cancel=lambda: None) as lease:
                await lease.append([event])
            state, summary = await runner.state("c"), summarise(log[: event.seq])
            assert (summary.status, summary.owner) == (state.status or "running", state.owner)
            assert summary.title == "I was charged twice."

    anyio.run(main)
