"""Answers pickled calls with torchvision, whose interpreter need not have TensorFlow.

Reads {key: (name, features, boxes, kwargs)} from stdin and writes {key: (output, gradients)}, in
nested lists. The gradients are those of half the output's sum of squares, to each map.
"""

import pickle
import sys

import torch
from torchvision import ops


def pool(name, maps, boxes, kwargs):
    if name != "multi_scale_roi_align":
        return getattr(ops, name)(maps[0], boxes, **kwargs)
    levels = {str(level): tensor for level, tensor in enumerate(maps)}
    image_size = tuple(side * kwargs["strides"][0] for side in maps[0].shape[2:])
    pooler = ops.MultiScaleRoIAlign(list(levels), kwargs["output_size"], kwargs["sampling_ratio"])
    return pooler(levels, [boxes[:, 1:]], [image_size])


def answer(name, features, boxes, kwargs):
    maps = features if name == "multi_scale_roi_align" else [features]
    maps = [torch.tensor(values, requires_grad=True) for values in maps]
    output = pool(name, maps, torch.tensor(boxes), kwargs)
    gradients = torch.autograd.grad(output, maps, output.detach())
    return output.tolist(), [gradient.tolist() for gradient in gradients]


if __name__ == "__main__":
    calls = pickle.load(sys.stdin.buffer)
    pickle.dump({key: answer(*call) for key, call in calls.items()}, sys.stdout.buffer)
