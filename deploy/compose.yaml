# Two regions on one machine, for development: public/default is shared between them.
#
#   east  pulsar://localhost:6650  http://localhost:8080
#   west  pulsar://localhost:6651  http://localhost:8081
#
# A broker tells clients and other regions one address. So that `localhost` is right for both, the
# regions share a network, which a third container holds: either region can then be stopped.
name: geminga

x-geminga: &geminga
  build: ..
  network_mode: service:network
  stop_grace_period: 35s

services:
  network:
    build: ..
    entrypoint: [sleep, infinity]
    init: true
    # There is no authentication, so only this machine may connect.
    ports:
      - 127.0.0.1:6650-6651:6650-6651
      - 127.0.0.1:8080-8081:8080-8081

  east:
    <<: *geminga
    command: >
      standalone --cluster east --port 6650 --http-port 8080
      --bind 0.0.0.0 --advertise localhost --insecure
    volumes: ["east:/data"]
    healthcheck:
      test: [CMD, geminga, admin, --admin-url, "http://localhost:8080", brokers, healthcheck]
      interval: 2s
      retries: 15

  west:
    <<: *geminga
    command: >
      standalone --cluster west --port 6651 --http-port 8081
      --bind 0.0.0.0 --advertise localhost --insecure
    volumes: ["west:/data"]
    healthcheck:
      test: [CMD, geminga, admin, --admin-url, "http://localhost:8081", brokers, healthcheck]
      interval: 2s
      retries: 15

  link:
    <<: *geminga
    depends_on:
      east: {condition: service_healthy}
      west: {condition: service_healthy}
    # Each region starts with a `public` of its own, so the first update is pending until the second.
    entrypoint: [sh, -ec]
    command:
      - |
        geminga geo join --peer http://localhost:8081
        geminga admin --admin-url localhost:8081 tenants update public --allowed-clusters east,west
        geminga admin --admin-url localhost:8080 tenants update public --allowed-clusters east,west
        geminga geo mesh public/default --clusters east,west

volumes:
  east:
  west:
