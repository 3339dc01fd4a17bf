apiVersion: v1
kind: Pod
metadata:
  name: redis
  labels: { app.kubernetes.io/name: redis }
spec:
  containers:
    - name: redis
      image: localhost/stand-in/servers:check
      command: [redis-server, --save, "", --requirepass, only-for-this-check]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  clusterIP: 10.96.0.20
  selector: { app.kubernetes.io/name: redis }
  ports: [{ port: 6379 }]
