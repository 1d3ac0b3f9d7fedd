"""What the guard, the marks on outside text and the record for undo add to a turn without tools.

Turns with and without their steps alternate in one gateway. The figure is the median difference of such a pair in
this process's CPU time, all threads counted, so other work on the machine hardly moves it.
"""

import argparse
import asyncio
import statistics
import time
from contextlib import nullcontext

from harness import household, report

from madang.core.outside import mark_outside
from madang.runtime.transcript import StoredTranscript

TURNS_A_SESSION = 20


def switch_for(app):
    """A function that puts the steps in, or takes them out."""
    steps = app.services.extensions
    parts = (app.guard, app.marks, app.recorder)
    whole = {name: found for name, found in vars(steps).items() if isinstance(found, list)}
    bare = {name: [it for it in found if getattr(it, "__self__", None) not in parts] for name, found in whole.items()}
    whole["around_run"] = steps.around_run
    bare["around_run"] = lambda run: nullcontext()
    note_sources = StoredTranscript._note_sources

    def switch(on):
        vars(steps).update(whole if on else bare)
        StoredTranscript._note_sources = note_sources if on else lambda *_: None

    return switch


async def measure(house, switch, name, opening, pairs):
    taken = {True: [], False: []}
    for number in range(pairs):
        for on in (True, False) if number % 2 else (False, True):
            session = f"{name}-{on}-{number // TURNS_A_SESSION}"
            switch(on)
            if number % TURNS_A_SESSION == 0:
                await house.say(opening, session=session)
            house.model.requests.clear()
            start = time.process_time()
            await house.say("How are you?", session=session)
            taken[on].append((time.process_time() - start) * 1000)
    added = [with_steps - without for with_steps, without in zip(taken[True], taken[False], strict=True)]
    low, median, high = (round(it, 2) for it in statistics.quantiles(added))
    turn = round(statistics.median(taken[False]), 1)
    report(conversation=name, pairs=pairs, turnCpuMs=turn, addedCpuMs=median, quartiles=[low, high])


async def main(pairs):
    async with household() as house:
        await house.start()
        switch = switch_for(house.app)
        await measure(house, switch, "plain", "Hello", pairs)
        await measure(house, switch, "after-a-page", mark_outside("A line of the page. " * 500, "a page"), pairs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=300)
    asyncio.run(main(parser.parse_args().pairs))
