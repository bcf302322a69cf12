# One run's sandbox. After StartRun, a platform fills in each ${...} and creates all three in the namespace of sandboxes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  # Belay finds the claim by this name, and deletes it once its files are saved. It must have no owner.
  name: belay-${RUN}
  labels:
    belay.dev/run: ${RUN}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      # A fill briefly needs room for a compressed copy too.
      storage: 10Gi
---
apiVersion: v1
kind: Secret
metadata:
  # Its tokens die with the run. The platform deletes it then, or makes the pod its owner.
  name: run-${RUN}
stringData:
  run-token: ${RUN_TOKEN}
  hold-token: ${HOLD_TOKEN}
---
apiVersion: v1
kind: Pod
metadata:
  name: run-${RUN}
  labels:
    belay.dev/run: ${RUN}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  initContainers:
    - name: install
      image: ${BELAY_IMAGE}
      args: [sandbox, install, /opt/belay]
      securityContext: &restricted
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: belay, mountPath: /opt/belay }
  containers:
    - name: agent
      image: ${AGENT_IMAGE}
      command: [/opt/belay/belay, sandbox, run, --checkpoint, 10min, --]
      args: [my-agent]
      securityContext: *restricted
      env:
        - { name: BELAY_ADDRESS, value: "${RECOVERY_ADDRESS}" }
        - { name: BELAY_WORKSPACE_ADDRESS, value: "${WORKSPACE_ADDRESS}" }
        - { name: BELAY_CA_FILE, value: /etc/belay/ca.crt }
        - { name: BELAY_TASK, value: "${TASK}" }
        - { name: BELAY_RUN, value: "${RUN}" }
        - name: BELAY_TOKEN
          valueFrom: { secretKeyRef: { name: "run-${RUN}", key: run-token } }
        - name: BELAY_HOLD_TOKEN
          valueFrom: { secretKeyRef: { name: "run-${RUN}", key: hold-token } }
        - name: BELAY_POD_NAME
          valueFrom: { fieldRef: { fieldPath: metadata.name } }
        - name: BELAY_POD_UID
          valueFrom: { fieldRef: { fieldPath: metadata.uid } }
      volumeMounts:
        - { name: sandbox, mountPath: /sandbox }
        - { name: belay, mountPath: /opt/belay, readOnly: true }
        - { name: ca, mountPath: /etc/belay, readOnly: true }
  volumes:
    - name: sandbox
      persistentVolumeClaim: { claimName: "belay-${RUN}" }
    - name: belay
      emptyDir: {}
    - name: ca
      # The authority of Belay's certificates, as ca.crt.
      configMap: { name: belay-ca }
