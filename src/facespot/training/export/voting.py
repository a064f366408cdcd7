"""Box voting as ONNX nodes: each top detection becomes a weighted mean of the nearby candidates."""

import numpy as np

from facespot.training.export.graph import NO_LIMIT, Graph
from facespot.training.export.selection import slice_columns

LOGIT_MARGIN = 1.5  # a candidate votes if its logit is within this of the detection's
# the offsets, in half sizes and in log sizes, at which a vote's weight reaches 0
CENTER_RADIUS = 1.4
SIZE_RADIUS = 1.2
MAX_VOTED_COUNT = 32  # the cost is proportional to this times the candidate count


def write_voting(graph: Graph, detections: str, candidates: str) -> str:
    """Add box voting. A candidate's weight grows with its proximity and its logit.

    Args:
        graph: The graph to extend.
        detections: The name of the vectors (K, 15) after NMS, by descending score.
        candidates: The name of the vectors (M, 15) before NMS.

    Returns:
        The name of the voted vectors (K, 15), with unchanged logits.
    """
    best = graph.add_node("Slice", detections, [0], [MAX_VOTED_COUNT])
    faces = graph.add_node("Unsqueeze", best, [2])
    transposed = graph.add_node("Transpose", candidates)
    offsets = graph.add_node("Sub", graph.add_node("Slice", transposed, [1], [5]), slice_columns(graph, faces, 1, 5))
    to_units = np.zeros((15, 4), np.float32)
    to_units[3, 0] = to_units[4, 1] = -1
    log_radii = np.log(np.array([CENTER_RADIUS] * 2 + [SIZE_RADIUS] * 2, np.float32))
    units = graph.add_node("Unsqueeze", graph.add_node("Exp", graph.add_node("Gemm", best, to_units, -log_radii)), [1])
    distance = graph.add_node("Squeeze", graph.add_node("MatMul", units, graph.add_node("Abs", offsets)), [1])
    margins = graph.add_node(
        "Sub",
        graph.add_node("Gather", transposed, 0),
        graph.add_node("Sub", slice_columns(graph, best, 0, 1), LOGIT_MARGIN),
    )
    weights = graph.add_node(
        "Mul",
        graph.add_node("Relu", graph.add_node("Sub", 1.0, distance)),
        graph.add_node("Clip", margins, 0.0, LOGIT_MARGIN),
    )
    means = graph.add_node(
        "Div", graph.add_node("MatMul", weights, candidates), graph.add_node("ReduceSum", weights, [1])
    )
    voted = graph.add_node("Where", np.arange(15) == 0, best, means)
    return graph.add_node("Concat", voted, graph.add_node("Slice", detections, [MAX_VOTED_COUNT], [NO_LIMIT]), axis=0)
