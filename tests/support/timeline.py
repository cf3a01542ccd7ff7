"""A ledger fed from a timeline of pods, as the node would show it, with no I/O."""

from dataclasses import dataclass

from otel_dra.model.readings import GpuReading, Sample
from otel_dra.node.containers import Container, Containers
from otel_dra.node.edges import PATIENCE, Edges, Run, Sighting, Span
from otel_dra.node.podresources import PodResources
from tests.support.ledger import EPOCH, Books, board, claim, pod

BOOT = -Books.boot
"""The monotonic clock at the timeline's 0."""


@dataclass
class Life:
    """Its cgroup is made, it is listed, its container runs, its last cgroup goes, and it is unlisted."""

    name: str
    made: float
    runs: tuple[float, float]
    empty: float
    load: float = 0.0
    listed: float | None = None
    device: str = "gpu-0"
    grant: object = None

    def __post_init__(self):
        self.listed = self.made if self.listed is None else self.listed
        self.grant = self.grant or pod(self.name, claim(self.name, self.device, uid=f"claim-{self.name}"))
        self.uid, self.id, self.gone = f"uid-{self.name}", f"id-{self.name}", self.empty + 1

    def link(self):
        return {self.id: Container("team", self.name, "ctr", self.uid, EPOCH + round(self.runs[0] * 1e9))}

    def span(self, last, now):
        def seen(moment):
            return BOOT + moment if moment <= now else None

        started = self.runs[0] <= now
        containers = Containers(self.link(), {self.id: ""}, frozenset({self.uid}))
        return Span(
            began=seen(self.made),
            ended=seen(self.empty),
            gone=self.gone <= now,
            runs={self.id: Run(began=seen(self.runs[0]), ended=seen(self.runs[1]))} if started else {},
            sighting=Sighting(kubelet=PodResources((self.grant,)), containers=containers)
            if started and self.runs[0] > last
            else None,
        )


class Timeline(Books):
    """One GPU, unless `boards` says otherwise, that draws 100 W. Its processes are out of sight."""

    def __init__(self, *lives, boards=None, **node):
        self.lives, self._boards = lives, boards
        super().__init__(**node)

    def book(self, seconds=10, **changes):
        last, now = self.now, self.now + seconds
        begun = [life for life in self.lives if life.made <= now]
        links = {id: link for life in begun if life.runs[0] <= now for id, link in life.link().items()}
        running = {life.id: "" for life in begun if life.runs[0] <= now < life.runs[1]}
        present = frozenset({"other", *(life.uid for life in begun if now < life.gone)})
        spans = {
            life.uid: life.span(last, now)
            for life in begun
            if any(min(last, now - PATIENCE) < edge <= now for edge in (life.made, *life.runs, life.gone))
        }
        node = {
            "pods": [life.grant for life in self.lives if life.listed <= now < life.empty + 0.5],
            "containers": Containers(links, running, present),
            "edges": Edges(spans=spans),
            "gpus": self._boards or [self._reading(last, now)],
        }
        return super().book(seconds, **node | changes)

    def _reading(self, last, now):
        def busy(begin, end):
            overlaps = ((min(end, life.runs[1]) - max(begin, life.runs[0]), life.load) for life in self.lives)
            return sum(max(overlap, 0) * load for overlap, load in overlaps) / (end - begin)

        periods = [(last + n / 4, last + (n + 1) / 4) for n in range(round((now - last) * 4))]
        samples = [Sample(BOOT + begin, BOOT + end, busy(begin, end)) for begin, end in periods]
        return GpuReading(board(0), busy(last, now) if now > last else None, 100 * now, samples=samples)

    def allocations(self):
        """Each that has ended: its pod, start and end on the timeline, and whether it is incomplete."""
        return [
            (
                end["k8s.pod.name"],
                round(end["dra.allocation.start_time"] - EPOCH / 1e9, 4),
                round(end["dra.allocation.end_time"] - EPOCH / 1e9, 4),
                end["dra.allocation.incomplete"],
            )
            for end in self.logged("end")
        ]

    def total(self, name):
        """Of each end event, by pod."""
        return {
            end["k8s.pod.name"]: round(end.get(f"dra.allocation.{name}", 0), 6) for end in self.logged("end")
        }
