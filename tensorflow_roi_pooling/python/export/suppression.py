"""Reads our suppression and TensorFlow's as calls, which any `Run` can then compute."""

from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.compat.tf_image import of_each_class, of_one_class
from tensorflow_roi_pooling.python.export import graphs
from tensorflow_roi_pooling.python.export.errors import refuse_later_release
from tensorflow_roi_pooling.python.export.graphs import Tensors
from tensorflow_roi_pooling.python.methods import BOX_FORMATS
from tensorflow_roi_pooling.python.nms import native
from tensorflow_roi_pooling.python.nms.call import ALL_ROWS, Run, with_rows
from tensorflow_roi_pooling.python.portable.shapes import sizes_of
from tensorflow_roi_pooling.python.stand_ins import number_if_known

COMBINED = "CombinedNonMaxSuppression"
_OUTPUTS_OF_V5 = {
    "NonMaxSuppression": [0],
    "NonMaxSuppressionV2": [0],
    "NonMaxSuppressionV3": [0],
    "NonMaxSuppressionV4": [0, 2],
    "NonMaxSuppressionV5": [0, 1, 2],
}
"""Which of them each op of one class has."""
STOCK_OPS = (COMBINED, *_OUTPUTS_OF_V5)
OPS = (native.OP, *STOCK_OPS)


def compute(node: NodeDef, inputs: Tensors, run: Run) -> Tensors:
    """The outputs of a node of `OPS`."""
    attributes = graphs.attributes_of(node)
    if node.op == native.OP:
        call = native.read(attributes, inputs)
        unknown = [f"attribute {name}" for name in sorted(attributes.keys() - native.ATTRIBUTES)]
        if call.box_format not in BOX_FORMATS:
            unknown.append(f"box_format {call.box_format}")
        refuse_later_release(unknown)
        found = run(call)
        if call.max_output_size == ALL_ROWS:
            _, count, classes = sizes_of(call.scores, 3)
            found = with_rows(found, count * classes)
        return list(found)

    # The stock ops' inputs and attributes have the order and the names of these arguments.
    options = {name: value for name, value in attributes.items() if not name.startswith("T")}
    given = [*inputs[:2], *map(number_if_known, inputs[2:])]
    if node.op == COMBINED:
        return list(of_each_class(node.op, run, *given, **options))
    outputs = of_one_class(node.op, run, *given, **options)
    return [outputs[position] for position in _OUTPUTS_OF_V5[node.op]]
