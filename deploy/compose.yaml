# Two replicas behind HAProxy, with PostgreSQL. Set STEADYTAP_TOKEN and POSTGRES_PASSWORD, then:
#   docker compose -f deploy/compose.yaml up --build
x-replica: &replica
  build: ..
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 20s
  environment:
    STEADYTAP_TOKEN: ${STEADYTAP_TOKEN:?set a long random token}
    STEADYTAP_DATABASE_URL: postgresql://steadytap@postgres/steadytap
    PGPASSWORD: ${POSTGRES_PASSWORD:?set a password for the database}
  depends_on:
    postgres:
      condition: service_healthy

services:
  replica-1:
    <<: *replica
    volumes: ["replica-1:/data"]

  replica-2:
    <<: *replica
    volumes: ["replica-2:/data"]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: steadytap
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set a password for the database}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, steadytap]
      interval: 2s
      retries: 30

  haproxy:
    image: haproxy:2.8
    restart: unless-stopped
    environment:
      STEADYTAP_BIND: ":8000"
      STEADYTAP_REPLICA_1: replica-1:8000
      STEADYTAP_REPLICA_2: replica-2:8000
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    # Add TLS in haproxy.cfg before opening this to a network: the token travels with every request.
    ports: ["127.0.0.1:8000:8000"]

volumes:
  replica-1:
  replica-2:
  postgres:
