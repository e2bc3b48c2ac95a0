# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What /metrics reports."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
)

from .refusal import REASONS

_FRAME_BUCKETS = (0.005, 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12, 0.16, 0.32, 0.64)
_LAG_BUCKETS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 10, 60)


class Metrics:
    def __init__(self, max_streams: int) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("moshi_max_streams", "Slots in all", registry=registry).set(max_streams)
        self.streams = Gauge(
            "moshi_streams", "Slots in use", ["kind"], registry=registry
        )
        self.started = Counter(
            "moshi_started_streams", "Streams admitted", ["route"], registry=registry
        )
        self.refusals = Counter(
            "moshi_refusals",
            "Requests refused and streams cut short",
            ["reason"],
            registry=registry,
        )
        self.frame = Histogram(
            "moshi_frame_seconds",
            "The model's time for a frame",
            ["model"],
            buckets=_FRAME_BUCKETS,
            registry=registry,
        )
        self.lag = Histogram(
            "moshi_lag_seconds",
            "From a live stream's audio arriving to its last frame being sent",
            buckets=_LAG_BUCKETS,
            registry=registry,
        )
        for kind in ("live", "file"):
            self.streams.labels(kind)
        for reason in REASONS:
            self.refusals.labels(reason)
