"""Routing by expected cost against round-robin, over unequal replicas that serve one at a time.

The replicas are scripted, Redis is real, and each box has one request out. At the Wardrop
equilibrium the replicas in use make a request wait about equally long, and each unused one would be
slower even when empty.
"""

import argparse
import itertools
import os
import time
from contextlib import ExitStack, closing
from random import Random

import numpy as np

from benchmarks.harness import Server, private_home
from benchmarks.scores import print_table
from fleet.advisors.client import Client
from fleet.advisors.questions import parallel_map
from fleet.advisors.settings import Advisor
from fleet.field import open_field
from tests.endpoints import Endpoint

PACES_S = 0.1, 0.2, 0.4, 1.6
WARM_UP_S = 4.0
HELLO = [{"role": "user", "content": "hello"}]


def run(url: str, name: str, callers: int, seconds: float, in_turn: bool) -> np.ndarray:
    """Each caller is a box with one request out at a time. Gives each one's replica and wait."""
    with ExitStack() as stack:
        servers = [
            stack.enter_context(closing(Endpoint(pace_s, m=lambda body, at=at: str(at))))
            for at, pace_s in enumerate(PACES_S)
        ]
        urls, turns = [server.url for server in servers], itertools.count()
        begins = time.monotonic() + WARM_UP_S

        def call(caller: int) -> list[tuple[int, float]]:
            found, rng = [], Random(caller)
            with closing(open_field(url)) as field:
                clients = [
                    Client(Advisor(name=name, model="m", family="f", url=some), field)
                    for some in ([[each] for each in urls] if in_turn else [urls])
                ]
                while time.monotonic() < begins + seconds:
                    time.sleep(rng.uniform(0, PACES_S[0]))
                    sent = time.monotonic()
                    reply = clients[next(turns) % len(clients)].ask(HELLO, {})
                    if begins <= sent < begins + seconds:
                        found.append((int(reply.text), time.monotonic() - sent))
            return found

        return np.concatenate(
            [each for each in parallel_map(call, range(callers), callers) if each]
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=25)
    parser.add_argument("--callers", type=int, nargs="+", default=[2, 8, 24])
    options, rows = parser.parse_args(arguments), []
    with private_home() as home, closing(Server(home / "redis")) as server:
        before, os.environ["FLEET_HOME"] = os.environ.get("FLEET_HOME", ""), str(home)
        for callers, rule in itertools.product(options.callers, ["least cost", "round-robin"]):
            name = f"{callers}{rule[0]}"
            replicas, waits = run(
                server.url, name, callers, options.seconds, rule != "least cost"
            ).T
            each = [waits[replicas == at] for at in range(len(PACES_S))]
            whole = f"{waits.mean():.2f}", f"{np.quantile(waits, 0.95):.2f}"
            parts = (f"{len(w) / len(waits):.0%}, {w.mean():.2f}" if len(w) else "0%" for w in each)
            rows.append([callers, rule, f"{len(waits) / options.seconds:.1f}", *whole, *parts])
        os.environ["FLEET_HOME"] = before
    print("Waits are in seconds. For each replica: its share of the requests, and their mean wait.")
    head = ["boxes", "rule", "replies a second", "mean", "95%", *(f"{s} s" for s in PACES_S)]
    print_table(head, rows)


if __name__ == "__main__":
    main()
