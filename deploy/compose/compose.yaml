# docker compose -f deploy/compose/compose.yaml up -d
name: shiftwatch

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # rotates

services:
  shiftwatch:
    <<: *service
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [run, /etc/shiftwatch/policies, --require-token]
    environment:
      SHIFTWATCH_EXTERNAL_URL: ${SHIFTWATCH_EXTERNAL_URL:-http://127.0.0.1:9464}
      SHIFTWATCH_GRAFANA_URL: ${SHIFTWATCH_GRAFANA_URL:-http://127.0.0.1:3000}
    env_file:
      - {path: secrets.env, required: false}  # SHIFTWATCH_TOKEN and the endpoints' keys
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["127.0.0.1:9464:9464"]
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 30s
    volumes:
      - ${SHIFTWATCH_POLICIES:-./policies}:/etc/shiftwatch/policies:ro
      - shiftwatch:/var/lib/shiftwatch

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.external-url=http://127.0.0.1:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yaml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://127.0.0.1:9093
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yaml:/etc/alertmanager/alertmanager.yaml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/shiftwatch.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/shiftwatch.yaml:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  shiftwatch:
  prometheus:
  alertmanager:
  grafana:
