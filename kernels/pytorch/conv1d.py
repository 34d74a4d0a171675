"""GPT-2's `Conv1D`, which is a dense layer whose weight is (inputs, outputs). Importing this imports `transformers`."""

from transformers import pytorch_utils

from .linear import DenseLayer


class Conv1D(DenseLayer, pytorch_utils.Conv1D):
    original, outputs_axis = pytorch_utils.Conv1D, 1
