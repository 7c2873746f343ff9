# Two datacenters of three nodes, and a gateway. docs/deploy.md has the `longhaul init` that writes $LONGHAUL_SITE.
name: longhaul

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # A node drains for up to 45 s.
  stop_grace_period: 90s

x-node: &node
  <<: *confined
  build:
    context: ../../target/dist
    dockerfile: ../../deploy/containers/node.Containerfile
    args: {ARCH: "${LONGHAUL_ARCH:-x86_64}"}

services:
  eu-1:
    <<: *node
    ports: ["127.0.0.1:7400:7400"]
    volumes:
      - ${LONGHAUL_SITE:?}/eu-1:/etc/longhaul:ro
      - eu-1:/var/lib/longhaul
  eu-2:
    <<: *node
    ports: ["127.0.0.1:7404:7400"]
    volumes:
      - ${LONGHAUL_SITE:?}/eu-2:/etc/longhaul:ro
      - eu-2:/var/lib/longhaul
  eu-3:
    <<: *node
    ports: ["127.0.0.1:7408:7400"]
    volumes:
      - ${LONGHAUL_SITE:?}/eu-3:/etc/longhaul:ro
      - eu-3:/var/lib/longhaul
  us-1:
    <<: *node
    ports: ["127.0.0.1:7412:7400"]
    volumes:
      - ${LONGHAUL_SITE:?}/us-1:/etc/longhaul:ro
      - us-1:/var/lib/longhaul
  us-2:
    <<: *node
    ports: ["127.0.0.1:7416:7400"]
    volumes:
      - ${LONGHAUL_SITE:?}/us-2:/etc/longhaul:ro
      - us-2:/var/lib/longhaul
  us-3:
    <<: *node
    ports: ["127.0.0.1:7420:7400"]
    volumes:
      - ${LONGHAUL_SITE:?}/us-3:/etc/longhaul:ro
      - us-3:/var/lib/longhaul

  # It depends on no node, since it records without them.
  gateway-1:
    <<: *confined
    build:
      context: ../../target/dist
      dockerfile: ../../deploy/containers/gateway.Containerfile
      args: {ARCH: "${LONGHAUL_ARCH:-x86_64}"}
    ports: ["127.0.0.1:8883:8883"]
    volumes:
      # Writable, for `device add`.
      - ${LONGHAUL_SITE:?}/gateway-1:/etc/longhaul-gateway
      - gateway-1:/var/lib/longhaul-gateway

volumes:
  eu-1:
  eu-2:
  eu-3:
  us-1:
  us-2:
  us-3:
  gateway-1:
