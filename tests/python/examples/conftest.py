"""The programs in examples/."""

from harness.vhost_fixtures import *  # noqa: F403
