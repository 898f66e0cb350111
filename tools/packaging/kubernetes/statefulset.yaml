# Three members, which clients reach at http://bulkhead:2379. docs/kubernetes.md explains it.
apiVersion: v1
kind: Service
metadata:
  name: bulkhead
spec:
  selector: {app: bulkhead}
  ports:
    - {name: client, port: 2379}
---
apiVersion: v1
kind: Service
metadata:
  name: bulkhead-peers
spec:
  clusterIP: None
  # No member is ready until it has found another.
  publishNotReadyAddresses: true
  selector: {app: bulkhead}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bulkhead
spec:
  # The members have no TLS, so only they may use the peer port, and only their namespace the others.
  podSelector:
    matchLabels: {app: bulkhead}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: bulkhead}
      ports:
        - {port: 2380}
    - from:
        - podSelector: {}
      ports:
        - {port: 2379}
        - {port: 2381}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bulkhead
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: bulkhead}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bulkhead
spec:
  replicas: 3
  serviceName: bulkhead-peers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: bulkhead}
  template:
    metadata:
      labels: {app: bulkhead}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set ETCD_ variables for any service whose name begins with etcd.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: bulkhead}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # The default would open the data's files to the group at every start.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bulkhead
          image: localhost/bulkhead/etcd:3.7.4-bulkhead.0.1.0
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          command:
            - etcd
            - --name=$(POD)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=http://$(POD).bulkhead-peers.$(NAMESPACE).svc:2379
            - --initial-advertise-peer-urls=http://$(POD).bulkhead-peers:2380
            - --initial-cluster=bulkhead-0=http://bulkhead-0.bulkhead-peers:2380,bulkhead-1=http://bulkhead-1.bulkhead-peers:2380,bulkhead-2=http://bulkhead-2.bulkhead-peers:2380
            - --initial-cluster-token=$(NAMESPACE)
            - --auto-compaction-retention=1h
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 15
            failureThreshold: 8
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
