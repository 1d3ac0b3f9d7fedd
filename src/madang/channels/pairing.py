"""Moved."""

from madang.channels.policy.pairing import *  # noqa: F403
