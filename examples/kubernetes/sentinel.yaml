# Three nodes that use your Redis and PostgreSQL. Not run: no cluster has applied this file.
# Push the image of ../docker/Dockerfile to your registry, name it below, and then:
#
#   kubectl create secret generic sentinel \
#       --from-literal=SENTINEL_REDIS=redis://... --from-literal=SENTINEL_POSTGRES=postgres://... \
#       --from-literal=SENTINEL_ADMIN_TOKEN="$(openssl rand -hex 24)" \
#       --from-literal=SENTINEL_CLUSTER_SECRET="$(openssl rand -hex 24)"
#   kubectl apply -f sentinel.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: sentinel-policies}
data:
  policies.yaml: |
    clients:
      example:
        limits:
          - {limit: 5, window: 1m}
---
# For callers.
apiVersion: v1
kind: Service
metadata: {name: sentinel}
spec:
  selector: {app: sentinel}
  ports:
    - {name: checks, port: 8080}
---
# For --join and Prometheus: this name stands for every pod, ready or not.
apiVersion: v1
kind: Service
metadata: {name: sentinel-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: sentinel}
  ports:
    - {name: gossip, port: 7946, protocol: UDP}
    - {name: admin, port: 9090}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sentinel}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: sentinel}
---
# A StatefulSet, since a node must come back with its name and its journal.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: sentinel}
spec:
  serviceName: sentinel-peers
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: sentinel}
  template:
    metadata:
      labels: {app: sentinel}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be SENTINEL_ variables too
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: sentinel}
      containers:
        - name: sentinel
          image: sentinel:0.1.0
          envFrom:
            - secretRef: {name: sentinel}
          env:
            - name: SENTINEL_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: SENTINEL_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: SENTINEL_GOSSIP, value: "0.0.0.0:7946"}
            - {name: SENTINEL_JOIN, value: sentinel-peers}
            - {name: SENTINEL_MIN_NODES, value: "3"} # as replicas
            - {name: SENTINEL_SHUTDOWN_DELAY, value: 10s} # for the Service to drop the pod
          ports:
            - {name: checks, containerPort: 8080}
            - {name: admin, containerPort: 9090}
            - {name: gossip, containerPort: 7946, protocol: UDP}
          # None depends on Redis or PostgreSQL, so their outage restarts no pod. The admin port
          # answers even while the one for checks is full.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          # No limit on CPU: a throttled node takes its own delay for an outage of Redis.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sentinel}
            - {name: policies, mountPath: /etc/sentinel}
      volumes:
        - name: policies
          configMap: {name: sentinel-policies}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi} # --journal-max, and room for local counts
