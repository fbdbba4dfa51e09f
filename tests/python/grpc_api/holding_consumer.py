"""`holding_consumer.py ADDRESS VHOST QUEUE COUNT` prints the bodies of COUNT messages, and never acks them."""

import sys

from harness.grpc_client import Api, bodies

if __name__ == "__main__":
    address, vhost, queue, count = sys.argv[1:]
    with Api(address, vhost=vhost) as api:
        consumer = api.consume(queue, prefetch=int(count))
        print(b" ".join(bodies(consumer.take(int(count)))).decode(), flush=True)
        sys.stdin.read()
