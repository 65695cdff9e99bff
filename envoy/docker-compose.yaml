# The demo in containers, on http://127.0.0.1:10000:
#
#   make module && docker compose -f envoy/docker-compose.yaml up --build
services:
  envoy:
    image: ${ENVOY_IMAGE:-envoyproxy/envoy:v1.40.2}
    user: nobody
    working_dir: /a2a-router
    volumes:
      - ./envoy.yaml:/a2a-router/envoy/envoy.yaml:ro
      - ./demo/insecure-demo-jwks.json:/a2a-router/envoy/demo/insecure-demo-jwks.json:ro
      - ../dist:/a2a-router/dist:ro
    # A published port cannot reach a listener on the container's own loopback.
    entrypoint:
      - sh
      - -ec
      - |
        sed 's/127.0.0.1, port_value: 10000/0.0.0.0, port_value: 10000/' envoy/envoy.yaml >/tmp/envoy.yaml
        exec envoy --config-path /tmp/envoy.yaml --disable-hot-restart
    ports:
      - 127.0.0.1:${PORT-10000}:10000

  agents:
    build:
      context: demo
      args:
        PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.11-slim}
    # As in a pod, the agents share Envoy's loopback, so the only way to them is through it.
    network_mode: service:envoy
    stop_signal: SIGINT
