# Envoy on port 10000, in front of an application on port 8000, asking Sentinel on port 8081.
# Not run: no Envoy has loaded this file. Sentinel's side is:
#
#   sentinel node --grpc 127.0.0.1:8081 --no-auth \
#       --envoy-config examples/envoy/config --policies examples/envoy/policies.yaml
static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                # Or else the end user's own X-Forwarded-For would choose the address.
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: application
                      domains: ["*"]
                      routes:
                        - match: {prefix: /login}
                          route:
                            cluster: application
                            rate_limits:
                              - actions:
                                  - generic_key: {descriptor_value: login}
                              - actions:
                                  - generic_key: {descriptor_key: route, descriptor_value: login}
                                  - remote_address: {}
                        - match: {prefix: /}
                          route:
                            cluster: application
                            rate_limits:
                              - actions:
                                  - remote_address: {}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      # Sentinel stops waiting for Redis when three quarters of this have passed.
                      timeout: 0.02s
                      # What Envoy does when it gets no answer at all: no node can be reached, the
                      # timeout passes, or the call fails, as it does with a wrong key. false lets
                      # the request through uncounted; true answers it with a 500.
                      #
                      # It plays no part when Redis is down, since Sentinel still answers then, as
                      # the domain's on_outage says. For a limit that must never be passed, set both:
                      # true here, and "on_outage: closed" there.
                      failure_mode_deny: false
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: sentinel}
                          # Without --no-auth, give a gateway key or the domain's own:
                          # initial_metadata: [{key: authorization, value: Bearer KEY}]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: sentinel
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {max_concurrent_streams: 1024}
      # A node that is told to stop fails this for --shutdown-delay before it closes its port.
      health_checks:
        - timeout: 1s
          interval: 1s
          unhealthy_threshold: 1
          healthy_threshold: 1
          grpc_health_check: {}
      load_assignment:
        cluster_name: sentinel
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8081}

    - name: application
      connect_timeout: 1s
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8000}
