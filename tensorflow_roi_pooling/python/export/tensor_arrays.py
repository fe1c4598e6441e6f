"""Turns TensorFlow 1's TensorArrays, which TFLite lacks, into tensor lists.

An array's ops take its handle, and are put in order by a scalar, the *flow*, which each write
passes on. The list takes the place of that flow, and the handle is no longer read.
"""

import collections
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python.export import graphs

_PASSING = ("Enter", "Exit", "Identity", "Merge", "NextIteration", "Switch")
_WRITING = ("TensorArrayWriteV3", "TensorArrayScatterV3")
_KNOWN = (
    "TensorArrayV3",
    "TensorArrayReadV3",
    "TensorArrayGatherV3",
    "TensorArraySizeV3",
    *_WRITING,
)


def turn_into_lists(nodes: dict[str, NodeDef], dtypes: dict[str, tf.DType]) -> None:
    """Changes `nodes` and the `dtypes` of their tensors, unless an op has no counterpart."""
    if any(node.op.startswith("TensorArray") and node.op not in _KNOWN for node in nodes.values()):
        return
    readers = collections.defaultdict(list)
    for node in nodes.values():
        for tensor in node.input:
            readers[tensor].append(node)
    for array in [node for node in nodes.values() if node.op == "TensorArrayV3"]:
        reached, waiting = {array.name: array}, [f"{array.name}:1"]
        while waiting:
            dtypes[flow := waiting.pop()] = tf.variant
            for node in (x for x in readers[flow] if x.name not in reached):
                reached[node.name] = node
                if node.op in (*_PASSING, *_WRITING):
                    waiting += [f"{node.name}:{n}" for n in range(1 + (node.op == "Switch"))]

        options = graphs.attributes_of(array)
        dtypes[f"{array.name}:0"] = tf.variant
        for node in reached.values():
            node.input[:] = [f"{array.name}:0" if x == f"{array.name}:1" else x for x in node.input]
            if node.op in _PASSING:
                node.attr["T"].type = tf.variant.as_datatype_enum
            elif node.op in _KNOWN:
                _turn_into_list_op(node, nodes, options)


def _turn_into_list_op(node: NodeDef, nodes: dict[str, NodeDef], options: dict[str, Any]) -> None:
    """`options` are the attributes of the array. A gather may know more of its items' shape."""
    known = tf.TensorShape((options | graphs.attributes_of(node))["element_shape"])
    constant = graphs.shape_constant(f"{node.name}/list_element_shape", known)
    nodes[constant.name], shape = constant, f"{constant.name}:0"
    *given, flow = node.input
    if node.op == "TensorArrayV3":
        op, inputs = "Reserve", [shape, *node.input]
    elif node.op == "TensorArraySizeV3":
        op, inputs = "Length", [flow]
    elif node.op == "TensorArrayReadV3":
        op, inputs = "GetItem", [flow, given[1], shape]
    elif node.op == "TensorArrayWriteV3":
        op, inputs = "SetItem", [flow, *given[1:]]
    else:
        # `stack` and `unstack` are a gather and a scatter of a range, in scopes of these names.
        indices = nodes[graphs.node_name(given[1])]
        is_whole = indices.op == "Range" and any(
            scope in indices.name for scope in ("TensorArrayStack", "TensorArrayUnstack")
        )
        op, inputs = {
            ("TensorArrayGatherV3", True): ("Stack", [flow, shape]),
            ("TensorArrayGatherV3", False): ("Gather", [flow, given[1], shape]),
            ("TensorArrayScatterV3", True): ("FromTensor", [given[-1], shape]),
            ("TensorArrayScatterV3", False): (
                "ScatterIntoExistingList",
                [flow, given[-1], given[1]],
            ),
        }[node.op, is_whole]
    node.op, node.input[:] = f"TensorList{op}", inputs
    node.attr.clear()
    if op != "Length":
        node.attr["element_dtype"].type = options["dtype"].as_datatype_enum
    if op in ("Reserve", "FromTensor"):
        node.attr["shape_type"].type = tf.int32.as_datatype_enum
    if op == "SetItem" and options["dynamic_size"]:
        node.attr["resize_if_index_out_of_bounds"].b = True
