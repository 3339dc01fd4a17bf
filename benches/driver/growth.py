"""What a request costs with ten times the connections, routes, body or records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .machine import Machine
from .output import progress, table
from .subjects import (
    CONNECTIONS,
    ONCEWARD,
    REQUEST_BYTES,
    RESPONSE_BYTES,
    WORKLOADS,
    Scenario,
    Subject,
    Workload,
    deploy,
)
from .traffic import Load, Sample, Traffic

SCALES = (1, 10)
ROUTES = 20


@dataclass(frozen=True)
class _Point:
    size: str
    workload: Workload
    sample: Sample


def connections(machine: Machine, seconds: float) -> None:
    counts = [CONNECTIONS * scale for scale in SCALES]
    scenarios = {str(count): Scenario(connections=count) for count in counts}
    _print("Connections", list(_sweep(machine, scenarios, seconds)))


def routes(machine: Machine, seconds: float) -> None:
    counts = [ROUTES * scale for scale in SCALES]
    scenarios = {
        str(n): Scenario(onceward_config=_route_config(n), route="charges")
        for n in counts
    }
    _print(
        "Routes, of which the last matches", list(_sweep(machine, scenarios, seconds))
    )


def body(machine: Machine, seconds: float) -> None:
    scenarios = {
        f"{REQUEST_BYTES * scale} / {RESPONSE_BYTES * scale}": Scenario(
            body_scale=scale
        )
        for scale in SCALES
    }
    _print("Request / response bytes", list(_sweep(machine, scenarios, seconds)))


def records(machine: Machine, seconds: float, most: int) -> None:
    for subject in ONCEWARD:
        points = []
        with deploy(machine, subject, Scenario()) as deployment:
            traffic = Traffic(deployment)
            for count in (most // 10, most):
                progress(f"{subject.label}: filling to {count:,} records")
                traffic.fill(count)
                # First requests are bounded by count, or they would outgrow the size.
                for load in (
                    Load(Workload.REPLAY, seconds=seconds),
                    Load(Workload.NEW, requests=most // 20),
                ):
                    sample = traffic.measure(load)
                    points.append(_Point(f"{count:,}", load.workload, sample))
        _print(f"Stored records: {subject.label}", points)


def _route_config(count: int) -> str:
    names = [*(f"resource{number}" for number in range(1, count)), "charges"]
    return "".join(
        f'[[route]]\nname = "{name}"\npath = "/v1/accounts/{{id}}/{name}"\n'
        for name in names
    )


def _sweep(
    machine: Machine, scenarios: dict[str, Scenario], seconds: float
) -> Iterator[_Point]:
    for size, scenario in scenarios.items():
        with deploy(machine, Subject.REDIS, scenario) as deployment:
            traffic = Traffic(deployment)
            for workload in WORKLOADS:
                sample = traffic.measure(traffic.warmed(workload, seconds))
                progress(f"{size}, {workload}: {sample.rate:,.0f}/s")
                yield _Point(size, workload, sample)


def _print(title: str, points: Sequence[_Point]) -> None:
    rows = []
    for workload in WORKLOADS:
        series = [point for point in points if point.workload is workload]
        for point in series:
            sample, base_cpu = point.sample, series[0].sample.proxy_cpu_us
            uses_redis = sample.redis_cpu_us > 0 and workload is not Workload.UNKEYED
            rows.append(
                [
                    workload.label,
                    point.size,
                    f"{sample.rate:,.0f}",
                    f"{sample.proxy_cpu_us:.1f}",
                    f"{sample.proxy_cpu_us / base_cpu:.2f}×" if base_cpu else "",
                    f"{sample.redis_cpu_us:.1f}" if uses_redis else "",
                    f"{max(sample.rss_mib):.1f}",
                    f"{sample.subject_core_busy:.0%}",
                    f"{sample.load_core_busy:.0%}",
                ]
            )
    header = ["Work", "Size", "Requests/s", "Proxy µs", "Growth", "Redis µs", "RSS MiB"]
    table(title, [*header, "Subject core", "Load core"], rows)
