"""Prometheus metrics, under TF Serving's names where it has them, and the request log."""

import logging
import time
from dataclasses import dataclass, field

import prometheus_client
from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector

from .limits import MemoryBudget
from .model_manager import ModelManager
from .status import Status

logger = logging.getLogger(__name__)

METRICS_CONTENT_TYPE = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
_LATENCY_BUCKETS = [float(f"{10 * 1.8**index:g}") for index in range(33)]  # as in TF Serving
_PREDICT_API_BY_ENTRYPOINT = {"REST": "predict", "GRPC": "Predict"}


@dataclass(slots=True)
class RequestRecord:
    """What is known about a request. Its handlers fill this in."""

    entrypoint: str  # "REST" or "GRPC"
    target: str  # the method, and for REST the path
    start_time: float = field(default_factory=time.perf_counter)
    status: Status = Status.CANCELLED
    is_prediction: bool = False
    version: int | None = None
    row_count: int = 0


class Monitor:
    """Counts predictions, and logs every request if `log_requests` is true."""

    def __init__(self, manager: ModelManager, budget: MemoryBudget, log_requests: bool) -> None:
        self._log_requests = log_requests
        self._registry = registry = CollectorRegistry()
        model_name = manager.model_name
        ProcessCollector(registry=registry)

        def make_latency_histogram(name: str, description: str, label: str) -> Histogram:
            return Histogram(
                f":tensorflow:serving:{name}",
                f"{description}, in microseconds.",
                ["model_name", "API", label],
                registry=registry,
                buckets=_LATENCY_BUCKETS,
            )

        # A `Counter` would append "_total" to the name.
        counts = Gauge(
            ":tensorflow:serving:request_count",
            "Prediction requests since the start.",
            ["model_name", "status"],
            registry=registry,
        )
        self._request_counts = {x: counts.labels(model_name, x.name) for x in Status}
        latencies = make_latency_histogram("request_latency", "A prediction", "entrypoint")
        self._request_latencies = {
            entrypoint: latencies.labels(model_name, api, entrypoint)
            for entrypoint, api in _PREDICT_API_BY_ENTRYPOINT.items()
        }
        latencies = make_latency_histogram("runtime_latency", "One batch's inference", "runtime")
        self._runtime_latency = latencies.labels(model_name, "Predict", "TF1")
        self._batch_size = Histogram(
            "dqn_tf_batch_size",
            "Observations per batch.",
            registry=registry,
            buckets=[2**exponent for exponent in range(13)],
        )
        version = Gauge("dqn_tf_model_version", "The newest loaded version.", registry=registry)
        version.set_function(lambda: max(manager.servables))
        in_flight = Gauge("dqn_tf_in_flight_bytes", "Size of open requests.", registry=registry)
        in_flight.set_function(lambda: budget.used_bytes)

    def record_request(self, record: RequestRecord) -> None:
        seconds = time.perf_counter() - record.start_time
        if record.is_prediction:
            self._request_counts[record.status].inc()
            if record.status is Status.OK:
                self._request_latencies[record.entrypoint].observe(1e6 * seconds)
        if self._log_requests:
            logger.info(
                "%s %s %.200s status=%s version=%s rows=%d ms=%.1f",
                time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                record.entrypoint,
                record.target,
                record.status.name,
                "-" if record.version is None else record.version,
                record.row_count,
                1e3 * seconds,
            )

    def record_batch(self, row_count: int, seconds: float) -> None:
        self._batch_size.observe(row_count)
        self._runtime_latency.observe(1e6 * seconds)

    def format_metrics(self) -> bytes:
        return prometheus_client.generate_latest(self._registry)
