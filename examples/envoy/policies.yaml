# Optional: what Envoy's own files have no field for.
clients: {}
domains:
  edge:
    on_outage: open # without Redis, each node spends a share; "closed" refuses instead
    algorithm: sliding # the default, "fixed", can admit twice the limit around a window's end
