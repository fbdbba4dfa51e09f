"""TLS, passwords and the cluster secret."""

from harness.vhost_fixtures import *  # noqa: F403
