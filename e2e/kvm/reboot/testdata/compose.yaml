name: shop
services:
  db:
    image: pg:1
    restart: always
    cpus: 0.9
    mem_limit: 512m
    stop_grace_period: 3m
    ports: ["0.0.0.0:5432:5432"]
    volumes: ["data:/var/lib/postgresql/data"]
    secrets: [password]
    entrypoint:
      - sh
      - -ec
      # The password is set at each boot, so clients get in only if the secret has lasted.
      - |
        pg_controldata | grep 'cluster state' | tr -s ' '
        echo 'host all all all password' >/tmp/hba.conf
        echo "ALTER ROLE postgres PASSWORD '$$(cat /run/secrets/password)'" | postgres --single >/dev/null
        exec postgres -c hba_file=/tmp/hba.conf
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --timeout, "60"]
      interval: 10s
      timeout: 1m
  client:
    image: pg:1
    restart: unless-stopped
    mem_limit: 256m
    stop_grace_period: 3m
    env_file: client.env
    entrypoint:
      - sh
      - -c
      # It prints each row once that is committed, and writes a last one as it stops.
      - |
        insert() { psql -qAt -h db -U postgres -c "INSERT INTO rows (writer) VALUES ('$$1') RETURNING 'row ' || id"; }
        trap 'insert goodbye; exit' TERM INT
        psql -q -h db -U postgres -c 'CREATE TABLE IF NOT EXISTS rows (id serial PRIMARY KEY, writer text)' || echo too early
        while sleep 5 & wait; do insert client; done
    depends_on:
      db: {condition: service_healthy}
volumes:
  data:
secrets:
  password: {file: ./password}
