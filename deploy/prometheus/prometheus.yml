global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: shieldwall
    scheme: https
    authorization: {credentials_file: /scrape/token}
    # The coordinator's certificate always names localhost.
    tls_config: {ca_file: /scrape/authority.crt, server_name: localhost}
    static_configs:
      - targets: ["coordinator:8470"]
