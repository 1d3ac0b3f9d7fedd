"""Moved."""

from madang.channels.policy.access import *  # noqa: F403
