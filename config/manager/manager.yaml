apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-manager
  namespace: berth-system
spec:
  # There is no leader election, so two managers must never run at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: berth-manager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-manager}
    spec:
      serviceAccountName: berth-manager
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: localhost/berth-manager:v0.1.0
          args: [--log-format=json]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
