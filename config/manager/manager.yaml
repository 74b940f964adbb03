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
      # A standby is of most use on another Node than its leader.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth-manager}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: localhost/berth-manager:v0.3.0
          args:
            - --leader-elect
            - --health-addr=:9440
            - --diagnostics-address=:8443
            - --log-format=json
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: health, containerPort: 9440}
            - {name: diagnostics, containerPort: 8443}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 100m, memory: 160Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
