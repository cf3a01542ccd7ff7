# otel-dra without Helm: the chart's defaults, written by deploy/render-manifest. See docs/install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: otel-dra
  labels:
    pod-security.kubernetes.io/enforce: privileged # the only level that allows host mounts
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: otel-dra
  namespace: otel-dra
  labels:
    "app.kubernetes.io/component": "agent"
    "app.kubernetes.io/instance": "otel-dra"
    "app.kubernetes.io/name": "otel-dra"
    "app.kubernetes.io/version": "0.1.0"
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: otel-dra
  namespace: otel-dra
  labels:
    "app.kubernetes.io/component": "agent"
    "app.kubernetes.io/instance": "otel-dra"
    "app.kubernetes.io/name": "otel-dra"
    "app.kubernetes.io/version": "0.1.0"
    "otel-dra/node-group": "default"
data:
  config.yaml: |
    exporters:
      prometheus:
        endpoint: :9400
    node:
      host_root: /host
      name: ${env:NODE_NAME}
      namespace_labels: []
      pod_labels: []
    processors:
      podresources: {}
      usage: {}
    receivers:
      agent: {}
      cpuset: {}
      nvml: {}
    service:
      health:
        endpoint: :13133
      interval: 10s
      pipelines:
        metrics:
          exporters:
          - prometheus
          processors:
          - podresources
          - usage
          receivers:
          - nvml
          - cpuset
          - agent
      storage:
        directory: /var/lib/otel-dra
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: otel-dra
  labels:
    "app.kubernetes.io/component": "agent"
    "app.kubernetes.io/instance": "otel-dra"
    "app.kubernetes.io/name": "otel-dra"
    "app.kubernetes.io/version": "0.1.0"
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: otel-dra
  labels:
    "app.kubernetes.io/component": "agent"
    "app.kubernetes.io/instance": "otel-dra"
    "app.kubernetes.io/name": "otel-dra"
    "app.kubernetes.io/version": "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: otel-dra
subjects:
  - kind: ServiceAccount
    name: otel-dra
    namespace: otel-dra
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: otel-dra
  namespace: otel-dra
  labels:
    "app.kubernetes.io/component": "agent"
    "app.kubernetes.io/instance": "otel-dra"
    "app.kubernetes.io/name": "otel-dra"
    "app.kubernetes.io/version": "0.1.0"
    "otel-dra/node-group": "default"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/instance: otel-dra
      app.kubernetes.io/name: otel-dra
      otel-dra/node-group: default
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  template:
    metadata:
      labels:
        "app.kubernetes.io/component": "agent"
        "app.kubernetes.io/instance": "otel-dra"
        "app.kubernetes.io/name": "otel-dra"
        "app.kubernetes.io/version": "0.1.0"
        "otel-dra/node-group": "default"
      annotations:
        "checksum/config": "4f4a8b5f24ba5a3e57bb878a955555c84b5ee376f98959b7736fee8ac440428d"
    spec:
      serviceAccountName: otel-dra
      automountServiceAccountToken: true
      enableServiceLinks: false
      hostPID: true
      terminationGracePeriodSeconds: 15
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      priorityClassName: system-node-critical
      containers:
        - name: "otel-dra"
          image: "otel-dra:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [run, --config, /etc/otel-dra/config.yaml]
          env:
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: "utility"
            - name: NVIDIA_VISIBLE_DEVICES
              value: "all"
            - name: OTEL_DRA_CONFIG
              value: "/etc/otel-dra/config.yaml"
            - name: OTEL_DRA_STORAGE
              value: "/var/lib/otel-dra"
          ports:
            - {name: health, containerPort: 13133}
            - {name: metrics, containerPort: 9400}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            failureThreshold: 4
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            failureThreshold: 3
            periodSeconds: 10
            timeoutSeconds: 10
          startupProbe:
            httpGet: {path: /healthz, port: health}
            failureThreshold: 60
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            privileged: false
            readOnlyRootFilesystem: true
            runAsGroup: 65532
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/otel-dra, readOnly: true}
            - {name: control, mountPath: /run/otel-dra}
            - {name: scratch, mountPath: /tmp}
            - {name: storage, mountPath: /var/lib/otel-dra}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: cdi, mountPath: /host/var/run/cdi, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: container-names, mountPath: /host/var/log/containers, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: devices, mountPath: /host/sys/devices, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: buses, mountPath: /host/sys/bus, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: modules, mountPath: /host/sys/module, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: cgroup, mountPath: /host/sys/fs/cgroup, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: proc, mountPath: /host/proc, readOnly: true, recursiveReadOnly: IfPossible}
            # Older runtimes leave the mounts below a read-only one writable. These hide /proc's: binfmt_misc and nfsd.
            - {name: nothing, mountPath: /host/proc/sys/fs, readOnly: true}
            - {name: nothing, mountPath: /host/proc/fs, readOnly: true}
      volumes:
        - name: config
          configMap: {name: otel-dra}
        - name: control
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: scratch
          emptyDir: {sizeLimit: 256Mi}
        - name: nothing
          emptyDir: {}
        - name: storage
          hostPath: {path: "/var/lib/otel-dra", type: DirectoryOrCreate}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: cdi
          hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
        - name: container-names
          hostPath: {path: "/var/log/containers", type: Directory}
        - name: devices
          hostPath: {path: "/sys/devices", type: Directory}
        - name: buses
          hostPath: {path: "/sys/bus", type: Directory}
        - name: modules
          hostPath: {path: "/sys/module", type: Directory}
        - name: cgroup
          hostPath: {path: "/sys/fs/cgroup", type: Directory}
        - name: proc
          hostPath: {path: "/proc", type: Directory}
