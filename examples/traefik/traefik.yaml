# Traefik on port 8000 asks Sentinel about each request, and passes those allowed to port 3000.
#
#   SENTINEL_KEY=... traefik --configFile=traefik.yaml
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 127.0.0.1:8000

providers:
  file:
    filename: routes.yaml
