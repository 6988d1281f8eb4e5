# For the fuzz targets. Redis is not needed, so that a node without it can load them too.
clients:
  api:
    limits: [{name: rpm, limit: 3, window: 1m, per: key}]
    plans: {pro: 600}
    overrides: {acme: 5, monitor: unlimited}
  bucket:
    limits: [{limit: 2, window: 1s, algorithm: bucket, burst: 5}]
  daily:
    shadow: true
    limits: [{limit: 4, window: day, algorithm: fixed, timezone: Europe/Paris}]
  jobs:
    limits: [{concurrent: 2, lease: 2s}]
  llm:
    limits:
      - {name: rpm, limit: 5, window: 1s, algorithm: strict, margin: 50ms}
      - {name: tpm, limit: 100, window: 1m, unit: tokens}
      - {name: account, limit: 50, window: 10s, per: account, optional: true}
  web:
    counting: local
    limits: [{limit: 2, window: 1s, per: key, key_type: ip}]
    overrides: {10.0.0.0/8: 5}
keys:
  # The secret is "api".
  api: {client: api, caller: billing, hash: "sha256:14c2529eb4498c5d1ffd6915d05bf58a91bdda796af59f41d480d11c099d0479"}
