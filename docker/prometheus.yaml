rule_files: [alerts.yaml]

scrape_configs:
  - job_name: fedpress
    scrape_interval: 2s
    static_configs:
      - targets: ["server:7879"]
