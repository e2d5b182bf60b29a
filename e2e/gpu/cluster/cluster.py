"""Drives the test cluster of `make test-gpu`."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[2]
NODE = "node1"
T = TypeVar("T")

failures: list[str] = []


def check(name: str, passed: bool, detail: str) -> None:
    print(f"  {'ok    ' if passed else 'FAILED'} {name:28} {detail}")
    if not passed:
        failures.append(name)


def run(script: str, *arguments: str, text: str = "") -> str:
    """Runs a script of e2e/. A failure raises all that it printed."""
    done = subprocess.run([REPOSITORY / "e2e" / script, *arguments], input=text, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{script} {' '.join(arguments)}:\n{done.stdout}{done.stderr}")
    return done.stdout


def aliquot(*arguments: str) -> Any:
    return json.loads(run("inside", str(REPOSITORY / "dist" / "aliquot"), *arguments, "-o", "json"))


def wait(what: str, attempt: Callable[[], T | Literal[False] | None], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (found := attempt()):
        if time.monotonic() > deadline:
            raise RuntimeError(f"gave up waiting for {what}")
        time.sleep(0.3)
    return found


def top_row(pod: str) -> dict[str, Any]:
    containers = aliquot("top")["nodes"][0]["cards"][0]["containers"]
    return dict(next(row for row in containers if row["pod"] == pod))


def inventory() -> dict[str, Any]:
    node = json.loads(run("kubectl", "get", "node", NODE, "-o", "json"))
    return dict(json.loads(node["metadata"]["annotations"]["aliquot.dev/cards"]))


def submit(
    name: str,
    program: str,
    memory_mib: int,
    share: int = 0,
    user: int = 1000,
    grace_seconds: int = 1,
    **annotations: str,
) -> None:
    """Starts tenant.py on the first card, in an image that has no driver of its own."""
    import torch

    folders = {"site": Path(torch.__file__).parents[1], "tenant": HERE}
    request = {
        "nvidia.com/gpumem": str(memory_mib),
        "nvidia.com/gpucores": str(share),
        "nvidia.com/use-gpuuuid": inventory()["cards"][0]["uuid"],
    }
    container = {
        "name": "main",
        "image": "localhost/python:dev",
        "args": ["/tenant/tenant.py", program],
        "volumeMounts": [{"name": folder, "mountPath": f"/{folder}", "readOnly": True} for folder in folders],
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": request | {f"aliquot.dev/{k}": v for k, v in annotations.items()}},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": grace_seconds,
            "securityContext": {"runAsUser": user},
            "containers": [container],
            "volumes": [{"name": folder, "hostPath": {"path": str(path)}} for folder, path in folders.items()],
        },
    }
    run("kubectl", "create", "-f", "-", text=json.dumps(pod))


def lines(name: str) -> list[dict[str, Any]]:
    """What the pod has said so far. Raises if it has ended."""
    phase = run("kubectl", "get", "pod", name, "-o", "jsonpath={.status.phase}")
    if phase == "Pending":
        return []
    logged = run("kubectl", "logs", name)
    if phase != "Running":
        raise RuntimeError(f"the pod {name} is {phase}:\n{logged}")
    return [json.loads(line) for line in logged.splitlines() if line.startswith("{") and line.endswith("}")]


def delete(*names: str) -> None:
    run("kubectl", "delete", "pods", *(names or ["--all"]))


def metric_sum(name: str) -> float:
    get = ("kubectl", "-n", "aliquot-system", "get")
    address = run(*get, "pods", "-l", "app.kubernetes.io/component=node", "-o", "jsonpath={.items[0].status.podIP}")
    token = run(*get, "secret", "aliquot-reader", "-o", "go-template={{.data.token | base64decode}}")
    request = f"GET /metrics HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n"
    exchange = 'exec 3<>"/dev/tcp/$0/9394" && cat >&3 && cat <&3'
    page = run("inside", "bash", "-c", exchange, address, text=request).splitlines()
    return sum(float(line.rsplit(" ", 1)[1]) for line in page if line.startswith(name + "{"))
