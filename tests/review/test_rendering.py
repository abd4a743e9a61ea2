import asyncio
import threading
from types import SimpleNamespace

from starlette.requests import ClientDisconnect

from clonespot.api.rendering import Renderer

SMALL, HUGE = (1000, 1000), (18_000, 13_000)


def make_request(owner, is_disconnected=False):
    async def check_disconnected():
        return is_disconnected

    return SimpleNamespace(auth=SimpleNamespace(owner=owner), is_disconnected=check_disconnected)


def test_blocked_owner_delays_no_other_and_abandoned_requests_are_dropped():
    release, started = threading.Event(), []

    async def run_requests():
        renderer = Renderer()

        def submit(name, owner, size, is_blocking=True, is_disconnected=False):
            def render():
                started.append(name)
                assert not is_blocking or release.wait(60)

            request = make_request(owner, is_disconnected)
            return asyncio.create_task(renderer.run(request, size, render))

        tasks = [
            submit("abandoned", "a", HUGE, is_disconnected=True),
            *(submit(f"a-huge-{index}", "a", HUGE) for index in range(3)),
            *(submit(f"a-small-{index}", "a", SMALL) for index in range(3)),
            submit("b-huge", "b", HUGE),
        ]
        await asyncio.wait_for(submit("b-small", "b", SMALL, is_blocking=False), 60)
        release.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    abandoned, *results = asyncio.run(run_requests())
    assert isinstance(abandoned, ClientDisconnect) and results == [None] * 7
    huge_order = [name for name in started if "small" not in name]
    assert huge_order == ["a-huge-0", "b-huge", "a-huge-1", "a-huge-2"]
