"""Answers pickled calls of torchvision's suppressions, as `run_torchvision` does for pooling.

Reads a list of (boxes, scores, classes or None, threshold), and writes the kept indices of each.
"""

import pickle
import sys

import torch
from torchvision import ops


def answer(boxes, scores, classes, threshold):
    boxes, scores = torch.tensor(boxes), torch.tensor(scores)
    if classes is None:
        return ops.nms(boxes, scores, threshold).tolist()
    return ops.batched_nms(boxes, scores, torch.tensor(classes), threshold).tolist()


if __name__ == "__main__":
    pickle.dump([answer(*call) for call in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
