"""The hook that puts an op package's native code into a PyInstaller application."""

from pathlib import Path


def hook_directories() -> list[str]:
    """PyInstaller calls this, through the entry point in pyproject.toml."""
    return [str(Path(__file__).parent)]
