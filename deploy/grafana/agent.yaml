title: Agent health
about: Whether each agent can read its node, name every owner and deliver its data, and what that costs.
range: 3h
scope: k8s_node_name=~"$node"
variables:
  node: {label: Node, values: k8s_node_name, of: otel_dra_source_up, all: .+}
phrases:
  # A push has no `up`, and its last sample stays in view for five minutes.
  reporting: group by (k8s_node_name) (present_over_time(otel_dra_source_up{source="podresources"}[3m]))
  seen: group by (k8s_node_name) (present_over_time(otel_dra_source_up{source="podresources"}[$__range]))
rows:
  - title: Now
    lines:
      - - stat: Agents reporting
          about: Nodes from which something has arrived in the last three minutes.
          query: count(<reporting>) or vector(0)
        - stat: Gone silent
          about: Nodes that reported in this range and have stopped, those that left the cluster included.
          poor: 1
          query: count(<seen> unless <reporting>) or vector(0)
        - stat: Sources down
          about: Sources that could not be read in the last cycle.
          bad: 1
          query: sum(otel_dra_source_up == bool 0)
        - stat: Exporters failing
          about: Exporters whose last attempt failed. One that is this dashboard's only route cannot say so.
          bad: 1
          query: sum(otel_dra_exporter_up == bool 0)
        - stat: Unresolved allocations
          about: Allocations whose owner or device cannot be established.
          poor: 1
          query: sum(otel_dra_unresolved_allocations)
        - stat: Dropped
          about: Points and events given up in this range.
          bad: 1
          query: round(sum(increase(otel_dra_exporter_dropped_total[$__range]))) or vector(0)
      - - table: Agents
          about: Every node that reported in this range. Memory and CPU are of the agent's main process.
          sort: Silent for
          queries:
            Silent for: >-
              time() - max by (k8s_node_name)
              (max_over_time(timestamp(otel_dra_source_up{source="podresources"})[$__range:30s]) or timestamp(otel_dra_info))
            Present: max by (k8s_node_name, otel_dra_version) (otel_dra_info)
            Sources down: sum by (k8s_node_name) (otel_dra_source_up == bool 0)
            Unresolved: sum by (k8s_node_name) (otel_dra_unresolved_allocations)
            Queued: sum by (k8s_node_name) (otel_dra_exporter_queued)
            Memory: max by (k8s_node_name) (otel_dra_process_memory_usage_bytes)
            CPU: sum by (k8s_node_name) (rate(otel_dra_process_cpu_time_seconds_total[5m]))
          columns:
            Silent for: {unit: s, decimals: 0, bad: 180}
            Present: hidden
            Sources down: {bad: 1}
            Unresolved: {poor: 1}
            Memory: {unit: bytes}
            CPU: {unit: percentunit, decimals: 2}
  - title: Reading
    lines:
      - - graph: Nodes on which a source is down
          about: On such a node, `otel-dra doctor` gives the cause and the remedy.
          queries:
            "{{source}}": sum by (source) (otel_dra_source_up == bool 0)
        - graph: Unresolved allocations
          about: By reason. On the node, `otel-dra explain` shows the step that failed.
          queries:
            "{{reason}}": sum by (reason) (otel_dra_unresolved_allocations)
        - graph: Readings left out
          about: A steady rate of unsupported readings is normal on older boards.
          unit: cps
          queries:
            "{{source}} {{reason}}": sum by (source, reason) (rate(otel_dra_discarded_readings_total[$__rate_interval]))
  - title: Delivery
    lines:
      - - graph: Sent
          about: Points and events delivered.
          unit: cps
          queries:
            "{{exporter}} {{signal}}": sum by (exporter, signal) (rate(otel_dra_exporter_sent_total[$__rate_interval]))
        - graph: Fullest queue
          about: At 100%, the oldest data is dropped.
          unit: percentunit
          queries:
            "{{exporter}}": max by (exporter) (otel_dra_exporter_queue_usage_bytes / otel_dra_exporter_queue_limit_bytes)
        - graph: Retries
          about: Requests that failed and will be repeated. Nothing is lost yet.
          unit: reqps
          queries:
            "{{exporter}}": sum by (exporter) (rate(otel_dra_exporter_retries_total[$__rate_interval]))
        - graph: Dropped
          about: Points and events given up, by reason.
          unit: cps
          queries:
            "{{exporter}} {{reason}}": sum by (exporter, reason) (rate(otel_dra_exporter_dropped_total[$__rate_interval]))
  - title: Cost
    lines:
      - - graph: CPU
          about: Of one CPU, for the agent's main process.
          unit: percentunit
          queries:
            highest: max(rate(otel_dra_process_cpu_time_seconds_total[$__rate_interval]))
            mean: avg(rate(otel_dra_process_cpu_time_seconds_total[$__rate_interval]))
        - graph: Memory
          about: Resident memory of the agent's main process.
          unit: bytes
          queries:
            highest: max(otel_dra_process_memory_usage_bytes)
            mean: avg(otel_dra_process_memory_usage_bytes)
        - graph: Cycle duration
          about: From the first reading to the hand-over to the exporters, waits for sources included.
          unit: s
          queries:
            highest: max(otel_dra_cycle_duration_seconds)
            mean: avg(otel_dra_cycle_duration_seconds)
