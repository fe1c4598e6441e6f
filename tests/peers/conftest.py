from tests.compat.conftest import recipes
from tests.switch.conftest import _forbid_fallback, _start_afresh

__all__ = ["_forbid_fallback", "_start_afresh", "recipes"]
