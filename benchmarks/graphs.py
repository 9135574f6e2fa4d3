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


def with_graphs(
    candidates: dict[str, Work], device: str, eager_only: Collection[str] = ()
) -> dict[str, Work]:
    """On a GPU, catfast's graph comes first, so that it is compared with the best of the peers.

    A graph uses the tensors of its eager form, so keep `candidates` while it is in use.
    """
    if device == "cpu":
        return candidates
    ours = {name: captured(work) for name, work in candidates.items() if name.startswith("catfast")}
    peers = {name: work for name, work in candidates.items() if name not in ours}
    graphs = {
        f"{name}, graph": captured(work) for name, work in peers.items() if name not in eager_only
    }
    return ours | {"catfast, eager": candidates["catfast"]} | peers | graphs
