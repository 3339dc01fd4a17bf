"""Whether a request costs more when onceward has a second worker."""

from collections.abc import Sequence
from dataclasses import replace

from .output import paragraph
from .paired import Pairing, print_verdict
from .subjects import CONNECTIONS, Scenario, Workload

CPU_TARGET = 1.10


def run(pairing: Pairing, workloads: Sequence[Workload]) -> None:
    one, two = (Scenario(workers=n, connections=n * CONNECTIONS) for n in (1, 2))
    pairs = pairing.scenarios(one, two, workloads)
    pairing.print("Two workers against one", "One", "Two", pairs)
    paragraph(
        f"Each worker has {CONNECTIONS} connections. Both sides may run on either of the "
        "subject's cores; the load generator, the upstream and Redis stay pinned to theirs."
    )
    print_verdict(pairs, CPU_TARGET)

    apart = replace(two, workers=1, has_twin=True)
    pairs = pairing.scenarios(apart, two, workloads)
    pairing.print("Two workers against two processes", "Processes", "Workers", pairs)
    paragraph(
        "Processes of one worker each share no memory, and crowd the cores as two workers do. "
        "So this is what it costs to be in one process, without what the machine adds."
    )
    print_verdict(pairs, CPU_TARGET)
