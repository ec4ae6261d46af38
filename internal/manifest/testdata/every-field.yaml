# Every field that NeonVM's users write.
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata:
  name: db
  namespace: prod
  labels:
    autoscaling.neon.tech/enabled: "true"
  annotations:
    autoscaling.neon.tech/bounds: '{"min":{"cpu":"250m","mem":"1Gi"},"max":{"cpu":1,"mem":"4Gi"}}'
spec:
  guest:
    cpus: {min: 250m, use: 1, max: 4}
    memorySlotSize: 512Mi
    memorySlots: {min: 1, use: 2, max: 8}
    rootDisk: {image: "pg:17", size: 8Gi, imagePullPolicy: Always, execute: [/bin/true]}
    command: [postgres]
    args: [-c, fsync=on]
    env:
      - {name: GREETING, value: "grüß dich"}
    ports:
      - {name: postgres, port: 5432, protocol: TCP}
      - {name: also, port: 5432, protocol: TCP}
      - {name: stats, port: 8125, protocol: UDP}
    settings:
      sysctl: [vm.swappiness=10]
      swap: 1Gi
    kernelImage: "kernel:6"
    appendKernelCmdline: loglevel=7
    memhpAutoMovableRatio: "401"
  disks:
    - {name: data, mountPath: /data, readOnly: false, emptyDisk: {size: 16Gi, discard: true, enableQuotas: true}}
    - {name: config, mountPath: /config, watch: true, configMap: {name: pg, defaultMode: 0644, items: [{key: a, path: b}]}}
    - {name: keys, mountPath: /keys, secret: {secretName: keys, optional: true}}
    - {name: scratch, mountPath: /scratch, tmpfs: {size: 64Mi}}
  extraNetwork: {enable: true, interface: net2, multusNetwork: system/overlay}
  restartPolicy: OnFailure
  terminationGracePeriodSeconds: 5
  nodeSelector: {disk: ssd}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: zone, operator: In, values: [a]}]
  tolerations: [{key: dedicated, operator: Exists, tolerationSeconds: 30}]
  schedulerName: autoscale-scheduler
  serviceAccountName: db
  imagePullSecrets: [{name: registry}]
  podResources: {requests: {cpu: 100m}, limits: {memory: 5Gi}}
  service_links: false
  extraInitContainers:
    - name: prepare
      image: busybox
      resources: {limits: {cpu: "1"}}
      readinessProbe: {httpGet: {port: 8080}}
      livenessProbe: {tcpSocket: {port: http}}
  runnerImage: "runner:1"
  initScript: |
    echo hello
  enableAcceleration: false
  enableSSH: true
  enableNetworkMonitoring: true
  cpuScalingMode: SysfsScaling
  targetArchitecture: arm64
  overcommit: {cpu: 1500m, memory: "2"}
  targetRevision: {revision: {value: 7, flags: 1}, updatedAt: "2025-01-02T03:04:05Z"}
  tls: {certificateIssuer: ca, serverName: db.example.com, expireAfter: 24h0m0s, renewBefore: 1h0m0s, mountPath: /tls}
  qmp: 20183
  qmpManual: 20184
  runnerPort: 25183
status:
  phase: Running
  restartCount: 1
  podName: db-abcde
  podIP: 10.0.0.5
  node: node-1
  extraNetIP: 10.100.0.2
  extraNetMask: 255.255.0.0
  cpus: 250m
  memorySize: 1Gi
  sshSecretName: ssh-neonvm-db
  tlsSecretName: tls-neonvm-db
  currentRevision: {revision: {value: 6, flags: 0}, updatedAt: "2025-01-02T03:04:00Z"}
---
apiVersion: vm.neon.tech/v1
kind: VirtualMachineMigration
metadata:
  name: move
spec:
  vmName: db
  nodeSelector: {disk: ssd}
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: zone, operator: Exists}]}}
  preventMigrationToSameHost: false
  completionTimeout: 60
  incremental: false
  allowPostCopy: true
  autoConverge: false
  maxBandwidth: 100Mi
status:
  phase: Succeeded
  sourcePodName: db-abcde
  sourcePodIP: 10.0.0.5
  sourceNode: node-1
  targetPodName: db-fghij
  targetPodIP: 10.0.1.5
  targetNode: node-2
  info: {status: completed, totalTimeMs: 900, setupTimeMs: 20, downtimeMs: 30, ram: {transferred: 3, remaining: 1, total: 4}}
