# For a Prometheus on the Compose network, where a service's name resolves to each of its replicas.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: slatewise-stream
    dns_sd_configs: [{ names: [stream], type: A, port: 9100 }]
  - job_name: slatewise-serve
    dns_sd_configs: [{ names: [serve], type: A, port: 9100 }]
  - job_name: slatewise-schedule
    dns_sd_configs: [{ names: [schedule], type: A, port: 9100 }]
  - job_name: slatewise-web
    dns_sd_configs: [{ names: [web], type: A, port: 9100 }]
