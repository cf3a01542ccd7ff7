# The node's Datadog Agent (7.36 or later) scrapes the pod. Metrics arrive as otel_dra.<Prometheus name>.
# Events are not on the page, so they need one of the OTLP presets.
datadogAnnotations:
  checks:
    openmetrics:
      instances:
        - openmetrics_endpoint: http://%%host%%:9400/metrics
          namespace: otel_dra
          metrics: ["^(hw|nvidia|dra|otel_dra)_.+"] # not the DCGM names, which have a check of their own
          max_returned_metrics: 20000 # past the default, 2,000, a dense node's series would be dropped
          tag_by_endpoint: false # the address changes with each pod
          # The workload gets Datadog's own tags...
          rename_labels:
            k8s_namespace_name: kube_namespace
            k8s_pod_name: pod_name
            k8s_container_name: kube_container_name
            k8s_deployment_name: kube_deployment
            k8s_statefulset_name: kube_stateful_set
            k8s_daemonset_name: kube_daemon_set
            k8s_job_name: kube_job
            k8s_cronjob_name: kube_cronjob
          # ...and those that autodiscovery adds for the scraped pod are dropped.
          ignore_tags:
            - "^(kube_namespace|kube_container_name|kube_daemon_set|kube_service|kube_qos|kube_priority_class):"
            - "^(pod_|container_|display_container_|image_|kube_app_|kube_ownerref_|short_image:|docker_image:)"
