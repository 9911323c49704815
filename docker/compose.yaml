# One RabbitMQ node, one dispatcher, Prometheus and Grafana, with their ports on loopback:
#   docker compose -f docker/compose.yaml up
services:
  rabbitmq:
    extends: { file: services.yaml, service: rabbitmq }
    # RabbitMQ finds its data by its host name.
    hostname: rabbitmq
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - rabbitmq:/var/lib/rabbitmq

  tds:
    extends: { file: services.yaml, service: tds }
    environment:
      TDS_BROKER: amqp://guest:${RABBITMQ_PASSWORD:-guest}@rabbitmq/%2f
    ports:
      - 127.0.0.1:7420:7420
    volumes:
      - archive:/var/lib/tds
    depends_on:
      rabbitmq: { condition: service_healthy }

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../dashboards/prometheus:/etc/tds:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    environment:
      # Anyone who reaches the port may look. Editing takes Grafana's own login.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      # Lets a domain with a quote in its name be chosen.
      GF_FEATURE_TOGGLES_ENABLE: prometheusSpecialCharsInLabelValues
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/tds/dashboards/throughput.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./monitoring/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/tds.yaml:ro
      - ./monitoring/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/tds.yaml:ro
      - ../dashboards/grafana:/etc/tds/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  archive:
  grafana:
  prometheus:
  rabbitmq:
