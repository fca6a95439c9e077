"""Clocks and tables for the benchmarks."""

import time
import tracemalloc


def seconds(call, budget=2.0, rest=0.3):
    """The best of several calls, once other libraries' idle threads have gone to sleep."""
    time.sleep(rest)
    times = []
    while not times or (sum(times) < budget and len(times) < 2000) or len(times) < 3 > times[0]:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def extra_memory(call):
    """The peak of what the call allocates, in bytes."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def short(number, digits=2):
    return f"{float(f'{number:.{digits}g}'):,g}"


def table(rows):
    """Print dicts as the lines of a Markdown table, as they come."""
    for number, row in enumerate(rows):
        if not number:
            print("\n| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        cells = (short(x, 3) if isinstance(x, float) else str(x) for x in row.values())
        print("| " + " | ".join(cells) + " |", flush=True)
