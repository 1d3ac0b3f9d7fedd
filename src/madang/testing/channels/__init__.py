"""Strict fake chat services, and the contract suite that every channel passes."""

import sys

if pytest := sys.modules.get("pytest"):
    pytest.register_assert_rewrite(
        *(f"{__name__}.{part}" for part in ("answers", "contract", "kinds", "refusals", "voice"))
    )
