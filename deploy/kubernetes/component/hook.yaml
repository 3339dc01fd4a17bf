# Holds the app's SIGTERM back until the sidecar has finished its calls. This object is only the
# source of a replacement, and is left out of the output.
apiVersion: onceward.local/v1
kind: Hook
metadata:
  name: onceward-drained
  annotations:
    config.kubernetes.io/local-config: "true"
preStop:
  # A port's name would be looked up in the app's container.
  httpGet: { path: /drained, port: 9464 }
