# A member only dials out. Its rows are on a volume that you provide, town-data.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: town-work }
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 5Gi }
---
apiVersion: batch/v1
kind: Job
metadata: { name: town }
spec:
  backoffLimit: 10
  template:
    metadata:
      labels: { app: town, claim: town-work }
    spec:
      restartPolicy: OnFailure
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
      containers:
        - name: hanse
          image: hanse
          imagePullPolicy: IfNotPresent
          args: [join, /job/job.toml, --as, town, --key, /keys/key, --data, /data/rows.csv, --out, run, --resume]
          startupProbe:
            exec: { command: [test, -s, /work/run/events.jsonl] }
            failureThreshold: 60
          resources:
            requests: { cpu: "1", memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: job, mountPath: /job }
            - { name: keys, mountPath: /keys }
            - { name: data, mountPath: /data, readOnly: true }
            - { name: work, mountPath: /work }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: job, configMap: { name: hanse-job } }
        - { name: keys, secret: { secretName: town-keys, defaultMode: 256 } }
        - { name: data, persistentVolumeClaim: { claimName: town-data } }
        - { name: work, persistentVolumeClaim: { claimName: town-work } }
        - { name: tmp, emptyDir: {} }
