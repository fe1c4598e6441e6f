from tests.ops.conftest import _forbid_fallback

__all__ = ["_forbid_fallback"]
