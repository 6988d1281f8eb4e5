global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: sentinel
    # An admin port that is not on loopback wants a key: sentinel keys new prometheus --role viewer
    authorization: {credentials_file: sentinel.key}
    static_configs:
      - targets: ["n1.example:9090", "n2.example:9090", "n3.example:9090"]
