"""PyTorch pods on a real card, under each way to set up a node: run.py [SETUP...]. `make test-gpu` runs it."""

import sys
import time
from collections.abc import Callable

import cluster
import sharing
from cluster import NODE, check, failures, lines, submit, top_row, wait

# The delivery that each setup should lead to.
SETUPS = {
    "jit-cdi": "variable",
    "operator-variable": "qualified-variable",
    "cdi": "cdi",
    "operator": "cdi",
    "k3s": "mounts",
}
# Not a setup of its own: it runs under the one before it.
CONCURRENT = "concurrent"
EVERY = [*SETUPS, CONCURRENT]
# The card offers only this much, so that three elastic pods outgrow it with little to move.
OFFERED_MIB = 14 * 1024
MEASURE_SECONDS = 8


def check_memory(name: str, limit_mib: int) -> None:
    """It must come within a context and one piece of the limit. The driver's own figure must stay under it."""
    seen = wait(f"a limit of {limit_mib} MiB", lambda: [s for s in lines("fill") if s["total_mib"] == limit_mib])
    time.sleep(3)
    last = lines("fill")[-1]
    held = last["held_mib"]
    check(name, seen[0]["cards"] == 1 and limit_mib - 1024 < held < limit_mib, f"{held} MiB of tensors in {limit_mib}")
    row = top_row("fill")
    is_right = row["grantedMiB"] == limit_mib and held < row["usedMiB"] <= limit_mib and not row["violations"]
    check("top shows it", is_right, f"{row['usedMiB']} of {row['grantedMiB']} MiB")


def limit_and_resize() -> None:
    submit("fill", "fill", 4096)
    check_memory("held to its limit", 4096)
    cluster.run("kubectl", "annotate", "--overwrite", "pod", "fill", "nvidia.com/gpumem=6144")
    check_memory("resized while it runs", 6144)
    cluster.delete()


def shares() -> None:
    granted = {"small": 25, "large": 75}
    for name, share in granted.items():
        submit(name, "burn", 2048, share)
    wait("both to be busy", lambda: all(lines(name) for name in granted))
    start = time.time() + 2
    time.sleep(2 + MEASURE_SECONDS)
    rates = {}
    for name in granted:
        said = [line for line in lines(name) if start <= line["time"] <= start + MEASURE_SECONDS]
        rates[name] = (said[-1]["steps"] - said[0]["steps"]) / (said[-1]["time"] - said[0]["time"])
    for name, share in granted.items():
        got, shown = 100 * rates[name] / sum(rates.values()), top_row(name)["usedShare"]
        check(f"a share of {share}", abs(got - share) <= 2, f"{got:.1f}% of both pods' steps")
        check("top shows it", abs(shown - share) <= 5, f"{shown}% in its last 2 s")
    cluster.delete()


def elastic() -> None:
    names = [f"elastic-{number}" for number in range(3)]
    for name in names:
        submit(name, "keep", 7168, memory="elastic")
    wait("each to have checked its data three times", lambda: all(len(lines(name)) >= 3 for name in names), 120)
    checks = [line["intact"] for name in names for line in lines(name)]
    wakes = cluster.metric_sum("aliquot_container_wakes_total")
    check("elastic pods keep their data", all(checks) and wakes > 0, f"{len(checks)} checks, {wakes:.0f} wakes")
    cluster.delete()


def doctor() -> None:
    findings = cluster.aliquot("doctor", "--probe")["checks"]
    others = [f"{found['check']}: {found['detail']}" for found in findings if found["status"] != "ok"]
    check(
        "doctor --probe", not others and findings[-1]["check"] == "probe", "; ".join(others) or findings[-1]["detail"]
    )


def under(setup: str) -> None:
    print(setup)
    cluster.run("cluster", "setup", NODE, setup)
    # The agent looks at its node every five seconds.
    time.sleep(6)
    delivery = cluster.inventory().get("delivery", "variable")
    check("delivery", delivery == SETUPS[setup], delivery)
    run_parts(limit_and_resize, shares, elastic, doctor)


def run_parts(*parts: Callable[[], None]) -> None:
    for part in parts:
        try:
            part()
        except RuntimeError as error:
            check(part.__name__, False, str(error))
            print(cluster.run("kubectl", "get", "events", "--field-selector", "type=Warning"))
            cluster.delete()
            return


def main() -> None:
    setups = sys.argv[1:] or EVERY
    if unknown := set(setups) - set(EVERY):
        sys.exit(f"no such setup: {', '.join(unknown)}; they are: {', '.join(EVERY)}")
    card = cluster.inventory()["cards"][0]
    print(f"{card['model']}, {card['memoryMiB']} MiB")
    values = (
        f"node.reservedMemory={card['memoryMiB'] - OFFERED_MIB},node.elastic.overcommit=2,node.elastic.hostMemory=32Gi"
    )
    cluster.run("cluster", "install", "--set", values)
    wait("the settings", lambda: cluster.inventory()["cards"][0]["memoryMiB"] == OFFERED_MIB)
    for setup in setups:
        if setup == CONCURRENT:
            print(setup)
            cluster.run("cluster", "install", "--set", f"{values},{sharing.values()}")
            run_parts(sharing.concurrent_pods)
        else:
            under(setup)
    sys.exit(f"failed: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
