"""The candidates on a GPU: each also under a CUDA graph, which leaves out the host's time."""

from collections.abc import Collection

from benchmarks.measure import Work
from catfast.training.graph import GraphReplay


def captured(work: Work) -> Work:
    """Calls `work` a few times, captures it, and returns what replays it."""
    replayed = GraphReplay()
    while replayed.calls < 5:
        replayed(work)
    return replayed.graph.replay


def with_peer_graphs(
    candidates: dict[str, Work], device: str, eager_only: Collection[str] = ()
) -> dict[str, Work]:
    """A graph uses the tensors of its eager form, so keep `candidates` while it is in use."""
    if device == "cpu":
        return candidates
    return candidates | {
        f"{name}, graph": captured(work)
        for name, work in candidates.items()
        if not name.startswith("catfast") and name not in eager_only
    }


def with_graphs(
    candidates: dict[str, Work], device: str, eager_only: Collection[str] = ()
) -> dict[str, Work]:
    """On a GPU, catfast's graph comes first, so that it is compared with the best of the peers."""
    if device == "cpu":
        return candidates
    ours = {name: captured(work) for name, work in candidates.items() if name.startswith("catfast")}
    eager = {"catfast, eager": candidates["catfast"]}
    return with_peer_graphs(candidates, device, eager_only) | ours | eager
