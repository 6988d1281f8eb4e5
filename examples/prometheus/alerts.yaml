# Alerts for nodes that are scraped as the job "sentinel": see prometheus.yaml.
groups:
  - name: sentinel-redis
    rules:
      - alert: SentinelRedisUnavailable
        expr: sentinel_mode{mode="fallback"} == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so it spends local shares and refuses fail-closed clients"
          runbook: docs/runbooks.md#redis-is-away
      - alert: SentinelRedisFlapping
        expr: increase(sentinel_redis_breaker_trips_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing Redis"
          runbook: docs/runbooks.md#redis-is-away
      - alert: SentinelRedisLostCounts
        expr: increase(sentinel_redis_state_losses_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} saw Redis lose counts"
          runbook: docs/runbooks.md#redis-lost-data
      - alert: SentinelRedisMayEvict
        expr: sentinel_redis_may_evict == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses a Redis whose maxmemory-policy can drop counters"
          runbook: docs/runbooks.md#redis-lost-data
      - alert: SentinelHoldingFailClosedClients
        expr: sentinel_recovery_holding_closed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses fail-closed clients until a peer restores its counts"
          runbook: docs/runbooks.md#redis-lost-data

  - name: sentinel-audit
    rules:
      - alert: SentinelPostgresUnavailable
        expr: sentinel_policy_postgres_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read its policies from PostgreSQL, or cannot use some"
          runbook: docs/runbooks.md#postgresql-is-away
      - alert: SentinelAuditBehind
        expr: sentinel_audit_lag_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has decisions that have waited five minutes for PostgreSQL"
          runbook: docs/runbooks.md#postgresql-is-away
      - alert: SentinelJournalFilling
        expr: sentinel_audit_journal_bytes / sentinel_audit_journal_max_bytes > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has filled half of its journal, and starts to drop rows at 80%"
          runbook: docs/runbooks.md#postgresql-is-away
      - alert: SentinelAuditGap
        expr: increase(sentinel_audit_gap_decisions_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has counted decisions without keeping their rows"
          runbook: docs/runbooks.md#the-disk-is-full-or-failing
      - alert: SentinelDiskFailing
        expr: sentinel_audit_journal_writable == 0 or sentinel_ledger_failing == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its state directory"
          runbook: docs/runbooks.md#the-disk-is-full-or-failing
      - alert: SentinelJournalDamaged
        expr: sentinel_audit_damaged_files > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set aside a damaged part of its journal"
          runbook: docs/runbooks.md#the-disk-is-full-or-failing

  - name: sentinel-cluster
    rules:
      - alert: SentinelNodeDown
        expr: up{job="sentinel"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"
          runbook: docs/runbooks.md#a-node-is-dead
      # A node that left stays on the roster for ten minutes. Without gossip, none is ever heard.
      - alert: SentinelPeersUnheard
        expr: sentinel_cluster_live_nodes < sentinel_cluster_roster_nodes
          and rate(sentinel_gossip_packets_sent_total[5m]) > 0
        for: 12m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not hear all of its roster"
          runbook: docs/runbooks.md#the-network-is-split
      - alert: SentinelNameConflict
        expr: sentinel_gossip_name_conflict == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} shares its name with another node, so an outage could overspend"
          runbook: docs/runbooks.md#other-alerts

  - name: sentinel-node
    rules:
      - alert: SentinelPolicyFileRefused
        expr: sentinel_policy_file_ok == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a policy file that it cannot load, and would not start with"
          runbook: docs/runbooks.md#other-alerts
      - alert: SentinelOverloaded
        expr: rate(sentinel_http_replies_total{port="checks",status="503"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} answers 503"
          runbook: docs/runbooks.md#other-alerts
      - alert: SentinelLocalTableFull
        expr: rate(sentinel_local_evictions_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is evicting local counters"
          runbook: docs/runbooks.md#other-alerts
      - alert: SentinelCertificateExpiring
        expr: sentinel_tls_expiry_time_seconds - time() < 7 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a certificate that expires within a week"
          runbook: docs/runbooks.md#other-alerts
      - alert: SentinelCertificateRefused
        expr: sentinel_tls_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has certificate files that it cannot use, and would not start with"
          runbook: docs/runbooks.md#other-alerts
