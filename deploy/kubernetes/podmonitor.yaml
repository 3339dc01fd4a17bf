# For the Prometheus Operator. Add the labels that your Prometheus's podMonitorSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: onceward
spec:
  selector:
    matchLabels:
      onceward: sidecar
  podMetricsEndpoints:
    - port: onceward-admin
      interval: 15s
      relabelings:
        # One job for each service, such as onceward/shop/payments, as the alert rules expect.
        - action: replace
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_label_app_kubernetes_io_name]
          separator: /
          targetLabel: job
          replacement: onceward/$1
