"""Measures shares of the card's time, as a program's speed in percent of its speed alone and unlimited."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness import Tenant, check, limits, new_cards_folder
from stored import counter, was_limited

SETTLE = 1.0
MEASURE = 3.0
WITHIN = 2.0
MOST_CPU = 0.02
# The mean seconds between a light tenant's requests.
PAUSES = {"inference": 0.016, "transformer": 0.025}
# The host sets the speed of "inference", and processes differ by several percent.
HOST_BOUND_PROCESSES = 4
Spans = list[list[float]]


@dataclass
class Load:
    name: str
    share: int | None = None
    policy: str = "force"
    high_priority: bool = False
    ahead: bool = False
    pause: float = 0
    # Joins the container of the load before it.
    is_sibling: bool = False
    spare_first: bool = False
    tenant: Tenant = field(init=False)
    variables: dict[str, str] = field(init=False, repr=False)

    def recorded_seconds(self) -> float:
        return counter(self.variables, "gpu_nanos") / 1e9

    def order(self, start: float, end: float) -> None:
        self.tenant.send({"from": start, "until": end, "ahead": self.ahead, "pause": self.pause})

    def spans(self) -> Spans:
        spans = self.tenant.receive(30)
        if spans is None:
            raise RuntimeError(f"{self} stopped: {self.tenant.last_words()}")
        return spans


started: list[Load] = []
native_rates: dict[str, float] = {}


def on_one_card(*loads: Load) -> tuple[Load, ...]:
    """Starts tenants that see each other, and none of the idle ones that are kept for other measurements."""
    folder = new_cards_folder()
    variables: dict[str, str] = {}
    for load in loads:
        more = {"ALIQUOT_CARDS_DIR": folder, "CUDA_TASK_PRIORITY": "0" if load.high_priority else "1"}
        more["ALIQUOT_SPARE"] = "first" if load.spare_first else "bounded"
        if not load.is_sibling:
            variables = {} if load.share is None else limits(20480, load.share, load.policy) | more
        load.variables = variables
        load.tenant = Tenant("loads.py", [load.name], variables | {"OMP_NUM_THREADS": "1"})
        started.append(load)
    return loads


def steps_between(spans: Spans, start: float, end: float) -> float:
    """A step that lies partly outside counts in part."""
    return sum(max(0, min(to, end) - max(since, start)) / (to - since) for since, to in spans)


def run(loads: tuple[Load, ...], settle: float = SETTLE, seconds: float = MEASURE) -> list[float]:
    """Steps a second of each load."""
    start = time.monotonic() + settle
    for load in loads:
        load.order(0, start + seconds)
    return [steps_between(load.spans(), start, start + seconds) / seconds for load in loads]


def percents(loads: tuple[Load, ...], seconds: float = MEASURE) -> list[float]:
    return [100 * rate / native_rates[load.name] for load, rate in zip(loads, run(loads, seconds=seconds))]


def pacer_seconds(load: Load) -> float:
    threads = Path(f"/proc/{load.tenant.process.pid}/task").iterdir()
    ours = [thread for thread in threads if (thread / "comm").read_text().strip() == "aliquot"]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in ours) / 1e9


def watch_pacers(loads: tuple[Load, ...]) -> Callable[[], float]:
    """The result gives the part of a core that the busiest pacer has taken since."""
    began, before = time.monotonic(), [pacer_seconds(load) for load in loads]
    return lambda: max(pacer_seconds(load) - was for load, was in zip(loads, before)) / (time.monotonic() - began)


def check_caps(loads: tuple[Load, ...], seconds: float = MEASURE) -> None:
    pacing = watch_pacers(loads)
    got, cpu = percents(loads, seconds), pacing()
    passed = all(abs(percent - (load.share or 0)) <= WITHIN for load, percent in zip(loads, got)) and cpu < MOST_CPU
    name = " + ".join(f"{load.name}{' ahead' * load.ahead} {load.share}" for load in loads)
    check(name, passed, f"{' + '.join(f'{percent:.1f}' for percent in got)}; pacing took {cpu:.1%} of a core")


def get_ready() -> None:
    """Waits for the tenants that have been started, and measures the native speed of their loads."""
    natives = on_one_card(*(Load(name) for name in {load.name for load in started} - set(PAUSES)))
    for load in started:
        if load.tenant.receive(180) is None:
            raise RuntimeError(f"{load} did not start: {load.tenant.last_words()}")
    for load in natives:
        [native_rates[load.name]] = run((load,), 0.6, 1.2)
        print(f"  a native step of {load.name} takes {1000 / native_rates[load.name]:.1f} ms")


def caps() -> None:
    names = ["products", "replay", "long", "training"]
    groups = [on_one_card(Load(name, share)) for name in names for share in (10, 25, 60, 90)]
    get_ready()
    for group in groups:
        check_caps(group)


def queues() -> None:
    # The last two run in long bursts.
    seconds = {"short": MEASURE, "products": MEASURE, "two_streams": MEASURE, "many_streams": 9, "very_long": 9}
    groups = [on_one_card(Load(name, 40, ahead=True)) for name in seconds]
    get_ready()
    for group in groups:
        check_caps(group, seconds[group[0].name])


def processes() -> None:
    siblings = [Load("products", 40, is_sibling=place > 0) for place in range(3)]
    loads = on_one_card(*siblings, Load("products", 40))
    get_ready()
    own = sum(percents(loads[:-1]))
    check("three processes at 40", abs(own - 40) <= WITHIN, f"{own:.1f}")
    *each, other = percents(loads, 4)
    passed = abs(sum(each) - 40) <= WITHIN and abs(other - 40) <= WITHIN
    check("the same beside products 40", passed, f"{sum(each):.1f} + {other:.1f}")


def neighbours() -> None:
    groups = [
        on_one_card(Load("products", 25), Load("products", 75)),
        on_one_card(Load("products", 10), Load("products", 20), Load("products", 40)),
        on_one_card(Load("long", 20), Load("training", 45), Load("replay", 30)),
    ]
    get_ready()
    for group in groups:
        check_caps(group, 4)


def lending() -> None:
    sliced = on_one_card(Load("products"), Load("products"))
    small, large = on_one_card(Load("products", 25, "burst"), Load("products", 75, "burst"))
    trainer = on_one_card(Load("training", 10, "burst"))
    get_ready()
    for group in ((small,), trainer):
        [got] = percents(group, 1.5)
        check(f"{group[0].name} alone", got >= 97, f"{got:.1f}")
    plain, lent = percents(sliced, 1.5), percents((small, large), 2)
    detail = f"{lent[0]:.1f} + {lent[1]:.1f}; plain time-slicing gives {plain[0]:.1f} + {plain[1]:.1f}"
    check("25 + 75 together", sum(lent) >= 0.95 * sum(plain), detail)
    check_waking("75 wakes beside 25", small, large)


def spare() -> None:
    def pair(first: Load, share: int) -> tuple[Load, ...]:
        return on_one_card(first, Load("products", share, "burst"))

    cases = {
        "25 beside none": (pair(Load("products", 25, "burst"), 0), (62.5, 37.5)),
        "10 beside none": (pair(Load("products", 10, "burst"), 0), (55, 45)),
        "100 beside none": (pair(Load("products", 100, "burst"), 0), (99, 1)),
        "1 at high priority beside 30": (pair(Load("products", 1, "burst", high_priority=True), 30), (36, 64)),
        "the same, spare first": (
            pair(Load("products", 1, "burst", high_priority=True, spare_first=True), 30),
            (70, 30),
        ),
    }
    get_ready()
    for name, (group, expected) in cases.items():
        got = percents(group, 4)
        passed = all(abs(percent - wanted) <= WITHIN for percent, wanted in zip(got, expected))
        check(name, passed, f"{got[0]:.1f} + {got[1]:.1f}, for {expected[0]} + {expected[1]}")


def copies() -> None:
    groups = [on_one_card(Load(name, 35)) for name in ("copy", "unified_copy", "copy_2d", "fill")]
    groups.append(on_one_card(Load("copy", 35, ahead=True)))
    uploader = on_one_card(Load("upload", 35))
    get_ready()
    for group in groups:
        check_caps(group)
    [got] = percents(uploader, 1.5)
    check("uploads are not capped", got >= 90, f"{got:.1f}")


def recording() -> None:
    terms = ((100, "burst"), (0, "force"), (30, "disable"))
    loads = [on_one_card(Load("products", share, policy))[0] for share, policy in terms]
    get_ready()
    for load in loads:
        pacing, before = watch_pacers((load,)), load.recorded_seconds()
        load.order(0, time.monotonic() + 2)
        spans, cpu = load.spans(), pacing()
        # Idle time after the work must add nothing.
        time.sleep(0.5)
        busy, recorded = sum(to - since for since, to in spans), load.recorded_seconds() - before
        speed = 100 * len(spans) / busy / native_rates[load.name]
        passed = abs(recorded - busy) <= 0.05 * busy and speed >= 97 and cpu < MOST_CPU
        detail = f"{recorded:.2f} s of {busy:.2f}, at a speed of {speed:.1f}; measuring took {cpu:.1%} of a core"
        check(f"{load.share} under {load.policy} is recorded", passed, detail)


def check_waking(name: str, busy: Load, sleeper: Load) -> None:
    """The sleeper has a share of 75."""
    # A window this short holds only a few turns, so one waking says little.
    first, next_ = map(statistics.mean, zip(*(wake_beside(busy, sleeper) for _ in range(5))))
    check(name, next_ >= 75 - WITHIN, f"{first:.1f} in its first 200 ms, {next_:.1f} in the next 400")


def wake_beside(busy: Load, sleeper: Load) -> list[float]:
    wakes = time.monotonic() + 0.7
    busy.order(0, wakes + 0.7)
    sleeper.order(wakes, wakes + 0.7)
    busy.spans()
    spans, native = sleeper.spans(), native_rates[sleeper.name]
    return [100 * steps_between(spans, wakes + a, wakes + b) / (b - a) / native for a, b in ((0, 0.2), (0.2, 0.6))]


def alone() -> None:
    pairs = [on_one_card(Load("inference"), Load("inference", 40)) for _ in range(HOST_BOUND_PROCESSES)]
    get_ready()
    capped = pairs[0][1:]
    pacing = watch_pacers(capped)
    run(capped, 0, 1)
    cpu = pacing()
    rates = [[run((load,), 0.03, 0.2)[0] for load in pair] for pair in pairs * 4]
    speed = statistics.median(capped_rate / free_rate for free_rate, capped_rate in rates)
    detail = f"{100 * speed:.1f}; pacing took {cpu:.1%} of a core"
    check("inference alone, capped at 40", speed >= 0.95 and cpu < MOST_CPU, detail)


@dataclass
class Requests:
    """What a light tenant saw beside a heavy one. Its processes, if it has several, serve a round each in turn."""

    lights: list[Load]
    heavy: Load
    rounds: list[list[float]] = field(default_factory=list)
    heavy_percents: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)

    def measure(self, seconds: float) -> None:
        light = self.lights[len(self.rounds) % len(self.lights)]
        start, pacing = time.monotonic() + 0.3, watch_pacers((light, self.heavy))
        # Cores differ in speed, so each trial's main threads get the same two.
        cores = os.sched_getaffinity(0)
        for load, core in ((light, max(cores)), (self.heavy, min(cores))):
            os.sched_setaffinity(load.tenant.process.pid, {core})
            load.order(0, start + seconds)
        self.rounds.append([1000 * (to - since) for since, to in light.spans() if since >= start])
        steps = steps_between(self.heavy.spans(), start, start + seconds)
        self.heavy_percents.append(100 * steps / seconds / native_rates[self.heavy.name])
        self.cpu.append(pacing())

    def milliseconds(self) -> list[float]:
        return [request for requests in self.rounds for request in requests]

    def slowest(self) -> float:
        return statistics.quantiles(self.milliseconds(), n=100)[-1]

    def __str__(self) -> str:
        medians = " ".join(f"{statistics.median(requests):.1f}" for requests in self.rounds)
        return (
            f"p50 {statistics.median(self.milliseconds()):.2f} and p99 {self.slowest():.2f} ms "
            f"of {len(self.milliseconds())} (p50 by round: {medians}); "
            f"the neighbour got {statistics.mean(self.heavy_percents):.0f}, "
            f"and pacing took {statistics.mean(self.cpu):.1%} of a core"
        )


def latency() -> None:
    def trial(name: str, share: int | None, high_priority: bool = False) -> Requests:
        processes = HOST_BOUND_PROCESSES if name == "inference" else 1
        lights = [Load(name, share, "burst", high_priority, pause=PAUSES[name]) for _ in range(processes)]
        heavy = Load("products", share, "burst")
        on_one_card(*lights, heavy)
        return Requests(lights, heavy)

    trials = {name: (trial(name, None), trial(name, 50), trial(name, 50, high_priority=True)) for name in PAUSES}
    get_ready()
    for name, (plain, low, high) in trials.items():
        for _ in range(2 * HOST_BOUND_PROCESSES):
            for requests in (plain, low, high):
                requests.measure(1.7)
        print(f"  {name} under plain time-slicing: {plain}")
        is_no_worse = low.slowest() < 1.02 * plain.slowest() and statistics.mean(low.cpu) < MOST_CPU
        check(f"{name} at low priority", is_no_worse, str(low))
        check(f"{name} at high priority", high.slowest() < plain.slowest(), str(high))
        cpu = statistics.mean(high.cpu)
        check(f"pacing {name} at high priority", cpu < MOST_CPU, f"{cpu:.1%} of a core")


def plot() -> None:
    loads = on_one_card(Load("products", 20, "burst"), Load("products", 50, "burst"), Load("products", 30, "force"))
    get_ready()
    import matplotlib.pyplot as pyplot

    start, width = time.monotonic() + 0.1, 0.4
    for load, (comes, goes) in zip(loads, ((0, 12), (2, 7), (4.5, 9.5))):
        load.order(start + comes, start + goes)
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(8, 3), layout="tight")
    middles = [tenth / 10 for tenth in range(2, 119)]
    for load in loads:
        spans = load.spans()
        steps = [steps_between(spans, start + at - width / 2, start + at + width / 2) for at in middles]
        axes.plot(
            middles, [100 * n / width / native_rates[load.name] for n in steps], label=f"{load.share}, {load.policy}"
        )
    axes.set(xlabel="Seconds", ylabel="Percent of the card", ylim=(0, 105), yticks=[0, 20, 30, 50, 70, 100])
    axes.grid(axis="y", alpha=0.3)
    axes.legend(title="Share and policy", loc="upper center", ncols=3)
    path = Path(os.environ.get("ALIQUOT_PLOT", "share.svg"))
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    print(f"  wrote {path.name}")


PARTS = {
    part.__name__: part
    for part in (caps, queues, copies, processes, neighbours, lending, spare, recording, alone, latency, plot)
}


def main(parts: list[str]) -> None:
    # Each part's tenants end with it, since all of them together would nearly fill the card.
    for part in [PARTS[name] for name in parts or PARTS]:
        try:
            part()
            # Some figures, such as a borrower's speed alone, are as good with no library at all.
            unlimited = [load for load in started if load.variables and not was_limited(load.variables)]
            check(f"{part.__name__} ran under the library", not unlimited, " ".join(load.name for load in unlimited))
        finally:
            for load in started:
                load.tenant.process.kill()
            while started:
                started.pop().tenant.end()
