apiVersion: v1
kind: Service
metadata:
  name: steadytap-replicas
spec:
  clusterIP: None
  # HAProxy checks the replicas itself, and must still find them while the database restarts.
  publishNotReadyAddresses: true
  selector: {app: steadytap}
  ports: [{name: http, port: 8000}]
---
# A StatefulSet only for its stable names, which keep the hash of a session where it was.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: steadytap
spec:
  serviceName: steadytap-replicas
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: steadytap}
  template:
    metadata:
      labels: {app: steadytap}
    spec:
      # Otherwise the Service below would set STEADYTAP_PORT to its own address.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 20
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: steadytap
          image: steadytap
          ports: [{name: http, containerPort: 8000}]
          env:
            - name: STEADYTAP_TOKEN
              valueFrom:
                secretKeyRef: {name: steadytap, key: token}
            - name: STEADYTAP_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: steadytap, key: database-url}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            # max_memory_bytes, two jobs of max_job_memory_bytes, and the programs themselves.
            limits: {memory: 6Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: steadytap-haproxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: steadytap-haproxy}
  template:
    metadata:
      labels: {app: steadytap-haproxy}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: haproxy
          image: haproxy:2.8
          ports: [{name: http, containerPort: 8000}]
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: STEADYTAP_BIND, value: ":8000"}
            - {name: STEADYTAP_REPLICA_1, value: "steadytap-0.steadytap-replicas.$(NAMESPACE).svc.cluster.local:8000"}
            - {name: STEADYTAP_REPLICA_2, value: "steadytap-1.steadytap-replicas.$(NAMESPACE).svc.cluster.local:8000"}
          readinessProbe:
            tcpSocket: {port: http}
          volumeMounts: [{name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}]
      volumes:
        - name: config
          configMap: {name: steadytap-haproxy}
---
apiVersion: v1
kind: Service
metadata:
  name: steadytap
spec:
  selector: {app: steadytap-haproxy}
  ports: [{name: http, port: 8000}]
