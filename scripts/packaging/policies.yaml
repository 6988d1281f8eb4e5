# The clients and keys of sentinel.service, which reloads this file when it changes.
# `sentinel validate FILE` checks it. `sentinel keys new NAME --client example` makes a key.
clients:
  example:
    limits:
      - {limit: 5, window: 1m}
