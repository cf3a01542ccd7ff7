# No access to the API server: no token and no RBAC. Pods, containers and claims still come from the node.
# docs/security.md lists what is lost.
config:
  node:
    api_server:
      enabled: false
