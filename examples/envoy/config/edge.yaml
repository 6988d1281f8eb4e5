# In the format of envoyproxy/ratelimit. The actions in ../envoy.yaml make these descriptors.
domain: edge
descriptors:
  - key: remote_address
    rate_limit:
      name: each-address
      unit: minute
      requests_per_unit: 60

  - key: remote_address
    value: 10.0.*
    rate_limit:
      unlimited: true

  - key: generic_key
    value: login
    rate_limit:
      unit: second
      requests_per_unit: 100
  - key: route
    value: login
    descriptors:
      - key: remote_address
        rate_limit:
          unit: minute
          requests_per_unit: 5
