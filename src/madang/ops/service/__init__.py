"""The gateway as a service of the user's: a systemd unit on Linux, a launchd agent on macOS."""

from madang.ops.service.control import GatewayService

__all__ = ["GatewayService"]
