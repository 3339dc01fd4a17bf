global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The rules and the dashboard take a job for one service, and expect its name to start with
  # "onceward".
  - job_name: onceward
    static_configs:
      - targets: ["proxy-a:9464", "proxy-b:9464"]
