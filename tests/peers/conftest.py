from tests.compat.conftest import recipes

__all__ = ["recipes"]
