"""The gRPC API."""

from harness.vhost_fixtures import *  # noqa: F403
