"""Measures concurrent sharing, as share.py does time slices. No tenant is killed: that is a fault under MPS."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import share
from harness import LIBRARY, Tenant, check, limits, new_cards_folder
from share import WITHIN, Load, percents

CAP_WITHIN = 3.0


@contextmanager
def daemon() -> Iterator[str]:
    """Gives the pipes of a daemon that `aliquot run` has started, and which quits once that has ended."""
    script = "import os, sys; print(os.environ['CUDA_MPS_PIPE_DIRECTORY'], flush=True); sys.stdin.read()"
    command = [str(LIBRARY.with_name("aliquot")), "run", "--sharing", "concurrent", sys.executable, "-c", script]
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"TMPDIR": folder}
        with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
            assert run.stdout is not None
            yield run.stdout.readline().strip()
        # The supervisor holds this lock until the daemon has quit.
        subprocess.run(["flock", "--timeout", "30", *Path(folder).glob("*/supervisor"), "true"], check=True)


class Card:
    """Tenants of one daemon. Each is started once, and is idle except in its own measurements."""

    def __init__(self, pipes: str) -> None:
        self.pipes, self.folder = pipes, new_cards_folder()

    def start(self, name: str, percent: int, policy: str = "burst", high_priority: bool = False) -> Load:
        load = Load(name, percent, policy, high_priority)
        load.variables = limits(20480, percent, policy, ALIQUOT_CARDS_DIR=self.folder, ALIQUOT_SHARING="concurrent")
        if high_priority:
            load.variables["CUDA_TASK_PRIORITY"] = "0"
        return self.spawn(load)

    def start_plain(self, name: str) -> Load:
        """With no library."""
        load = Load(name)
        load.variables = {}
        return self.spawn(load)

    def spawn(self, load: Load) -> Load:
        joined = {"CUDA_MPS_PIPE_DIRECTORY": self.pipes, "OMP_NUM_THREADS": "1"}
        load.tenant = Tenant("loads.py", [load.name], load.variables | joined)
        share.started.append(load)
        return load


def describe(loads: tuple[Load, ...]) -> str:
    return " + ".join(
        f"{load.name} {load.share}{' capped' * (load.policy == 'force')}{' high' * load.high_priority}"
        for load in loads
    )


def check_shares(*loads: Load) -> None:
    pacing = share.watch_pacers(loads)
    got = percents(loads)
    errors = [(percent - (load.share or 0), load.policy) for load, percent in zip(loads, got)]
    passed = all(abs(error) <= CAP_WITHIN if policy == "force" else error >= -WITHIN for error, policy in errors)
    figures = " + ".join(f"{percent:.1f}" for percent in got)
    check(describe(loads), passed, f"{figures}; pacing took {pacing():.1%} of a core")


def check_cap_beside_server(capped: Load, server: Load) -> None:
    """The server is light, and so has no share to reach."""
    got, served = percents((capped, server))
    check(describe((capped, server)), abs(got - (capped.share or 0)) <= CAP_WITHIN, f"{got:.1f} + {served:.1f}")


def measure(card: Card) -> None:
    small = {name: card.start(name, 25) for name in ("one_image", "training", "products", "long")}
    large = {name: card.start(name, 75) for name in ("one_image", "training", "products")}
    capped = [card.start("products", percent, "force") for percent in (25, 60)]
    capped.append(card.start("training", 60, "force"))
    busy_and_high = card.start("long", 25, high_priority=True)
    server = card.start("one_image", 40, high_priority=True)
    server.pause = 0.003
    plain = card.start_plain("one_image")
    share.get_ready()

    print(f"  one_image alone under MPS, with no library, gets {percents((plain,), 1)[0]:.1f}")
    for load in small.values():
        [got] = percents((load,), 1)
        check(f"{describe((load,))} alone", got >= 97, f"{got:.1f}")
    for sleeper in (large["one_image"], large["products"]):
        share.check_waking(f"{describe((sleeper,))} wakes", small["products"], sleeper)
    for load in small.values():
        for neighbour in large.values():
            check_shares(load, neighbour)
    check_shares(capped[0])
    check_shares(capped[0], large["one_image"])
    check_shares(capped[1], small["training"])
    check_shares(capped[2], small["products"])
    check_shares(busy_and_high, large["products"])
    check_cap_beside_server(capped[1], server)
    check_cap_beside_server(capped[2], server)
    unseated = [load for load in share.started if "takes turns" in load.tenant.errors.read_text()]
    check("all had a seat at the board", not unseated, " ".join(load.tenant.last_words() for load in unseated))


def main(_parts: list[str]) -> None:
    with daemon() as pipes:
        try:
            measure(Card(pipes))
        finally:
            for load in share.started:
                load.tenant.ask_to_end()
            while share.started:
                share.started.pop().tenant.process.wait(60)
