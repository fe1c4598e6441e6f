"""The package's native code. Importing this module registers the raw ops, where they load."""

from tensorflow.compat.v1 import resource_loader

from tensorflow_op_kit import load_library

LIBRARY = load_library(resource_loader.get_path_to_datafile(".."))
