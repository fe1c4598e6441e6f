"""`python -m tensorflow_roi_pooling build`, `doctor`, `export` and `run`."""

from tensorflow_op_kit.commands import main

# The three are installed together, so one command prepares or examines them all.
_PACKAGES = ("tensorflow_roi_pooling", "tensorflow_time_two", "tensorflow_zero_out")


def _export(arguments: list[str]) -> int:
    from tensorflow_roi_pooling.python.export import cli

    return cli.main(arguments)


def _run(arguments: list[str]) -> int:
    from tensorflow_roi_pooling.python.switch import cli

    return cli.main(arguments)


_COMMANDS = {
    "export": ("convert a model so that it runs without this package", _export),
    "run": ("run a script with its crops and suppressions on this package's kernels", _run),
}

if __name__ == "__main__":
    raise SystemExit(main(_PACKAGES, _COMMANDS))
