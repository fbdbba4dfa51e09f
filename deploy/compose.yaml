# Three nodes on one machine. See docs/kubernetes.md#docker.
#
#   export WARREN_PASSWORD=... WARREN_CLUSTER_SECRET=...
#   docker compose --file deploy/compose.yaml up --detach

x-node: &node
  image: ${WARREN_IMAGE:-warren:0.2.0}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:15692/readyz"]
    interval: 5s

x-settings: &settings
  WARREN__CLUSTER__PEERS: 1=warren-1:25672,2=warren-2:25672,3=warren-3:25672
  WARREN__CLUSTER__SECRET: ${WARREN_CLUSTER_SECRET:?set it to a long random string}
  WARREN__AUTH__DEFAULT_USER: admin
  WARREN__AUTH__DEFAULT_PASSWORD: ${WARREN_PASSWORD:?set it to the password that admin should have}
  # For the command line inside a container.
  WARREN_USER: admin
  WARREN_PASSWORD: ${WARREN_PASSWORD}

services:
  warren-1:
    <<: *node
    environment:
      <<: *settings
      WARREN__NODE__ID: 1
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672", "127.0.0.1:50051:50051"]
    volumes: ["warren-1:/var/lib/warren"]

  warren-2:
    <<: *node
    environment:
      <<: *settings
      WARREN__NODE__ID: 2
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672", "127.0.0.1:50052:50051"]
    volumes: ["warren-2:/var/lib/warren"]

  warren-3:
    <<: *node
    environment:
      <<: *settings
      WARREN__NODE__ID: 3
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672", "127.0.0.1:50053:50051"]
    volumes: ["warren-3:/var/lib/warren"]

volumes:
  warren-1:
  warren-2:
  warren-3:
