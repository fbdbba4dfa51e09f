"""What AMQP, gRPC, HTTP and the import of definitions must agree on."""

from harness.vhost_fixtures import *  # noqa: F403
