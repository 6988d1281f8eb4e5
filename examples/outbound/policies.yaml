# The quotas that the recipes beside this file share. See docs/outbound.md.
clients:
  bank:
    on_outage: closed
    limits:
      - {limit: 100, window: 1m, margin: 1s}
  llm:
    limits:
      - {name: rpm, limit: 500, window: 1m, algorithm: strict}
      - {name: tpm, limit: 90000, window: 1m, algorithm: strict, unit: tokens}
      - {name: inflight, concurrent: 20, lease: 2m}
