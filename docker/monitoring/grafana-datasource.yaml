apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    # The scrape interval, from which Grafana derives $__rate_interval.
    jsonData: { timeInterval: 5s }
