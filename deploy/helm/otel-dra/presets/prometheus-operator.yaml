# Scraped by the Prometheus Operator, with the alert rules, and the dashboards for Grafana's sidecar.
# kube-prometheus-stack selects by the label `release`: set it to the name of that release.
monitor:
  enabled: true
  labels: {release: kube-prometheus-stack}
prometheusRule:
  enabled: true
  labels: {release: kube-prometheus-stack}
dashboards:
  enabled: true
