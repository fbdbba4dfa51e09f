"""The `warren` commands that talk to a cluster."""

from harness.vhost_fixtures import *  # noqa: F403
