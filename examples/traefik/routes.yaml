http:
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [add-sentinel-key, sentinel, drop-sentinel-key]
      service: app

  # forwardAuth cannot add a header of its own, so the key is put on the user's request, and taken
  # off again before the application sees it.
  middlewares:
    add-sentinel-key:
      headers:
        customRequestHeaders:
          Sentinel-Key: '{{ env "SENTINEL_KEY" }}'
    sentinel:
      forwardAuth:
        address: http://127.0.0.1:8080/v1/auth/web
        trustForwardHeader: false
    drop-sentinel-key:
      headers:
        customRequestHeaders:
          Sentinel-Key: ''

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
