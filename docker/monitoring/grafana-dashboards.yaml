apiVersion: 1
providers:
  - name: tds
    type: file
    options: { path: /etc/tds/dashboards }
