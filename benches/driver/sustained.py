"""One subject under one unbroken load: to watch its memory, or to profile it."""

from statistics import median

from .machine import Machine
from .output import paragraph, progress, table, verdict
from .report import LOADED_MIB_TARGET
from .subjects import ONCEWARD, Scenario, Subject, Workload, deploy
from .traffic import Traffic

SLICES = 10
FLAT_MIB = 1.0
# At the default retention, ten minutes of first requests would put over 10 GB in Redis.
SHORT_RETENTION = '[defaults]\nretention = "1m"\n'


def soak(
    machine: Machine, subject: Subject, workload: Workload, minutes: float
) -> None:
    config = SHORT_RETENTION if workload is Workload.NEW else ""
    with deploy(machine, subject, Scenario(onceward_config=config)) as deployment:
        idle = deployment.proxy.rss_mib()
        traffic = Traffic(deployment)
        progress(f"{subject.label}, {workload}: {minutes:g} minutes")
        sample = traffic.measure(traffic.warmed(workload, minutes * 60))

    rss = sample.rss_mib
    count = min(SLICES, len(rss))
    slices = [
        rss[len(rss) * i // count : len(rss) * (i + 1) // count] for i in range(count)
    ]
    table(
        f"Memory of {subject.label}: {workload.label.lower()}",
        ["Until minute", "Median RSS MiB", "Peak RSS MiB"],
        (
            [
                f"{minutes * number / count:.3g}",
                f"{median(part):.1f}",
                f"{max(part):.1f}",
            ]
            for number, part in enumerate(slices, 1)
        ),
    )
    # The first fifth is left to pools and caches that are still filling.
    growth = median(slices[-1]) - median(slices[count // 5])
    paragraph(
        f"{sample.requests:,} requests at {sample.rate:,.0f} a second. "
        f"RSS was {idle:.1f} MiB idle and {max(rss):.1f} MiB at its peak, "
        f"and changed by {growth:+.1f} MiB after the first fifth of the run."
    )
    if subject in ONCEWARD:
        paragraph(
            f"Under {LOADED_MIB_TARGET} MiB: {verdict(max(rss) < LOADED_MIB_TARGET)}. "
            f"Flat, within {FLAT_MIB:g} MiB: {verdict(growth <= FLAT_MIB)}."
        )


def hold(
    machine: Machine,
    subject: Subject,
    workload: Workload,
    seconds: float,
    rate: int | None,
) -> None:
    with deploy(machine, subject, Scenario()) as deployment:
        traffic = Traffic(deployment)
        load = traffic.warmed(workload, seconds, rate)
        # Alone on stdout, for a script that hands it to a profiler.
        print(deployment.proxy.pid, flush=True)
        sample = traffic.measure(load)
    progress(
        f"{subject.label}, {workload}: {sample.rate:,.0f}/s, "
        f"p50 {sample.p50_ms:.2f} ms, p99 {sample.p99_ms:.2f} ms, "
        f"proxy {sample.proxy_cpu_us:.1f} µs, Redis {sample.redis_cpu_us:.1f} µs, "
        f"subject core {sample.subject_core_busy:.0%}, "
        f"load core {sample.load_core_busy:.0%}, RSS {max(sample.rss_mib):.1f} MiB"
    )
