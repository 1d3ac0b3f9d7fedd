"""Moved."""

from madang.channels.policy.settings import *  # noqa: F403
