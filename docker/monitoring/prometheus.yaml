global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [/etc/tds/alerts.yaml]

scrape_configs:
  - job_name: tds
    # Each dispatcher reports only the pools that it owns, so list them all.
    static_configs:
      - targets: ["tds:7420"]
