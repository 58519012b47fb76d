# Prometheus alert rules. Name this file under `rule_files`, and scrape the daemon as job "nodemanager".
# docs/runbook.md says what to do about each alert.
groups:
  - name: nodemanager
    rules:
      - alert: NodemanagerDown
        expr: up{job="nodemanager"} == 0 or absent(up{job="nodemanager"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer. Nothing is launched or shut down, and VMs stay billed.

      - alert: NodemanagerStaleData
        expr: nodemanager_stale == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Data from {{ $labels.source }} is stale, so whatever depends on it waits."

      - alert: NodemanagerCallsFailing
        expr: increase(nodemanager_errors_total{operation!="launch"}[10m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Calls keep failing: {{ $labels.operation }}."

      # The kinds left out have alerts of their own, or are an operator's choice.
      - alert: NodemanagerProblem
        expr: >-
          nodemanager_problems{kind!~"standby|stale|call_failing|backoff|paused|jobs_.*|node_(held|outdated|reserved)"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "`nodemanager status` shows a problem, with its cost and its cure: {{ $labels.kind }}."

      - alert: NodemanagerSpendWithoutWork
        expr: nodemanager_price_without_work_per_hour > 0.5 * nodemanager_price_per_hour
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "For an hour, most of the spend of pool {{ $labels.pool }} has gone to VMs with no job."

      - alert: NodemanagerBootsFailing
        expr: nodemanager_setbacks{setting="policy.boot_failure_limit"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "VMs of pool {{ $labels.pool }} do not boot, or become unhealthy at once."

      - alert: NodemanagerJobsBlocked
        expr: sum without (setting) (nodemanager_jobs_blocked{setting!="pause"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Jobs have been blocked for an hour, by a limit or by the cloud.

      - alert: NodemanagerJobsImpossible
        expr: nodemanager_jobs_waiting{verdict="impossible"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Some waiting jobs cannot run on any configured size.

      - alert: NodemanagerBudgetLow
        expr: nodemanager_budget_spent + nodemanager_budget_committed > 0.9 * nodemanager_budget
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of limits.budget is spent or committed. Nodes stop taking jobs before it runs out.

      - alert: NodemanagerLeftPaused
        expr: nodemanager_paused == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has been paused for four hours."
