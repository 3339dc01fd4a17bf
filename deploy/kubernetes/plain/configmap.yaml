# Edits to routes apply without a restart, once kubelet has synced the volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: onceward
data:
  onceward.toml: |
    drain = "25s"       # terminationGracePeriodSeconds must cover this and the app's own shutdown
    drain_delay = "5s"  # time for kube-proxy and load balancers to stop sending to the pod

    [upstream]
    url = "http://127.0.0.1:3000"

    [store]
    url = "redis://redis:6379"
    namespace = "payments"

    [log]
    format = "json"

    [[route]]
    name = "charges"
    path = "/v1/charges"
    require_key = true
