# Postgres, and a client that adds a row each second: bellows apply -f compose.yaml
name: shop
services:
  db:
    image: postgres:17
    restart: always
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-change-me}
    ports:
      - 127.0.0.1:5432:5432 # 0.0.0.0:5432:5432 serves other machines
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 10s
    deploy:
      resources:
        reservations: {cpus: "0.25", memory: 512M}
        limits: {cpus: "2", memory: 2G}
    x-bellows:
      autoscaling: {}
  client:
    image: postgres:17
    restart: always
    mem_limit: 256m
    environment:
      PGHOST: db
      PGUSER: postgres
      PGPASSWORD: ${POSTGRES_PASSWORD:-change-me}
    entrypoint:
      - sh
      - -c
      - |
        trap exit TERM INT
        while sleep 1; do
          psql -qAt -c 'SET client_min_messages = warning' \
            -c 'CREATE TABLE IF NOT EXISTS visits (at timestamptz)' \
            -c 'INSERT INTO visits VALUES (now())' -c 'SELECT count(*) FROM visits'
        done
    depends_on:
      db: {condition: service_healthy}
networks:
  default:
    internal: true # remove this for outbound traffic, which needs passt
volumes:
  data:
