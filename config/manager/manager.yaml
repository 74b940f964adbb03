apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-manager
  namespace: berth-system
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: berth-manager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-manager}
    spec:
      serviceAccountName: berth-manager
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: localhost/berth-manager:v0.3.0
          args: [--leader-elect, --diagnostics-port=8080, --log-format=json]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: diagnostics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: diagnostics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: diagnostics}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
