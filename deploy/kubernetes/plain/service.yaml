apiVersion: v1
kind: Service
metadata:
  name: payments
spec:
  selector:
    app.kubernetes.io/name: payments
  ports:
    - { name: http, port: 80, targetPort: 8080 } # the sidecar's port, in place of the app's
