# It serves the model on the member's volume, once that has finished.
apiVersion: apps/v1
kind: Deployment
metadata: { name: server }
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: server }
  template:
    metadata:
      labels: { app: server, claim: town-work }
    spec:
      # Only one node at a time can mount town-work, so all pods that use it keep to one node.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector: { matchLabels: { claim: town-work } }
              topologyKey: kubernetes.io/hostname
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: await-model
          image: hanse
          imagePullPolicy: IfNotPresent
          command: [sh, -c, "trap 'exit 1' TERM; until test -s /work/run/town/model.safetensors; do sleep 2; done"]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: work, mountPath: /work, readOnly: true }
      containers:
        - name: hanse
          image: hanse
          imagePullPolicy: IfNotPresent
          args: [serve, run, --host, 0.0.0.0, --local, /job/local.toml]
          ports: [{ containerPort: 8000 }]
          startupProbe: { httpGet: { path: /health, port: 8000, scheme: HTTPS }, failureThreshold: 30 }
          livenessProbe: { httpGet: { path: /health, port: 8000, scheme: HTTPS }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /ready, port: 8000, scheme: HTTPS }, timeoutSeconds: 5 }
          resources:
            requests: { cpu: "1", memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: job, mountPath: /job }
            - { name: keys, mountPath: /keys }
            - { name: work, mountPath: /work, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: job, configMap: { name: hanse-job } }
        - { name: keys, secret: { secretName: server-keys, defaultMode: 256 } }
        - { name: work, persistentVolumeClaim: { claimName: town-work } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata: { name: server }
spec:
  selector: { app: server }
  ports: [{ port: 8000 }]
