"""The passes, in order. Each changes a graph in place, and leaves its results the same."""

from pys2s.graph import expression_fusion, fusion, gpu_passes, placement
from pys2s.graph.graph import Graph


def optimize(graph: Graph, selects_rows: bool, largest_table: int, is_gpu: bool) -> None:
    """Makes a model's graph ready to run on a device.

    `selects_rows` says whether the device's matmul can take any rows of its input, and
    `largest_table` is the most elements that a token table may have.
    """
    placement.split_linear_of_concat(graph)
    placement.compute_state_products_once(graph)
    placement.fold_constants(graph)
    placement.make_token_tables(graph, largest_table)
    placement.push_linear_through_attention(graph)
    expression_fusion.fuse_expressions(graph)
    if selects_rows:
        placement.delay_until_pruning(graph)
    fusion.merge_linears(graph)
    fusion.fuse_sums(graph)
    fusion.fuse_into_attention(graph)
    fusion.insert_copies(graph, selects_rows)
    if is_gpu:
        gpu_passes.read_source_in_place(graph)
        gpu_passes.keep_residuals_in_float32(graph)
