clients:
  # One quota for everybody who calls this provider.
  bank:
    limits:
      - {limit: 5, window: 1m, algorithm: strict}

  # Two limits, both charged or neither. Send "cost": {"tokens": 1200}.
  llm:
    limits:
      - {name: rpm, limit: 500, window: 1m}
      - {name: tpm, limit: 90000, window: 1m, unit: tokens}

  # A quota for each address, counted on the nodes alone. Send "key": "192.0.2.1".
  web:
    counting: local
    limits:
      - {limit: 20, window: 1s, per: key, key_type: ip}
